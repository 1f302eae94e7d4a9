//! The ratios that redbaton aims for, worked out from one run.

use harness::Library::{self, Bare, Redbaton, Redisson, Redsync, Rslock};

use crate::dead_waiters::{self, Recovery};
use crate::measure::{Outcome, Score};

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone)]
pub struct Check {
    pub row: String,
    pub what: String,
    pub value: f64,
    pub unit: String,
    pub goal: Goal,
}

impl Check {
    pub fn is_met(&self) -> bool {
        match self.goal {
            Goal::AtLeast(bound) => self.value.is_finite() && self.value >= bound,
            Goal::AtMost(bound) => self.value <= bound,
        }
    }
}

const PEERS: &[Library] = &[Redisson, Redsync, Rslock];
const POLLERS: &[Library] = &[Redsync, Rslock];

/// A row, the libraries of which the fastest is the rival, and the least ratio of throughput.
const THROUGHPUT: [(&str, &[Library], f64); 13] = [
    ("single", &[Bare], 0.9),
    ("single", &[Redisson], 1.0),
    ("own-names", &[Bare], 1.0),
    ("own-names", POLLERS, 1.0),
    ("own-names", &[Redisson], 2.0),
    ("mutex", PEERS, 30.0),
    ("processes", PEERS, 1.0),
    ("fair-64", &[Redisson], 3.0),
    ("fair-1000", &[Redisson], 10.0),
    ("read-write", &[Redisson], 2.0),
    ("multi", &[Redisson], 10.0),
    ("redlock-1", POLLERS, 0.8),
    ("redlock-64", POLLERS, 1.0),
];

/// Every target whose figures were all measured, in the order of the rows.
pub fn checks(outcomes: &[Outcome], recoveries: &[Recovery]) -> Vec<Check> {
    let scores = |row: &str, libraries: &[Library]| -> Vec<&Score> {
        let scores = outcomes.iter().filter(|o| o.row.name == row).flat_map(|o| &o.scores);
        scores.filter(|score| libraries.contains(&score.entrant.library)).collect()
    };
    let fastest = |row: &str, libraries: &[Library]| {
        let scores = scores(row, libraries).into_iter();
        scores.max_by(|a, b| a.rate().median.total_cmp(&b.rate().median))
    };
    let mut checks = Vec::new();
    let mut check = |row: &str, what: &str, value: f64, unit: &str, goal: Goal| {
        let (row, what, unit) = (row.to_owned(), what.to_owned(), unit.to_owned());
        checks.push(Check { row, what, value, unit, goal });
    };
    let ratio = |ours: &Score, theirs: &Score| ours.rate().median / theirs.rate().median;

    for (row, rivals, least) in THROUGHPUT {
        let Some(rival) = fastest(row, rivals) else { continue };
        let best = if rivals.len() > 1 { ", the best peer" } else { "" };
        for ours in scores(row, &[Redbaton]) {
            let what = format!("{} against {}{best}", ours.entrant.label(), rival.entrant.label());
            check(row, &what, ratio(ours, rival), "×", Goal::AtLeast(least));
        }
    }
    for ours in scores("single", &[Redbaton]) {
        // Rounded, since the harness's own questions are counted too.
        let trips = (ours.spread(|sample| sample.reads).median * 100.0).round() / 100.0;
        check("single", "Round trips per cycle", trips, "", Goal::AtMost(2.0));
    }
    for ours in scores("mutex", &[Redbaton]) {
        let label = ours.entrant.label();
        let share = ours.spread(|sample| sample.least_share).median;
        let what = format!("{label}: the least-served process against an equal share");
        check("mutex", &what, share, "×", Goal::AtLeast(0.5));
        if let Some(bare) = fastest("single", &[Bare]) {
            let what = format!("{label} against the bare pair's one task");
            check("mutex", &what, ratio(ours, bare), "×", Goal::AtLeast(20.0));
        }
    }
    if let Some(ours) = fastest("processes", &[Redbaton]) {
        for poller in scores("processes", POLLERS) {
            let what = format!("p99 wait against {}'s", poller.entrant.label());
            let ratio = ours.waits.quantile(0.99) / poller.waits.quantile(0.99);
            check("processes", &what, ratio, "×", Goal::AtMost(0.2));
        }
    }
    let fair = |row| fastest(row, &[Redbaton]);
    if let (Some(many), Some(few)) = (fair("fair-1000"), fair("fair-64")) {
        let what = "redbaton against itself with 64 waiters";
        check("fair-1000", what, ratio(many, few), "×", Goal::AtLeast(0.7));
    }
    for ours in recoveries.iter().filter(|recovery| recovery.library == Redbaton) {
        let what = "Time to get the lock";
        check(dead_waiters::NAME, what, ours.took.median, " s", Goal::AtMost(6.0));
    }
    checks.sort_by_key(|c| outcomes.iter().take_while(|o| o.row.name != c.row).count());
    checks
}
