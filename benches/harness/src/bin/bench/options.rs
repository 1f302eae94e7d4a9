//! The command line.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use harness::Library;

use crate::measure::Schedule;
use crate::rows::{self, Row};
use crate::{dead_waiters, failover, scaling};

/// Measures redbaton beside other lock libraries, on servers that it starts.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
pub struct Options {
    /// The rows to run. `side-by-side` stands for those that compare throughput [default: all]
    #[arg(value_delimiter = ',', value_parser = PossibleValuesParser::new(row_names()))]
    rows: Vec<String>,
    /// The libraries to run, separated by commas
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "redbaton,baseline,bare,least,redisson,redsync,rslock")]
    pub libraries: Vec<Library>,
    /// Measured rounds for each library in each row
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The measured time of a round
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u64).range(50..=30_000))]
    round_ms: u64,
    /// The longest that the JVMs are warmed before the first row. Each row adds up to a fifth of it
    #[arg(long, default_value_t = 150)]
    warm_up_secs: u64,
    /// Build the drivers, and measure nothing
    #[arg(long)]
    pub build_only: bool,
    /// Copy the last run's results into docs/, and measure nothing
    #[arg(long, exclusive = true)]
    pub publish: bool,
}

const SIDE_BY_SIDE: &str = "side-by-side";

fn row_names() -> Vec<String> {
    let others = [SIDE_BY_SIDE, dead_waiters::NAME, failover::NAME].into_iter();
    let others = others.chain(scaling::ALONE).chain(scaling::TOGETHER);
    rows::all().into_iter().map(|row| row.name).chain(others.map(str::to_owned)).collect()
}

/// What a run consists of.
pub struct Selection {
    pub rows: Vec<Row>,
    pub dead_waiters: Vec<Library>,
    pub failover: Vec<Library>,
    pub timed: Vec<&'static str>,
    pub watched: Vec<&'static str>,
    /// The libraries that take part in `rows`, `dead_waiters` or `failover`.
    pub libraries: Vec<Library>,
}

impl Options {
    pub fn schedule(&self) -> Schedule {
        Schedule {
            rounds: self.rounds.into(),
            round: Duration::from_millis(self.round_ms),
            warm_up: Duration::from_secs(self.warm_up_secs),
        }
    }

    pub fn selection(&self) -> Result<Selection> {
        let wants = |row: &str, library| {
            (self.rows.is_empty() || self.rows.iter().any(|name| name == row))
                && self.libraries.contains(&library)
        };
        let mut rows = rows::all();
        rows.retain_mut(|row| {
            row.entrants
                .retain(|it| wants(&row.name, it.library) || wants(SIDE_BY_SIDE, it.library));
            !row.entrants.is_empty()
        });
        let mut dead_waiters = dead_waiters::LIBRARIES.to_vec();
        dead_waiters.retain(|&library| wants(dead_waiters::NAME, library));
        let mut failover = failover::LIBRARIES.to_vec();
        failover.retain(|&library| wants(failover::NAME, library));
        let ours = |name: &&str| wants(name, Library::Redbaton);
        let timed: Vec<_> = scaling::ALONE.into_iter().filter(ours).collect();
        let watched: Vec<_> = scaling::TOGETHER.into_iter().filter(ours).collect();
        let mut libraries = self.libraries.clone();
        libraries.retain(|library| {
            let mut entrants = rows.iter().flat_map(|row| &row.entrants);
            dead_waiters.contains(library)
                || failover.contains(library)
                || entrants.any(|entrant| entrant.library == *library)
        });
        ensure!(
            libraries.len() + timed.len() + watched.len() > 0,
            "none of those libraries takes part in those rows"
        );
        Ok(Selection { rows, dead_waiters, failover, timed, watched, libraries })
    }
}
