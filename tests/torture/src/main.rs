//! Tries to break redbaton's guarantees, with real processes and servers.
//!
//! Five worker processes lock, try, wait, re-enter, cancel and drop at random, also by blocking calls, while faults
//! strike. Leases last 500 ms, and 3 s in one round, which outlasts a client's next check of its master. One
//! round's server is a full cache. Their tasks are the simulation's too, which alone runs `once` and the rate
//! limiter. They record what they see on the machine's monotonic clock. A checker that shares no code with the
//! library then verifies exclusion, permit counts, rising tokens, order, latch counts, notifications, and that a
//! store which checks tokens lost no update. Once the faults heal, every task must get in once more, and no key,
//! task, thread or connection may be left. A failure prints its command and keeps its histories. The seed repeats
//! the choices, but not the timing.
//!
//! | Regime | Faults | Overlaps |
//! |---|---|---|
//! | `safe` | Workers killed and frozen. Connections cut, silenced one way, delayed; replies lost, requests late. Servers frozen, full, and restarted with their data; clocks stepped back; `SCRIPT FLUSH`; resharding, orderly failover and scale-in; a node's address reused by another cluster; sentinels replaced; secrets rotated; a quorum's minority restarted empty | None allowed |
//! | `acked` | Also crashed and split masters, with clients that wait for every replica | None allowed |
//! | `lossy` | Also those failovers without acknowledgement, restarts with old or no data, `FLUSHALL`, clocks stepped forward, and a name moved to another server | Only as below. The store must still lose no update |
//!
//! The demonstrations show that the checker can fail. It catches a lock that deletes without checking its owner,
//! one that ignores its expiry, and a failover that loses a lock when `failover_protection` is off.

mod cache;
mod crew;
mod demonstration;
mod deployment;
mod nemesis;
mod plan;
mod report;
mod round;
mod worker;

use std::{panic, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum, error::ErrorKind};
use redbaton_torture::{checker, clock, history, workload};

use self::{
    checker::Rules,
    demonstration::Demonstration,
    plan::{Kind, LONG_LEASE, Plan, RULES, Regime, Topology},
    report::Totals,
};

/// Tries to break redbaton's guarantees, with one round for each topology and regime.
#[derive(Parser)]
#[command(bin_name = "scripts/torture", args_conflicts_with_subcommands = true)]
struct Options {
    /// Decides the faults and the workers' choices [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long the faults of each round go on
    #[arg(long, default_value = "12s", value_parser = parse_duration)]
    duration: Duration,
    /// Synchronizers, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Topologies, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    topology: Vec<Topology>,
    /// Which assumptions the faults may break, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    regime: Vec<Regime>,
    /// The clients' lease [default: 500ms, and 3s in one more lossy round]
    #[arg(long, value_parser = parse_lease)]
    lease: Option<Duration>,
    /// Run only safe rounds on a cache that is filled, under each of these policies [default: one such round, under volatile-lru]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    policy: Vec<cache::Policy>,
    /// Then add rounds until there have been this many grants. They run only the mutex, if it is among the kinds
    #[arg(long, default_value_t = 0)]
    grants: u64,
    /// Then add such rounds until there have been this many faults
    #[arg(long, default_value_t = 0)]
    faults: u64,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run locks that are known to break, and succeed only if the checker catches each
    Demonstrate {
        /// [default: all]
        which: Vec<Demonstration>,
    },
    #[command(hide = true)]
    Worker { settings: String },
}

fn main() -> ExitCode {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let passed = match options.command {
        Some(Command::Worker { settings }) => {
            worker::run(serde_json::from_str(&settings).expect("malformed settings"));
            true
        }
        Some(Command::Demonstrate { which }) => {
            or_all(&which).into_iter().all(|it| demonstration::run(it, seed))
        }
        None => campaign(&options, seed),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn campaign(options: &Options, seed: u64) -> bool {
    let plans = plans(options);
    if plans.is_empty() {
        let message = "no round fits: kind red and topology quorum go only together, acked needs sentinel or cluster, and once and rate are for the simulation";
        Options::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    println!("Seed {seed}");
    let mut totals = Totals::default();
    let extra = extra_plans(&plans);
    for (index, plan) in plans.iter().chain(extra.iter().cycle()).enumerate() {
        if index >= plans.len()
            && totals.grants() >= options.grants
            && totals.faults() >= options.faults
        {
            break;
        }
        let plan = Plan { seed: seed.wrapping_add(index as u64), ..plan.clone() };
        print!("{:24}", plan.title());
        match panic::catch_unwind(|| round::run(&plan)) {
            Ok(outcome) if outcome.verdict.violations.is_empty() => totals.add(outcome),
            Ok(outcome) => {
                report::failure(&plan, outcome);
                return false;
            }
            Err(_) => {
                report::repeat(&plan);
                return false;
            }
        }
    }
    totals.print();
    true
}

fn plans(options: &Options) -> Vec<Plan> {
    let kinds = if options.kind.is_empty() { Kind::library() } else { options.kind.clone() };
    let duration = options.duration;
    let rules = Rules { lease: options.lease.unwrap_or(RULES.lease), ..RULES };
    let mut plans = Vec::new();
    for topology in or_all(&options.topology) {
        for regime in or_all(&options.regime) {
            let kinds = kinds.iter().copied().filter(|kind| topology.runs(*kind)).collect();
            plans.push(Plan { duration, topology, regime, rules, ..Plan::new(kinds, 0) });
        }
    }
    plans.retain(Plan::is_possible);
    // The usual lease ends before a client's next check, so it cannot show that grants stop then.
    let is_lossy = |it: &&Plan| it.topology == Topology::Standalone && it.regime == Regime::Lossy;
    if let Some(plan) = plans.iter().find(is_lossy).filter(|_| options.lease.is_none()) {
        plans.push(Plan { rules: Rules { lease: LONG_LEASE, ..RULES }, ..plan.clone() });
    }
    if !options.policy.is_empty() {
        let on_caches =
            |plan: Plan| options.policy.iter().filter_map(move |it| plan.on_a_cache(*it));
        return plans.into_iter().flat_map(on_caches).collect();
    }
    plans.extend(plans.iter().find_map(|plan| plan.on_a_cache(cache::Policy::VolatileLru)));
    plans
}

/// A mutex with no replicas to wait for makes grants fastest, by far.
fn extra_plans(plans: &[Plan]) -> Vec<Plan> {
    let fast =
        plans.iter().filter(|plan| plan.kinds.contains(&Kind::Mutex) && plan.replicas() == 0);
    let fast: Vec<_> = fast.map(|plan| Plan { kinds: vec![Kind::Mutex], ..plan.clone() }).collect();
    if fast.is_empty() { plans.to_vec() } else { fast }
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() { T::value_variants() } else { chosen }.to_vec()
}

/// A round's whole history is checked in memory, hence the upper limit.
fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_secs(600);
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or_else(|| "a round lasts 1s to 10m; --grants adds rounds".into())
}

/// The workers' time to finish allows for no longer one.
fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_allowed = (RULES.lease..=LONG_LEASE).contains(&lease);
    is_allowed.then_some(lease).ok_or_else(|| "a lease lasts 500ms to 3s".into())
}
