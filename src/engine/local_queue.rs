//! Local hand-off: the tasks of one client queue here, and only the first competes on the server.

use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    mem,
    num::{NonZeroU32, NonZeroU64},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use foldhash::fast::{FixedState, RandomState};
use hashbrown::{HashTable, hash_table::Entry};
use slab::Slab;
use tokio::time::Instant;

use super::{
    background::Background,
    hold::Hold,
    local_waiters::{LocalWaiters, report, rouse},
    wait::{Heard, Reachability},
};
use crate::{
    env::{self, Mutex},
    store::{Ask, Identity, LockStore},
    values::{Error, SerialMap, Terms},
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
    /// For the waiters that have left their queues and have yet to run, by their serials.
    handoffs: HashMap<u64, Handoff, FixedState>,
    /// What the task whose turn it is has heard, on behalf of those behind it: an outage, or else by
    /// the queue's slot whether it has had an answer.
    outages: HashMap<QueueId, Heard, FixedState>,
    is_answered: Vec<bool>,
    last_waiter: u64,
    /// The waiters up to this one have been told to watch their deadlines and the client's phase.
    last_roused: u64,
    is_rousing: bool,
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
    serial: u64,
    waker: Waker,
    since: Instant,
}

/// What reaches a waiting task. If that task goes, dropping the handoff passes it on.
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
pub(super) struct LocalWaiter {
    queues: Arc<LocalQueues>,
    queue: QueueId,
    /// `None` once it has taken its handoff.
    serial: Option<NonZeroU64>,
}

pub(super) enum Position {
    First(LocalTurn),
    Behind(LocalWaiter),
}

