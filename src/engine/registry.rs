//! The list of a client's claims, and the timers of those that are leases.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use slab::Slab;
use tokio::sync::Notify;

use super::{
    lease::HAND_OFF_TIME,
    timers::{TimerId, Timers},
};
use crate::{
    env::{self, Instant, Mutex, Ticker},
    store::{Claim, Identity},
    values::{Error, ErrorKind, Result},
};

/// How many timers fire before the renewals that they started get to run.
const BURST: usize = 256;

/// Timers stand still while the host is suspended, so the clock is read this often during a lease.
pub(super) const SUSPEND_CHECK: Duration = Duration::from_millis(500);

/// Longer than most waits in a queue, and a small part of `wait.rs`'s `FAR_OFF`.
pub(super) const TICK: Duration = Duration::from_millis(300);

/// A lease, as the background knows it. By its own type it would lead back here in a circle, and the
/// proof that a guard is `Send` would use up the recursion limit of users' crates.
pub(super) trait Timed: Send + Sync {
    fn claim(&self) -> &dyn Claim;

    fn granted(&self) -> Instant;

    /// Its timer has fired, and must be moved.
    fn tick(self: Arc<Self>);

    fn renew(self: Arc<Self>) -> BoxFuture<'static, ()>;

    /// The client is closing.
    fn close(&self);
}

#[derive(Default)]
pub(super) struct Registry {
    entries: Mutex<Entries>,
    hasher: RandomState,
    /// Notified when a timer is set before `Entries::wake_at`.
    earlier: Notify,
    /// A [`Phase`]. It is closed under `entries`, so that no claim is added after the close has listed them.
    phase: AtomicU8,
    phase_changed: Notify,
    /// Most waits are short, and a timer would cost more than they do. So a wait sets one only once it
    /// has lasted until a tick. It also ticks at each change of phase.
    pub(super) ticker: Ticker,
    /// Notified when the last lease of a draining client ends.
    emptied: Notify,
}

/// How far a client has come in shutting down. Zero is open.
#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    /// Holders go on, and nobody new gets in.
    Draining = 1,
    Closed = 2,
}

#[derive(Clone, Copy)]
pub(super) struct AttemptId(usize);

#[derive(Default)]
struct Entries {
    /// The claims that are not yet leases.
    attempts: Slab<Arc<dyn Claim>>,
    /// Every lease has one timer here until it ends.
    timers: Timers<Arc<dyn Timed>>,
    /// When the timers' task wakes next by itself.
    wake_at: Option<Instant>,
    /// The timer of the latest hand-off, which has most likely gone with its lease.
    last_hand_off: Option<Instant>,
    snapshot: Snapshot,
    /// How many holds are on their way to a ticket. Their leases have ended already.
    detaching: usize,
}

/// Keeps a drain waiting, as a lease does.
pub(super) struct Detaching<'a>(&'a Registry);

impl Drop for Detaching<'_> {
    fn drop(&mut self) {
        self.0.entries.lock().detaching -= 1;
        self.0.lease_ended();
    }
}

impl Entries {
    fn is_drained(&self) -> bool {
        self.timers.is_empty() && self.detaching == 0
    }
}

/// What was left when the registry closed.
#[derive(Default)]
pub(super) struct OpenClaims {
    pub attempts: Vec<Arc<dyn Claim>>,
    pub leases: Vec<Arc<dyn Timed>>,
}

/// The leases that there were, by the hashes of their locks. It only serves a warning, and is shared
/// by the waiters that ask at about the same time.
#[derive(Default)]
struct Snapshot {
    taken: Option<Instant>,
    /// When each lock's oldest lease was granted.
    oldest: HashMap<u64, Instant>,
    /// Those of `oldest` that a waiter has been told of.
    reported: HashMap<u64, Instant>,
}

enum Due {
    Now(Vec<Arc<dyn Timed>>),
    Later(Option<Instant>),
}

