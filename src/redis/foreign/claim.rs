//! A claim on a lock in a foreign format.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};

use super::{
    Foreign, Format,
    scripts::{ForeignAcquire, ForeignAcquired, ForeignRelease, ForeignRenew},
    time_left,
};
use crate::{
    env::{self, Instant},
    redis::{
        argument::Argument,
        failover::{GrantReply, LastGeneration, RenewalPlan},
        keys::Keys,
        mailbox::{Mailbox, Recipient},
        native::Ended,
    },
    store::{
        Answer, Ask, Claim, Grant, InFlight, LockStore, ReleaseArgs, Released, Shard, Update,
        Validity, Watcher, valid_until,
    },
    values::{ClaimId, Result, Terms},
};

pub(super) struct ForeignClaim<F: Format> {
    lock: Arc<Foreign<F>>,
    id: ClaimId,
    terms: Arc<Terms>,
    mailbox: Mailbox,
    generation: LastGeneration,
}

impl<F: Format> ForeignClaim<F> {
    /// A new claim, which hears of its eviction for as long as it lives.
    pub fn register(lock: Arc<Foreign<F>>, terms: Arc<Terms>) -> Arc<Self> {
        let id = lock.server.client.next_id();
        let claim = Arc::new(Self {
            lock,
            id,
            terms,
            mailbox: Mailbox::default(),
            generation: LastGeneration::default(),
        });
        claim.lock.server.inbox.register(id.serial, &claim);
        claim
    }

    fn mark(&self) -> Argument {
        Argument::Mark {
            id: self.id,
            info: self.lock.server.client.info(self.terms.label.as_deref()),
        }
    }

    async fn ask(self: Arc<Self>, request: InFlight, now: Instant) -> Result<Answer> {
        let Foreign { server, format, identity, keys } = &*self.lock;
        let lease = self.terms.lease;
        let value = format.value().unwrap_or_default();
        let acquire = ForeignAcquire { format: F::NAME, mark: self.mark(), lease, value };
        let watch = format.watch(&identity.name);
        let GrantReply { reply, sent, trust } =
            server.call_granting(keys, &acquire, request, &self.generation, false, now).await?;
        match reply {
            ForeignAcquired::Granted { left } => {
                let valid_until = valid_until(sent, left.min(lease));
                Ok(Answer::Granted(Grant { token: None, valid_until, min_hold_left: None, trust }))
            }
            ForeignAcquired::Busy { pttl } => {
                // An expiry is not announced, so look again just after it is due.
                let expiry = time_left(pttl).unwrap_or(Duration::MAX);
                let pause =
                    format.pause(server).min(expiry.saturating_add(Duration::from_millis(2)));
                let lock = self.lock.clone();
                Ok(Answer::Busy(Box::pin(async move {
                    lock.format.begin_wait();
                    let _ = env::timeout(pause, watch.notified()).await;
                })))
            }
        }
    }

    async fn update(&self, update: Update) -> Result<Validity> {
        let Foreign { server, format, identity, keys } = &*self.lock;
        let Update { holds, revision, .. } = update;
        // A key that is absent would fail the call while its slot migrates.
        let keys = if format.value().is_some() { keys } else { &Keys::single(&identity.name) };
        // Another library may have taken the key during the pause, so it is never put back.
        let renew = |RenewalPlan { options, lease, .. }| async move {
            let renew = ForeignRenew { format: F::NAME, mark: self.mark(), lease, holds, revision };
            server.call_with(keys, &renew, options).await
        };
        server.call_renewing(keys, &update, &self.generation, renew).await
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

    fn acquire(
        self: Arc<Self>,
        _: Ask,
        request: InFlight,
        now: Instant,
    ) -> BoxFuture<'static, Result<Answer>> {
        self.ask(request, now).boxed()
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        self.update(update).boxed()
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        Box::pin(async move {
            let Foreign { server, format, identity, keys } = &*self.lock;
            let release = ForeignRelease {
                format: F::NAME,
                mark: self.mark(),
                doubt: args.in_doubt,
                channel: self.lock.channel(),
            };
            let reply = server.call(keys, &release).await?;
            format.released(&identity.name);
            Ok(match reply {
                Ended::Forced => Released::Forced,
                Ended::Absent if args.unanswered_since.is_none() => Released::Absent,
                Ended::Absent | Ended::Released => Released::Yes,
            })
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
