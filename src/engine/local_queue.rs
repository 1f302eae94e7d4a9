//! Local hand-off: the tasks of one client queue here, and only the first competes on the server.

use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    num::NonZeroU32,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use foldhash::fast::{FixedState, RandomState};
use futures::FutureExt;
use hashbrown::{HashTable, hash_table::Entry};
use slab::Slab;
use tokio::{sync::oneshot, time::Instant};

use super::{
    background::Background,
    hold::Hold,
    local_waiters::{LocalWaiters, report},
    wait::{Heard, Reachability},
};
use crate::{
    env::{self, Mutex},
    store::{Ask, Identity, LockStore},
    values::{Error, ErrorKind, SerialMap, Terms},
};

#[derive(Default)]
pub(super) struct LocalQueues {
    tables: Mutex<Queues>,
    hasher: RandomState,
}

/// Each held lock has a queue, so one that nobody waits in has no allocation of its own.
#[derive(Default)]
struct Queues {
    /// A queue is here exactly while a turn at it exists.
    all: Slab<LocalQueue>,
    /// The slots in `all`.
    by_lock: HashTable<u32>,
    /// For the queues that have had a waiter, by their slots.
    waiters: HashMap<u32, SerialMap<QueuedTask>, FixedState>,
    /// What the task whose turn it is has heard, on behalf of those behind it, unless that is an answer.
    unanswered: HashMap<QueueId, Heard, FixedState>,
    last_waiter: u64,
    is_reporting: bool,
}

/// Why requests for one lock can share a queue.
#[derive(PartialEq, Eq)]
pub(super) enum Sharing {
    /// Any of them could use another's lease. The turn lasts as long as that lease.
    Lease(Arc<Terms>),
    /// They would all poll the server at the same interval. The turn ends with the grant.
    Polling,
}

struct LocalQueue {
    store: Arc<dyn LockStore>,
    sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct QueueId {
    slot: u32,
    hash: NonZeroU32,
}

struct QueuedTask {
    sender: oneshot::Sender<Handoff>,
    since: Instant,
}

/// What reaches a waiting task. If that task has gone, dropping the handoff passes it on.
pub(super) enum Handoff {
    Hold(Hold),
    /// It must wait for its token.
    EarlyHold(Hold),
    Turn(LocalTurn),
    Failed(Error),
}

/// The right to compete on the server, and then to hold. Dropping it gives it to the next task.
pub(super) struct LocalTurn {
    queues: Arc<LocalQueues>,
    /// `None` once a lease has the turn.
    queue: Option<QueueId>,
}

/// A place in a queue.
pub(super) struct LocalWaiter<'a> {
    queues: &'a LocalQueues,
    queue: QueueId,
    /// `None` once it has left the queue.
    serial: Option<u64>,
    handoff: oneshot::Receiver<Handoff>,
}

pub(super) enum Position<'a> {
    First(LocalTurn),
    Behind(LocalWaiter<'a>),
}

/// A table takes a hash's first bits as well as its last.
fn widen(hash: NonZeroU32) -> u64 {
    u64::from(hash.get()) << 32 | u64::from(hash.get())
}

impl LocalQueues {
    /// That of the lock's name and the label, which may differ in each request.
    fn hash(&self, identity: &Identity, sharing: &Sharing) -> NonZeroU32 {
        let label = match sharing {
            Sharing::Lease(terms) => terms.label.as_deref(),
            Sharing::Polling => None,
        };
        NonZeroU32::new(self.hasher.hash_one((identity, label)) as u32).unwrap_or(NonZeroU32::MIN)
    }

