//! The mark that a job is done, beside the lock that it runs under.

use std::sync::Arc;

use futures::future::BoxFuture;
use redis::Value;

use super::{
    args::args,
    keys::{self, Keys},
    procedure::{Procedure, procedure},
    reply::{Words, millis},
    server::Server,
    signal::SignalRecord,
};
use crate::{
    store::{Done, OnceState, OnceStore},
    values::error::Result,
};

static ONCE: Procedure = procedure!("once", Record);

pub(super) struct RedisOnce(SignalRecord);

impl RedisOnce {
    pub fn new(server: &Arc<Server>, name: &str) -> Self {
        let keys =
            Keys::around(Keys::new(&server.settings.prefix, name).beside(keys::ONCE).second());
        Self(SignalRecord { server: server.clone(), keys, format: "once/1" })
    }
}

impl OnceStore for RedisOnce {
    fn read(&self) -> BoxFuture<'_, Result<OnceState>> {
        Box::pin(async { state(&self.0.run(&ONCE, args![0, 0]).await?) })
    }

    fn mark(&self, done: Done) -> BoxFuture<'_, Result<OnceState>> {
        let args = match done {
            Done::Until(time) => args![millis(time), 0],
            Done::For(span) => args![0, millis(span)],
        };
        Box::pin(async { state(&self.0.change(&ONCE, &self.0.keys, args).await?) })
    }
}

fn state(reply: &Value) -> Result<OnceState> {
    let mut words = Words::after("once", reply)?;
    Ok(OnceState { done_until: words.millis()?, time: words.millis()? })
}
