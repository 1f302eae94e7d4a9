//! How long a fair lock takes to reach a waiter that queued behind ten killed processes.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Driver, Kind, Library, Spread, time};
use redbaton_testkit::{Server, eventually_blocking};

pub const NAME: &str = "dead-waiters";
pub const LIBRARIES: [Library; 2] = [Library::Redbaton, Library::Redisson];
/// A holder, ten victims and a survivor.
pub const PROCESSES: usize = 12;
const GIVE_UP: Duration = Duration::from_secs(60);

/// A run in which the victims are dead and the survivor waits. Its rounds run at once, each on
/// its own name.
pub struct Vigil {
    library: Library,
    rounds: usize,
    killed: Instant,
    survivor: Driver,
    _holder: Driver,
    _server: Server,
}

pub struct Recovery {
    pub library: Library,
    /// In seconds; infinite for a round that was given up.
    pub took: Spread,
}

impl Vigil {
    pub fn begin(library: Library, mut drivers: Vec<Driver>, rounds: usize) -> Self {
        let server = Server::start();
        let names: Vec<_> = (0..rounds).map(|round| format!("dead-{round}")).collect();
        let ask = |driver: &Driver| {
            names.iter().for_each(|name| driver.take(Kind::Fair, &server.url(), name));
        };
        let await_queues = |length: usize| {
            let queued = |name: &String| server.query::<usize>(&["LLEN", &queue(library, name)]);
            eventually_blocking("all have queued", || names.iter().all(|n| queued(n) == length));
        };

        let (holder, survivor) = (drivers.remove(0), drivers.remove(0));
        ask(&holder);
        for _ in &names {
            holder.process.expect_line("got");
        }
        drivers.iter().for_each(ask);
        await_queues(drivers.len());
        ask(&survivor);
        await_queues(drivers.len() + 1);
        drivers.iter().for_each(|victim| victim.process.kill());
        let killed = Instant::now();
        holder.release();
        Self { library, rounds, killed, survivor, _holder: holder, _server: server }
    }

    pub fn wait(self) -> Recovery {
        let mut took = Vec::new();
        while took.len() < self.rounds && self.killed.elapsed() < GIVE_UP {
            thread::sleep(Duration::from_millis(10));
            assert!(self.survivor.process.is_running(), "the live waiter has died");
            let grants = self.survivor.process.take_lines();
            took.extend(grants.iter().map(|_| self.killed.elapsed().as_secs_f64()));
        }
        took.resize(self.rounds, f64::INFINITY);
        Recovery { library: self.library, took: Spread::of(took) }
    }
}

fn queue(library: Library, name: &str) -> String {
    match library {
        Library::Redisson => format!("redisson_lock_queue:{{{name}}}"),
        _ => format!("redbaton:{{{name}}}:queue"),
    }
}

pub fn describe(seconds: f64) -> String {
    if seconds.is_finite() { time(seconds) } else { format!("over {} s", GIVE_UP.as_secs()) }
}
