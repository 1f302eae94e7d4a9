//! One runtime's way to one server: sends a lone operation at once, and batches those that pile up.
//!
//! Each tokio runtime has its own batcher and connections. So a caller's request does not cross
//! threads, and renewal does not depend on a runtime that the application may block.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::oneshot;

use super::{
    eviction::Eviction,
    keys::{Keys, ONCE},
    raw_reply::RawReply,
    reply::malformed,
    script::{Args, Declares, Procedure, millis},
};
use crate::{
    env,
    store::InFlight,
    transport::{Call, CheckedLinks, Delivery, Fault, Replicas, Response, Transport},
    values::{Error, ErrorKind, Result, Settings},
};

/// A batch takes half of the backlog, within these bounds. Several small ones keep the client and the
/// server at work together, where with one large one they would take turns.
const SMALL_BATCH: usize = 48;
/// Large enough to spread a call's cost, small enough that the server's other clients hardly wait.
const LARGE_BATCH: usize = 128;
/// With several calls in flight the server works on one while the client reads another.
const SENDERS: usize = 3;
/// A call that waits for replicas mostly idles, so more of them run together.
const REPLICATED_SENDERS: usize = 16;

pub(super) struct Operation {
    pub procedure: &'static Procedure,
    pub keys: Keys,
    pub args: Args,
    /// How long to wait for the reply, from when it is sent.
    pub timeout: Duration,
    pub only_on: Option<CheckedLinks>,
    /// Given if the operation can grant.
    pub request: Option<InFlight>,
}

type Sent = Result<RawReply, Fault>;

struct QueuedOperation {
    operation: Operation,
    caller: oneshot::Sender<Sent>,
}

/// The operations of one procedure.
#[derive(Default)]
struct Backlog {
    pending: VecDeque<QueuedOperation>,
    senders: usize,
    /// Whether a caller is sending one by itself.
    direct: bool,
}

pub(super) struct Batcher {
    pub transport: Transport,
    /// The arguments that open every call.
    header: [String; 2],
    eviction: Arc<Eviction>,
    replicas: Option<Replicas>,
    backlogs: Mutex<BTreeMap<&'static str, Backlog>>,
    _alive: oneshot::Sender<()>,
}

/// An operation on its way. It is small, as very many may wait for a batch.
pub(super) enum Sending {
    /// Boxed also so that the transport's deep futures do not use up the compiler's recursion limit
    /// in users' crates.
    Direct(BoxFuture<'static, Sent>),
    Batched(oneshot::Receiver<Sent>),
}

struct DirectCall {
    batcher: Arc<Batcher>,
    procedure: &'static str,
}

impl Drop for DirectCall {
    fn drop(&mut self) {
        self.batcher.backlogs.lock().entry(self.procedure).or_default().direct = false;
    }
}

impl Future for Sending {
    type Output = Sent;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Sent> {
        match &mut *self {
            Self::Direct(call) => call.poll_unpin(context),
            Self::Batched(reply) => {
                Poll::Ready(ready!(reply.poll_unpin(context)).unwrap_or_else(|_| {
                    let error = Error::new(ErrorKind::Unavailable, "the runtime is shutting down");
                    Err(Fault::unknown(error))
                }))
            }
        }
    }
}

impl Batcher {
    /// `alive` is dropped with the batcher.
    pub fn new(
        transport: Transport,
        eviction: &Arc<Eviction>,
        settings: &Settings,
        replicas: Option<Replicas>,
        alive: oneshot::Sender<()>,
    ) -> Self {
        Self {
            transport,
            header: [settings.retention, settings.waiter_timeout].map(|it| millis(it).to_string()),
            eviction: eviction.clone(),
            replicas,
            backlogs: Mutex::default(),
            _alive: alive,
        }
    }

