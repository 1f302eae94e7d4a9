//! One runtime's way to one server: sends a lone operation at once, and batches those that pile up.
//!
//! Each tokio runtime has its own batcher and connections. So a caller's request does not cross
//! threads, and renewal does not depend on a runtime that the application may block.

use std::{
    collections::BTreeMap,
    mem,
    pin::Pin,
    ptr,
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
    argument::{Argument, Encoded},
    backlog::{Arrival, Backlog, Batch, Operation, QueuedOperation, Sent},
    clock::ClockReading,
    eviction::Eviction,
    keys::ONCE,
    raw_reply::Replies,
    reply::malformed,
    script::{Arguments, Declares, Procedure},
};
use crate::{
    env,
    transport::{Call, Delivery, Fault, Replicas, Response, Transport},
    values::{Error, ErrorKind, Result},
};

/// With several calls in flight the server works on one while the client reads another.
const SENDERS: usize = 3;
/// A call that waits for replicas mostly idles, so more of them run together.
const REPLICATED_SENDERS: usize = 16;

/// The traffic of one procedure.
#[derive(Default)]
struct Lane {
    backlog: Backlog,
    senders: usize,
    /// Whether a caller is sending one by itself.
    direct: bool,
}

/// By the address of the procedure.
#[derive(Default)]
struct Lanes(BTreeMap<usize, Lane>);

impl Lanes {
    fn of(&mut self, procedure: &'static Procedure) -> &mut Lane {
        self.0.entry(ptr::from_ref(procedure).addr()).or_default()
    }
}

pub(super) struct Batcher {
    pub transport: Transport,
    eviction: Arc<Eviction>,
    replicas: Option<Replicas>,
    lanes: Mutex<Lanes>,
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
    procedure: &'static Procedure,
}

impl Drop for DirectCall {
    fn drop(&mut self) {
        self.batcher.lanes.lock().of(self.procedure).direct = false;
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
        replicas: Option<Replicas>,
        alive: oneshot::Sender<()>,
    ) -> Self {
        Self {
            transport,
            eviction: eviction.clone(),
            replicas,
            lanes: Mutex::default(),
            _alive: alive,
        }
    }

    pub fn start(
        self: Arc<Self>,
        procedure: &'static Procedure,
        operation: Operation,
        script: &dyn Arguments,
    ) -> Sending {
        // Where names may be on different servers, operations are only pipelined.
        if !self.transport.may_batch() {
            return self.direct(procedure, operation, script, None);
        }
        let most_senders = self.replicas_for(procedure).map_or(SENDERS, |_| REPLICATED_SENDERS);
        let mut lanes = self.lanes.lock();
        let lane = lanes.of(procedure);
        if !lane.direct && lane.senders == 0 {
            lane.direct = true;
            drop(lanes);
            let call = DirectCall { batcher: self.clone(), procedure };
            return self.direct(procedure, operation, script, Some(call));
        }
        let reply = lane.backlog.push(procedure, operation, script);
        if lane.senders < most_senders {
            lane.senders += 1;
            drop(lanes);
            env::spawn(self.send_backlog(procedure));
        }
        Sending::Batched(reply)
    }

    fn replicas_for(&self, procedure: &Procedure) -> Option<Replicas> {
        self.replicas.filter(|_| procedure.is_replicated)
    }

    fn direct(
        self: Arc<Self>,
        procedure: &'static Procedure,
        mut operation: Operation,
        script: &dyn Arguments,
        call: Option<DirectCall>,
    ) -> Sending {
        let arguments = script.alone();
        Sending::Direct(Box::pin(async move {
            let _call = call;
            operation.mark_sent();
            let outcome = self.send_one(procedure, &operation, &arguments).await;
            operation.conclude(outcome)
        }))
    }

