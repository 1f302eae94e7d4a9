//! Runs seeds of the simulation, and adds up what they did.

use std::{
    collections::BTreeMap,
    fs,
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use parking_lot::Mutex;
use redbaton_simulation::{FaultKind, Kind, Outcome, Plan, Regime, run};
use redbaton_torture::checker::Verdict;

/// Lua allocates so much that the system's allocator takes a fifth of a run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs real clients and the real scripts under faults, in virtual time. One seed always gives one history.
#[derive(Parser)]
#[command(bin_name = "scripts/simulate")]
struct Options {
    /// The first seed, and the only one unless --seeds or --duration is given [default: 0]
    #[arg(long)]
    seed: Option<u64>,
    /// How many seeds to run [default: 100]
    #[arg(long)]
    seeds: Option<usize>,
    /// Run seeds until this much real time has passed, such as 10m
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Write the seed's history to this file
    #[arg(long, value_name = "FILE", requires = "seed", conflicts_with_all = ["seeds", "duration"])]
    history: Option<PathBuf>,
    /// Skip the seeds that do not use this synchronizer
    #[arg(long, ignore_case = true)]
    kind: Option<Kind>,
    /// Skip the seeds that do not have this fault. It can be repeated
    #[arg(long, ignore_case = true)]
    fault: Vec<FaultKind>,
    /// Skip the seeds that have any fault
    #[arg(long, conflicts_with = "fault")]
    calm: bool,
    /// Skip the seeds of other regimes
    #[arg(long, ignore_case = true)]
    regime: Option<Regime>,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    failures: u64,
    commands: u64,
    faults: BTreeMap<FaultKind, u64>,
    verdict: Verdict,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let count = match (options.seeds, options.duration, options.seed) {
        (Some(count), ..) => count,
        (_, Some(_), _) => usize::MAX,
        (.., Some(_)) => 1,
        _ => 100,
    };
    let is_wanted = |plan: &Plan| {
        options.kind.is_none_or(|kind| plan.kinds.contains(&kind))
            && options.fault.iter().all(|fault| plan.faults.contains(fault))
            && (!options.calm || plan.faults.is_empty())
            && options.regime.is_none_or(|regime| plan.regime == regime)
    };
    let seeds = options.seed.unwrap_or(0)..=u64::MAX;
    if !seeds.clone().take(10_000).map(Plan::draw).any(|plan| is_wanted(&plan)) {
        eprintln!("no seed has that kind, fault and regime together");
        return ExitCode::from(2);
    }
    let plans = seeds.map(Plan::draw).filter(is_wanted);
    let (plans, totals) = (Mutex::new(plans.take(count)), Mutex::new(Totals::default()));
    let (start, next_plan) = (Instant::now(), || plans.lock().next());
    let work = || {
        while let Some(plan) = next_plan()
            && options.duration.is_none_or(|duration| start.elapsed() < duration)
            && (options.keep_going || totals.lock().failures == 0)
        {
            let outcome = run(&plan);
            outcome.failure().inspect(|failure| println!("{failure}"));
            if let Some(path) = &options.history
                && let Err(cause) = fs::write(path, outcome.history())
            {
                eprintln!("cannot write {}: {cause}", path.display());
                std::process::exit(2);
            }
            totals.lock().add(outcome);
        }
    };
    let jobs = options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));

    let totals = totals.into_inner();
    totals.print(start.elapsed());
    if totals.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Totals {
    fn add(&mut self, outcome: Outcome) {
        self.seeds += 1;
        self.failures += u64::from(!outcome.verdict.violations.is_empty());
        self.commands += outcome.commands;
        outcome
            .faults
            .iter()
            .for_each(|(kind, count)| *self.faults.entry(*kind).or_default() += count);
        self.verdict.absorb(Verdict { violations: Vec::new(), ..outcome.verdict });
    }

    fn print(&self, took: Duration) {
        let (verdict, faults) = (&self.verdict, self.faults.values().sum::<u64>());
        let row = |what: &str, count: u64| {
            println!("{what:<36}{count:>12}{:>10.0}/s", count as f64 / took.as_secs_f64())
        };
        println!("{} of {} seeds failed, in {took:.1?}", self.failures, self.seeds);
        row("Commands", self.commands);
        row("Grants from a server", verdict.total_grants() - verdict.local);
        row("Grants handed on within a client", verdict.local);
        row("Faults", faults);
        let changes =
            self.faults.iter().filter(|(kind, _)| kind.is_failover() || kind.is_restart());
        row("Failovers and restarts", changes.map(|(_, count)| count).sum());
        row("Grants that could have overlapped", verdict.unprotected);
        row("Overlaps that a fault allowed", verdict.excused_overlaps);
        row("Stale holders that a token stopped", verdict.refusals);
        row("Turns checked for order", verdict.turns);
        row("Counts checked", verdict.counts);
        println!("Grants by kind: {:?}\nFaults by kind: {:?}", verdict.grants, self.faults);
    }
}
