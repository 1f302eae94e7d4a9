//! The workloads that run side by side.

use std::time::Duration;

use harness::Library::{Bare, Redbaton, Redisson, Redsync, Rslock};
use harness::{Kind, Library, Plan};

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
        match self.kind {
            Kind::Reentrant => format!("{} (reentrant)", self.library),
            _ => self.library.to_string(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Direct,
    Delayed,
    FiveMasters,
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub entrants: Vec<Entrant>,
    pub processes: usize,
    pub plan: Plan,
    pub route: Route,
}

impl Row {
    fn new(name: &str, title: &str, processes: usize, plan: Plan, libraries: &[Library]) -> Self {
        let entrant = |&library| Entrant::new(library, plan.kind);
        Self {
            name: name.to_owned(),
            title: title.to_owned(),
            entrants: libraries.iter().map(entrant).collect(),
            processes,
            plan,
            route: if plan.kind == Kind::RedLock { Route::FiveMasters } else { Route::Direct },
        }
    }

    fn variant(&self, suffix: &str, addition: &str) -> Self {
        let (name, title) =
            (format!("{}+{suffix}", self.name), format!("{}; {addition}", self.title));
        Self { name, title, ..self.clone() }
    }

    /// Whether this is a row on plain loopback, with no work inside the lock.
    pub fn is_plain(&self) -> bool {
        self.route != Route::Delayed && self.plan.work.is_zero()
    }
}

pub fn all() -> Vec<Row> {
    let everyone = [Redbaton, Bare, Redisson, Redsync, Rslock];
    let waiting = [Redbaton, Redisson, Redsync, Rslock];
    let queueing = [Redbaton, Redisson];
    let quorums = [Redbaton, Redsync, Rslock];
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

    let mut rows = vec![
        Row::new("single", "One task", 1, own(Kind::Mutex, 1), &everyone),
        Row::new("own-names", "256 tasks on their own names", 1, own(Kind::Mutex, 256), &everyone),
    ];
    rows.extend(contended.clone());
    rows.extend([
        Row::new("multi", "Multi lock of 100 free names", 1, hundred_names, &queueing),
        Row::new("redlock-1", "RedLock on 5 masters, one task", 1, own(Kind::RedLock, 1), &quorums),
        Row::new("redlock-64", "RedLock, 64 tasks, own names", 1, own(Kind::RedLock, 64), &quorums),
    ]);
    for row in &contended {
        rows.push(Row { route: Route::Delayed, ..row.variant("net", "1 ms more per round trip") });
    }
    for row in &contended {
        let plan = Plan { work: Duration::from_millis(1), ..row.plan };
        rows.push(Row { plan, ..row.variant("work", "1 ms of work inside") });
    }
    rows
}