    /// Sends batches until the backlog is empty. Batches grow with load, and nothing waits for one.
    async fn send_backlog(self: Arc<Self>, procedure: &'static Procedure) {
        // A multi-threaded runtime starts a new task ahead of those that are about to add to its batch.
        env::requeue().await;
        while let Some(Batch { operations: batch, arguments, .. }) = self.next_batch(procedure) {
            let operations: Vec<_> = batch.iter().map(|queued| &queued.operation).collect();
            // Boxed, so that a sender which finds nothing left to send has cost little.
            match Box::pin(self.send(procedure, &operations, &arguments)).await {
                Ok(arrivals) => {
                    for (each, arrival) in batch.into_iter().zip(arrivals) {
                        each.finish(Ok(arrival));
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
                    let count = procedure.argument_count;
                    let resend = |(index, each)| {
                        let own = &arguments[index * count..][..count];
                        self.resend(procedure, each, own, fault.delivery)
                    };
                    join_all(batch.into_iter().enumerate().map(resend)).await;
                }
            }
        }
    }

    fn next_batch(&self, procedure: &'static Procedure) -> Option<Batch> {
        // Dropped after the lock: a channel holds a waker, and dropping that can drop a whole task.
        let mut abandoned = Vec::new();
        let mut lanes = self.lanes.lock();
        let lane = lanes.of(procedure);
        let Some(mut batch) = lane.backlog.next_batch(&mut abandoned) else {
            lane.senders -= 1;
            return None;
        };
        batch.operations.iter_mut().for_each(|queued| queued.operation.mark_sent());
        Some(batch)
    }

    /// Spares the operations behind a failed call from timing out one batch at a time.
    fn fail_backlog(&self, procedure: &'static Procedure, error: Error) {
        let backlog = mem::take(&mut self.lanes.lock().of(procedure).backlog);
        let fault = Fault::not_run(error);
        for each in backlog.into_operations() {
            each.finish(Err(fault.clone()));
        }
    }

    async fn resend(
        &self,
        procedure: &'static Procedure,
        queued: QueuedOperation,
        arguments: &[Argument],
        earlier: Delivery,
    ) {
        let outcome = self.send_one(procedure, &queued.operation, arguments).await;
        let outcome = outcome.map_err(|fault| match earlier {
            Delivery::NotRun => fault,
            Delivery::Unknown => Fault { delivery: earlier, ..fault },
        });
        queued.finish(outcome);
    }

    async fn send_one(
        &self,
        procedure: &'static Procedure,
        operation: &Operation,
        arguments: &[Argument],
    ) -> Sent {
        let arrival = self.send(procedure, &[operation], arguments).await?.next();
        arrival.ok_or_else(|| Fault::unknown(malformed(&Value::Nil)))
    }

    /// Sends operations of one procedure as one call, and gives one reply for each.
    async fn send(
        &self,
        procedure: &'static Procedure,
        operations: &[&Operation],
        arguments: &[Argument],
    ) -> Result<impl Iterator<Item = Arrival> + use<>, Fault> {
        let jobs = operations.iter().take_while(|_| procedure.declares == Declares::JobKeys);
        let marks: Vec<_> = jobs.map(|job| job.keys.suffixed(ONCE)).collect();
        let mut keys = Vec::with_capacity(2 * operations.len());
        let mut timeout = Duration::MAX;
        for (index, operation) in operations.iter().enumerate() {
            keys.push(operation.keys.record().as_bytes());
            if procedure.declares != Declares::Record {
                keys.push(operation.keys.second().as_bytes());
            }
            keys.extend(marks.get(index).map(|mark| mark.record().as_bytes()));
            timeout = timeout.min(operation.timeout);
        }
        let sent = env::now();
        let header = self.eviction.header(keys[0], sent);
        let is_cluster = self.transport.topology.target.is_cluster();
        let count = arguments.len() / operations.len();
        let encoded = Encoded::batch(header, arguments, count, is_cluster);
        let args = Vec::from_iter(encoded.iter());
        let call = Call {
            names: operations.len(),
            only_on: operations[0].only_on,
            ..Call::new(&procedure.script, &keys, &args)
        };
        let replicas = self.replicas_for(procedure);
        let deadline = sent + timeout + replicas.map_or(Duration::ZERO, |it| it.timeout);
        let response = self.transport.eval(call, replicas, deadline).await;
        if response.as_ref().is_err_and(|fault| fault.error.is_refusal()) {
            self.eviction.note_refusal(keys[0]);
        }
        let Response { reply: value, acknowledged, .. } = response?;
        let mut values = match value {
            Value::Array(values) => values,
            lone => vec![lone],
        };
        self.eviction.take_report(keys[0], sent, &mut values);
        let read = |value| (procedure.read_reply)(&value);
        let Replies { each, time } =
            Replies::split(values, operations.len(), read).map_err(Fault::unknown)?;
        let mut clock =
            time.map(|time| Box::new(ClockReading { time, sent, received: env::now() }));
        Ok(each.into_iter().map(move |reply| Arrival {
            reply,
            acknowledged,
            clock: clock.take(),
            request: None,
        }))
    }
}
