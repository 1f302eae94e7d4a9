//! The workloads that run side by side.

use std::time::Duration;

use harness::Library::{Bare, Baseline, Least, Redbaton, Redisson, Redsync, Rslock};
use harness::{Kind, Library, Names, Plan};

/// The permits in each second of the row `rate-set`.
pub const SET_RATE: u32 = 1000;

/// A library in one row, and which of its locks it uses there.
#[derive(Clone, Copy, PartialEq)]
pub struct Entrant {
    pub library: Library,
    pub kind: Kind,
    /// How long its tasks need to reach a steady state.
    pub settle: Duration,
}

impl Entrant {
    pub fn new(library: Library, kind: Kind) -> Self {
        Self { library, kind, settle: Duration::from_millis(100) }
    }

    pub fn label(self) -> String {
        let variant = match self.kind {
            Kind::Reentrant => " (reentrant)",
            Kind::Simple => " (simple)",
            Kind::Fenced => " with a token",
            _ => "",
        };
        format!("{}{variant}", self.library)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Servers {
    One,
    WithReplica,
    FiveMasters,
    Cluster,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    pub servers: Servers,
    /// Whether each reply is held back for 1 ms.
    pub is_delayed: bool,
}

impl Route {
    pub const DIRECT: Self = Self { servers: Servers::One, is_delayed: false };
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub entrants: Vec<Entrant>,
    pub processes: usize,
    pub plan: Plan,
    pub route: Route,
    /// Set if the row is one round of this length, whatever the schedule.
    pub only_round: Option<Duration>,
}

impl Row {
    fn new(name: &str, title: &str, processes: usize, plan: Plan, libraries: &[Library]) -> Self {
        let entrant = |&library| Entrant::new(library, plan.kind);
        let servers = if plan.kind == Kind::RedLock { Servers::FiveMasters } else { Servers::One };
        Self {
            name: name.to_owned(),
            title: title.to_owned(),
            entrants: libraries.iter().map(entrant).collect(),
            processes,
            plan,
            route: Route { servers, is_delayed: false },
            only_round: None,
        }
    }

    fn variant(&self, suffix: &str, addition: &str) -> Self {
        let (name, title) =
            (format!("{}+{suffix}", self.name), format!("{}; {addition}", self.title));
        Self { name, title, ..self.clone() }
    }

    /// Whether this is a row on plain loopback, with no work inside the lock.
    pub fn is_plain(&self) -> bool {
        !self.route.is_delayed && self.plan.work.is_zero() && self.only_round.is_none()
    }
}

pub fn all() -> Vec<Row> {
    let everyone = [Redbaton, Least, Bare, Redisson, Redsync, Rslock];
    let waiting = [Redbaton, Least, Redisson, Redsync, Rslock];
    let queueing = [Redbaton, Redisson];
    let quorums = [Redbaton, Least, Redsync, Rslock];
    let (shared, own) = (Plan::shared, Plan::own);
    let mostly_reads = Plan { read_percent: 90, ..shared(Kind::ReadWrite, 16) };
    let hundred_names = Plan { members: 100, ..own(Kind::Multi, 1) };

    let mut mutex =
        Row::new("mutex", "One lock, 4 processes × 16 tasks", 4, shared(Kind::Mutex, 16), &waiting);
    mutex.entrants.insert(1, Entrant::new(Redbaton, Kind::Reentrant));
    let mut crowd =
        Row::new("fair-1000", "Fair lock, 1,000 waiters", 4, shared(Kind::Fair, 250), &queueing);
    // Redisson serves hardly anyone while a thousand threads queue and subscribe.
    crowd.entrants[1].settle = Duration::from_secs(2);
    let contended = [
        mutex,
        Row::new(
            "processes",
            "One lock, 8 processes × 1 task",
            8,
            shared(Kind::Mutex, 1),
            &waiting,
        ),
        Row::new("fair-64", "Fair lock, 64 waiters", 4, shared(Kind::Fair, 16), &queueing),
        crowd,
        Row::new("read-write", "Read-write lock, 64 tasks, 90% reads", 4, mostly_reads, &queueing),
    ];

    let mut uncontended = [
        Row::new("single", "One task", 1, own(Kind::Mutex, 1), &everyone),
        Row::new("own-names", "256 tasks on their own names", 1, own(Kind::Mutex, 256), &everyone),
    ];
    for row in &mut uncontended {
        row.entrants.insert(1, Entrant::new(Redbaton, Kind::Simple));
        row.entrants.insert(3, Entrant::new(Least, Kind::Simple));
        row.entrants.extend([Bare, Redisson].map(|peer| Entrant::new(peer, Kind::Fenced)));
    }
    let red = [
        Row::new("redlock-1", "RedLock on 5 masters, one task", 1, own(Kind::RedLock, 1), &quorums),
        Row::new("redlock-64", "RedLock, 64 tasks, own names", 1, own(Kind::RedLock, 64), &quorums),
    ];
    let limited = |rate| Plan { rate, read_percent: 100, ..shared(Kind::Rate, 16) };
    let mut paced = Row::new(
        "rate-set",
        "Rate limiter at 1,000 a second, 4 processes",
        4,
        limited(SET_RATE),
        &[Redbaton],
    );
    // The first second takes the burst.
    (paced.entrants[0].settle, paced.only_round) =
        (Duration::from_secs(1), Some(Duration::from_secs(10)));

    let mut rows = [&uncontended[..], &contended, &red].concat();
    let once_each = Plan { names: Names::New, ..own(Kind::Mutex, 256) };
    rows.extend([
        Row::new("new-names", "256 tasks, a new name in each cycle", 1, once_each, &everyone),
        Row::new("multi", "Multi lock of 100 free names", 1, hundred_names, &queueing),
        Row::new(
            "rate-64",
            "Rate limiter that never refuses, 64 tasks",
            4,
            limited(10_000_000),
            &queueing,
        ),
        paced,
        Row {
            route: Route { servers: Servers::WithReplica, is_delayed: false },
            ..Row::new(
                "replica",
                "256 tasks, own names, one replica",
                1,
                own(Kind::Mutex, 256),
                &queueing,
            )
        },
        Row {
            route: Route { servers: Servers::Cluster, is_delayed: false },
            ..Row::new(
                "cluster",
                "256 tasks, own names, three shards",
                1,
                own(Kind::Mutex, 256),
                &queueing,
            )
        },
    ]);
    for row in uncontended.iter().chain(&contended).chain(&red) {
        let route = Route { is_delayed: true, ..row.route };
        let mut row = Row { route, ..row.variant("net", "1 ms more per round trip") };
        row.entrants.retain(|entrant| entrant.library != Least);
        rows.push(row);
    }
    for row in &contended {
        let plan = Plan { work: Duration::from_millis(1), ..row.plan };
        rows.push(Row { plan, ..row.variant("work", "1 ms of work inside") });
    }
    for row in rows.iter_mut().filter(|row| row.only_round.is_none()) {
        let ours = row.entrants.iter().filter(|entrant| entrant.library == Redbaton);
        let baselines: Vec<_> = ours.map(|ours| Entrant { library: Baseline, ..*ours }).collect();
        row.entrants.extend(baselines);
    }
    rows
}
