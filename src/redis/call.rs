//! The one way to call a script, with all that every caller would otherwise have to remember.

use std::{mem, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    backlog::{Arrival, Operation},
    batcher::Sending,
    eviction::{SweepRecord, evictable},
    keys::Keys,
    reply::{Done, FromReply, Unfinished, Verdict, conflict, reply},
    script::ScriptCall,
    server::Server,
};
use crate::{
    env,
    redis::script::script,
    store::InFlight,
    transport::{CheckedLinks, Replicas},
    values::{Error, ErrorKind, Result},
};

script! {
    struct Advance {}
    runs "lock/advance" on BothKeys -> Done;
}

script! {
    struct WakeWatchers {}
    runs "watchers/wake" on Record -> Done;
}

script! {
    struct ReadFormat {}
    runs "admin/format" on Record -> RecordFormat;
}

reply! {
    struct RecordFormat = "format" { name: String }
}

#[derive(Default)]
pub(super) struct CallOptions {
    /// How long to wait for the reply, if not for the response timeout.
    pub timeout: Option<Duration>,
    /// Given if the script can grant.
    pub request: Option<InFlight>,
    pub only_on: Option<CheckedLinks>,
}

impl Server {
    /// Makes one attempt at a script.
    pub fn call<S: ScriptCall>(
        self: &Arc<Self>,
        keys: &Keys,
        script: &S,
    ) -> impl Future<Output = Result<S::Reply>> {
        self.call_with(keys, script, CallOptions::default())
    }

    pub(super) async fn call_with<S: ScriptCall>(
        self: &Arc<Self>,
        keys: &Keys,
        script: &S,
        options: CallOptions,
    ) -> Result<S::Reply> {
        let mut may_repeat = true;
        loop {
            let arrival = self.start(keys, script, &options)?.await?;
            if let Some(reading) = &arrival.clock {
                self.with_clock(keys, |clock| clock.observe(&self.target, **reading));
            }
            let finished = arrival.reply.is_unfinished.then(|| self.finish(keys));
            let reply = match self.interpret::<S>(keys, arrival) {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    if mem::take(&mut may_repeat) && Box::pin(self.sweep_conflict(keys)).await {
                        continue;
                    }
                    return Err(Box::pin(self.explain_conflict(keys)).await);
                }
                reply => reply?,
            };
            let then = reply.if_unfinished();
            let Some(finished) = finished.filter(|_| then != Unfinished::Return) else {
                return Ok(reply);
            };
            let limit = self.settings.response_timeout / 2;
            let _ = Box::pin(env::timeout(limit, finished.cancelled())).await;
            if then == Unfinished::Await || !mem::take(&mut may_repeat) {
                return Ok(reply);
            }
        }
    }

    fn start<S: ScriptCall>(
        self: &Arc<Self>,
        keys: &Keys,
        script: &S,
        options: &CallOptions,
    ) -> Result<Sending> {
        let batcher = self.batcher()?;
        let operation = Operation {
            keys: keys.clone(),
            timeout: options.timeout.unwrap_or(self.settings.response_timeout),
            only_on: options.only_on,
            request: options.request.as_ref().map(InFlight::another),
        };
        Ok(batcher.start(S::procedure(), operation, script))
    }

    /// A request stays in doubt if its reply cannot be read or relied on. Whatever it may have been
    /// granted is then released.
    fn interpret<S: ScriptCall>(&self, keys: &Keys, arrival: Arrival) -> Result<S::Reply> {
        let outcome = match arrival.reply.value.verdict::<S::Reply>() {
            Verdict::Conflict => Err(conflict(keys.record(), "")),
            Verdict::Evictable => Err(evictable()),
            Verdict::Reply(reply) => {
                let reply = reply?;
                if S::procedure().is_replicated && !reply.is_refusal() {
                    self.check_acknowledged(arrival.acknowledged)?;
                }
                Ok(reply)
            }
        };
        if let Some(request) = arrival.request {
            request.answered();
        }
        outcome
    }

    /// Where records have no TTL, the one in the way may be a dead client's. Says whether to ask again.
    /// A record that stays tells nothing, as another caller may have replaced the dead one meanwhile.
    async fn sweep_conflict(self: &Arc<Self>, keys: &Keys) -> bool {
        if !Keys::is_reserved(&self.settings.prefix, keys.record().as_bytes()) {
            return false;
        }
        let keys = Keys::with_queue(keys.record());
        self.ask(&keys, &SweepRecord {}).await.is_ok()
    }

    /// Asks what is in the way. That is seldom needed, so the scripts do not say.
    async fn explain_conflict(self: &Arc<Self>, keys: &Keys) -> Error {
        let format = self.ask(keys, &ReadFormat {}).await;
        conflict(keys.record(), &format.map(|format| format.name).unwrap_or_default())
    }

    /// For a script that meets no conflict and leaves nothing unfinished.
    async fn ask<S: ScriptCall>(self: &Arc<Self>, keys: &Keys, script: &S) -> Result<S::Reply> {
        self.interpret::<S>(keys, self.start(keys, script, &CallOptions::default())?.await?)
    }

    /// Goes on with unfinished work in the background. The result is cancelled when none is left.
    fn finish(self: &Arc<Self>, keys: &Keys) -> CancellationToken {
        let server = self.clone();
        let of_record = keys.clone();
        self.continuations.start(&self.background, keys, move || {
            let options = CallOptions::default();
            let sending = match of_record.has_queue() {
                true => server.start(&of_record, &Advance {}, &options),
                false => {
                    server.start(&Keys::single(of_record.second()), &WakeWatchers {}, &options)
                }
            };
            async move {
                let Ok(sending) = sending else { return false };
                sending.await.is_ok_and(|arrival| arrival.reply.is_unfinished)
            }
        })
    }

    /// Fails unless as many replicas as the client asks for have acknowledged.
    pub(super) fn check_acknowledged(&self, acknowledged: u32) -> Result<()> {
        match self.replicas {
            Some(Replicas { count, timeout }) if acknowledged < count => Err(Error::new(
                ErrorKind::NotReplicated,
                format!(
                    "{acknowledged} of {count} replicas of {} acknowledged within {timeout:?}",
                    self.target
                ),
            )),
            _ => Ok(()),
        }
    }
}
