//! One node, and the requests that wait to be sent to it.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    broadcast::Broadcast, known_process::KnownProcess, nodes::Nodes, operation::RedOperation,
    protocol::Vote, retries::FailedReleases, roster_exchange::RosterExchange,
};
use crate::{
    Error, ErrorKind,
    env::{self, Instant},
    redis::clock::ServerClock,
    transport::Topology,
};

/// Large enough to spread a call's cost, small enough that the server's other clients hardly wait.
pub(super) const BATCH: usize = 128;

pub(super) struct QuorumNode {
    pub index: usize,
    pub topology: Arc<Topology>,
    pub outbox: Mutex<Outbox>,
    /// Wakes the node's task, after something is added to the outbox.
    pub work: Notify,
    /// Whether its last call met an outage.
    pub is_silent: AtomicBool,
    pub exchange: Mutex<RosterExchange>,
    pub known_process: Mutex<Option<KnownProcess>>,
    pub clock: ServerClock,
}

#[derive(Default)]
pub(super) struct Outbox {
    is_closed: bool,
    pub queue: VecDeque<Arc<Broadcast>>,
    /// The length at which the queue is next searched for requests that are no longer needed.
    purge_at: usize,
    pub retries: FailedReleases,
    /// When to exchange rosters, unless a call goes sooner. That stays owed through an outage, since an idle
    /// client has no later occasion.
    pub roster_due: Option<Instant>,
    /// Whether the call in flight has requests from the queue.
    pub is_busy: bool,
    pub calling_since: Option<Instant>,
}

impl QuorumNode {
    pub fn new(index: usize, topology: Arc<Topology>) -> Self {
        Self {
            index,
            topology,
            outbox: Mutex::default(),
            work: Notify::new(),
            is_silent: AtomicBool::new(false),
            exchange: Mutex::default(),
            known_process: Mutex::default(),
            clock: ServerClock::default(),
        }
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Ordering::SeqCst)
    }

    /// Whether it has been told all that it can be.
    pub fn is_flushed(&self) -> bool {
        let outbox = self.outbox.lock();
        self.is_silent() || (outbox.queue.is_empty() && !outbox.is_busy)
    }

    /// Wakes nobody. Gives the requests that will not be sent, for [`skip`](Self::skip).
    pub fn enqueue(&self, request: &Arc<Broadcast>) -> VecDeque<Arc<Broadcast>> {
        let outbox = &mut *self.outbox.lock();
        let is_needed = |request: &Arc<Broadcast>| request.operation.is_needed(self.index);
        if outbox.is_closed || !is_needed(request) {
            return [request.clone()].into();
        }
        let mut skipped = VecDeque::new();
        if outbox.queue.len() >= outbox.purge_at.max(BATCH) {
            (outbox.queue, skipped) = outbox.queue.drain(..).partition(is_needed);
            outbox.purge_at = 2 * outbox.queue.len();
        }
        outbox.queue.push_back(request.clone());
        skipped
    }

    /// Waits until there is something to send. Gives `false` once the node is closed.
    pub async fn wait_for_work(&self, nodes: &Nodes) -> bool {
        let mut is_retry_due = false;
        loop {
            let retry_pause = {
                let mut outbox = self.outbox.lock();
                outbox.retries.expire(nodes.max_lease);
                outbox.is_busy = !outbox.queue.is_empty();
                let now = env::now();
                let roster_pause = outbox.roster_due.map(|due| due - now);
                let has_work =
                    outbox.is_busy || roster_pause == Some(Duration::ZERO) || is_retry_due;
                outbox.calling_since = has_work.then_some(now);
                if has_work || outbox.is_closed {
                    return !outbox.is_closed;
                }
                outbox.retries.pause().into_iter().chain(roster_pause).min()
            };
            nodes.flushed.notify_waiters();
            let work = self.work.notified();
            match retry_pause {
                Some(pause) => is_retry_due = env::timeout(pause, work).await.is_err(),
                None => work.await,
            }
        }
    }

    /// Answers for the node a request that is not needed there, or that came after it was closed.
    pub fn skip(&self, request: &Arc<Broadcast>) {
        self.fail(request, &ErrorKind::Closed.into());
    }

    /// A release that meets an outage is tried again, even if the other nodes have freed the lock.
    pub fn fail(&self, request: &Arc<Broadcast>, error: &Error) {
        if let RedOperation::Release { round, .. } = &request.operation {
            if !request.operation.is_needed(self.index) {
                return request.reply(self.index, Ok(Vote::Absent.cast_by(None)));
            }
            if error.is_outage() {
                self.outbox.lock().retries.push(round.serial, request, error);
            }
        }
        request.reply(self.index, Err(error.clone()));
    }

    /// Fails what is queued and whatever comes later. The task ends after its present call.
    pub fn close(&self) {
        let closed = Outbox { is_closed: true, ..Outbox::default() };
        let outbox = mem::replace(&mut *self.outbox.lock(), closed);
        self.topology.close();
        for request in &outbox.queue {
            self.skip(request);
        }
        self.work.notify_one();
    }
}
