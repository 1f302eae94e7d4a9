//! The operations of one script that wait to be sent, and how they are gathered into batches.

use std::{collections::VecDeque, mem, time::Duration};

use tokio::sync::oneshot;

use super::{
    argument::Argument,
    clock::ClockReading,
    keys::Keys,
    raw_reply::RawReply,
    reply::AnyReply,
    script::{Arguments, Procedure},
};
use crate::{
    store::InFlight,
    transport::{CheckedLinks, Delivery, Fault},
};

/// A batch has the more room, the more wait ahead of it. Several small ones keep the client and the
/// server at work together, where with one large one they would take turns.
const SMALL_BATCH: usize = 48;
/// Large enough to spread a call's cost, small enough that the server's other clients hardly wait.
const LARGE_BATCH: usize = 128;
/// How many batches an empty backlog keeps room for.
const IDLE_CAPACITY: usize = 16;

pub(super) struct Operation {
    pub keys: Keys,
    /// How long to wait for the reply, from when it is sent.
    pub timeout: Duration,
    pub only_on: Option<CheckedLinks>,
    /// Given if the operation can grant.
    pub request: Option<InFlight>,
}

/// What the caller of an operation gets.
pub(super) type Sent = Result<Arrival, Fault>;

pub(super) struct Arrival {
    pub reply: RawReply<AnyReply>,
    /// How many replicas have the result, when the operation asked.
    pub acknowledged: u32,
    /// One operation of a call has it, if the script read the server's clock.
    pub clock: Option<Box<ClockReading>>,
    /// It stays in doubt if the reply is dropped on its way to the caller.
    pub request: Option<InFlight>,
}

pub(super) struct QueuedOperation {
    pub operation: Operation,
    caller: oneshot::Sender<Sent>,
}

#[derive(Default)]
pub(super) struct Backlog {
    batches: VecDeque<Batch>,
    /// How many operations the last batch left with.
    last_size: usize,
}

/// It is refused or sent as one, so its operations agree on the connections.
pub(super) struct Batch {
    pub operations: Vec<QueuedOperation>,
    /// Those of each operation in turn.
    pub arguments: Vec<Argument>,
    room: usize,
}

impl Operation {
    pub fn mark_sent(&mut self) {
        if let Some(request) = &mut self.request {
            request.may_run = true;
        }
    }

    #[inline]
    pub fn conclude(self, mut outcome: Sent) -> Sent {
        match (&mut outcome, self.request) {
            (Ok(arrival), request) => arrival.request = request,
            (Err(Fault { delivery: Delivery::NotRun, .. }), Some(request)) => request.answered(),
            (Err(_), _) => {}
        }
        outcome
    }
}

impl QueuedOperation {
    #[inline]
    pub fn finish(self, outcome: Sent) {
        let _ = self.caller.send(self.operation.conclude(outcome));
    }
}

impl Backlog {
    pub fn push(
        &mut self,
        procedure: &Procedure,
        operation: Operation,
        script: &dyn Arguments,
    ) -> oneshot::Receiver<Sent> {
        let only_on = operation.only_on;
        let is_open = |last: &Batch| last.operations.len() < last.room && last.only_on() == only_on;
        if !self.batches.back().is_some_and(is_open) {
            let room = (self.batches.len() * SMALL_BATCH).clamp(SMALL_BATCH, LARGE_BATCH);
            // With none ahead, it will most likely leave about as full as the last.
            let expected =
                if self.batches.is_empty() { room.min(2 * self.last_size) } else { room };
            let operations = Vec::with_capacity(expected);
            let arguments = Vec::with_capacity(expected * procedure.argument_count);
            self.batches.push_back(Batch { operations, arguments, room });
        }
        let (caller, reply) = oneshot::channel();
        if let Some(last) = self.batches.back_mut() {
            last.operations.push(QueuedOperation { operation, caller });
            script.append_to(&mut last.arguments);
        }
        reply
    }

    /// The operations whose callers have left go to `abandoned`. Under overload that is most of them,
    /// and what remains of several batches then goes as one.
    pub fn next_batch(&mut self, abandoned: &mut Vec<QueuedOperation>) -> Option<Batch> {
        let mut taken: Option<Batch> = None;
        while taken.as_ref().is_none_or(|batch| batch.operations.len() < SMALL_BATCH)
            && let Some(mut next) = self.batches.pop_front()
        {
            next.remove_abandoned(abandoned);
            match &mut taken {
                _ if next.operations.is_empty() => {}
                None => taken = Some(next),
                Some(batch) if batch.can_take(&next) => {
                    batch.operations.append(&mut next.operations);
                    batch.arguments.append(&mut next.arguments);
                }
                Some(_) => {
                    self.batches.push_front(next);
                    break;
                }
            }
        }
        if self.batches.is_empty() {
            self.batches.shrink_to(IDLE_CAPACITY);
        }
        taken.inspect(|batch| self.last_size = batch.operations.len())
    }

    pub fn into_operations(self) -> impl Iterator<Item = QueuedOperation> {
        self.batches.into_iter().flat_map(|batch| batch.operations)
    }
}

impl Batch {
    fn only_on(&self) -> Option<CheckedLinks> {
        self.operations.first()?.operation.only_on
    }

    fn can_take(&self, other: &Self) -> bool {
        self.only_on() == other.only_on()
            && self.operations.len() + other.operations.len() <= LARGE_BATCH
    }

    fn remove_abandoned(&mut self, abandoned: &mut Vec<QueuedOperation>) {
        if !self.operations.iter().any(|queued| queued.caller.is_closed()) {
            return;
        }
        let count = self.arguments.len() / self.operations.len();
        let mut arguments = mem::take(&mut self.arguments).into_iter();
        for queued in mem::take(&mut self.operations) {
            let own = arguments.by_ref().take(count);
            if queued.caller.is_closed() {
                own.for_each(drop);
                abandoned.push(queued);
            } else {
                self.arguments.extend(own);
                self.operations.push(queued);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::{
        reply::Done,
        script::{ScriptCall, script},
    };

    script! {
        struct Numbered { first: usize, second: usize }
        runs "lock/advance" on Record -> Done;
    }

    #[test]
    fn what_remains_of_a_backlog_goes_in_order_and_in_full_batches_with_its_own_arguments() {
        let mut backlog = Backlog::default();
        let mut callers = Vec::new();
        let stays = |number: &usize| number % 10 == 3 || *number >= 2000;
        for number in 0..2500 {
            let keys = Keys::single(&number.to_string());
            let operation =
                Operation { keys, timeout: Duration::MAX, only_on: None, request: None };
            let script = Numbered { first: number, second: number + 1 };
            let reply = backlog.push(Numbered::procedure(), operation, &script);
            callers.extend(stays(&number).then_some(reply));
        }

        let mut abandoned = Vec::new();
        let batches = Vec::from_iter(std::iter::from_fn(|| backlog.next_batch(&mut abandoned)));
        let mut numbers = (0..2500).filter(stays);
        for batch in &batches {
            assert!(batch.operations.len() <= LARGE_BATCH);
            assert_eq!(batch.arguments.len(), 2 * batch.operations.len());
            for (queued, own) in batch.operations.iter().zip(batch.arguments.chunks(2)) {
                let number = numbers.next().unwrap() as u64;
                assert_eq!(queued.operation.keys.record(), number.to_string());
                assert!(own == [number, number + 1].map(Argument::Number));
            }
        }
        assert_eq!((numbers.next(), abandoned.len()), (None, 1800));
        assert!(batches.len() <= callers.len() / SMALL_BATCH);
    }
}
