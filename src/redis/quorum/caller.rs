//! The task that sends one node its requests.
//!
//! It has one call in flight, with every request that piled up meanwhile. So the node runs a round's
//! release after its acquire, and a slow node catches up in batches.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use redis::Value;

use super::{
    broadcast::Broadcast,
    known_process::KnownProcess,
    node::{BATCH, QuorumNode},
    nodes::Nodes,
    operation::{RedOperation, abbreviate},
    protocol::{NodeProcess, SCRIPT, ServerInfo, Vote},
};
use crate::{
    Error, ErrorKind, Result,
    env::{self, Backoff, Instant},
    redis::{clock::ClockReading, eviction::Eviction, master_check::Checker, raw_reply::Replies},
    transport::{Call, ConnectionId, Delivery, Fault, ShardAddress, Transport},
    values::Settings,
};

pub(super) struct Caller<'a> {
    nodes: &'a Nodes,
    node: &'a QuorumNode,
    transport: Transport,
    eviction: Arc<Eviction>,
    /// For a node that refuses `INFO`, whose marker then shows what it has lost.
    checker: tokio::sync::Mutex<Checker>,
}

impl<'a> Caller<'a> {
    /// Runs until the node is closed.
    pub async fn run(nodes: &'a Nodes, node: &'a QuorumNode) {
        let settings = Settings { lease: nodes.max_lease, ..nodes.settings.clone() };
        let checker = Checker::new(settings, ShardAddress::WHOLE).into();
        let transport = Transport::new(node.topology.clone());
        let eviction = Eviction::new(transport.clone(), &nodes.inbox, &nodes.settings);
        let caller = Self { nodes, node, transport, eviction, checker };
        let mut backoff = Backoff::default();
        while node.wait_for_work(nodes).await {
            let owes_roster = node.outbox.lock().roster_due.take().is_some();
            let outcome = caller.send_next(owes_roster).await;
            node.is_silent.store(outcome.as_ref().is_err_and(Error::is_outage), Ordering::SeqCst);
            if let Err(error) = outcome {
                let mut outbox = node.outbox.lock();
                if owes_roster && error.is_outage() {
                    outbox.roster_due.get_or_insert(env::now() + backoff.pause());
                }
                // They would otherwise time out one batch at a time.
                let queue = mem::take(&mut outbox.queue);
                drop(outbox);
                for request in queue.iter() {
                    node.fail(request, &error);
                }
            } else {
                backoff = Backoff::default();
            }
        }
    }

    /// Sends the next batch. An error is one that the requests behind it would meet too.
    async fn send_next(&self, owes_roster: bool) -> Result<()> {
        if self.node.is_silent() {
            self.nodes.flushed.notify_waiters();
            // Requests stay queued meanwhile, and need no release if their round ends.
            self.connect().await?;
        }
        self.send(&self.next_batch(owes_roster)).await
    }

    async fn connect(&self) -> Result<()> {
        self.transport.connect(env::now() + self.nodes.settings.response_timeout).await
    }

    fn next_batch(&self, owes_roster: bool) -> Vec<Arc<Broadcast>> {
        let outbox = &mut *self.node.outbox.lock();
        let queued = std::iter::from_fn(|| outbox.queue.pop_front());
        let mut batch: Vec<_> = outbox.retries.take(BATCH / 2).chain(queued).take(BATCH).collect();
        outbox.is_busy = !batch.is_empty();

        let roster = self.nodes.roster.lock();
        let is_due = || self.node.exchange.lock().is_due(&roster, self.nodes.roster_interval());
        if owes_roster || (batch.iter().any(|it| it.operation.needs_roster()) && is_due()) {
            let timeout = batch.iter().map(|request| request.timeout).max();
            let exchange = RedOperation::Roster { entries: roster.to_share() };
            batch.insert(0, Broadcast::new(self.nodes, &self.nodes.roster_key, exchange, timeout));
        }
        batch
    }

    /// Gives every request its reply or its error. It fails itself only with an outage.
    async fn send(&self, batch: &[Arc<Broadcast>]) -> Result<()> {
        let Err(Fault { error, delivery }) = self.call(batch).await else {
            return Ok(());
        };
        // An error may be about one key, such as an ACL's refusal, and must not fail the rest.
        if batch.len() > 1 && delivery == Delivery::NotRun && !error.is_outage() {
            return Box::pin(self.send_singly(batch)).await;
        }
        // If the login works, the ACL allows only the keys of some locks. Those need no roster.
        if matches!(batch[0].operation, RedOperation::Roster { .. })
            && error.kind() == ErrorKind::Denied
            && self.connect().await.is_ok()
        {
            self.deliver(&batch[0], Ok(Vote::Roster(String::new())), None);
        }
        for request in batch.iter() {
            self.node.fail(request, &error);
        }
        if error.is_outage() { Err(error) } else { Ok(()) }
    }

    /// Pipelines the calls, but those about one key keep their order, and the roster comes first.
    async fn send_singly(&self, mut rest: &[Arc<Broadcast>]) -> Result<()> {
        while let Some(first) = rest.first() {
            let mut keys = HashSet::new();
            let count = match first.operation {
                RedOperation::Roster { .. } => 1,
                _ => rest.iter().take_while(|request| keys.insert(&request.key)).count(),
            };
            let outcomes = join_all(rest[..count].chunks(1).map(|one| self.send(one)));
            rest = &rest[count..];
            if let Some(outage) = outcomes.await.into_iter().find_map(Result::err) {
                for request in rest.iter() {
                    self.node.fail(request, &outage);
                }
                return Err(outage);
            }
        }
        Ok(())
    }

