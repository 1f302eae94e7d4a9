//! `top`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use redbaton::{Holder, Waiter};

use crate::{
    args::Top,
    clock::uptime,
    deployment::Deployment,
    duration::brief,
    failure::{Exit, Failure},
    find::{by_names, in_use},
    list::{CLEAR_SCREEN, check_interval, is_outage},
    output::{print, remark},
    report::{NONE, Report, cell},
    table::Table,
};

/// A scan is followed by this many times its length without one, so that a large keyspace costs the
/// server no greater share of its time than a small one. Until then only the busiest names are read.
const REST_AFTER_SCAN: u32 = 10;

/// What a search of the whole keyspace found. Its times are the host's uptime.
#[derive(Default)]
struct Scan {
    /// The busiest first.
    reports: Vec<Report>,
    started: Duration,
    next_due: Duration,
}

pub async fn top(deployment: &Deployment, top: Top) -> Result<Exit, Failure> {
    check_interval(top.interval)?;
    let is_terminal = io::stdout().is_terminal();
    let iterations = top.iterations.unwrap_or(if is_terminal { u64::MAX } else { 1 });
    let mut scan = Scan::default();
    for iteration in 0..iterations {
        if iteration > 0 {
            tokio::time::sleep(top.interval).await;
        }
        let frame = match scan.next_frame(deployment, &top, uptime()?).await {
            Ok(frame) => frame,
            Err(error) if iterations > 1 && is_outage(&error) => remark(error),
            Err(error) => return Err(error.into()),
        };
        let start = match iteration {
            _ if is_terminal => CLEAR_SCREEN,
            0 => "",
            _ => "\n",
        };
        print(&format!("{start}{frame}"))?;
    }
    Ok(Exit::SUCCESS)
}

impl Scan {
    async fn next_frame(
        &mut self,
        deployment: &Deployment,
        top: &Top,
        now: Duration,
    ) -> redbaton::Result<String> {
        if now >= self.next_due {
            let start = Instant::now();
            let mut reports = in_use(deployment, &top.pattern).await?;
            reports.sort_by_cached_key(rank);
            let next_due = now + start.elapsed() * (1 + REST_AFTER_SCAN);
            *self = Self { reports, started: now, next_due };
            return Ok(format!("{}\n{}", self.totals(), table(&self.reports, top.limit)));
        }
        // Twice as many as fit, to take the place of those that are idle by now.
        let busiest = self.reports.iter().take(top.limit.saturating_mul(2));
        let mut current = by_names(deployment, busiest.map(|report| &report.name)).await?;
        current.sort_by_cached_key(rank);
        Ok(format!(
            "{} at the scan {} ago; newer names show at the next scan, in {}\n{}",
            self.totals(),
            brief(now - self.started),
            brief((self.next_due - now).max(top.interval)),
            table(&current, top.limit),
        ))
    }

    fn totals(&self) -> String {
        let holding: usize = self.reports.iter().map(|report| report.status.holders().len()).sum();
        let waiting: usize = self.reports.iter().map(waiting).sum();
        format!("{} in use, {holding} holding, {waiting} waiting", self.reports.len())
    }
}

fn table(reports: &[Report], limit: usize) -> String {
    let mut table = Table::new([
        "NAME",
        "KIND",
        "HOLDERS",
        "WAITING",
        "LONGEST-WAIT",
        "LONGEST-HOLD",
        "HOST",
        "PID",
        "LABEL",
    ]);
    for report in reports.iter().take(limit) {
        let oldest = report.status.holders().first();
        table.push([
            &report.name,
            report.kind.name(),
            &report.status.holders().len().to_string(),
            &waiting(report).to_string(),
            &cell(longest_wait(report).map(brief)),
            &cell(oldest.and_then(Holder::held_for).map(brief)),
            oldest.and_then(Holder::host).unwrap_or(NONE),
            &cell(oldest.and_then(Holder::pid)),
            oldest.and_then(Holder::label).unwrap_or(NONE),
        ]);
    }
    table.render()
}

fn waiting(report: &Report) -> usize {
    report.status.waiters().len() + report.status.local_waiters()
}

fn longest_wait(report: &Report) -> Option<Duration> {
    report.status.waiters().iter().chain(report.status.local_queues()).map(Waiter::waited).max()
}

fn rank(report: &Report) -> impl Ord + use<> {
    let longest_hold = report.status.holders().first().and_then(Holder::held_for);
    Reverse((longest_wait(report), waiting(report), longest_hold))
}
