//! Getting a release to the server, whatever becomes of the task that asked for it.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use futures::future::BoxFuture;
use tokio::sync::Notify;

use super::{
    background::Background, door::Retries, local_queue::LocalTurn, registry::Phase,
    wait::Reachability,
};
use crate::{
    env::{self, Instant, Mutex},
    store::{Claim, Doubt, Identity, ReleaseArgs, Released},
    values::Result,
};

/// The longest that a call waits for its client's background releases of the same lock.
pub(super) const WITHDRAWAL_GRACE: Duration = Duration::from_millis(200);

/// A client's releases that are on their way.
#[derive(Default)]
pub(super) struct Releases {
    count: AtomicUsize,
    /// How many of them have not been left to the background.
    awaited: AtomicUsize,
    serial: AtomicU64,
    /// For each lock, the background releases that have yet to make their first attempt.
    unsent: Mutex<HashMap<Identity, BTreeSet<u64>>>,
    progress: Notify,
    /// Whether one was given up, or outlasted a close, once the client had begun to close.
    unconfirmed: AtomicBool,
}

/// Counts as a release on its way.
pub(super) struct HeldOpen<'a>(&'a Releases);

/// A release that is owed. [`send`](Self::send) it, or drop it to send it in the background.
pub(super) struct Release(Option<OwedRelease>);

/// A call that releases a claim and does something more in the same step. It must be safe to repeat.
pub(super) type LastCall = Box<dyn Fn(ReleaseArgs) -> BoxFuture<'static, Result<()>> + Send + Sync>;

struct OwedRelease {
    background: Arc<Background>,
    claim: Arc<dyn Claim>,
    args: ReleaseArgs,
    /// Sent in place of the claim's own release.
    last_call: Option<LastCall>,
    /// Set if it is needed only while an acquire is in doubt, which may prove never to have been sent.
    only_in: Option<Doubt>,
    /// By this long after the release began, the server has expired the claim by itself.
    longest_lease: Duration,
    /// Passed on after the first attempt.
    turn: Option<LocalTurn>,
    /// Its number in `Releases::unsent`.
    serial: Option<u64>,
    is_awaited: bool,
}

impl Releases {
    pub(super) async fn finished(&self) {
        env::until(&self.progress, || self.count.load(Ordering::SeqCst) == 0).await;
    }

    /// Waits until no caller awaits a release.
    pub(super) async fn unattended(&self) {
        env::until(&self.progress, || self.awaited.load(Ordering::SeqCst) == 0).await;
    }

    /// Waits for every release of a client that is closing, and says whether all were confirmed.
    pub(super) async fn confirmed_within(&self, limit: Duration) -> bool {
        if env::timeout(limit, self.finished()).await.is_err() {
            self.unconfirmed.store(true, Ordering::SeqCst);
        }
        !self.unconfirmed.load(Ordering::SeqCst)
    }

    pub(super) fn hold_open(&self) -> HeldOpen<'_> {
        self.count.fetch_add(1, Ordering::SeqCst);
        HeldOpen(self)
    }

    fn end_one(&self) {
        if self.count.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.progress.notify_waiters();
        }
    }

    /// Lets this lock's background releases go first, so that a task which drops a guard and then
    /// tries the lock does not find itself in the way.
    pub async fn flush(&self, identity: &Identity) {
        let last = self.unsent.lock().get(identity).and_then(|unsent| unsent.last().copied());
        let Some(last) = last else { return };
        let are_sent = || {
            let unsent = self.unsent.lock();
            unsent.get(identity).and_then(BTreeSet::first).is_none_or(|first| *first > last)
        };
        let _ =
            Box::pin(env::timeout(WITHDRAWAL_GRACE, env::until(&self.progress, are_sent))).await;
    }
}

impl Drop for HeldOpen<'_> {
    fn drop(&mut self) {
        self.0.end_one();
    }
}

impl Release {
    pub fn new(background: &Arc<Background>, claim: Arc<dyn Claim>, args: ReleaseArgs) -> Self {
        background.releases.count.fetch_add(1, Ordering::SeqCst);
        background.releases.awaited.fetch_add(1, Ordering::SeqCst);
        let terms = claim.terms();
        let lease = terms.lease.max(terms.min_hold.unwrap_or_default());
        Self(Some(OwedRelease {
            longest_lease: lease.max(background.settings.waiter_timeout),
            background: background.clone(),
            claim,
            args,
            last_call: None,
            only_in: None,
            turn: None,
            serial: None,
            is_awaited: true,
        }))
    }