impl Registry {
    pub(super) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::SeqCst) >= phase as u8
    }

    fn refusal(&self) -> Error {
        if self.has_reached(Phase::Closed) {
            return ErrorKind::Closed.into();
        }
        Error::new(
            ErrorKind::Closed,
            "the client is draining, and serves only work that holds a lock already",
        )
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_before(Phase::Closed)
    }

    pub fn check_before(&self, phase: Phase) -> Result<()> {
        if self.has_reached(phase) { Err(self.refusal()) } else { Ok(()) }
    }

    /// Waits for the phase, and gives the error for the calls that it ends.
    pub async fn reached(&self, phase: Phase) -> Error {
        env::until(&self.phase_changed, || self.has_reached(phase)).await;
        self.refusal()
    }

    fn announce_phase(&self) {
        self.phase_changed.notify_waiters();
        self.ticker.wake_all();
    }

    /// Ends the waits.
    pub(super) fn begin_drain(&self) {
        self.phase.fetch_max(Phase::Draining as u8, Ordering::SeqCst);
        self.announce_phase();
    }

    /// Waits until no lease is left.
    pub(super) async fn drained(&self) {
        env::until(&self.emptied, || self.entries.lock().is_drained()).await;
    }

    pub fn begin_detach(&self) -> Detaching<'_> {
        self.entries.lock().detaching += 1;
        Detaching(self)
    }

    /// Refuses new claims, and gives those that are left to end.
    pub(super) fn close(&self) -> OpenClaims {
        let mut entries = self.entries.lock();
        if self.phase.swap(Phase::Closed as u8, Ordering::SeqCst) == Phase::Closed as u8 {
            return OpenClaims::default();
        }
        let attempts = entries.attempts.drain().collect();
        let leases = entries.timers.leases().cloned().collect();
        drop(entries);
        self.announce_phase();
        OpenClaims { attempts, leases }
    }

    pub fn add(&self, claim: &Arc<dyn Claim>) -> Result<AttemptId> {
        let mut entries = self.entries.lock();
        self.check_open()?;
        Ok(AttemptId(entries.attempts.insert(claim.clone())))
    }

    /// Fails if a close got to the claim first, and so releases it.
    pub fn remove(&self, id: AttemptId) -> Result<()> {
        let claim = self.entries.lock().attempts.try_remove(id.0);
        claim.map(drop).ok_or_else(|| ErrorKind::Closed.into())
    }

    /// Lists a claim as a lease, with its first timer.
    pub fn promote(&self, id: AttemptId, lease: Arc<dyn Timed>, due: Instant) -> Result<TimerId> {
        let mut entries = self.entries.lock();
        self.check_open()?;
        entries.attempts.try_remove(id.0);
        Ok(self.start_timer(&mut entries, due, lease))
    }

    /// Moves a lease's timer, or removes the lease.
    pub fn set_timer(&self, id: &mut TimerId, new: Option<Instant>) {
        let mut entries = self.entries.lock();
        if let Some((lease, due)) = entries.timers.remove(*id).zip(new) {
            *id = self.start_timer(&mut entries, due, lease);
        }
    }

    /// Tells a drain that a lease has ended. It wakes a task, so the caller must hold no mutex.
    pub fn lease_ended(&self) {
        if self.has_reached(Phase::Draining) && self.entries.lock().is_drained() {
            self.emptied.notify_waiters();
        }
    }

    /// Whether one lease on the lock has stood from `start` until after `end`. It says so once for each.
    pub(super) fn report_long_lease(
        &self,
        identity: &Identity,
        start: Instant,
        end: Instant,
    ) -> bool {
        let mut entries = self.entries.lock();
        let Entries { timers, snapshot: Snapshot { taken, oldest, reported }, .. } = &mut *entries;
        if *taken <= Some(end) {
            *taken = Some(env::now());
            oldest.clear();
            for lease in timers.leases() {
                let lock = self.hasher.hash_one(lease.claim().store().identity());
                let granted = oldest.entry(lock).or_insert(lease.granted());
                *granted = lease.granted().min(*granted);
            }
            reported.retain(|lock, granted| oldest.get(lock) == Some(granted));
        }
        let lock = self.hasher.hash_one(identity);
        let granted = oldest.get(&lock).filter(|granted| **granted <= start);
        granted.is_some_and(|granted| reported.insert(lock, *granted).is_none())
    }

    /// Fires the leases' timers, for as long as the client lives.
    pub(super) async fn run_timers(&self, longest_sleep: Duration, unparked: &Notify) {
        loop {
            match self.due() {
                Due::Now(leases) => {
                    leases.into_iter().for_each(Timed::tick);
                    tokio::task::yield_now().await;
                }
                Due::Later(Some(time)) => {
                    let sleep = time.saturating_duration_since(env::now()).min(longest_sleep);
                    tokio::select! {
                        biased;
                        () = self.earlier.notified() => {}
                        () = env::sleep(sleep) => {}
                        // The message of each hand-off wakes the thread, which puts this off meanwhile. To
                        // wake for timers that have gone would cost a busy lock 5% of its rate.
                        () = unparked.notified(), if sleep <= HAND_OFF_TIME => {}
                    }
                }
                Due::Later(None) => self.earlier.notified().await,
            }
        }
    }

    /// The timers' task is woken only if it would oversleep, so a short hold costs no switch of threads.
    fn start_timer(&self, entries: &mut Entries, due: Instant, lease: Arc<dyn Timed>) -> TimerId {
        if due == lease.granted() + HAND_OFF_TIME {
            entries.last_hand_off = Some(due);
        }
        if entries.wake_at.is_none_or(|time| due < time) {
            entries.wake_at = Some(due);
            self.earlier.notify_one();
        }
        entries.timers.insert(due, lease)
    }

    /// Gives some leases that are due, or else the time to look again.
    fn due(&self) -> Due {
        let mut entries = self.entries.lock();
        let now = env::now();
        let first = entries.timers.first();
        let leases: Vec<_> = entries.timers.due(now).take(BURST).cloned().collect();
        if !leases.is_empty() {
            return Due::Now(leases);
        }
        // A time whose timer has gone is kept, or the next lock would wake the task again.
        let kept =
            [entries.last_hand_off, entries.wake_at].into_iter().flatten().find(|time| *time > now);
        entries.wake_at = first.into_iter().chain(kept).min();
        Due::Later(entries.wake_at)
    }
}