    pub fn start(self: Arc<Self>, operation: Operation) -> Sending {
        // Where names may be on different servers, operations are only pipelined.
        if !self.transport.may_batch() {
            return self.direct(operation, None);
        }
        let procedure = operation.procedure.name;
        let most_senders = self.replicas_for(&operation).map_or(SENDERS, |_| REPLICATED_SENDERS);
        let mut backlogs = self.backlogs.lock();
        let backlog = backlogs.entry(procedure).or_default();
        if !backlog.direct && backlog.senders == 0 {
            backlog.direct = true;
            drop(backlogs);
            let call = DirectCall { batcher: self.clone(), procedure };
            return self.direct(operation, Some(call));
        }
        let (caller, reply) = oneshot::channel();
        backlog.pending.push_back(QueuedOperation { operation, caller });
        if backlog.senders < most_senders {
            backlog.senders += 1;
            drop(backlogs);
            env::spawn(self.send_backlog(procedure));
        }
        Sending::Batched(reply)
    }

    fn replicas_for(&self, operation: &Operation) -> Option<Replicas> {
        self.replicas.filter(|_| operation.procedure.is_replicated)
    }

    fn direct(self: Arc<Self>, mut operation: Operation, call: Option<DirectCall>) -> Sending {
        Sending::Direct(Box::pin(async move {
            let _call = call;
            operation.mark_sent();
            let outcome = self.send_one(&operation).await;
            conclude(operation.request, outcome)
        }))
    }

    /// Sends batches until the backlog is empty. Batches grow with load, and nothing waits for one.
    async fn send_backlog(self: Arc<Self>, procedure: &'static str) {
        while let Some(batch) = self.next_batch(procedure) {
            let operations: Vec<_> = batch.iter().map(|pending| &pending.operation).collect();
            match self.send(&operations).await {
                Ok(replies) => {
                    for (each, reply) in batch.into_iter().zip(replies) {
                        each.finish(Ok(reply));
                    }
                }
                Err(fault) if fault.error.kind() == ErrorKind::Unavailable => {
                    for each in batch {
                        each.finish(Err(fault.clone()));
                    }
                    self.fail_backlog(procedure, fault.error);
                }
                // The error may be about one operation, such as an ACL's refusal or a write that
                // needs memory, and must not fail the rest.
                Err(fault) => {
                    join_all(batch.into_iter().map(|each| self.resend(each, fault.delivery))).await;
                }
            }
        }
    }

    fn next_batch(&self, procedure: &'static str) -> Option<Vec<QueuedOperation>> {
        // Dropped after the lock: a channel holds a waker, and dropping that can drop a whole task.
        let mut abandoned = Vec::new();
        let mut backlogs = self.backlogs.lock();
        let backlog = backlogs.entry(procedure).or_default();
        let room = (backlog.pending.len() / 2).clamp(SMALL_BATCH, LARGE_BATCH);
        let mut batch = Vec::with_capacity(backlog.pending.len().min(room));
        // A batch is refused or sent as one, so its operations must agree on the connections.
        let only_on = |pending: &QueuedOperation| pending.operation.only_on;
        while batch.len() < room
            && batch
                .first()
                .is_none_or(|first| backlog.pending.front().map(only_on) == Some(only_on(first)))
            && let Some(mut pending) = backlog.pending.pop_front()
        {
            if pending.caller.is_closed() {
                abandoned.push(pending);
            } else {
                pending.operation.mark_sent();
                batch.push(pending);
            }
        }
        if batch.is_empty() {
            backlog.senders -= 1;
            backlog.pending.shrink_to(LARGE_BATCH);
            return None;
        }
        Some(batch)
    }

    /// Spares the operations behind a failed call from timing out one batch at a time.
    fn fail_backlog(&self, procedure: &'static str, error: Error) {
        let pending =
            std::mem::take(&mut self.backlogs.lock().entry(procedure).or_default().pending);
        let fault = Fault::not_run(error);
        for each in pending {
            each.finish(Err(fault.clone()));
        }
    }

