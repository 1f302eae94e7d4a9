//! Fixed seeds, and the promise that a seed repeats.

use std::{fs, process::Command};

use redbaton_simulation::{CACHE_SEEDS, FIRST_RECOVERY_SEED, OPERATOR_SEEDS, Plan, Topology, run};
use test_case::test_case;

fn history(seed: u64) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut simulate = Command::new(env!("CARGO_BIN_EXE_simulate"));
    simulate.args(["--seed", &seed.to_string(), "--history"]).arg(file.path()).output().unwrap();
    fs::read_to_string(file.path()).unwrap()
}

fn is_contended(plan: &Plan) -> bool {
    plan.names <= 2 && !plan.has_long_holds
}

fn is_spread(plan: &Plan) -> bool {
    plan.names > 2 && !plan.has_long_holds
}

/// The first such plan that has many kinds of fault, and is small enough for a debug build.
fn first(shape: fn(&Plan) -> bool, topology: Topology) -> Plan {
    let is_small = |plan: &Plan| {
        plan.retention.as_secs() < 2 && !plan.pause.is_zero() && plan.clients * plan.tasks <= 24
    };
    let is_eventful = |plan: &Plan| plan.topology == topology && plan.faults.len() > 8;
    (0..).map(Plan::draw).filter(shape).filter(is_small).find(is_eventful).unwrap()
}

#[mark::slow]
fn one_seed_gives_one_history_in_any_process() {
    use Topology::{Cluster, Quorum, Sentinel, Standalone};
    let contended = [Standalone, Sentinel, Quorum(3)].map(|topology| first(is_contended, topology));
    let spread = [Standalone, Cluster].map(|topology| first(is_spread, topology));
    for plan in contended.into_iter().chain(spread) {
        // This process has run other seeds, and that one has not.
        let (here, there) = (run(&plan).history(), history(plan.seed));
        assert!(
            here.lines().count() > 200 && here.contains("FAULT"),
            "seed {} does nothing",
            plan.seed
        );
        let difference = here.lines().zip(there.lines()).find(|(here, there)| here != there);
        assert!(here == there, "seed {} does not repeat: {difference:#?}", plan.seed);
    }
}

#[test_case((0..).map(Plan::draw).filter(is_contended).take(5); "on few names")]
#[test_case((0..).map(Plan::draw).filter(is_spread).take(3); "on many names")]
#[test_case((0..).map(Plan::draw).filter(|plan| plan.has_long_holds).take(3); "with long holds")]
#[test_case((FIRST_RECOVERY_SEED..).map(Plan::draw).take(3); "about recovery")]
#[test_case(on_a_full_cache(); "on a full cache")]
#[ignore = "slow: run by scripts/test --all"]
fn the_first_seeds_keep_the_guarantees(plans: impl Iterator<Item = Plan>) {
    for plan in plans {
        run(&plan).failure().inspect(|failure| panic!("{failure}"));
    }
}

fn on_a_full_cache() -> impl Iterator<Item = Plan> {
    let plans = || CACHE_SEEDS.map(Plan::draw).filter(is_contended);
    plans().take(3).chain(plans().find(Plan::refuses_locks))
}

#[test]
fn the_first_seeds_about_operators_keep_the_guarantees() {
    the_first_seeds_keep_the_guarantees(OPERATOR_SEEDS.map(Plan::draw).take(4));
}
