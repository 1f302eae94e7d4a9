//! The harness's side of the protocol in `peers/README.md`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redbaton_testkit::Process;

use crate::{Board, Library, Tally};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// No lock at all, to show that the exclusion check can fail.
    None,
    Mutex,
    Reentrant,
    Fair,
    ReadWrite,
    Multi,
    RedLock,
    Simple,
    Redisson,
    /// A peer's lock that gives a fencing token.
    Fenced,
    /// A rate limiter, whose cycles count as reads.
    Rate,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Mutex => "mutex",
            Self::Reentrant => "reentrant",
            Self::Fair => "fair",
            Self::ReadWrite => "read-write",
            Self::Multi => "multi",
            Self::RedLock => "redlock",
            Self::Simple => "simple",
            Self::Redisson => "redisson",
            Self::Fenced => "fenced",
            Self::Rate => "rate",
        }
    }
}

/// Which lock a task takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Names {
    Shared,
    Own,
    /// One that nobody has used, with a new handle.
    New,
}

/// What the tasks of each process do in a round.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kind: Kind,
    pub tasks: usize,
    pub names: Names,
    pub read_percent: u8,
    pub members: usize,
    /// A rate limiter's permits in each second.
    pub rate: u32,
    /// Slept inside the lock. Zero yields once.
    pub work: Duration,
    pub pause: Duration,
}

impl Plan {
    /// `tasks` tasks in each process, all on one name.
    pub const fn shared(kind: Kind, tasks: usize) -> Self {
        let (work, pause) = (Duration::ZERO, Duration::ZERO);
        Self {
            kind,
            tasks,
            names: Names::Shared,
            read_percent: 0,
            members: 1,
            rate: 0,
            work,
            pause,
        }
    }

    /// `tasks` tasks in each process, each on its own name.
    pub const fn own(kind: Kind, tasks: usize) -> Self {
        Self { names: Names::Own, ..Self::shared(kind, tasks) }
    }
}

/// The timing of a round: the tasks run for both spans, and the second is measured.
#[derive(Clone, Copy)]
pub struct Window {
    pub settle: Duration,
    pub measure: Duration,
}

/// One process of one library.
pub struct Driver {
    pub process: Process,
}

impl Driver {
    pub fn spawn(library: Library, board: &Board) -> Self {
        Self { process: Process::spawn(library.command().arg(board.path())) }
    }

    /// Readies `drivers` for a round on the lock `name` at `urls`.
    pub fn prepare(drivers: &[Self], plan: Plan, urls: &str, name: &str) {
        let Plan { kind, tasks, names, read_percent, members, rate, work, pause } = plan;
        let own = usize::from(names != Names::Shared);
        let fresh = usize::from(names == Names::New);
        for (index, driver) in drivers.iter().enumerate() {
            driver.process.send_line(&format!(
                "prepare kind={} urls={urls} name={name} tasks={tasks} slot={} own={own} fresh={fresh} \
                 reads={read_percent} members={members} rate={rate} work_us={} pause_us={}",
                kind.word(),
                index * tasks * own,
                work.as_micros(),
                pause.as_micros(),
            ));
        }
        for driver in drivers {
            driver.process.expect_line("ready");
        }
    }

    /// Runs the prepared round, and returns each driver's tally.
    pub fn go(drivers: &[Self], window: Window) -> Vec<Tally> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is before 1970");
        let from = now + window.settle;
        let until = from + window.measure;
        let order = format!("go from={} until={}", from.as_micros(), until.as_micros());
        drivers.iter().for_each(|driver| driver.process.send_line(&order));
        let reply = |driver: &Self| driver.process.expect_line("done");
        drivers.iter().map(|driver| Tally::parse(&reply(driver)).expect("bad reply")).collect()
    }

    /// Starts to wait for a lock. The driver prints `got` once it holds it.
    pub fn take(&self, kind: Kind, url: &str, name: &str) {
        self.process.send_line(&format!("take kind={} urls={url} name={name}", kind.word()));
    }

    /// Takes a mutex whatever the errors, and renews it. The driver prints `got`, `held` and `lost`.
    pub fn keep(&self, url: &str, name: &str, lease: Duration) {
        let lease = lease.as_millis();
        self.process.send_line(&format!("keep kind=mutex urls={url} name={name} lease_ms={lease}"));
    }

    pub fn release(&self) {
        self.process.send_line("release");
    }
}