    async fn resend(&self, pending: QueuedOperation, earlier: Delivery) {
        let outcome = self.send_one(&pending.operation).await.map_err(|fault| match earlier {
            Delivery::NotRun => fault,
            Delivery::Unknown => Fault { delivery: earlier, ..fault },
        });
        pending.finish(outcome);
    }

    async fn send_one(&self, operation: &Operation) -> Sent {
        self.send(&[operation]).await?.pop().ok_or_else(|| bad_reply(&Value::Nil))
    }

    /// Sends operations of one procedure as one call, and gives one reply for each.
    async fn send(&self, operations: &[&Operation]) -> Result<Vec<RawReply>, Fault> {
        let Some((first, others)) = operations.split_first() else { return Ok(Vec::new()) };
        let mut keys = Vec::with_capacity(2 * operations.len());
        // Most arguments are the same all through a batch, and each costs the server time to read.
        let mut differs = 0_u32;
        for (previous, next) in operations.iter().zip(others) {
            previous.args.differences(&next.args).for_each(|index| differs |= 1 << index);
        }
        let differing: Vec<_> =
            (0..first.args.count()).filter(|index| differs & 1 << index != 0).collect();
        let mut letters: Vec<_> = differing.iter().map(|index| b'a' + *index as u8).collect();
        let mut args = Vec::with_capacity(16 + letters.len() * operations.len());
        if self.transport.topology.target.is_cluster() {
            letters.push(b'*');
        }
        args.extend(self.header.iter().map(String::as_bytes));
        args.push(&letters[..]);
        args.extend(first.args.iter());
        for operation in others {
            args.extend(differing.iter().map(|index| operation.args.get(*index)));
        }
        let mut timeout = first.timeout;
        let replicas = self.replicas_for(first);
        let jobs = operations.iter().take_while(|_| first.procedure.declares == Declares::JobKeys);
        let marks: Vec<_> = jobs.map(|job| job.keys.suffixed(ONCE)).collect();
        for (index, operation) in operations.iter().enumerate() {
            keys.push(operation.keys.record().as_bytes());
            if first.procedure.declares != Declares::Record {
                keys.push(operation.keys.second().as_bytes());
            }
            keys.extend(marks.get(index).map(|mark| mark.record().as_bytes()));
            timeout = timeout.min(operation.timeout);
        }
        let sent = env::now();
        args.push(self.eviction.argument(keys[0], sent));
        let call = Call {
            names: operations.len(),
            only_on: first.only_on,
            ..Call::new(&first.procedure.script, &keys, &args)
        };
        let deadline = sent + timeout + replicas.map_or(Duration::ZERO, |it| it.timeout);
        let response = self.transport.eval(call, replicas, deadline).await;
        if response.as_ref().is_err_and(|fault| fault.error.is_refusal()) {
            self.eviction.note_refusal(keys[0]);
        }
        let Response { reply: value, acknowledged, .. } = response?;
        let Value::Array(mut values) = value else { return Err(bad_reply(&value)) };
        self.eviction.take_report(keys[0], sent, &mut values);
        RawReply::split(values, operations.len(), acknowledged, sent).map_err(Fault::unknown)
    }
}

impl Operation {
    fn mark_sent(&mut self) {
        if let Some(request) = &mut self.request {
            request.may_run = true;
        }
    }
}

fn conclude(request: Option<InFlight>, outcome: Sent) -> Sent {
    if let Err(Fault { delivery: Delivery::NotRun, .. }) = outcome {
        if let Some(request) = request {
            request.answered();
        }
        return outcome;
    }
    outcome.map(|reply| RawReply { request, ..reply })
}

impl QueuedOperation {
    #[inline]
    fn finish(self, outcome: Sent) {
        let _ = self.caller.send(conclude(self.operation.request, outcome));
    }
}

fn bad_reply(value: &Value) -> Fault {
    Fault::unknown(malformed(value))
}
