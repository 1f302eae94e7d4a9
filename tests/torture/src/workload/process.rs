//! What the tasks of one client share, and what they need from the program that runs them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use redbaton::{Client, Error, Quorum, Result};

use super::{
    condition::Sleeper, latch::Round, once::Successes, rate::Admission, stall::Activity,
    task::Witness,
};
use crate::{
    clock::Time,
    history::{Event, HoldId, Note},
};

/// Where one client's tasks run: in a worker process, or in the simulation.
pub trait Environment: Send + Sync {
    fn now(&self) -> Time;

    /// When the client's own clock shows `reading`, or slightly earlier.
    fn time_of(&self, reading: Instant) -> Time;

    fn next_id(&self) -> HoldId;

    /// The task that made the note is given, if one did.
    fn note(&self, witness: Option<&Witness>, note: Note);

    /// Whether every fault has healed.
    fn is_finishing(&self) -> bool;

    /// Whether the faults can account for this error of a server or of the network.
    fn explains(&self, error: &Error) -> bool;

    /// Reads a counter in a store that checks fencing tokens, and replaces it if a value is given. `None` when the
    /// token is stale.
    fn access(&self, name: &str, token: u64, value: Option<u64>) -> BoxFuture<'_, Option<u64>>;

    /// How many times the process has been stopped, if that is known.
    fn pauses(&self) -> u32 {
        0
    }

    /// Whether it is certain that the server has lost every hold, and that nothing sent until now will be answered.
    fn has_lost_all(&self) -> bool {
        false
    }

    /// What the servers' clock shows, since 1970, if that is known and it never steps.
    fn server_time(&self) -> Option<Duration> {
        None
    }

    /// From when every semaphore must have the size that was lowered, if one was.
    fn lowered_by(&self) -> Option<Time> {
        None
    }
}

/// What the tasks must know of a run.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The default lease, which no request exceeds.
    pub lease: Duration,
    /// The size of a semaphore, and a rate limiter's burst.
    pub permits: u32,
    /// The least that a deploy or `set_permits` may lower that to, but for zero. No request asks for more.
    pub least_permits: u32,
    /// How long a task may take to get in once the faults have healed. Only a hang should come near it.
    pub grace: Duration,
    /// In virtual time, the longest that a round trip takes without a fault. In real time nothing bounds that.
    pub round_trip: Option<Duration>,
    /// How long `lost()` may take once `is_held()` is false.
    pub loss_delay: Duration,
    /// The least that a guard promises at first, while the replicas may lack its hold.
    pub least_trust: Duration,
    pub has_faults: bool,
    /// Whether the client has no outage limit.
    pub outlasts_outages: bool,
    /// Whether a red lock can be left short of its majority, though nobody else gets it.
    pub may_lose_votes: bool,
}

/// What tasks tell each other outside Redis. It spans all clients in the simulation, and one in a worker.
#[derive(Default)]
pub struct Board(Mutex<BTreeMap<Arc<str>, Arc<Mutex<Name>>>>);

#[derive(Default)]
pub(super) struct Name {
    pub activity: Activity,
    pub sleepers: Vec<Arc<Sleeper>>,
    pub round: Option<Arc<Round>>,
    /// Whether a task is changing a semaphore's size.
    pub is_resizing: bool,
    /// A job's successes, by key.
    pub successes: BTreeMap<Option<&'static str>, Successes>,
    /// Until when a reset of a job or a rate limiter may have taken effect.
    pub reset_until: Option<Time>,
    /// The latest time at which a rate limiter may have given permits.
    pub last_served: Option<Time>,
    /// The calls of `execute` that said that they had not run.
    pub not_run: BTreeSet<HoldId>,
    pub admissions: VecDeque<Admission>,
}

impl Board {
    pub(super) fn name(&self, name: &Arc<str>) -> Arc<Mutex<Name>> {
        self.0.lock().entry(name.clone()).or_default().clone()
    }
}

pub enum Service {
    Client(Client),
    Quorum(Quorum),
}

pub struct Process {
    pub env: Arc<dyn Environment>,
    pub(super) service: Service,
    pub(super) settings: Settings,
    /// The holds that have not ended in the history.
    pub(super) holds: Mutex<BTreeSet<HoldId>>,
    is_closed: AtomicBool,
    is_draining: AtomicBool,
}

impl Process {
    pub fn new(service: Service, settings: Settings, env: Arc<dyn Environment>) -> Arc<Self> {
        Arc::new(Self {
            env,
            service,
            settings,
            holds: Mutex::default(),
            is_closed: false.into(),
            is_draining: false.into(),
        })
    }

    pub(super) fn client(&self) -> &Client {
        let Service::Client(client) = &self.service else {
            unreachable!("a quorum runs only red locks")
        };
        client
    }

    pub async fn close(&self) -> Result<()> {
        self.is_closed.store(true, Relaxed);
        for id in std::mem::take(&mut *self.holds.lock()) {
            self.env.note(None, Note::Event(Event::Ended { id, at: self.env.now() }));
        }
        match &self.service {
            Service::Client(client) => client.close().await,
            Service::Quorum(quorum) => quorum.close().await,
        }
    }

    /// The holds go on in the history, so it shows if this ends one early.
    pub async fn drain(&self) -> Result<()> {
        self.is_draining.store(true, Relaxed);
        match &self.service {
            Service::Client(client) => client.drain(Duration::MAX).await,
            Service::Quorum(quorum) => quorum.drain(Duration::MAX).await,
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_closed() || self.is_draining.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}
