//! A claim on a lock in a foreign format.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};

use super::{Foreign, Format, LIBRARY, time_left};
use crate::{
    env,
    redis::{
        args::args,
        batcher::Operation,
        client_id::Info,
        keys::Keys,
        mailbox::{Mailbox, Recipient},
        procedure::{Procedure, procedure},
        reply::{Words, millis},
    },
    store::{
        Answer, Ask, Claim, Grant, InFlight, LockStore, ReleaseArgs, Released, Shard, Update,
        Validity, Watcher, valid_until,
    },
    values::{error::Result, id::ClaimId, options::Terms},
};

static ACQUIRE: Procedure = procedure!("foreign/acquire", BothKeys, LIBRARY);
static RELEASE: Procedure = procedure!("foreign/release", BothKeys, LIBRARY);
static RENEW: Procedure = procedure!("foreign/renew", BothKeys, LIBRARY);

pub(super) struct ForeignClaim<F: Format> {
    lock: Arc<Foreign<F>>,
    id: ClaimId,
    terms: Arc<Terms>,
    mailbox: Mailbox,
}

/// What the server knows a claim by.
struct Mark<'a> {
    id: ClaimId,
    info: Info<'a>,
}

impl fmt::Display for Mark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.id, self.info)
    }
}

impl<F: Format> ForeignClaim<F> {
    /// A new claim, which hears of its eviction for as long as it lives.
    pub fn register(lock: Arc<Foreign<F>>, terms: Arc<Terms>) -> Arc<Self> {
        let id = lock.server.client.next_id();
        let claim = Arc::new(Self { lock, id, terms, mailbox: Mailbox::default() });
        claim.lock.server.inbox.register(id.serial, &claim);
        claim
    }

    fn mark(&self) -> Mark<'_> {
        Mark { id: self.id, info: self.lock.server.client.info(self.terms.label.as_deref()) }
    }

    async fn ask(self: Arc<Self>, request: InFlight) -> Result<Answer> {
        let Foreign { server, format, identity, .. } = &*self.lock;
        server.prepare_renewal(&identity.name).await?;
        let value = format.value().unwrap_or_default();
        let operation = Operation {
            replicas: server.replicas,
            request: Some(request),
            ..self
                .lock
                .operation(&ACQUIRE, args![F::NAME, self.mark(), millis(self.terms.lease), value])
        };
        let (watch, sent) = (format.watch(&identity.name), env::now());
        let reply = server.run(operation).await?;
        let mut words = Words::of(&reply.value)?;
        match words.word() {
            "granted" => Ok(match server.check_replicated(&reply).and_then(|()| words.millis()) {
                Ok(left) => {
                    let valid_until = valid_until(sent, left.min(self.terms.lease));
                    Answer::Granted(Grant { token: None, valid_until })
                }
                Err(error) => Answer::Unusable(error),
            }),
            "busy" => {
                // An expiry is not announced, so look again just after it is due.
                let expiry = time_left(&mut words)?.unwrap_or(Duration::MAX);
                let pause =
                    format.pause(server).min(expiry.saturating_add(Duration::from_millis(2)));
                let lock = self.lock.clone();
                Ok(Answer::Busy(Box::pin(async move {
                    lock.format.begin_wait();
                    let _ = env::timeout(pause, watch.notified()).await;
                })))
            }
            other => Err(self.lock.refusal(other, &words)),
        }
    }

    async fn update(&self, update: Update) -> Result<Validity> {
        let Foreign { server, format, identity, .. } = &*self.lock;
        let Update { lease, holds, revision, timeout, .. } = update;
        let args = args![F::NAME, self.mark(), millis(lease), holds, revision];
        let mut operation =
            Operation { timeout, replicas: server.replicas, ..self.lock.operation(&RENEW, args) };
        if format.value().is_none() {
            operation.keys = Keys::bare("", &identity.name);
        }
        let sent = env::now();
        let reply = server.run(operation).await?;
        let mut words = Words::of(&reply.value)?;
        match words.word() {
            "renewed" => server.check_replicated(&reply)?,
            "lost" => return Ok(Validity::Lost),
            _ => return Err(words.unexpected()),
        }
        Ok(Validity::Until(valid_until(sent, lease)))
    }
}

impl<F: Format> Claim for ForeignClaim<F> {
    fn store(&self) -> &dyn LockStore {
        &*self.lock
    }

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn shard(&self) -> Option<Shard> {
        self.lock.server.shard(&self.lock.identity.name)
    }

    fn acquire(self: Arc<Self>, _: Ask, request: InFlight) -> BoxFuture<'static, Result<Answer>> {
        self.ask(request).boxed()
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        self.update(update).boxed()
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        Box::pin(async move {
            let Foreign { server, format, identity, .. } = &*self.lock;
            let is_repeat = args.unanswered_since.is_some();
            let args = args![F::NAME, self.mark(), u8::from(args.in_doubt), self.lock.channel()];
            let reply = server.run(self.lock.operation(&RELEASE, args)).await?;
            format.released(&identity.name);
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "released" => Ok(Released::Yes),
                "absent" if is_repeat => Ok(Released::Yes),
                "absent" => Ok(Released::Absent),
                "forced" => Ok(Released::Forced),
                _ => Err(words.unexpected()),
            }
        })
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.mailbox.watch(watcher);
    }
}

impl<F: Format> Recipient for ForeignClaim<F> {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }
}

impl<F: Format> Drop for ForeignClaim<F> {
    fn drop(&mut self) {
        self.lock.server.inbox.forget(self.id.serial);
    }
}
