//! Runs real clients and the real scripts under faults, on one thread in virtual time. A seed decides everything, so it
//! always gives the same history. docs/simulation.md says what is simulated and checked.

mod cache;
mod clock;
mod environment;
mod history;
mod host;
mod judge;
mod nemesis;
mod plan;
mod run;
mod world;

pub use redbaton_torture::workload::Kind;

pub use self::{
    cache::CACHE_SEEDS,
    judge::Outcome,
    plan::{FIRST_RECOVERY_SEED, FaultKind, Plan, Regime, Topology},
    run::{run, run_and_capture},
    world::Command,
};
