//! The ratios that redbaton aims for, worked out from one run.

use harness::Kind;
use harness::Library::{Bare, Baseline, Least, Redbaton};

use crate::dead_waiters::{self, Recovery};
use crate::measure::{Outcome, Score};
use crate::rows::SET_RATE;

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
    /// The same figure for the least script, where it ran.
    pub limit: Option<f64>,
}

impl Check {
    pub fn new(row: &str, what: &str, value: f64, unit: &str, goal: Goal) -> Self {
        Self { row: row.into(), what: what.into(), value, unit: unit.into(), goal, limit: None }
    }

    pub fn is_met(&self) -> bool {
        match self.goal {
            Goal::AtLeast(bound) => self.value.is_finite() && self.value >= bound,
            Goal::AtMost(bound) => self.value <= bound,
        }
    }
}

/// Whom an entrant of redbaton's is compared with: the fastest of these.
#[derive(Clone, Copy)]
pub enum Rivals {
    BarePair,
    /// The other libraries.
    Peers,
    /// Their locks that give a token, and the bare pair's.
    WithTokens,
}

impl Rivals {
    pub fn fastest(self, outcome: &Outcome) -> Option<&Score> {
        let rivals = outcome.scores.iter().filter(|score| {
            match (score.entrant.library, score.entrant.kind) {
                (Redbaton | Baseline | Least, _) => false,
                (_, Kind::Fenced) => matches!(self, Self::WithTokens),
                (Bare, _) => matches!(self, Self::BarePair),
                _ => matches!(self, Self::Peers),
            }
        });
        rivals.max_by(|a, b| a.rate().median.total_cmp(&b.rate().median))
    }
}

/// The least ratio of throughput for one of redbaton's locks in one row.
struct Target(&'static str, Kind, Rivals, f64);

const THROUGHPUT: [Target; 18] = [
    Target("single", Kind::Mutex, Rivals::BarePair, 0.85),
    Target("single", Kind::Mutex, Rivals::WithTokens, 1.0),
    Target("single", Kind::Simple, Rivals::Peers, 0.95),
    Target("own-names", Kind::Mutex, Rivals::Peers, 1.0),
    Target("own-names", Kind::Mutex, Rivals::WithTokens, 1.5),
    Target("own-names", Kind::Simple, Rivals::Peers, 1.2),
    Target("mutex", Kind::Mutex, Rivals::Peers, 50.0),
    Target("mutex", Kind::Reentrant, Rivals::Peers, 50.0),
    Target("processes", Kind::Mutex, Rivals::Peers, 0.8),
    Target("processes+work", Kind::Mutex, Rivals::Peers, 0.95),
    Target("fair-64", Kind::Fair, Rivals::Peers, 3.0),
    Target("fair-1000", Kind::Fair, Rivals::Peers, 10.0),
    Target("read-write", Kind::ReadWrite, Rivals::Peers, 2.0),
    Target("multi", Kind::Multi, Rivals::Peers, 10.0),
    Target("redlock-1", Kind::RedLock, Rivals::Peers, 0.8),
    Target("redlock-64", Kind::RedLock, Rivals::Peers, 1.0),
    Target("rate-64", Kind::Rate, Rivals::Peers, 5.0),
    Target("cluster", Kind::Mutex, Rivals::Peers, 1.0),
];

/// Every target whose figures were all measured, in the order of the rows.
pub fn checks(outcomes: &[Outcome], recoveries: &[Recovery]) -> Vec<Check> {
    let outcome = |row: &str| outcomes.iter().find(|outcome| outcome.row.name == row);
    let ours = |row: &str| outcome(row).into_iter().flat_map(Outcome::ours);
    let mut checks = Vec::new();
    for Target(row, kind, rivals, least) in THROUGHPUT {
        let Some(outcome) = outcome(row) else { continue };
        let Some(rival) = rivals.fastest(outcome) else { continue };
        for ours in outcome.ours().filter(|score| score.entrant.kind == kind) {
            let what = format!("{} against {}", ours.entrant.label(), rival.entrant.label());
            checks.push(Check {
                limit: outcome.least_script(ours).map(|least| least.against(rival)),
                ..Check::new(row, &what, ours.against(rival), "×", Goal::AtLeast(least))
            });
        }
    }
    let mut check = |row: &str, what: &str, value: f64, unit: &str, goal: Goal| {
        checks.push(Check::new(row, what, value, unit, goal));
    };
    for ours in ours("single").take(1) {
        // Rounded, since the harness's own questions are counted too.
        let trips = (ours.spread(|sample| sample.reads).median * 100.0).round() / 100.0;
        check("single", "Round trips per cycle", trips, "", Goal::AtMost(2.0));
    }
    for row in ["mutex", "processes"] {
        for ours in ours(row) {
            let what = format!(
                "{}: the least-served process against an equal share",
                ours.entrant.label()
            );
            check(row, &what, ours.least_share(), "×", Goal::AtLeast(0.5));
        }
    }
    for ours in ours("processes") {
        let commands = ours.spread(|sample| sample.commands).median;
        check("processes", "Commands per cycle", commands, "", Goal::AtMost(16.0));
    }
    for ours in ours("rate-set") {
        let error = 100.0 * (ours.rate().median / f64::from(SET_RATE) - 1.0).abs();
        check("rate-set", "Distance from the set rate", error, "%", Goal::AtMost(1.0));
    }
    if let (Some(many), Some(few)) = (ours("fair-1000").next(), ours("fair-64").next()) {
        let what = "redbaton against itself with 64 waiters";
        check("fair-1000", what, many.against(few), "×", Goal::AtLeast(0.7));
    }
    for ours in recoveries.iter().filter(|recovery| recovery.library == Redbaton) {
        let what = "Time to get the lock";
        check(dead_waiters::NAME, what, ours.took.median, " s", Goal::AtMost(6.0));
    }
    checks.sort_by_key(|c| outcomes.iter().take_while(|o| o.row.name != c.row).count());
    checks
}
