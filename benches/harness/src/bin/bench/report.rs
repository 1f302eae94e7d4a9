//! The results of a run, as Markdown.

use std::fmt::{self, Display, Formatter};

use harness::{Library, Spread, count, time};

use crate::dead_waiters::{self, Recovery};
use crate::failover::{Table, Trial};
use crate::measure::{Outcome, Sample, Score};
use crate::targets::{self, Check, Goal};

#[derive(Default)]
pub struct Report {
    /// The command, the machine and the versions.
    pub setting: String,
    pub outcomes: Vec<Outcome>,
    pub recoveries: Vec<Recovery>,
    pub trials: Vec<Trial>,
    pub scaling: Vec<Check>,
    pub failures: Vec<String>,
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.setting)?;
        if !self.failures.is_empty() {
            writeln!(f, "\n**These rows failed:** {}.", self.failures.join(", "))?;
        }
        checks(f, "Targets", &targets::checks(&self.outcomes, &self.recoveries))?;
        checks(f, "Scaling and load", &self.scaling)?;
        self.outcomes.iter().try_for_each(|outcome| write!(f, "\n{outcome}"))?;
        if !self.recoveries.is_empty() {
            writeln!(
                f,
                "\n### A fair lock behind ten killed waiters (`{}`)\n",
                dead_waiters::NAME
            )?;
            writeln!(f, "| Library | Median | Fastest | Slowest |\n|---|--:|--:|--:|")?;
        }
        for Recovery { library, took } in &self.recoveries {
            let times = [took.median, took.min, took.max].map(dead_waiters::describe);
            writeln!(f, "| {library} | {} |", times.join(" | "))?;
        }
        Table(&self.trials).fmt(f)
    }
}

fn checks(f: &mut Formatter<'_>, title: &str, checks: &[Check]) -> fmt::Result {
    if !checks.is_empty() {
        writeln!(f, "\n### {title}\n")?;
        writeln!(
            f,
            "| Row | Figure | Measured | Target | Met | Least script |\n|---|---|--:|--:|---|--:|"
        )?;
    }
    for check @ Check { row, what, value, unit, goal, limit } in checks {
        let goal = match goal {
            Goal::AtLeast(bound) => format!("≥ {bound}"),
            Goal::AtMost(bound) => format!("≤ {bound}"),
        };
        let met = if check.is_met() { "yes" } else { "**no**" };
        let (value, limit) = (count(*value), limit.map_or(String::new(), |it| count(it) + unit));
        writeln!(f, "| `{row}` | {what} | {value}{unit} | {goal}{unit} | {met} | {limit} |")?;
    }
    Ok(())
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {} (`{}`)\n", self.row.title, self.row.name)?;
        writeln!(
            f,
            "| Library | Cycles/s | Range | p50 wait | p99 wait | Longest | Least share \
             | Client CPU | Redis CPU | Commands | Reads | MiB |\n|---|{}",
            "--:|".repeat(11)
        )?;
        for score in &self.scores {
            let median = |figure: fn(&Sample) -> f64| score.spread(figure).median;
            let Spread { min, median: rate, max } = score.rate();
            let share = match self.row.processes {
                1 => String::new(),
                _ => format!("{:.0}%", 100.0 * median(|sample| sample.least_share)),
            };
            let cells = [
                score.entrant.label(),
                count(rate),
                format!("{}–{}", count(min), count(max)),
                time(score.waits.quantile(0.5)),
                time(score.waits.quantile(0.99)),
                time(score.waits.quantile(1.0)),
                share,
                time(median(|sample| sample.client_seconds)),
                time(median(|sample| sample.server_seconds)),
                count(median(|sample| sample.commands)),
                count(median(|sample| sample.reads)),
                format!("{:.0}", score.resident_mib),
            ];
            writeln!(f, "| {} |", cells.join(" | "))?;
        }
        let cycles: u64 = self.scores.iter().flat_map(|s| &s.samples).map(|s| s.cycles).sum();
        write!(f, "\nNo overlap in {} cycles.", count(cycles as f64))?;
        let is_jvm = |score: &&Score| score.entrant.library == Library::Redisson;
        if let Some(jvm) = self.scores.iter().find(is_jvm) {
            let percent = 100.0 * jvm.spread(|sample| sample.compiling).median;
            write!(f, " A JVM compiled for {percent:.0}% of a round.")?;
        }
        for ours in self.ours() {
            if let Some(baseline) = self.baseline(ours) {
                let ratio = ours.against(baseline);
                write!(f, " {} is {ratio:.2}× the last release.", ours.entrant.label())?;
            }
        }
        writeln!(f)
    }
}
