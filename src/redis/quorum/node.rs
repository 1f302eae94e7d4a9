//! One node, and the task that sends it requests.
//!
//! A node has one call in flight, with every request that piled up meanwhile. So it runs a round's
//! release after its acquire, and a slow node catches up in batches. Requests that are still queued
//! when their round ends are dropped, so a frozen node's queue grows only with the live rounds.

use std::{
    collections::{HashSet, VecDeque},
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::Notify;

use super::{
    known_process::KnownProcess,
    operation::Operation,
    protocol::{Ballot, Process, SCRIPT, ServerInfo, Vote},
    request::Request,
    retries::Retries,
    shared::Shared,
};
use crate::{
    env,
    redis::{clock::ServerClock, reply::malformed},
    transport::{Call, Delivery, Fault, Response, Target, Topology, Transport},
    values::{
        error::{Error, ErrorKind, Result},
        token::Token,
    },
};

/// Large enough to spread a call's cost, small enough that the server's other clients hardly wait.
const BATCH: usize = 128;
/// How long to wait for a node that may know of a restart: one whose roster the client has yet to
/// read, or that has a holder who keeps no roster.
const LONG_GRACE: Duration = Duration::from_secs(1);
/// How long to wait for any other node.
const SHORT_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Node {
    index: usize,
    pub target: Arc<Target>,
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Wakes the task, after something is added to the state.
    pub work: Notify,
    /// Whether its last call met an outage.
    is_silent: AtomicBool,
    clock: ServerClock,
    warned_of_info: AtomicBool,
}

#[derive(Default)]
struct State {
    /// `None` once closed.
    transport: Option<Arc<Transport>>,
    queue: VecDeque<Arc<Request>>,
    /// The length at which the queue is next searched for requests that are no longer needed.
    purge_at: usize,
    retries: Retries,
    wants_roster: bool,
    last_exchange: Option<Exchange>,
    /// Whether the call in flight has requests from the queue.
    is_busy: bool,
    calling_since: Option<Instant>,
    /// Until when it has a holder that told it of no young node, as the first release never does.
    stranger_until: Option<Instant>,
    known_process: Option<KnownProcess>,
}

/// An exchange of rosters that the node answered.
struct Exchange {
    sent: Instant,
    entries: Arc<str>,
}

impl Node {
    pub fn new(index: usize, topology: Arc<Topology>, shared: Arc<Shared>) -> Self {
        let target = topology.target.clone();
        let transport = Some(Arc::new(Transport::new(topology)));
        Self {
            index,
            target,
            shared,
            state: Mutex::new(State { transport, ..State::default() }),
            work: Notify::new(),
            clock: ServerClock::default(),
            is_silent: AtomicBool::new(false),
            warned_of_info: AtomicBool::new(false),
        }
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Ordering::SeqCst)
    }

    /// Whether it has been told all that it can be.
    pub fn is_flushed(&self) -> bool {
        let state = self.state.lock();
        self.is_silent() || (state.queue.is_empty() && !state.is_busy)
    }

    pub fn matures_at(&self) -> Option<Instant> {
        self.state.lock().known_process.as_ref()?.matures_at
    }

    pub fn is_calling(&self) -> bool {
        self.state.lock().calling_since.is_some()
    }

    /// Until when a win that rests on young nodes waits for this one. It counts from the start of
    /// the call in flight, so a frozen node delays one round and not each.
    pub fn grace_end(&self) -> Instant {
        let (entries, now) = (self.shared.roster.lock().to_share(), env::now());
        let state = self.state.lock();
        let may_have_news = state.stranger_until > Some(now)
            || state.last_exchange.as_ref().is_none_or(|last| last.entries != entries);
        let grace = if may_have_news && !self.is_silent() { LONG_GRACE } else { SHORT_GRACE };
        state.calling_since.unwrap_or(now) + grace
    }

    /// Wakes nobody. Gives the requests that will not be sent, for [`skip`](Self::skip).
    pub fn enqueue(&self, request: &Arc<Request>) -> Vec<Arc<Request>> {
        let (state, mut skipped) = (&mut *self.state.lock(), Vec::new());
        if state.transport.is_none() || !request.operation.is_needed(self.index) {
            return vec![request.clone()];
        }
        if state.queue.len() >= state.purge_at.max(BATCH) {
            let is_needed = |request: &Arc<Request>| request.operation.is_needed(self.index);
            let needed: Vec<_>;
            (needed, skipped) = state.queue.drain(..).partition(is_needed);
            (state.purge_at, state.queue) = (2 * needed.len(), needed.into());
        }
        state.queue.push_back(request.clone());
        skipped
    }

    /// Answers for the node a request that is not needed there, or that came after it was closed.
    pub fn skip(&self, request: &Arc<Request>) {
        self.fail(request, &ErrorKind::Closed.into());
    }

    pub fn exchange_roster(&self) {
        self.state.lock().wants_roster = true;
        self.work.notify_one();
    }

    /// Fails what is queued and whatever comes later. The task ends after its present call.
    pub fn close(&self) {
        let state = mem::take(&mut *self.state.lock());
        state.transport.iter().for_each(|transport| transport.topology.close());
        state.queue.iter().for_each(|request| self.skip(request));
        self.work.notify_one();
    }

    /// The task. It runs until the node is closed.
    pub async fn run(&self) {
        while let Some(transport) = self.wait_for_work().await {
            let outcome = self.send_next(&transport).await;
            self.is_silent.store(outcome.as_ref().is_err_and(Error::is_outage), Ordering::SeqCst);
            if let Err(error) = outcome {
                // They would otherwise time out one batch at a time.
                let queue = mem::take(&mut self.state.lock().queue);
                queue.iter().for_each(|request| self.fail(request, &error));
            }
            self.state.lock().retries.expire(self.shared.max_lease);
        }
    }

    async fn wait_for_work(&self) -> Option<Arc<Transport>> {
        let mut is_retry_due = false;
        loop {
            let retry_pause = {
                let mut state = self.state.lock();
                let transport = state.transport.clone()?;
                state.is_busy = !state.queue.is_empty();
                let has_work = state.is_busy || state.wants_roster || is_retry_due;
                state.calling_since = has_work.then(env::now);
                if has_work {
                    return Some(transport);
                }
                state.retries.pause()
            };
            self.shared.flushed.notify_waiters();
            match retry_pause {
                Some(pause) => {
                    is_retry_due = env::timeout(pause, self.work.notified()).await.is_err()
                }
                None => self.work.notified().await,
            }
        }
    }

    /// Sends the next batch. An error is one that the requests behind it would meet too.
    async fn send_next(&self, transport: &Transport) -> Result<()> {
        let wants_roster = mem::take(&mut self.state.lock().wants_roster);
        if self.is_silent() {
            self.shared.flushed.notify_waiters();
            // Requests stay queued meanwhile, and need no release if their round ends.
            transport.connect(env::now() + self.shared.settings.response_timeout).await?;
        }
        let batch = self.next_batch(wants_roster);
        let Err(Failure { sent, fault }) = self.send(transport, &batch).await else {
            return Ok(());
        };
        // An error may be about one key, such as an ACL's refusal, and must not fail the rest.
        let may_split = sent.len() > 1 && fault.delivery == Delivery::NotRun;
        let mut shared_error = Some(fault.error).filter(|error| error.is_outage() || !may_split);
        for requests in independent_groups(&sent) {
            if let Some(error) = &shared_error {
                requests.iter().for_each(|request| self.fail(request, error));
            } else {
                let calls = requests.iter().map(|request| self.send_alone(transport, request));
                shared_error = join_all(calls).await.into_iter().flatten().find(Error::is_outage);
            }
        }
        shared_error.filter(Error::is_outage).map_or(Ok(()), Err)
    }

    /// Gives the error with which the request has failed, if it has.
    async fn send_alone(&self, transport: &Transport, request: &Arc<Request>) -> Option<Error> {
        let Failure { fault, .. } =
            self.send(transport, std::slice::from_ref(request)).await.err()?;
        self.fail(request, &fault.error);
        Some(fault.error)
    }

    fn next_batch(&self, wants_roster: bool) -> Vec<Arc<Request>> {
        let state = &mut *self.state.lock();
        let retries = state.retries.take(BATCH / 2);
        let queued = std::iter::from_fn(|| state.queue.pop_front());
        let mut batch: Vec<_> = retries.chain(queued).take(BATCH).collect();
        state.is_busy = !batch.is_empty();

        let roster = self.shared.roster.lock();
        // The roster comes with the votes that it may disqualify.
        let is_due = || {
            let (entries, interval) = (roster.to_share(), self.shared.roster_interval());
            let is_fresh =
                |last: &Exchange| last.entries == entries && env::since(last.sent) < interval;
            !(roster.is_mature() || entries.is_empty())
                || !state.last_exchange.as_ref().is_some_and(is_fresh)
        };
        let asks = batch
            .iter()
            .any(|it| matches!(it.operation, Operation::Acquire { .. } | Operation::Status));
        if wants_roster || (asks && is_due()) {
            let timeout = batch.iter().map(|request| request.timeout).max();
            batch.insert(0, self.shared.roster_request(&roster, timeout));
        }
        batch
    }

    /// Gives every request its reply, except for those in the failure.
    async fn send<'a>(
        &self,
        transport: &Transport,
        batch: &'a [Arc<Request>],
    ) -> Result<(), Failure<'a>> {
        let asks_info = batch.iter().any(|it| !matches!(it.operation, Operation::Release { .. }));
        let known =
            self.state.lock().known_process.clone().filter(|it| asks_info && it.is_recent());
        let info_from =
            known.as_ref().map_or_else(|| u8::from(asks_info).to_string(), |it| it.expiry());
        let mut args = Vec::with_capacity(3 + 10 * batch.len());
        args.extend(self.shared.header.iter().chain([&info_from]).map(String::as_bytes));
        let (sent, skipped): (Vec<_>, Vec<_>) =
            batch.iter().partition(|request| request.operation.encode(self.index, &mut args));
        skipped.iter().for_each(|request| self.skip(request));
        let Some(timeout) = sent.iter().map(|request| request.timeout).min() else { return Ok(()) };
        let keys: Vec<_> = sent.iter().map(|request| request.key.as_bytes()).collect();
        let call = Call { script: &SCRIPT, keys: &keys, args: &args, names: keys.len() };
        let began = env::now();
        let response = transport.eval(call, None, began + timeout).await;
        let answer =
            response.and_then(|response| self.read(response, sent.len(), began, asks_info, known));
        let (process, replies) = match answer {
            Ok(answer) => answer,
            Err(fault) => {
                if let Some(known) = &mut self.state.lock().known_process {
                    known.connection = None;
                }
                sent.iter().for_each(|it| it.operation.note(self.index, Err(fault.delivery)));
                return Err(Failure { sent, fault });
            }
        };
        for (request, reply) in sent.into_iter().zip(&replies[1..]) {
            let vote = Vote::parse(reply, &request.key);
            // A server refuses an operation at its first write or not at all.
            let delivery =
                |error: &Error| match error.kind() == ErrorKind::Conflict || error.is_refusal() {
                    true => Delivery::NotRun,
                    false => Delivery::Unknown,
                };
            request.operation.note(self.index, vote.as_ref().map_err(delivery));
            if let Ok(Vote::Roster(entries)) = &vote {
                self.shared.update_roster(|roster| roster.merge(entries));
                self.note_exchange(request);
            }
            if let Ok(Vote::Busy(rival)) = &vote
                && rival.young.is_empty()
            {
                let until = &mut self.state.lock().stranger_until;
                *until = env::now().checked_add(rival.time_left).max(*until);
            }
            match vote {
                Ok(vote) => {
                    request.reply(self.index, Ok(Ballot { vote, process: process.clone() }))
                }
                Err(error) => self.fail(request, &error),
            }
        }
        Ok(())
    }

    /// Checks the shape of a call's reply, and notes what the node says of itself.
    fn read(
        &self,
        Response { reply, connection, .. }: Response,
        operations: usize,
        began: Instant,
        asks_info: bool,
        known: Option<KnownProcess>,
    ) -> Result<(Option<Process>, Vec<Value>), Fault> {
        let unknown = |error| Fault { error, delivery: Delivery::Unknown };
        let replies = match reply {
            Value::Array(replies) if replies.len() == operations + 1 => replies,
            other => return Err(unknown(malformed(&other))),
        };
        if !asks_info {
            return Ok((None, replies));
        }
        let Some(info) = ServerInfo::parse(&replies[0]).map_err(unknown)? else {
            let process = known.and_then(|known| known.behind(connection).cloned());
            return process.map(|process| (Some(process), replies)).ok_or_else(|| {
                let message =
                    format!("{} closed its connection, and may have restarted", self.target);
                unknown(Error::new(ErrorKind::Unavailable, message).on_stale_connection())
            });
        };
        self.clock.observe(&self.target, info.time, began);
        let previous = self.state.lock().known_process.clone();
        let known =
            KnownProcess::new(info, connection, began, previous.as_ref(), self.shared.max_lease);
        if let Some(time) = known.token_floor {
            let mut floor = self.shared.token_floor.lock();
            *floor = floor.max(Some(Token::new(time.as_micros() as u64)));
        }
        let process = known.process.clone();
        self.state.lock().known_process = Some(known);
        self.shared.update_roster(|roster| roster.observe(self.index, &process));
        if process.run_id.is_none() && !self.warned_of_info.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                server = %self.target,
                "the node refuses INFO, so the quorum must treat it as one that has just started",
            );
        }
        Ok((Some(process), replies))
    }

    fn note_exchange(&self, request: &Request) {
        if let Operation::Roster { entries } = &request.operation {
            let exchange = Exchange { sent: request.created, entries: entries.clone() };
            self.state.lock().last_exchange = Some(exchange);
        }
    }

    /// A release that meets an outage is tried again, even if the other nodes have freed the lock.
    fn fail(&self, request: &Arc<Request>, error: &Error) {
        match &request.operation {
            Operation::Release { .. } if !request.operation.is_needed(self.index) => {
                return request.reply(self.index, Ok(Ballot { vote: Vote::Absent, process: None }));
            }
            Operation::Release { round, .. } if error.is_outage() => {
                self.state.lock().retries.push(round.serial, request, error);
            }
            // A node that refuses the roster is asked for it no more often than one that gives it.
            _ if !error.is_outage() => self.note_exchange(request),
            _ => {}
        }
        request.reply(self.index, Err(error.clone()));
    }
}

/// Splits requests into groups that can each be pipelined. Those about one key keep their order, and
/// the roster is read before any vote.
fn independent_groups<'a, 'r>(requests: &'a [&'r Arc<Request>]) -> Vec<&'a [&'r Arc<Request>]> {
    let mut keys = HashSet::new();
    let groups = requests.chunk_by(|last, next| {
        keys.insert(last.key.clone());
        let is_independent =
            !keys.contains(&next.key) && !matches!(last.operation, Operation::Roster { .. });
        if !is_independent {
            keys.clear();
        }
        is_independent
    });
    groups.collect()
}

/// A call that failed as a whole.
struct Failure<'a> {
    sent: Vec<&'a Arc<Request>>,
    fault: Fault,
}