    /// Gives `None` to a try that finds the queue taken: only the server can say that it is busy.
    /// Nor does a try take a turn at polling, as it can last several rounds and tells those behind nothing.
    pub fn enter<'a>(
        self: &'a Arc<Self>,
        store: &Arc<dyn LockStore>,
        sharing: Sharing,
        ask: Ask,
        background: &Background,
    ) -> Option<Position<'a>> {
        if ask == Ask::Try && sharing == Sharing::Polling {
            return None;
        }
        let identity = store.identity();
        let hash = self.hash(identity, &sharing);
        let mut queues = self.tables.lock();
        let Queues { all, by_lock, unanswered, .. } = &mut *queues;
        let is_ours = |slot: &u32| {
            let queue = &all[*slot as usize];
            let is_alike = || {
                queue.store.identity() == identity
                    && queue.store.poll_interval() == store.poll_interval()
            };
            queue.sharing == sharing && (Arc::ptr_eq(&queue.store, store) || is_alike())
        };
        let rehash = |slot: &u32| {
            let LocalQueue { store, sharing } = &all[*slot as usize];
            widen(self.hash(store.identity(), sharing))
        };
        let queue = match by_lock.entry(widen(hash), is_ours, rehash) {
            Entry::Occupied(taken) => QueueId { slot: *taken.get(), hash },
            Entry::Vacant(free) => {
                let slot = all.insert(LocalQueue { store: store.clone(), sharing }) as u32;
                free.insert(slot);
                let queue = QueueId { slot, hash };
                unanswered.insert(queue, Heard::Nothing);
                return Some(Position::First(self.turn_at(queue)));
            }
        };
        if ask == Ask::Try {
            return None;
        }
        let (sender, handoff) = oneshot::channel();
        queues.last_waiter += 1;
        let serial = queues.last_waiter;
        let task = QueuedTask { sender, since: env::awake_now() };
        queues.waiters.entry(queue.slot).or_default().insert(serial, task);
        if !std::mem::replace(&mut queues.is_reporting, true) {
            drop(queues);
            background.spawner.spawn(report(self.clone(), background.settings.heartbeat()));
        }
        Some(Position::Behind(LocalWaiter { queues: self, queue, serial: Some(serial), handoff }))
    }

    /// For the one owner of the turn at `queue`, who gives that up.
    pub fn turn_at(self: &Arc<Self>, queue: QueueId) -> LocalTurn {
        LocalTurn { queues: self.clone(), queue: Some(queue) }
    }

    /// Takes the next task out of the queue, for the owner of its turn.
    pub fn next(&self, queue: QueueId) -> Option<oneshot::Sender<Handoff>> {
        self.tables.lock().next(queue)
    }

    /// What the tasks of a queue have heard. The queue can be gone while a handoff is on its way to one.
    pub fn with_heard<T>(&self, queue: QueueId, action: impl FnOnce(&mut Heard) -> T) -> T {
        let mut queues = self.tables.lock();
        let mut heard = queues.unanswered.remove(&queue).unwrap_or(Heard::Answer);
        let outcome = action(&mut heard);
        let is_ours = |it: &LocalQueue| self.hash(it.store.identity(), &it.sharing) == queue.hash;
        if !matches!(heard, Heard::Answer)
            && queues.all.get(queue.slot as usize).is_some_and(is_ours)
        {
            queues.unanswered.insert(queue, heard);
        }
        outcome
    }

    /// How many tasks wait for each lock. With `may_stop`, gives `None` if there is nothing to
    /// report, and the next waiter then starts another reporter.
    pub(super) fn count_waiters(&self, may_stop: bool) -> Option<BTreeMap<Identity, LocalWaiters>> {
        let mut queues = self.tables.lock();
        let mut counts = BTreeMap::new();
        for (slot, tasks) in &queues.waiters {
            let Some(first) = tasks.values().next() else { continue };
            let store = &queues.all[*slot as usize].store;
            let none = || LocalWaiters { store: store.clone(), count: 0, longest: Duration::ZERO };
            let total = counts.entry(store.identity().clone()).or_insert_with(none);
            total.count += tasks.len();
            total.longest = total.longest.max(env::awake_now() - first.since);
        }
        queues.is_reporting = !may_stop || !queues.waiters.is_empty();
        queues.is_reporting.then_some(counts)
    }
}

impl Queues {
    fn next(&mut self, queue: QueueId) -> Option<oneshot::Sender<Handoff>> {
        Some(self.waiters.get_mut(&queue.slot)?.pop_first()?.sender)
    }

    fn remove(&mut self, queue: QueueId) -> Option<LocalQueue> {
        self.by_lock.find_entry(widen(queue.hash), |slot| *slot == queue.slot).ok()?.remove();
        self.unanswered.remove(&queue);
        self.waiters.remove(&queue.slot);
        self.all.try_remove(queue.slot as usize)
    }
}

impl Position<'_> {
    /// A task in a local queue hears nothing itself, so it goes by what the first one hears.
    pub fn reachability(&self, queues: &Arc<LocalQueues>) -> Option<Reachability> {
        let queue = match self {
            Self::First(turn) => turn.queue?,
            Self::Behind(waiter) => waiter.queue,
        };
        Some(Reachability::of_queue(queues.clone(), queue))
    }
}

impl Future for LocalWaiter<'_> {
    type Output = Handoff;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Handoff> {
        let handoff = ready!(self.handoff.poll_unpin(context));
        self.serial = None;
        Poll::Ready(handoff.unwrap_or_else(|_| Handoff::Failed(ErrorKind::Closed.into())))
    }
}

impl LocalTurn {
    /// Gives the turn to a lease, which must hand it back through [`LocalQueues::turn_at`].
    pub fn into_queue(mut self) -> Option<QueueId> {
        self.queue.take()
    }

    /// Ends the wait of every task behind, which would otherwise each sit out the outage in turn.
    pub fn fail_all(&self, error: &Error) {
        while let Some(waiter) = self.queue.and_then(|queue| self.queues.next(queue)) {
            let _ = waiter.send(Handoff::Failed(error.clone()));
        }
    }
}

impl Drop for LocalTurn {
    fn drop(&mut self) {
        let Some(queue) = self.queue else { return };
        let mut queues = self.queues.tables.lock();
        let Some(next) = queues.next(queue) else {
            // It may own the last handle of a store, whose drop must not happen under the mutex.
            let _removed = queues.remove(queue);
            return drop(queues);
        };
        drop(queues);
        let _ = next.send(Handoff::Turn(self.queues.turn_at(queue)));
    }
}

impl Drop for LocalWaiter<'_> {
    fn drop(&mut self) {
        let Some(serial) = self.serial else { return };
        let mut queues = self.queues.tables.lock();
        let _task = queues.waiters.get_mut(&self.queue.slot).and_then(|tasks| tasks.remove(serial));
        // Dropping the sender wakes its task, which must not happen under the mutex.
        drop(queues);
    }
}
