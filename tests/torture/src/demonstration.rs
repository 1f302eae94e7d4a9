//! Shows that the checker can fail, on real histories of locks that are known to break.

use std::time::Duration;

use clap::ValueEnum;
use redbaton_testkit::eventually_blocking;
use tempfile::TempDir;

use crate::{
    checker::{self, Rule, Rules, Verdict, Violation},
    clock::{Span, Time},
    crew::Crew,
    deployment::Deployment,
    history::{Event, Exposure, Fault, Harm, IDS_PER_WORKER},
    nemesis::failover,
    plan::{Kind, Plan, RULES, Topology, spelling},
    round,
};

/// A race needs luck to show, and more of it on a loaded machine. One round is nearly always enough.
const MOST_ROUNDS: u64 = 20;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Demonstration {
    /// A lock that deletes its key without checking who owns it
    UncheckedDelete,
    /// A lock whose holder ignores its expiry
    IgnoredExpiry,
    /// A failover that loses a lock, with failover protection turned off
    LostFailover,
}

/// Whether the checker caught the overlap.
pub fn run(demonstration: Demonstration, seed: u64) -> bool {
    print!("{} ", spelling(demonstration));
    let caught = match demonstration {
        Demonstration::UncheckedDelete => broken_lock(Kind::UncheckedDelete, seed),
        Demonstration::IgnoredExpiry => broken_lock(Kind::IgnoredExpiry, seed),
        Demonstration::LostFailover => overlap(lost_failover(seed)),
    };
    match &caught {
        Some(violation) => println!(" caught: two holders {}", violation.detail),
        None => println!(" NOT CAUGHT"),
    }
    caught.is_some()
}

fn overlap(verdict: Verdict) -> Option<Violation> {
    verdict.violations.into_iter().find(|violation| violation.rule == Rule::Exclusion)
}

fn broken_lock(kind: Kind, seed: u64) -> Option<Violation> {
    let plan = |round| Plan::new(vec![kind], seed.wrapping_add(round));
    (0..MOST_ROUNDS).find_map(|round| overlap(round::run(&plan(round)).verdict))
}

/// The library's own lock without its failover protection, judged as if it had that.
fn lost_failover(seed: u64) -> Verdict {
    // The first hold must outlast the failover.
    let rules = Rules { lease: Duration::from_secs(600), ..RULES };
    let plan = Plan {
        topology: Topology::Sentinel,
        rules,
        failover_protection: false,
        ..Plan::new(vec![Kind::Leader], seed)
    };
    let dir = TempDir::with_prefix("redbaton-torture-").expect("cannot make a temporary directory");
    let deployment = Deployment::start(plan.topology);
    let master = deployment.masters()[0];
    failover::cut_replication(&deployment, master);

    let crew = Crew::start(&plan, &deployment, dir.path());
    let leaders = || -> Vec<_> {
        let worker = |event| match event {
            Event::Granted(grant) => Some(grant.id / IDS_PER_WORKER),
            _ => None,
        };
        crew.events().into_iter().filter_map(worker).collect()
    };
    eventually_blocking("there is a leader", || leaders().len() == 1);
    // No worker has been replaced, so each is in the seat of its number.
    let seat = usize::try_from(leaders()[0]).expect("there are few workers");
    // Left running, the leader often asks the new master, and stands down, before the next is granted.
    let (span, events) = crew.while_frozen(seat, || {
        let from = Time::now();
        failover::crash(&deployment, master);
        let span = Span { from, to: Time::now() };
        eventually_blocking("there is another leader", || leaders().len() > 1);
        (span, crew.events())
    });

    let exposure = Exposure::Grants(Span { from: span.from, to: Time::now() });
    let failover = Fault { exposure, ..Fault::new("CrashFailover", span, Harm::Holds) };
    let told = checker::check(&events, &[failover], rules);
    assert!(told.violations.is_empty(), "more than exclusion broke: {:#?}", told.violations);
    checker::check(&events, &[], rules)
}
