//! The servers and the driver processes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Board, Driver, Library};
use redbaton_testkit::{Cluster, Server, eventually_blocking};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::delay;
use crate::rows::{Route, Servers};

/// Longer than a quorum's default `max_lease`. Until then its clients also look for restarts.
const MATURE: Duration = Duration::from_secs(63);

pub struct Rig {
    started: Instant,
    pub board: Board,
    servers: Vec<Server>,
    delayed: Vec<SocketAddr>,
    shards: OnceCell<[Server; 3]>,
    /// A master and its replica.
    replicated: OnceCell<[Server; 2]>,
    drivers: HashMap<Library, Vec<Driver>>,
}

/// Running totals of the servers' work.
#[derive(Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub commands: f64,
    pub reads: f64,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let servers: Vec<_> = (0..5).map(|_| Server::start()).collect();
        let delay = |server: &Server| delay::start(server.addr(), Duration::from_millis(1));
        let delayed = servers.iter().map(delay).collect::<Result<_, _>>()?;
        let (board, shards) = (Board::create(), OnceCell::new());
        Ok(Self {
            started: Instant::now(),
            board,
            servers,
            delayed,
            shards,
            replicated: OnceCell::new(),
            drivers: HashMap::new(),
        })
    }

    /// Lets the servers reach the age at which they spend nearly all of their lives.
    pub fn wait_until_mature(&self) {
        thread::sleep(MATURE.saturating_sub(self.started.elapsed()));
    }

    pub fn servers(&self, route: Route) -> &[Server] {
        match route.servers {
            Servers::One => &self.servers[..1],
            Servers::WithReplica => &self.replicated()[..1],
            Servers::FiveMasters => &self.servers,
            Servers::Cluster => self.shards.get_or_init(Cluster::bare_masters),
        }
    }

    fn replicated(&self) -> &[Server; 2] {
        self.replicated.get_or_init(|| {
            let master = Server::start();
            let follow = format!("replicaof 127.0.0.1 {}", master.port());
            let replica = Server::builder().config(follow).start();
            eventually_blocking("the replica is in step", || {
                master.info("slave0").is_some_and(|replica| replica.contains("state=online"))
            });
            [master, replica]
        })
    }

    pub fn urls(&self, route: Route, library: Library) -> String {
        let servers = self.servers(route);
        let url = |index: usize| match route.is_delayed {
            true => format!("redis://{}", self.delayed[index]),
            false => servers[index].url(),
        };
        match route.servers {
            Servers::Cluster => format!("redis+cluster://{}", servers[0].addr()),
            // It waits for replicas only if it is told of them.
            Servers::WithReplica if library == Library::Redisson => {
                let [master, replica] = self.replicated();
                format!("redis+replica://{},{}", master.addr(), replica.addr())
            }
            _ => (0..servers.len()).map(url).collect::<Vec<_>>().join(","),
        }
    }

    pub fn usage(&self, route: Route) -> Usage {
        let mut usage = Usage::default();
        for server in self.servers(route) {
            let info: String = server.query(&["INFO"]);
            let field = |name: &str| -> f64 {
                let value = info.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
                value.unwrap_or_else(|| panic!("INFO lacks {name}"))
            };
            usage.cpu_seconds += field("used_cpu_sys:") + field("used_cpu_user:");
            usage.commands += field("total_commands_processed:");
            usage.reads += field("total_reads_processed:");
        }
        usage
    }

    /// Starts processes of `library` until there are `count`.
    pub fn staff(&mut self, library: Library, count: usize) {
        let drivers = self.drivers.entry(library).or_default();
        drivers.resize_with(count.max(drivers.len()), || Driver::spawn(library, &self.board));
    }

    pub fn drivers(&self, library: Library, count: usize) -> &[Driver] {
        &self.drivers[&library][..count]
    }

    /// Gives up every process of `library`: at least `count`.
    pub fn surrender(&mut self, library: Library, count: usize) -> Vec<Driver> {
        self.staff(library, count);
        self.drivers.remove(&library).unwrap_or_default()
    }

    /// Ends the processes that are cheap to start again, so that a row's memory is its own.
    pub fn keep_only_jvms(&mut self) {
        self.drivers.retain(|library, _| *library == Library::Redisson);
    }
}

/// What some drivers' processes have used together.
#[derive(Default)]
pub struct ClientUsage {
    pub cpu: Duration,
    pub resident_mib: f64,
}

impl ClientUsage {
    pub fn of(drivers: &[Driver]) -> Self {
        let pids: Vec<_> = drivers.iter().map(|it| Pid::from_u32(it.process.pid())).collect();
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        let mut system = System::new().expect("cannot read the processes");
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, wanted);
        let mut usage = Self::default();
        for process in system.processes().values() {
            usage.cpu += Duration::from_millis(process.accumulated_cpu_time());
            usage.resident_mib += process.memory() as f64 / f64::from(1 << 20);
        }
        usage
    }
}
