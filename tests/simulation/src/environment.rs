//! What the workload finds around it in the simulation.

use std::{
    collections::BTreeMap,
    future::ready,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use redbaton::{Error, ErrorKind};
use redbaton_torture::{
    clock::Time,
    history::{HoldId, Note},
    workload::{Board, Environment, Witness},
};

use crate::{
    clock::{Rate, ms},
    history::{Recorder, time},
    plan::{FaultKind, Plan},
    world::{ClientId, SharedWorld},
};

/// What all clients share.
pub struct Shared {
    pub plan: Plan,
    pub recorder: Recorder,
    pub board: Board,
    pub is_finishing: AtomicBool,
    /// When the last client with the larger semaphores ends, once a deploy has begun.
    pub deployed: OnceLock<Duration>,
    counters: Mutex<BTreeMap<String, Counter>>,
}

/// A value in a store that checks fencing tokens.
#[derive(Default)]
struct Counter {
    fence: u64,
    value: u64,
}

impl Shared {
    pub fn new(plan: Plan, recorder: Recorder) -> Self {
        Self {
            plan,
            recorder,
            board: Board::default(),
            is_finishing: false.into(),
            deployed: OnceLock::new(),
            counters: Mutex::default(),
        }
    }
}

/// One client's machine.
pub struct Machine {
    pub pauses: AtomicU32,
    /// A dead one records nothing, so its holds count for as long as their guards had promised.
    pub is_dead: AtomicBool,
    client: ClientId,
    world: SharedWorld,
    shared: Arc<Shared>,
    born: Duration,
    /// What its monotonic clock showed then.
    first_reading: Instant,
    rate: Rate,
    /// How much that clock has left out.
    suspended: Mutex<Duration>,
}

impl Machine {
    pub fn new(client: ClientId, world: SharedWorld, shared: Arc<Shared>, rate: Rate) -> Self {
        let born = world.lock().now;
        let first_reading = tokio::time::Instant::now().into_std();
        Self {
            pauses: 0.into(),
            is_dead: false.into(),
            client,
            world,
            shared,
            born,
            first_reading,
            rate,
            suspended: Mutex::default(),
        }
    }

    /// What its monotonic clock shows at a true time, in whole milliseconds.
    pub fn clock_at(&self, now: Duration) -> tokio::time::Instant {
        (self.first_reading + self.counted(now - self.born) - self.suspended()).into()
    }

    pub fn stop_clock(&self, true_time: Duration) {
        *self.suspended.lock() += self.counted(true_time);
    }

    pub fn suspended(&self) -> Duration {
        *self.suspended.lock()
    }

    fn counted(&self, true_time: Duration) -> Duration {
        ms(self.rate.counted(true_time).as_millis() as u64)
    }
}

impl Environment for Machine {
    fn now(&self) -> Time {
        self.shared.recorder.now()
    }

    fn time_of(&self, reading: Instant) -> Time {
        time(self.born + self.rate.true_time(reading + self.suspended() - self.first_reading))
    }

    fn next_id(&self) -> HoldId {
        self.shared.recorder.next_id()
    }

    fn note(&self, witness: Option<&Witness>, note: Note) {
        if !self.is_dead.load(Relaxed) {
            self.shared.recorder.record(witness, note);
        }
    }

    fn is_finishing(&self) -> bool {
        self.shared.is_finishing.load(Relaxed)
    }

    fn explains(&self, error: &Error) -> bool {
        let faults = &self.shared.plan.faults;
        match error.kind() {
            ErrorKind::NoQuorum | ErrorKind::NotReplicated | ErrorKind::Unavailable => {
                !faults.is_empty()
            }
            ErrorKind::Server => {
                // A majority of the addresses may lead to the one node that refuses.
                let may_all_refuse = faults.contains(&FaultKind::RefuseWritesForGood)
                    && faults.contains(&FaultKind::Misroute);
                may_all_refuse
                    || faults.contains(&FaultKind::RefuseWrites)
                    || self.shared.plan.refuses_locks()
            }
            // Two of its addresses lead to one server.
            ErrorKind::InvalidInput => faults.contains(&FaultKind::Misroute),
            _ => false,
        }
    }

    fn access(&self, name: &str, token: u64, value: Option<u64>) -> BoxFuture<'_, Option<u64>> {
        let mut counters = self.shared.counters.lock();
        let counter = counters.entry(name.into()).or_default();
        let before = (counter.fence <= token).then_some(counter.value);
        if let Some(before) = before {
            *counter = Counter { fence: token, value: value.unwrap_or(before) };
        }
        Box::pin(ready(before))
    }

    fn pauses(&self) -> u32 {
        self.pauses.load(Relaxed)
    }

    fn has_lost_all(&self) -> bool {
        let world = self.world.lock();
        matches!(&world.nodes[..], [node] if !node.is_up && node.has_lost_data)
            && world.open_links(self.client).is_empty()
    }

    fn server_time(&self) -> Option<Duration> {
        use FaultKind::{StepServerClockBack, StepServerClockForward, YearAhead};
        let steps = [StepServerClockBack, StepServerClockForward, YearAhead];
        let is_steady = !steps.iter().any(|step| self.shared.plan.faults.contains(step));
        let world = self.world.lock();
        is_steady.then(|| world.nodes[0].clock.read(world.now))
    }

    fn lowered_by(&self) -> Option<Time> {
        let Shared { plan, deployed, .. } = &*self.shared;
        let settling = 2 * (plan.longest_claim() + plan.retention) + plan.longest_fault;
        deployed.get().map(|deployed| time(*deployed + settling))
    }
}