    pub fn only_in(&mut self, doubt: Doubt) {
        if let Some(pending) = &mut self.0 {
            pending.only_in = Some(doubt);
        }
    }

    /// The server may have been asked to keep the claim for this long.
    pub fn outlast(&mut self, lease: Duration) {
        if let Some(pending) = &mut self.0 {
            pending.longest_lease = pending.longest_lease.max(lease);
        }
    }

    /// Keeps the next local task waiting until the first attempt has ended.
    pub fn attach(&mut self, turn: LocalTurn) {
        if let Some(pending) = &mut self.0 {
            pending.turn = Some(turn);
        }
    }

    /// The claim has ended on the server by other means.
    pub fn cancel(mut self) {
        self.0 = None;
    }

    /// Has `call` make the release, which [`send`](Self::send) then tries for a whole lease.
    pub fn replace_with(&mut self, call: LastCall) {
        if let Some(pending) = &mut self.0 {
            pending.last_call = Some(call);
        }
    }

    /// Sends it on the caller's runtime. After an outage error its drop goes on in the background.
    pub async fn send(&mut self, now: Instant) -> Result<Released> {
        let Some(pending) = &mut self.0 else { return Ok(Released::Absent) };
        let limit = match pending.last_call {
            Some(_) => pending.longest_lease,
            None => pending.background.call_limit(),
        };
        let outcome = pending.run(limit, now).await;
        if !outcome.as_ref().is_err_and(|error| error.is_outage()) {
            self.0 = None;
        }
        outcome
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let Some(mut pending) = self.0.take() else { return };
        let background = pending.background.clone();
        if background.has_forked() {
            return std::mem::forget(pending);
        }
        // Listed before the task starts, so that this thread's next request for the lock waits for it.
        let serial = background.releases.serial.fetch_add(1, Ordering::Relaxed);
        let identity = pending.claim.store().identity().clone();
        background.releases.unsent.lock().entry(identity).or_default().insert(serial);
        pending.serial = Some(serial);
        pending.mark_unattended();
        background.spawner.spawn(async move {
            if let Err(error) = pending.run(pending.longest_lease, env::now()).await {
                if pending.background.registry.check_open().is_err() {
                    pending.background.releases.unconfirmed.store(true, Ordering::SeqCst);
                }
                let name = &pending.claim.store().identity().name;
                tracing::warn!(?name, %error, "a release failed, so the claim is left to expire");
            }
        });
    }
}

impl OwedRelease {
    async fn run(&mut self, limit: Duration, mut sent: Instant) -> Result<Released> {
        let server = Reachability::default();
        let mut retries = Retries::new(&server, limit);
        loop {
            if self.only_in.as_ref().is_some_and(|doubt| !doubt.is_raised()) {
                return Ok(Released::Absent);
            }
            let outcome = match &self.last_call {
                Some(call) => call(self.args).await.map(|()| Released::Yes),
                None => self.claim.release(self.args).await,
            };
            self.mark_sent();
            let Err(error) = outcome else { return outcome };
            // A repeat that finds the claim gone cannot then be taken for a loss.
            if error.may_have_run() {
                self.args.unanswered_since.get_or_insert(sent);
            }
            retries.after(sent, error).await?;
            sent = env::now();
        }
    }

    fn mark_unattended(&mut self) {
        let Background { releases, registry, .. } = &*self.background;
        if std::mem::take(&mut self.is_awaited)
            && releases.awaited.fetch_sub(1, Ordering::SeqCst) == 1
            && registry.has_reached(Phase::Draining)
        {
            releases.progress.notify_waiters();
        }
    }

    fn mark_sent(&mut self) {
        if let Some(serial) = self.serial.take() {
            let releases = &self.background.releases;
            let identity = self.claim.store().identity();
            let mut unsent = releases.unsent.lock();
            if let Some(serials) = unsent.get_mut(identity) {
                serials.remove(&serial);
                if serials.is_empty() {
                    unsent.remove(identity);
                }
            }
            drop(unsent);
            releases.progress.notify_waiters();
        }
        self.turn = None;
    }
}

impl Drop for OwedRelease {
    fn drop(&mut self) {
        self.mark_sent();
        self.mark_unattended();
        self.background.releases.end_one();
    }
}
