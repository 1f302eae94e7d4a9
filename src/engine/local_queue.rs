//! Local hand-off: the tasks of one client queue here, and only the first competes on the server.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
    iter,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use foldhash::fast::RandomState;
use futures::FutureExt;
use hashbrown::{HashTable, hash_table::Entry};
use tokio::{sync::oneshot, time::Instant};

use super::{
    background::Background,
    hold::Hold,
    local_waiters::{LocalWaiters, report},
    wait::Reachability,
};
use crate::{
    env::{self, Mutex},
    store::{Ask, Identity, LockStore},
    values::{Error, ErrorKind, Terms},
};

#[derive(Default)]
pub(super) struct LocalQueues {
    tables: Mutex<Queues>,
    hasher: RandomState,
}

#[derive(Default)]
struct Queues {
    /// A queue is here exactly while a [`LocalTurn`] at it exists.
    all: HashTable<Arc<LocalQueue>>,
    /// Those that have had a waiter.
    contended: HashTable<Arc<LocalQueue>>,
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

pub(super) struct LocalQueue {
    store: Arc<dyn LockStore>,
    sharing: Sharing,
    /// That of the lock's name and the label, which may differ in each request.
    hash: u64,
    /// What the task whose turn it is hears, on behalf of those behind it.
    pub server: Reachability,
    /// Made for the first task that waits: most queues never have one.
    waiters: Mutex<Option<Box<Waiters>>>,
}

#[derive(Default)]
struct Waiters {
    /// In the order of their numbers. Those that have left stay until they are half of all.
    tasks: VecDeque<QueuedTask>,
    count: usize,
    last: u64,
}

struct QueuedTask {
    number: u64,
    /// `None` once it has left.
    sender: Option<oneshot::Sender<Handoff>>,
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
    queue: Arc<LocalQueue>,
}

/// A place in a queue.
pub(super) struct LocalWaiter {
    queue: Arc<LocalQueue>,
    /// `None` once it has left the queue.
    number: Option<u64>,
    handoff: oneshot::Receiver<Handoff>,
}

pub(super) enum Position {
    First(LocalTurn),
    Behind(LocalWaiter),
}

impl LocalQueues {
    /// Gives `None` to a try that finds the queue taken: only the server can say that it is busy.
    /// Nor does a try take a turn at polling, as it can last several rounds and tells those behind nothing.
    pub fn enter(
        self: &Arc<Self>,
        store: &Arc<dyn LockStore>,
        sharing: Sharing,
        ask: Ask,
        background: &Background,
    ) -> Option<Position> {
        if ask == Ask::Try && sharing == Sharing::Polling {
            return None;
        }
        let identity = store.identity();
        let label = match &sharing {
            Sharing::Lease(terms) => terms.label.as_deref(),
            Sharing::Polling => None,
        };
        let hash = self.hasher.hash_one((&identity.name, label));
        let is_ours = |queue: &Arc<LocalQueue>| {
            let is_alike = || {
                queue.store.identity() == identity
                    && queue.store.poll_interval() == store.poll_interval()
            };
            queue.sharing == sharing && (Arc::ptr_eq(&queue.store, store) || is_alike())
        };
        let mut queues = self.tables.lock();
        let queue = match queues.all.entry(hash, is_ours, |queue| queue.hash) {
            Entry::Occupied(taken) => taken.get().clone(),
            Entry::Vacant(free) => {
                let queue = Arc::new(LocalQueue {
                    store: store.clone(),
                    sharing,
                    hash,
                    server: Reachability::default(),
                    waiters: Mutex::default(),
                });
                free.insert(queue.clone());
                return Some(Position::First(LocalTurn { queues: self.clone(), queue }));
            }
        };
        if ask == Ask::Try {
            return None;
        }
        let (sender, handoff) = oneshot::channel();
        let number = queue.waiters.lock().get_or_insert_default().push(sender);
        if number == 1 {
            queues.contended.insert_unique(hash, queue.clone(), |queue| queue.hash);
            if !std::mem::replace(&mut queues.is_reporting, true) {
                drop(queues);
                background.spawner.spawn(report(self.clone(), background.settings.heartbeat()));
            }
        }
        Some(Position::Behind(LocalWaiter { queue, number: Some(number), handoff }))
    }

