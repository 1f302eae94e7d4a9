//! Causes faults. Workers, the network and the servers each have threads of their own, so faults overlap.

mod addresses;
pub mod failover;
mod network;
mod secrets;
mod servers;

use std::{
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};

use crate::{
    clock::{Span, Time},
    crew::Crew,
    deployment::Deployment,
    history::{Fault, Harm},
    plan::{Plan, RULES, WORKERS},
};

const NETWORK_LANES: usize = 2;

struct Shared<'a> {
    plan: &'a Plan,
    end: Instant,
    faults: Mutex<Vec<Fault>>,
    /// Shared by network faults. Replication passes through the same proxies, so a change of roles takes it whole.
    network: RwLock<()>,
}

/// One thread's series of faults.
struct Lane<'a> {
    shared: &'a Shared<'a>,
    rng: Rng,
}

/// Causes faults for the plan's duration, and returns them once all are healed.
pub fn run(plan: &Plan, deployment: &Deployment, crew: &Crew) -> Vec<Fault> {
    let shared = Shared {
        plan,
        end: Instant::now() + plan.duration,
        faults: Mutex::default(),
        network: RwLock::new(()),
    };
    let mut seeds = Rng::with_seed(plan.seed);
    let mut lane = || Lane { shared: &shared, rng: seeds.fork() };
    thread::scope(|scope| {
        let (for_workers, for_servers) = (lane(), lane());
        scope.spawn(|| torment_workers(for_workers, crew));
        scope.spawn(|| servers::torment(for_servers, deployment, crew));
        for index in 0..NETWORK_LANES {
            let links: Vec<_> =
                deployment.links().into_iter().skip(index).step_by(NETWORK_LANES).collect();
            let lane = lane();
            scope.spawn(move || network::torment(lane, &links));
        }
        for _ in 0..plan.duration.as_secs() {
            thread::sleep(Duration::from_secs(1));
            print!(".");
            _ = io::stdout().flush();
        }
    });
    shared.faults.into_inner()
}

fn torment_workers(mut lane: Lane, crew: &Crew) {
    while lane.rest(1200) {
        let seat = lane.rng.usize(..WORKERS);
        if lane.rng.bool() {
            lane.cause("KillWorker", |_| crew.replace(seat));
        } else {
            lane.cause("FreezeWorker", |lane| crew.while_frozen(seat, || lane.linger()));
        }
    }
}

impl Lane<'_> {
    /// Pauses for up to `millis` between faults. False once the round is over.
    fn rest(&mut self, millis: u64) -> bool {
        let left = || self.shared.end.saturating_duration_since(Instant::now());
        thread::sleep(Duration::from_millis(self.rng.u64(..millis)).min(left()));
        !left().is_zero()
    }

    /// Lets a fault last: mostly a moment, and one time in six for longer than the usual lease.
    fn linger(&mut self) {
        let leases =
            if self.rng.u8(..6) == 0 { 1.0 + self.rng.f64() } else { 0.02 + self.rng.f64() * 0.3 };
        thread::sleep(RULES.lease.mul_f64(leases));
    }

    /// For a fault under which everything is promised.
    fn cause(&mut self, what: impl Into<String>, fault: impl FnOnce(&mut Self)) {
        let from = Time::now();
        fault(self);
        let span = Span { from, to: Time::now() };
        self.shared.faults.lock().push(Fault::new(what, span, Harm::Nothing));
    }

    /// Draws from a shuffled deck, so that every choice comes up before any is repeated.
    fn draw<T: Copy>(&mut self, deck: &mut Vec<T>, choices: &[T]) -> T {
        if deck.is_empty() {
            deck.extend(choices);
            self.rng.shuffle(deck);
        }
        deck.pop().expect("there are choices")
    }
}
