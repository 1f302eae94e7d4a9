//! Commands on sets. Members come in the order of their bytes, where Redis promises none.

use super::{
    commands::Call,
    failure::Result,
    keyspace::Set,
    resp::{Bytes, Reply},
};

pub(super) fn sadd(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |set: &mut Set| {
        let before = set.len();
        set.extend(args[1..].iter().cloned());
        Reply::count(set.len() - before)
    })
}

pub(super) fn scard(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::count(call.keyspace().read::<Set>(&args[0])?.len()))
}

pub(super) fn sismember(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::Integer(call.keyspace().read::<Set>(&args[0])?.contains(&args[1]).into()))
}

pub(super) fn smembers(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::list(call.keyspace().read::<Set>(&args[0])?))
}

pub(super) fn srem(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |set: &mut Set| {
        Reply::count(args[1..].iter().filter_map(|member| set.take(member)).count())
    })
}
