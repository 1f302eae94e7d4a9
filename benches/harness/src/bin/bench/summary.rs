//! The one table of ratios that the manual shows.

use std::fmt::{self, Display, Formatter};

use harness::{count, time};

use crate::measure::Score;
use crate::report::Report;
use crate::targets::Rivals;

pub struct Summary<'a>(pub &'a Report);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let outcomes = &self.0.outcomes;
        writeln!(f, "{}\n", self.0.setting)?;
        writeln!(
            f,
            "| Work | Row | Against the fastest peer | With 1 ms of network | With 1 ms of work \
             | Against the least script | Against the last release | CPU for a cycle, client and server \
             | Longest wait, ours and theirs | Least share, ours and theirs |\n|---|---|{}",
            "--:|".repeat(8)
        )?;
        for outcome in outcomes.iter().filter(|outcome| outcome.row.is_plain()) {
            let (row, variant) = (&outcome.row, |suffix| {
                outcomes
                    .iter()
                    .find(|other| other.row.name == format!("{}{suffix}", outcome.row.name))
            });
            let [plain, net, work] = ["", "+net", "+work"]
                .map(|suffix| {
                    let (ours, rival) = variant(suffix)
                        .and_then(|it| it.ours().next().zip(Rivals::Peers.fastest(it)))?;
                    Some(format!("{}× {}", count(ours.against(rival)), rival.entrant.label()))
                })
                .map(Option::unwrap_or_default);
            let pair = outcome.ours().next().zip(Rivals::Peers.fastest(outcome));
            let both = |show: fn(&Score) -> String| {
                let contended = pair.filter(|_| row.processes > 1);
                contended
                    .map(|(ours, rival)| format!("{}, {}", show(ours), show(rival)))
                    .unwrap_or_default()
            };
            let least = (outcome.ours().next())
                .and_then(|ours| Some(count(ours.against(outcome.least_script(ours)?)) + "×"))
                .unwrap_or_default();
            let baseline = (outcome.ours().next())
                .and_then(|ours| Some(count(ours.against(outcome.baseline(ours)?)) + "×"))
                .unwrap_or_default();
            let cpu = outcome.ours().next().map(cpu_times).unwrap_or_default();
            let longest = both(|score| time(score.waits.quantile(1.0)));
            let share = both(|score| format!("{:.0}%", 100.0 * score.least_share()));
            writeln!(
                f,
                "| {} | `{}` | {plain} | {net} | {work} | {least} | {baseline} | {cpu} | {longest} | {share} |",
                row.title, row.name
            )?;
        }
        Ok(())
    }
}

fn cpu_times(score: &Score) -> String {
    let client = score.spread(|sample| sample.client_seconds).median;
    let server = score.spread(|sample| sample.server_seconds).median;
    format!("{}, {}", time(client), time(server))
}