    /// One script call. Unless it fails as a whole, every request gets its reply.
    async fn call(&self, batch: &[Arc<Broadcast>]) -> Result<(), Fault> {
        let index = self.node.index;
        let asks_info =
            batch.iter().any(|it| !matches!(it.operation, RedOperation::Release { .. }));
        let known = self.node.known_process.lock().clone();
        let info_from = match known.as_ref().and_then(KnownProcess::expiry) {
            _ if !asks_info => "0".into(),
            Some(expiry) => expiry.as_micros().to_string(),
            None => "1".into(),
        };
        let mut args = Vec::with_capacity(16 + 2 * batch.len());
        // The first becomes the header.
        args.extend([b"", info_from.as_bytes()]);
        let mut sent = Vec::new();
        let mut model = 0..0;
        for request in batch {
            let start = args.len();
            if request.operation.encode(index, &mut args) {
                abbreviate(&mut args, start, &mut model);
                sent.push(request);
            } else {
                self.node.skip(request);
            }
        }
        let Some(timeout) = sent.iter().map(|request| request.timeout).min() else { return Ok(()) };
        let keys: Vec<_> = sent.iter().map(|request| request.key.as_bytes()).collect();
        let began = env::now();
        args[0] = self.eviction.header(keys[0], began).as_bytes();
        let call = Call { names: keys.len(), ..Call::new(&SCRIPT, &keys, &args) };
        let answered = async {
            let response = self.transport.eval(call, None, began + timeout).await?;
            let mut replies = response.reply.into_sequence().unwrap_or_else(|other| vec![other]);
            self.eviction.take_report(keys[0], began, &mut replies);
            let replies =
                Replies::split(replies, 1 + sent.len(), Arc::new).map_err(Fault::unknown)?.each;
            let mut process = None;
            if asks_info {
                let identified =
                    self.identify(&replies[0].value, response.connection, began, known);
                process = Some(identified.await.map_err(Fault::unknown)?);
            }
            for (request, reply) in sent.iter().zip(&replies[1..]) {
                let vote = request.operation.vote(&reply.value, &request.key);
                if vote.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
                    // What is in the way may be a dead client's, and the next request then succeeds.
                    let _ = Box::pin(self.eviction.sweep_record(&request.key)).await;
                }
                self.deliver(request, vote, process.clone());
            }
            Ok(())
        };
        let outcome: Result<(), Fault> = answered.await;
        if let Err(fault) = &outcome {
            // The node may have restarted, so the next call asks it who it is.
            if let Some(known) = &mut *self.node.known_process.lock() {
                known.connection = None;
            }
            for request in sent.iter() {
                request.operation.note(index, Err(fault.delivery));
            }
        }
        outcome
    }

    /// The process that answered a call. `known` is what the node had said before that was sent.
    async fn identify(
        &self,
        info: &Value,
        connection: Option<ConnectionId>,
        began: Instant,
        known: Option<KnownProcess>,
    ) -> Result<NodeProcess> {
        let target = &self.node.topology.target;
        let Some(info) = ServerInfo::parse(info)? else {
            let known = known.filter(|known| known.is_behind(connection));
            return known.map(|known| known.process).ok_or_else(|| {
                let message = format!("{target} closed its connection, and may have restarted");
                Error::new(ErrorKind::Unavailable, message).on_stale_connection()
            });
        };
        let reading = ClockReading { time: info.time, sent: began, received: env::now() };
        self.node.clock.observe(target, reading);
        if info.run_id.is_none() && known.as_ref().is_none_or(|it| it.process.run_id.is_some()) {
            tracing::warn!(server = %target, "the node refuses INFO, so the quorum treats it as young");
        }
        let pause = if info.run_id.is_none() { self.read_pause().await? } else { Duration::ZERO };
        let known = KnownProcess::new(info, pause, connection, began, known, self.nodes.max_lease);
        let process = known.process.clone();
        self.nodes.token_floor.fetch_max(known.token_floor, Ordering::SeqCst);
        *self.node.known_process.lock() = Some(known);
        self.nodes.update_roster(|roster| roster.observe(self.node.index, &process));
        Ok(process)
    }

    /// How long the node's marker keeps it out. It is read after the votes, so it covers them.
    async fn read_pause(&self) -> Result<Duration> {
        match Box::pin(self.checker.lock().await.check(&self.transport)).await {
            Ok(proof) => Ok(proof.marker.paused_until.saturating_sub(proof.marker.written)),
            Err(error) if error.is_outage() => Err(error),
            // The ACL may allow only the keys of some locks.
            Err(_) => Ok(Duration::ZERO),
        }
    }

    /// Notes what the node's reply to one operation shows, and only then passes it on.
    fn deliver(&self, request: &Arc<Broadcast>, vote: Result<Vote>, process: Option<NodeProcess>) {
        // A server refuses an operation at its first write or not at all.
        let delivery = |error: &Error| match error.kind() {
            ErrorKind::Conflict => Delivery::NotRun,
            _ if error.is_refusal() || !error.may_have_run() => Delivery::NotRun,
            _ => Delivery::Unknown,
        };
        request.operation.note(self.node.index, vote.as_ref().map_err(delivery));
        match &vote {
            Ok(Vote::Roster(entries)) => self.nodes.update_roster(|roster| roster.merge(entries)),
            Ok(Vote::Busy(rival)) => self.node.exchange.lock().note_rival(rival),
            _ => {}
        }
        self.node.exchange.lock().note_answer(request);
        match vote {
            Ok(vote) => request.reply(self.node.index, Ok(vote.cast_by(process))),
            Err(error) => self.node.fail(request, &error),
        }
    }
}
