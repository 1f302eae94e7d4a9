//! One master under examination.

use redis::{Cmd, FromRedisValue};

use crate::{
    env,
    redis::{keys::Keys, server::Server},
    transport::{Node, Transport},
    values::{Error, ErrorKind, Result},
};

/// Enough, even for a master that has one slot of 16,384.
const MOST_NAMES: u32 = 500_000;

pub(super) struct Master<'a> {
    pub server: &'a Server,
    pub transport: &'a Transport,
    pub node: &'a Node,
    /// The key by which clients notice that it may have forgotten holds.
    pub marker: String,
}

impl Master<'_> {
    /// The outer error is an outage, and the inner one the server's refusal.
    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<Result<T>> {
        let deadline = env::now() + self.server.settings.response_timeout;
        match self.transport.command_on(self.node, Cmd::new().arg(words), deadline).await {
            Err(fault) if fault.error.kind() == ErrorKind::Unavailable => Err(fault.error),
            Err(fault) => Ok(Err(fault.error)),
            Ok(reply) => Ok(redis::from_redis_value(reply)
                .map_err(|cause| Error::new(ErrorKind::Server, cause.to_string()))),
        }
    }

    /// A name that nobody uses, and whose keys are on this master.
    pub fn unused_name(&self) -> Result<String> {
        let prefix = &self.server.settings.prefix;
        let unique = env::unique_id().simple();
        (0..MOST_NAMES)
            .map(|number| format!("doctor-{unique}-{number}"))
            .find(|name| {
                self.transport.serves(self.node, Keys::new(prefix, name).record().as_bytes())
            })
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, "it no longer serves any slot"))
    }
}