/// How the first part of a wait ends, in which the task has no timer.
pub(super) enum LocalWake {
    Hold(Hold),
    /// Any other handoff, which is left for the waiter to take.
    Other,
    /// It has waited until a tick, or the client is shutting down.
    Roused,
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
    pub fn enter(
        self: &Arc<Self>,
        store: &Arc<dyn LockStore>,
        sharing: Sharing,
        ask: Ask,
        background: &Background,
        waker: &Waker,
    ) -> Option<Position> {
        if ask == Ask::Try && sharing == Sharing::Polling {
            return None;
        }
        let identity = store.identity();
        let hash = self.hash(identity, &sharing);
        let mut queues = self.tables.lock();
        let Queues { all, by_lock, is_answered, .. } = &mut *queues;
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
                is_answered.resize(all.capacity(), false);
                is_answered[slot as usize] = false;
                return Some(Position::First(self.turn_at(QueueId { slot, hash })));
            }
        };
        if ask == Ask::Try {
            return None;
        }
        queues.last_waiter += 1;
        let serial = queues.last_waiter;
        let task = QueuedTask { serial, waker: waker.clone(), since: env::awake_now() };
        queues.waiters.entry(queue.slot).or_default().insert(serial, task);
        let was_rousing = mem::replace(&mut queues.is_rousing, true);
        let was_reporting = mem::replace(&mut queues.is_reporting, true);
        drop(queues);
        if !was_rousing {
            background.spawner.spawn(rouse(self.clone()));
        }
        if !was_reporting {
            background.spawner.spawn(report(self.clone(), background.settings.heartbeat()));
        }
        let serial = NonZeroU64::new(serial);
        Some(Position::Behind(LocalWaiter { queues: self.clone(), queue, serial }))
    }

    /// For the one owner of the turn at `queue`, who gives that up.
    pub fn turn_at(self: &Arc<Self>, queue: QueueId) -> LocalTurn {
        LocalTurn { queues: self.clone(), queue: Some(queue) }
    }

    /// Gives the next task, if there is one, a handoff from the owner of the turn. The caller wakes it.
    pub fn serve(&self, queue: QueueId, handoff: impl FnOnce() -> Handoff) -> Option<Waker> {
        self.tables.lock().serve(queue, handoff)
    }

    /// Gives `None` if all have been roused, and the next waiter then starts another task for that.
    pub fn newest_to_rouse(&self) -> Option<u64> {
        let mut queues = self.tables.lock();
        queues.is_rousing = queues.last_roused < queues.last_waiter;
        queues.is_rousing.then_some(queues.last_waiter)
    }

    /// Rouses the waiters up to the one with the serial `last`.
    pub fn rouse(&self, last: u64) {
        let mut queues = self.tables.lock();
        let due = queues.last_roused + 1..=last.min(queues.last_waiter);
        queues.last_roused = queues.last_roused.max(*due.end());
        let tasks = queues.waiters.values().flat_map(|tasks| tasks.range(&due));
        let wakers = Vec::from_iter(tasks.map(|task| task.waker.clone()));
        drop(queues);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// What the tasks of a queue have heard. The queue can be gone while a handoff is on its way to one.
    pub fn with_heard<T>(&self, queue: QueueId, action: impl FnOnce(&mut Heard) -> T) -> T {
        let mut queues = self.tables.lock();
        let Queues { by_lock, outages, is_answered, .. } = &mut *queues;
        if by_lock.find(widen(queue.hash), |slot| *slot == queue.slot).is_none() {
            return action(&mut Heard::Answer);
        }
        let is_answered = &mut is_answered[queue.slot as usize];
        let outage = if outages.is_empty() { None } else { outages.remove(&queue) };
        let mut heard = outage.unwrap_or(if *is_answered { Heard::Answer } else { Heard::Nothing });
        let outcome = action(&mut heard);
        *is_answered = matches!(heard, Heard::Answer);
        if let Heard::Outage(_) = heard {
            outages.insert(queue, heard);
        }
        outcome
    }

    /// How many tasks wait for each lock. With `may_stop`, gives `None` if there is nothing to
    /// report, and the next waiter then starts another reporter.
    pub(super) fn count_waiters(&self, may_stop: bool) -> Option<BTreeMap<Identity, LocalWaiters>> {
        let mut queues = self.tables.lock();
        // An outage can fail a long queue at once.
        queues.handoffs.shrink_to_fit();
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
    fn serve(&mut self, queue: QueueId, handoff: impl FnOnce() -> Handoff) -> Option<Waker> {
        let QueuedTask { serial, waker, .. } = self.waiters.get_mut(&queue.slot)?.pop_first()?;
        self.handoffs.insert(serial, handoff());
        Some(waker)
    }

    /// Gives the one that it replaces, which must not be dropped under the mutex.
    fn set_waker(&mut self, queue: QueueId, serial: u64, waker: &Waker) -> Option<Waker> {
        let task = self.waiters.get_mut(&queue.slot)?.get_mut(serial)?;
        (!task.waker.will_wake(waker)).then(|| mem::replace(&mut task.waker, waker.clone()))
    }

    fn remove(&mut self, queue: QueueId) -> Option<LocalQueue> {
        self.by_lock.find_entry(widen(queue.hash), |slot| *slot == queue.slot).ok()?.remove();
        // Both are mostly empty, and would hash the key all the same.
        if !self.outages.is_empty() {
            self.outages.remove(&queue);
        }
        if !self.waiters.is_empty() {
            self.waiters.remove(&queue.slot);
        }
        self.all.try_remove(queue.slot as usize)
    }
}

impl Position {
    /// A task in a local queue hears nothing itself, so it goes by what the first one hears.
    pub fn reachability(&self, queues: &Arc<LocalQueues>) -> Option<Reachability> {
        let queue = match self {
            Self::First(turn) => turn.queue?,
            Self::Behind(waiter) => waiter.queue,
        };
        Some(Reachability::of_queue(queues.clone(), queue))
    }
}

impl LocalWaiter {
    /// Waits for its handoff until it is roused. Awaiting it waits for as long as that takes.
    pub fn poll_wake(&mut self, context: &mut Context<'_>) -> Poll<LocalWake> {
        let Some(serial) = self.serial.map(u64::from) else { return Poll::Pending };
        let mut queues = self.queues.tables.lock();
        if serial <= queues.last_roused {
            return Poll::Ready(LocalWake::Roused);
        }
        match queues.handoffs.remove(&serial) {
            Some(Handoff::Hold(hold)) => {
                self.serial = None;
                Poll::Ready(LocalWake::Hold(hold))
            }
            Some(other) => {
                queues.handoffs.insert(serial, other);
                Poll::Ready(LocalWake::Other)
            }
            None => {
                let _old = queues.set_waker(self.queue, serial, context.waker());
                drop(queues);
                Poll::Pending
            }
        }
    }
}

impl Future for LocalWaiter {
    type Output = Handoff;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Handoff> {
        let Self { queues, queue, serial: place } = self.get_mut();
        let Some(serial) = place.map(u64::from) else { return Poll::Pending };
        let mut queues = queues.tables.lock();
        if let Some(handoff) = queues.handoffs.remove(&serial) {
            *place = None;
            return Poll::Ready(handoff);
        }
        let _old = queues.set_waker(*queue, serial, context.waker());
        drop(queues);
        Poll::Pending
    }
}

impl LocalTurn {
    /// Gives the turn to a lease, which must hand it back through [`LocalQueues::turn_at`].
    pub fn into_queue(mut self) -> Option<QueueId> {
        self.queue.take()
    }

    /// Ends the wait of every task behind, which would otherwise each sit out the outage in turn.
    pub fn fail_all(&self, error: &Error) {
        let Some(queue) = self.queue else { return };
        while let Some(waker) = self.queues.serve(queue, || Handoff::Failed(error.clone())) {
            waker.wake();
        }
    }
}

impl Drop for LocalTurn {
    fn drop(&mut self) {
        let Some(queue) = self.queue else { return };
        let mut queues = self.queues.tables.lock();
        let Some(next) = queues.serve(queue, || Handoff::Turn(self.queues.turn_at(queue))) else {
            // It may own the last handle of a store, whose drop must not happen under the mutex.
            let _removed = queues.remove(queue);
            return drop(queues);
        };
        drop(queues);
        next.wake();
    }
}

impl Drop for LocalWaiter {
    fn drop(&mut self) {
        let Some(serial) = self.serial.map(u64::from) else { return };
        let mut queues = self.queues.tables.lock();
        let _task = queues.waiters.get_mut(&self.queue.slot).and_then(|tasks| tasks.remove(serial));
        let _handoff = queues.handoffs.remove(&serial);
        // Neither may be dropped under the mutex.
        drop(queues);
    }
}
