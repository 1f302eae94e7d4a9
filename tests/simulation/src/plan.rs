//! What one seed does: its deployment, settings, workloads and kinds of fault.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
pub use redbaton_torture::history::Regime;
use redbaton_torture::workload::{Habits, Kind, Settings};

use crate::{
    clock::{TICK, ms},
    operator::OPERATOR_SEEDS,
    world::{FAILOVER_PAUSE, FRESH},
};

/// The seeds from here on are all about failovers and restarts.
pub const FIRST_RECOVERY_SEED: u64 = 1_000_000_000;
/// From here on they are brief.
pub const FIRST_BRIEF_SEED: u64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topology {
    #[default]
    Standalone,
    /// A master, two replicas and three sentinels.
    Sentinel,
    /// Three masters, each with a replica.
    Cluster,
    /// This many independent masters, for RedLock.
    Quorum(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum FaultKind {
    /// Traffic between some clients and some servers is held up, one way or both.
    Partition,
    /// One client reaches no server for up to a lease.
    CutOff,
    /// Connections are reset, and what was on them is lost.
    Reset,
    /// Requests on a client's open connections arrive late, even after it has closed them.
    LateRequests,
    /// A client's open connections never bring it anything again.
    LostReplies,
    CrashClient,
    PauseClient,
    /// As `PauseClient`, but its monotonic clock stands still.
    SuspendClient,
    CloseClient,
    DrainClient,
    /// A deploy replaces every client by one whose semaphores are smaller.
    LowerPermits,
    StepClientClock,
    StepServerClockBack,
    StepServerClockForward,
    /// The servers' clock is a year ahead, and is then put right.
    YearAhead,
    RefuseWrites,
    /// One node of a quorum refuses writes from now on.
    RefuseWritesForGood,
    FlushScripts,
    Restart,
    RestartEmpty,
    /// A master restarts with the data that it had some time before.
    RestartFromSnapshot,
    FlushAll,
    /// Nodes of a quorum restart empty, and their clocks are then set back to before their start.
    Reboot,
    /// A client's addresses for some nodes of a quorum lead to another of the nodes.
    Misroute,
    /// A master crashes, and a replica that lags takes over.
    Failover,
    /// As `Failover`, but the old master goes on serving.
    SplitBrain,
    /// As `SplitBrain`, but the sentinels then go back to the old master, which was never demoted.
    FailBack,
    /// A sentinel hears of no failover. One address leads to any of the sentinels, which list no others.
    StaleSentinel,
    MigrateSlot,
    ForceUnlock,
    /// Other keys fill the masters, which evict what their policy permits.
    FillCache,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub topology: Topology,
    pub regime: Regime,
    /// How long work and faults go on.
    pub duration: Duration,

    pub kinds: Vec<Kind>,
    pub clients: usize,
    /// For each kind, in each client.
    pub tasks: usize,
    /// For each kind.
    pub names: usize,
    pub permits: u32,
    /// The longest usual hold, and the longest pause between two.
    pub hold: Duration,
    pub pause: Duration,
    /// One request in this many does each unusual thing, such as giving up or re-entering.
    pub rarity: u32,
    /// Whether many holds last for several leases.
    pub has_long_holds: bool,

    /// The default lease, which no request exceeds.
    pub lease: Duration,
    pub waiter_timeout: Duration,
    pub retention: Duration,
    pub response_timeout: Duration,
    pub outage_limit: Duration,

    /// The longest that a packet takes without a fault.
    pub latency: Duration,
    pub clocks_drift: bool,
    pub faults: Vec<FaultKind>,
    pub longest_fault: Duration,
    /// The mean time from one fault to the next.
    pub fault_gap: Duration,
}

impl FaultKind {
    /// In eighths. Few seeds can have these faults at all, so most of those do.
    fn odds(self, usual: u8) -> u8 {
        let is_rare = matches!(
            self,
            Self::Failover | Self::SplitBrain | Self::MigrateSlot | Self::LowerPermits
        );
        if is_rare && usual > 0 { usual.max(6) } else { usual }
    }

    pub fn is_failover(self) -> bool {
        matches!(self, Self::Failover | Self::SplitBrain | Self::FailBack)
    }

    pub fn is_restart(self) -> bool {
        matches!(self, Self::Restart | Self::RestartEmpty | Self::RestartFromSnapshot)
    }

    pub(crate) fn fits(self, topology: Topology, regime: Regime, kinds: &[Kind]) -> bool {
        match self {
            // Only the seeds about recovery are long enough, and they add it.
            Self::CutOff => false,
            // The seeds about caches and about operators add them.
            Self::FillCache | Self::YearAhead => false,
            // Tokens rise only if the clock steps back by less than an outage that loses data.
            Self::StepServerClockBack => regime == Regime::Safe,
            Self::StepServerClockForward | Self::ForceUnlock => regime == Regime::Lossy,
            Self::RestartEmpty => regime == Regime::Lossy || topology.is_quorum(),
            Self::RestartFromSnapshot | Self::FlushAll => {
                regime == Regime::Lossy && !topology.is_quorum()
            }
            Self::FailBack => regime == Regime::Lossy && topology == Topology::Sentinel,
            Self::Failover | Self::SplitBrain => regime != Regime::Safe && topology.replicas() > 0,
            Self::StaleSentinel => regime != Regime::Safe && topology == Topology::Sentinel,
            Self::Reboot => regime == Regime::Safe && topology.is_quorum(),
            Self::RefuseWritesForGood | Self::Misroute => topology.is_quorum(),
            Self::LowerPermits => kinds.contains(&Kind::Semaphore),
            Self::MigrateSlot => topology == Topology::Cluster,
            _ => true,
        }
    }
}

impl Topology {
    /// Of each master.
    pub fn replicas(self) -> usize {
        match self {
            Self::Sentinel => 2,
            Self::Cluster => 1,
            Self::Standalone | Self::Quorum(_) => 0,
        }
    }

    pub fn is_quorum(self) -> bool {
        matches!(self, Self::Quorum(_))
    }
}

impl Plan {
    /// Each seed leaves most things out, so that what it keeps gets the chance to combine.
    pub fn draw(seed: u64) -> Self {
        use Topology::*;
        let rng = &mut Rng::with_seed(seed);
        let topology = match rng.u8(..12) {
            0 => Quorum(3),
            1 => Quorum(5),
            2 | 3 => Sentinel,
            4 | 5 => Cluster,
            _ => Standalone,
        };
        let regime = match rng.u8(..4) {
            0 => Regime::Lossy,
            1 | 2 if topology.replicas() > 0 => Regime::Acked,
            _ => Regime::Safe,
        };
        let kind_count = rng.usize(1..=3);
        let kinds = match topology {
            Quorum(_) => vec![Kind::Red],
            _ => rng.choose_multiple(
                Kind::library().into_iter().filter(|kind| *kind != Kind::Red),
                kind_count,
            ),
        };
        let eighths = pick(rng, &[0, 1, 2, 4, 4, 6, 8]);
        let mut faults: Vec<_> = FaultKind::value_variants().to_vec();
        faults.retain(|fault| {
            fault.fits(topology, regime, &kinds) && rng.u8(..8) < fault.odds(eighths)
        });
        if faults.contains(&FaultKind::Reboot) {
            // A new client could take the nodes for a new deployment.
            use FaultKind::{CloseClient, CrashClient, DrainClient};
            faults.retain(|fault| !matches!(fault, CrashClient | CloseClient | DrainClient));
        }
        let lease = ms(pick(rng, &[100, 100, 200, 200, 500, 500, 1_000, 3_000, 30_000]));
        let latency = Duration::from_micros(pick(rng, &[100, 400, 400, 1_500, 4_000]));
        let plan = Self {
            seed,
            topology,
            regime,
            duration: ms(3_000),
            kinds,
            clients: rng.usize(2..=5),
            tasks: rng.usize(1..=3),
            names: rng.usize(1..=2),
            permits: rng.u32(1..=4),
            hold: ms(pick(rng, &[0, 2, 10, 50])),
            pause: ms(pick(rng, &[0, 5, 50, 400])),
            rarity: pick(rng, &[3, 8, 8, 50]),
            has_long_holds: false,
            lease,
            waiter_timeout: ms(pick(rng, &[100, 200, 500, 5_000])),
            retention: ms(pick(rng, &[100, 1_000, 1_000, 10_000])),
            response_timeout: ms(pick(rng, &[20, 50, 200, 1_000])).max(12 * latency),
            outage_limit: pick(rng, &[Duration::ZERO, ms(300), ms(10_000), Duration::MAX]),
            latency,
            clocks_drift: rng.bool(),
            faults,
            longest_fault: ms(pick(rng, &[30, 250, 250, 1_000])),
            fault_gap: ms(pick(rng, &[3, 15, 15, 50, 150, 500])),
        };
        match rng.u8(..5) {
            _ if seed >= FIRST_BRIEF_SEED => plan.about_recovery(rng).briefly(),
            _ if seed >= FIRST_RECOVERY_SEED => plan.about_recovery(rng),
            _ if OPERATOR_SEEDS.contains(&seed) => plan.about_operators(rng),
            0 | 1 => plan.on_many_names(rng),
            2 => plan.with_long_holds(rng),
            _ => plan,
        }
        .on_a_cache()
    }

    /// Light work under bursts of failovers and restarts, which can last and lie apart for longer than a pause.
    fn about_recovery(self, rng: &mut Rng) -> Self {
        use {FaultKind::*, Topology::*};
        let topology = pick(rng, &[Standalone, Sentinel, Sentinel, Cluster, Cluster]);
        let kinds = Kind::library()
            .into_iter()
            .filter(|kind| !matches!(kind, Kind::Red | Kind::Latch | Kind::Rate));
        let kinds = rng.choose_multiple(kinds, 1);
        let mut faults =
            vec![if topology == Standalone { RestartFromSnapshot } else { SplitBrain }];
        let usual = [Failover, FailBack, RestartEmpty, RestartFromSnapshot, Partition];
        faults.extend(usual.into_iter().filter(|_| rng.bool()));
        let rare = [
            Restart,
            FlushAll,
            StepServerClockForward,
            MigrateSlot,
            Reset,
            LateRequests,
            LostReplies,
            CrashClient,
            PauseClient,
        ];
        faults.extend(rare.into_iter().filter(|_| rng.u8(..6) == 0));
        faults.retain(|fault| fault.fits(topology, Regime::Lossy, &kinds));
        faults.extend(rng.bool().then_some(CutOff));
        // A semaphore must be full, with old holders and new, for a lost release to matter.
        let crowd = if kinds == [Kind::Semaphore] { 2 } else { 0 };
        let longest_fault = ms(pick(rng, &[30, 30, 250, 1_000, 6_000]));
        Self {
            topology,
            regime: Regime::Lossy,
            duration: ms(30_000),
            kinds,
            clients: rng.usize(2..=3),
            tasks: rng.usize(1..=2) + crowd,
            names: 1,
            permits: self.permits + crowd as u32,
            hold: ms(pick(rng, &[500, 8_000])),
            pause: ms(pick(rng, &[400, 4_000])),
            rarity: pick(rng, &[2, 4]),
            has_long_holds: rng.u8(..4) > 0,
            lease: ms(pick(rng, &[500, 2_000, 5_000, 9_000])),
            waiter_timeout: ms(pick(rng, &[2_000, 5_000])),
            retention: ms(1_000),
            response_timeout: ms(pick(rng, &[200, 1_000])),
            faults,
            longest_fault,
            fault_gap: ms(pick(rng, &[1_000, 2_500, 5_000])),
            ..self
        }
    }

    /// A few faults strike holders, where in a long run most find the master paused and the locks free.
    fn briefly(self) -> Self {
        use FaultKind::*;
        let plan = Self {
            topology: Topology::Sentinel,
            kinds: vec![Kind::Fair],
            names: 4,
            hold: ms(100),
            pause: ms(100),
            rarity: 2,
            has_long_holds: true,
            lease: ms(9_000),
            ..self
        };
        if plan.seed.is_multiple_of(2) {
            // Holds that are too young for the replicas to have.
            return Self {
                duration: ms(20),
                clients: 2,
                tasks: 6,
                latency: Duration::from_micros(100),
                faults: vec![SplitBrain, CutOff],
                longest_fault: ms(30),
                fault_gap: ms(15),
                ..plan
            };
        }
        // Holds that they have, and a restart's pause that a failover must not cut short.
        Self {
            duration: ms(900),
            clients: 3,
            tasks: 4,
            faults: vec![RestartEmpty, Failover, CutOff],
            longest_fault: ms(100),
            fault_gap: ms(50),
            ..plan
        }
    }

    /// Holds that live on their renewals, often with nobody waiting, and faults that outlast a lease.
    fn with_long_holds(self, rng: &mut Rng) -> Self {
        Self {
            duration: ms(6_000),
            clients: rng.usize(2..=3),
            tasks: 1,
            names: pick(rng, &[1, 1, 3]),
            pause: ms(pick(rng, &[50, 400])),
            rarity: 3,
            has_long_holds: true,
            lease: ms(pick(rng, &[100, 200, 500])),
            retention: ms(100),
            longest_fault: ms(1_000),
            fault_gap: ms(pick(rng, &[50, 150, 500])),
            ..self
        }
    }

    /// Many busy tasks that seldom meet, so that faults strike full batches and pipelines.
    fn on_many_names(mut self, rng: &mut Rng) -> Self {
        self.kinds.truncate(1);
        let tasks = rng.usize(8..=24);
        Self {
            duration: ms(300),
            tasks,
            names: 4 * self.clients * tasks,
            hold: self.hold.min(ms(2)),
            pause: self.pause.min(ms(5)),
            // One of the unusual things is to list every name.
            rarity: 50,
            fault_gap: ms(3),
            longest_fault: ms(30),
            ..self
        }
    }

    pub fn habits(&self) -> Habits {
        Habits {
            hold: self.hold,
            pause: self.pause,
            rarity: self.rarity,
            long_hold: if self.has_long_holds {
                (5 * self.lease + 3 * self.retention).min(ms(10_000))
            } else {
                2 * self.lease.min(ms(400))
            },
            long_hold_rarity: if self.has_long_holds { 1 } else { 16 },
        }
    }

    pub fn settings(&self) -> Settings {
        use FaultKind::*;
        // Where there is no fault, the tasks set the size themselves.
        let may_shrink =
            self.faults.contains(&LowerPermits) || self.faults.is_empty() && self.seed % 2 == 1;
        Settings {
            lease: self.lease,
            permits: self.permits,
            least_permits: if may_shrink { self.permits.div_ceil(2) } else { self.permits },
            grace: self.grace(),
            round_trip: Some(self.round_trip()),
            loss_delay: if self.faults.contains(&SuspendClient) { ms(1_000) } else { ms(2) },
            least_trust: if self.topology.replicas() > 0 {
                FAILOVER_PAUSE - FRESH
            } else {
                Duration::MAX
            },
            has_faults: !self.faults.is_empty(),
            outlasts_outages: self.outage_limit == Duration::MAX,
            may_lose_votes: self.topology.is_quorum()
                && self
                    .faults
                    .iter()
                    .any(|fault| matches!(fault, RestartEmpty | Reboot | Misroute)),
        }
    }

    pub fn round_trip(&self) -> Duration {
        2 * self.latency + TICK
    }

    pub fn grace(&self) -> Duration {
        4 * self.longest_claim() + ms(30_000)
    }

    /// The longest that the server keeps a claim whose client has gone.
    pub fn longest_claim(&self) -> Duration {
        self.lease.max(self.waiter_timeout)
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
