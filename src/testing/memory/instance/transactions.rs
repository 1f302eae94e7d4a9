//! `MULTI` and `EXEC`.

use super::{
    commands::Call,
    failure::{Failure, Result},
    resp::{Bytes, Reply},
};

/// What a connection has sent since `MULTI`.
#[derive(Clone, Debug, Default)]
pub(super) struct Transaction {
    commands: Vec<Vec<Bytes>>,
    has_refusal: bool,
}

impl Transaction {
    /// `checked` is the outcome of the checks that come before a command runs.
    pub fn queue(&mut self, words: &[Bytes], checked: Result<()>) -> Result {
        self.has_refusal |= checked.is_err();
        self.commands.push(words.to_vec());
        checked.map(|()| Reply::Status("QUEUED".into()))
    }
}

pub(super) fn multi(call: &mut Call<'_>, _: &[Bytes]) -> Result {
    // A cluster routes a transaction as a whole.
    if call.instance.cluster.is_some() {
        return Err(Failure::Unsupported("MULTI on a cluster".into()));
    }
    call.session()?.transaction = Some(Transaction::default());
    Ok(Reply::ok())
}

pub(super) fn exec(call: &mut Call<'_>, _: &[Bytes]) -> Result {
    let transaction = call.session()?.transaction.take().ok_or("ERR EXEC without MULTI")?;
    if transaction.has_refusal {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    let replies =
        transaction.commands.iter().map(|words| call.instance.run(call.session, words, call.now));
    Ok(Reply::Array(replies.collect()))
}
