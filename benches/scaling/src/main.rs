//! Experiments that compare redbaton with itself at another size, or over a long time.
//!
//! Each needs a fresh process, since some measure its memory. `scripts/bench` runs them.

mod endurance;
mod figure;
mod frozen;
mod hand_off;
mod holds;
mod instructions;
mod large_records;
mod memory;
mod multi;
mod readers;
mod recovery;
mod tenfold;
mod waiters;

use std::env;

use anyhow::{Result, bail};

const ROUNDS: usize = 5;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["instructions", ref rows @ ..] => instructions::compare(rows),
        ["cycles", row, url, cycles] => instructions::run_cycles(row, url, cycles.parse()?),
        _ => experiment(&arguments),
    }
}

#[tokio::main]
async fn experiment(arguments: &[&str]) -> Result<()> {
    match arguments[..] {
        ["readers"] => readers::server_work().await,
        ["large-records"] => large_records::longest_scripts().await,
        ["available"] => large_records::available().await,
        ["multi-size"] => multi::sizes().await,
        ["frozen-latency"] => frozen::latency().await,
        ["frozen-memory"] => frozen::memory().await,
        ["hand-off-topologies"] => hand_off::topologies().await,
        ["holds"] => holds::keep().await,
        ["recovery-holds"] => recovery::many_holds().await,
        ["recovery-clients"] => recovery::many_clients().await,
        ["churn"] => endurance::churn().await,
        ["outage"] => endurance::outage().await,
        ["holds-tenfold"] => tenfold::compare("holds", 10_000),
        ["waiters-tenfold"] => tenfold::compare("waiters", 1_000),
        ["cost", "holds", size] => holds::cost(size.parse()?).await.map(tenfold::Cost::print),
        ["cost", "waiters", size] => waiters::cost(size.parse()?).await.map(tenfold::Cost::print),
        _ => bail!("unknown experiment; run them through scripts/bench"),
    }
}