    /// How many tasks wait for each lock. With `may_stop`, gives `None` if there is nothing to
    /// report, and the next waiter then starts another reporter.
    pub(super) fn count_waiters(&self, may_stop: bool) -> Option<BTreeMap<Identity, LocalWaiters>> {
        let mut queues = self.tables.lock();
        let mut counts = BTreeMap::new();
        for queue in &queues.contended {
            let waiters = queue.waiters.lock();
            let Some(Waiters { tasks, count, .. }) = waiters.as_deref() else { continue };
            let Some(first) = tasks.iter().find(|task| task.sender.is_some()) else { continue };
            let none =
                || LocalWaiters { store: queue.store.clone(), count: 0, longest: Duration::ZERO };
            let total = counts.entry(queue.store.identity().clone()).or_insert_with(none);
            total.count += count;
            total.longest = total.longest.max(env::awake_now() - first.since);
        }
        queues.is_reporting = !may_stop || !queues.contended.is_empty();
        queues.is_reporting.then_some(counts)
    }
}

impl Waiters {
    /// Gives the waiter's number, from 1.
    fn push(&mut self, sender: oneshot::Sender<Handoff>) -> u64 {
        self.last += 1;
        self.count += 1;
        let since = env::awake_now();
        self.tasks.push_back(QueuedTask { number: self.last, sender: Some(sender), since });
        self.last
    }

    fn pop(&mut self) -> Option<oneshot::Sender<Handoff>> {
        let sender = iter::from_fn(|| self.tasks.pop_front()).find_map(|task| task.sender)?;
        self.count -= 1;
        self.shrink();
        Some(sender)
    }

    fn remove(&mut self, number: u64) -> Option<oneshot::Sender<Handoff>> {
        let index = self.tasks.binary_search_by_key(&number, |task| task.number).ok()?;
        let sender = self.tasks[index].sender.take()?;
        self.count -= 1;
        if self.count < self.tasks.len() / 2 {
            self.tasks.retain(|task| task.sender.is_some());
            self.shrink();
        }
        Some(sender)
    }

    /// A busy lock's queue can last as long as the process, and must not keep the room of a burst.
    fn shrink(&mut self) {
        const SMALL: usize = 64;
        let room = 2 * self.tasks.len().max(SMALL);
        if self.tasks.capacity() > 2 * room {
            self.tasks.shrink_to(room);
        }
    }
}

impl Position {
    pub fn queue(&self) -> Arc<LocalQueue> {
        match self {
            Self::First(LocalTurn { queue, .. }) | Self::Behind(LocalWaiter { queue, .. }) => {
                queue.clone()
            }
        }
    }
}

impl Future for LocalWaiter {
    type Output = Handoff;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Handoff> {
        let handoff = ready!(self.handoff.poll_unpin(context));
        self.number = None;
        Poll::Ready(handoff.unwrap_or_else(|_| Handoff::Failed(ErrorKind::Closed.into())))
    }
}

impl LocalTurn {
    pub fn lasts_through_lease(&self) -> bool {
        matches!(self.queue.sharing, Sharing::Lease(_))
    }

    /// Takes the next task out of the queue.
    pub fn next(&self) -> Option<oneshot::Sender<Handoff>> {
        self.queue.waiters.lock().as_mut()?.pop()
    }

    /// Ends the wait of every task behind, which would otherwise each sit out the outage in turn.
    pub fn fail_all(&self, error: &Error) {
        while let Some(waiter) = self.next() {
            let _ = waiter.send(Handoff::Failed(error.clone()));
        }
    }
}

impl Drop for LocalTurn {
    fn drop(&mut self) {
        let mut queues = self.queues.tables.lock();
        let Some(next) = self.next() else {
            let Queues { all, contended, .. } = &mut *queues;
            for table in [all, contended] {
                if let Ok(entry) =
                    table.find_entry(self.queue.hash, |it| Arc::ptr_eq(it, &self.queue))
                {
                    entry.remove();
                }
            }
            return;
        };
        drop(queues);
        let _ = next
            .send(Handoff::Turn(Self { queues: self.queues.clone(), queue: self.queue.clone() }));
    }
}

impl Drop for LocalWaiter {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        // Dropping the sender wakes its task, which must not happen under the mutex.
        let _sender = self.queue.waiters.lock().as_mut().and_then(|all| all.remove(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_of_a_burst_is_given_back_however_it_leaves() {
        for leave in [Waiters::remove, |waiters: &mut Waiters, _| waiters.pop()] {
            let mut waiters = Waiters::default();
            for _ in 0..10_000 {
                waiters.push(oneshot::channel().0);
            }
            assert!((2..=10_000).all(|number| leave(&mut waiters, number).is_some()));
            assert!(waiters.tasks.capacity() < 300);
        }
    }
}
