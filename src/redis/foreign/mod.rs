//! Locks on a bare key, in a format that other libraries share. They have no queue and no token.

mod claim;
mod metadata;
#[cfg(feature = "redisson")]
mod redisson;
pub(super) mod scripts;
mod simple;

use std::{sync::Arc, time::Duration};

use arcstr::{ArcStr, Substr};
use futures::future::BoxFuture;

#[cfg(feature = "redisson")]
pub(super) use self::redisson::Channels;
pub(super) use self::simple::Simple;
use self::{
    claim::ForeignClaim,
    scripts::{ForeignEvict, ForeignStatus, ReadHolder},
};
use crate::{
    redis::{keys::Keys, native::Ended, reply::Words, server::Server, watch::Watch},
    store::{Claim, Identity, LockStore},
    values::{Error, Holder, Mode, Pause, Result, Status, Terms},
};

/// How a format differs on the client. `lua/foreign/lib/<NAME>.lua` is its side on the server.
pub(super) trait Format: Send + Sync + 'static {
    const NAME: ArcStr;

    /// Refuses settings that are out of range.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// What to store in place of the claim's mark.
    fn value(&self) -> Option<&str> {
        None
    }

    /// Where releases are announced.
    fn channel(&self) -> Option<&str> {
        None
    }

    /// How often a waiter asks when it hears of no release.
    fn poll_interval(&self, server: &Server) -> Duration;

    /// The time until its next attempt.
    fn pause(&self, server: &Server) -> Duration {
        self.poll_interval(server)
    }

    /// Hears of the releases of `key`, or some of them.
    fn watch(&self, key: &Substr) -> Watch;

    /// A caller is about to wait.
    fn begin_wait(&self) {}

    /// This client has released `key`.
    fn released(&self, key: &str);
}

pub(super) struct Foreign<F> {
    server: Arc<Server>,
    identity: Identity,
    /// The lock and its metadata.
    keys: Keys,
    format: F,
}

/// Reads what `PTTL` gave, which is negative for a key that never expires.
fn time_left(pttl: i64) -> Option<Duration> {
    u64::try_from(pttl).ok().map(Duration::from_millis)
}

impl<F: Format> Foreign<F> {
    pub fn new(server: &Arc<Server>, key: &str, format: F) -> Self {
        let place = format!("{} as a {} lock", server.target, F::NAME).into();
        let keys = metadata::keys(server, key);
        Self {
            identity: Identity { name: keys.share(key), place },
            keys,
            server: server.clone(),
            format,
        }
    }

    fn channel(&self) -> &str {
        self.format.channel().unwrap_or_default()
    }
}

impl<F: Format> LockStore for Foreign<F> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, terms: &Terms) -> Result<()> {
        if terms.min_hold.is_some() {
            return Err(Error::invalid(format!("{} cannot keep a min_hold", self.identity)));
        }
        self.format.check()
    }

    fn poll_interval(&self) -> Option<Duration> {
        Some(self.format.poll_interval(&self.server))
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        ForeignClaim::register(self, terms)
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        Box::pin(async move {
            let reply = self.server.call(&self.keys, &ReadHolder { format: F::NAME }).await?;
            let ForeignStatus::Held { digest, hold_count, pttl, info } = reply else {
                return Ok(Status::default());
            };
            let holder = Holder {
                // Every attempt to evict this holder then has the same request id.
                id: format!("{} {digest}", self.server.client.next_id()),
                mode: Mode::Exclusive,
                hold_count,
                token: None,
                held_for: None,
                time_left: time_left(pttl),
                origin: Words::new(&info.0).origin().unwrap_or_default(),
            };
            Ok(Status { holders: vec![holder], ..Status::default() })
        })
    }

    fn pause(&self) -> BoxFuture<'_, Result<Option<Pause>>> {
        Box::pin(self.server.read_pause(&self.keys))
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (request, digest) = holder.id.split_once(' ').unwrap_or((&holder.id, ""));
            let evict = ForeignEvict { format: F::NAME, channel: self.channel(), request, digest };
            Ok(self.server.call(&self.keys, &evict).await? == Ended::Forced)
        })
    }
}
