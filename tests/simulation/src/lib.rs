//! Runs real clients and the real scripts under faults, on one thread in virtual time. A seed decides everything,
//! so it always gives the same history. `judge.rs` says what is checked.
//!
//! # What a seed does
//!
//! A seed draws a deployment, two to five clients, up to three kinds of synchronizer, some kinds of fault, and
//! settings that include the extremes, such as a lease and a retention of 100 ms. Then it takes one of three
//! shapes:
//!
//! - A few tasks contend for one or two names, for three virtual seconds.
//! - Up to 120 tasks work on many names for 300 ms, so that brief faults strike full batches and pipelines.
//! - Two or three tasks keep their holds for several leases, often with nobody waiting.
//!
//! The seeds from 1,000,000,000 on have a fourth: light work for 30 seconds under bursts of failovers and restarts,
//! with clients that wait for no replica. From 2,000,000,000 on, a few such faults strike a deployment that is full
//! of holders. Those from 900,000,000 run on servers that other keys fill, and that evict what their policy
//! permits. Those from 800,000,000 reset jobs and rate limiters and set a semaphore's size under faults, or run
//! jobs while the servers' clock is at times a year ahead.
//!
//! | | |
//! |---|---|
//! | Deployments | One server; a master with two replicas and three sentinels; a Cluster of three shards; a quorum of three or five |
//! | Work | Every synchronizer, with tries, timeouts, re-entry, local hand-off, extension, downgrade, upgrade, `run`, `execute`, tickets, `set_permits` and a latch's `delete`. A future may be dropped at any await point |
//! | Network faults | Partitions one way or both, a client cut off or left with the old master, reset connections, lost replies, requests that arrive after their client has given up, and addresses of a quorum that come to lead to one node |
//! | Client faults | Crashes, pauses, suspended hosts, `close`, `drain`, a deploy that lowers a semaphore's size, monotonic clocks that drift by up to 1% from the server's, and wall clocks that step |
//! | Server faults | Writes refused for a while or for good, `SCRIPT FLUSH`, clocks that step, `FLUSHALL`, restarts with all, old or no data or with the clock then set back, failover to a replica that lags, two masters at once, a fail-back, a stale sentinel behind a load balancer, and slot migration |
//!
//! As in the torture suite, a seed's regime is `Safe`, `Acked` or `Lossy`.
//!
//! # How it works
//!
//! The tasks are in `tests/torture/src/workload/`. Each client has a tokio runtime of its own, whose paused clock
//! is that client's monotonic clock. The simulation runs each runtime until it is idle, once in every virtual
//! millisecond. Between those turns it moves bytes through a model of TCP and runs the servers, which are the state
//! machine inside `redbaton::testing::Server`.
//!
//! The library takes time, randomness and ids only from `src/env.rs`, and connections only from its connector. A
//! seed repeats for as long as that stays so, and as long as nothing depends on the order of a `HashMap`, an
//! unbiased `select!` or tokio's `watch`. A test runs the same seeds in two processes and compares their histories.
//!
//! # What it cannot show
//!
//! - Races between threads. A client's background work has its own connections, but runs on the same runtime as its
//!   tasks. The tests in `src/engine/tests/` look for those with `shuttle`.
//! - How real sentinels and cluster nodes agree. The simulation decides who is master, and tells each node at a
//!   random time.
//! - Blocking calls, which only the torture suite's tasks make, and `describe`, `diagnose` and `health`.
//! - TLS, logins, name lookups and proxies.

mod cache;
mod clock;
mod environment;
mod history;
mod host;
mod judge;
mod nemesis;
mod operator;
mod plan;
#[cfg(test)]
mod promoted_again;
mod run;
mod world;

pub use redbaton_torture::workload::Kind;

pub use self::{
    cache::CACHE_SEEDS,
    judge::Outcome,
    operator::OPERATOR_SEEDS,
    plan::{FIRST_RECOVERY_SEED, FaultKind, Plan, Regime, Topology},
    run::{run, run_and_capture},
    world::Command,
};
