//! The worker processes of a round, seen from outside.

use std::{env, fs, path::Path, process::Command};

use parking_lot::Mutex;
use redbaton_testkit::{Process, Server};

use crate::{
    clock::{Span, Time},
    deployment::Deployment,
    history::Event,
    plan::{Plan, WORKERS},
    worker::Settings,
};

pub struct Crew<'a> {
    plan: &'a Plan,
    deployment: &'a Deployment,
    dir: &'a Path,
    /// The resource that the locks protect. No fault touches it.
    store: Server,
    seats: Vec<Mutex<Process>>,
    /// Of every worker so far, by its serial.
    lives: Mutex<Vec<Life>>,
}

struct Life {
    seat: usize,
    began: Time,
}

impl<'a> Crew<'a> {
    /// Starts the workers, which write their histories into `dir`.
    pub fn start(plan: &'a Plan, deployment: &'a Deployment, dir: &'a Path) -> Self {
        let mut crew = Self {
            plan,
            deployment,
            dir,
            store: Server::start(),
            seats: Vec::new(),
            lives: Mutex::default(),
        };
        crew.seats = (0..WORKERS).map(|seat| Mutex::new(crew.spawn(seat))).collect();
        crew
    }

    fn spawn(&self, seat: usize) -> Process {
        let mut lives = self.lives.lock();
        let serial = lives.len();
        lives.push(Life { seat, began: Time::now() });
        let settings = Settings {
            seat,
            serial: serial as u64,
            seed: self.plan.seed,
            kinds: self.plan.kinds.clone(),
            lease: self.plan.rules.lease,
            replicas: self.plan.replicas(),
            failover_protection: self.plan.failover_protection,
            store: format!("unix://{}", self.store.unix_socket().display()),
            history: self.dir.join(format!("worker-{serial}.history")),
            name_file: self.deployment.name_file(),
            secret_file: self.deployment.secret_file(),
            urls: self.deployment.urls(seat),
        };
        let settings = serde_json::to_string(&settings).expect("the paths are text");
        let mut command = Command::new(env::current_exe().expect("no path to this program"));
        let process = Process::spawn(command.args(["worker", &settings]));
        process.expect_line("ready");
        process
    }

    /// Kills a worker, and starts another in its seat.
    pub fn replace(&self, seat: usize) {
        self.seats[seat].lock().kill();
        *self.seats[seat].lock() = self.spawn(seat);
    }

    pub fn while_frozen<T>(&self, seat: usize, pause: impl FnOnce() -> T) -> T {
        let process = self.seats[seat].lock();
        process.freeze();
        let outcome = pause();
        process.thaw();
        outcome
    }

    /// Gives every worker an order, and waits until all have carried it out.
    pub fn order(&self, order: &str) {
        self.seats.iter().for_each(|process| process.lock().send_line(order));
        for process in &self.seats {
            process.lock().expect_line("done");
        }
    }

    /// For each worker, the time from its start to its first lock, or else to its end.
    pub fn newcomers(&self) -> Vec<Span> {
        let lives = self.lives.lock();
        let until_first_lock = |(serial, life): (usize, &Life)| {
            let first_grant = self.history(serial).into_iter().find_map(|event| match event {
                Event::Granted(grant) => Some(grant.at),
                _ => None,
            });
            let successor = lives[serial + 1..].iter().find(|later| later.seat == life.seat);
            let end = successor.map_or_else(Time::now, |successor| successor.began);
            Span { from: life.began, to: first_grant.unwrap_or(end) }
        };
        lives.iter().enumerate().map(until_first_lock).collect()
    }

    /// Everything that the workers have recorded so far.
    pub fn events(&self) -> Vec<Event> {
        let count = self.lives.lock().len();
        (0..count).flat_map(|serial| self.history(serial)).collect()
    }

    fn history(&self, serial: usize) -> Vec<Event> {
        let path = self.dir.join(format!("worker-{serial}.history"));
        let text = fs::read_to_string(path).expect("cannot read a history");
        // A worker that was killed in mid-line had not yet acted on that line.
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.map(|line| serde_json::from_str(line).expect("malformed history")).collect()
    }
}
