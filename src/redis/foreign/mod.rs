//! Locks on a bare key, in a format that other libraries share. They have no queue and no token.

mod claim;
mod metadata;
#[cfg(feature = "redisson")]
mod redisson;
mod simple;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use self::claim::ForeignClaim;
#[cfg(feature = "redisson")]
pub(super) use self::redisson::Channels;
pub(super) use self::simple::Simple;
use super::{
    args::{Args, args},
    batcher::Operation,
    keys::Keys,
    place,
    procedure::{Module, Procedure, procedure},
    reply::{Words, conflict},
    server::Server,
    watch::Watch,
};
use crate::{
    store::{Claim, Identity, LockStore},
    values::{
        error::{Error, Result},
        options::Terms,
        status::{Holder, Mode, Origin, Status},
    },
};

pub(super) const LIBRARY: &[Module] = &[
    Module { name: "call", source: include_str!("../../../lua/lib/call.lua") },
    Module { name: "inbox", source: include_str!("../../../lua/lib/inbox.lua") },
    Module { name: "metadata", source: include_str!("../../../lua/foreign/lib/metadata.lua") },
    Module { name: "redisson", source: include_str!("../../../lua/foreign/lib/redisson.lua") },
    Module { name: "simple", source: include_str!("../../../lua/foreign/lib/simple.lua") },
];

static EVICT: Procedure = procedure!("foreign/evict", BothKeys, LIBRARY);
static STATUS: Procedure = procedure!("foreign/status", BothKeys, LIBRARY);

/// How a format differs on the client. `lua/foreign/lib/<NAME>.lua` is its side on the server.
pub(super) trait Format: Send + Sync + 'static {
    const NAME: &'static str;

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
    fn watch(&self, key: &str) -> Watch;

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
fn time_left(words: &mut Words) -> Result<Option<Duration>> {
    Ok(u64::try_from(words.parse::<i64>()?).ok().map(Duration::from_millis))
}

impl<F: Format> Foreign<F> {
    pub fn new(server: &Arc<Server>, key: &str, format: F) -> Self {
        let place = place::foreign(&server.target, F::NAME);
        Self {
            identity: Identity { name: key.into(), place },
            keys: metadata::keys(server, key),
            server: server.clone(),
            format,
        }
    }

    /// `args` begin with the name of the format.
    fn operation(&self, procedure: &'static Procedure, args: Args) -> Operation {
        self.server.operation(procedure, &self.keys, args)
    }

    fn channel(&self) -> &str {
        self.format.channel().unwrap_or_default()
    }

    fn refusal(&self, word: &str, words: &Words) -> Error {
        if word == "conflict" { conflict(&self.identity.name) } else { words.unexpected() }
    }

    /// Reads the rest of a `held` reply.
    fn holder(&self, mut words: Words) -> Result<Holder> {
        Ok(Holder {
            // Every attempt to evict this holder then has the same request id.
            id: format!("{} {}", self.server.client.next_id(), words.word()),
            mode: Mode::Exclusive,
            hold_count: words.parse()?,
            token: None,
            held_for: None,
            time_left: time_left(&mut words)?,
            origin: words.origin().unwrap_or_else(|_| Origin::default()),
        })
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
            let reply = self.server.run(self.operation(&STATUS, args![F::NAME])).await?;
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "held" => Ok(Status { holders: vec![self.holder(words)?], ..Status::default() }),
                "free" => Ok(Status::default()),
                other => Err(self.refusal(other, &words)),
            }
        })
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let mut id = Words::new(&holder.id);
            let args = args![F::NAME, self.channel(), id.word(), id.word()];
            let reply = self.server.run(self.operation(&EVICT, args)).await?;
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "forced" => Ok(true),
                "absent" => Ok(false),
                _ => Err(words.unexpected()),
            }
        })
    }
}
