//! Judges a history with the torture suite's checker, and adds the checks that virtual time allows.
//!
//! The checker judges exclusion, permits, tokens, order and latch counts. The tasks also hold each call against
//! what the API reference promises, and virtual time makes those checks exact:
//!
//! | Guarantee | Check |
//! |---|---|
//! | Loss is known first | A hold counts until the very microsecond that `valid_until()` promised. `lost()` resolves within a few milliseconds of `is_held()` turning false, or a second after a suspend |
//! | Leases | A hold soon has its whole lease, and only a fault lets it expire. `extend` gives what was asked, and nothing outlasts a `fixed_lease` or `max_hold`. Nobody enters during a `min_hold`, or while a ticket is on its way. A lost hold is not renewed |
//! | Reports | `run` and `unlock` say `Lost` for a lost hold and for no other. `Request::run` says how far the work came. No error of a holder's call is retryable, and a drain refuses none. A try is refused only if somebody else is there |
//! | Deadlines | A timed call never says `Busy` early, nor `Unavailable` where there is no outage limit. It ends within 3 ms of its timeout and the allowances for a first answer and for leaving the queue |
//! | Progress and cancel safety | Without faults, nobody is overtaken, and no lock that is waited for stays free for more than a few round trips or one retry interval. A crashed client costs one lease or waiter timeout. Once faults heal, every task gets in again |
//! | The other synchronizers | A watcher never sees an older leader after a newer one. No `execute` runs twice, halfway or for a stale holder. A lowered size applies, and one from `set_permits` wins over every handle's. A deleted latch is unset, and its waiters hear so at once unless it had reached zero. Only a failover or an old snapshot that loses the notification itself lets a waiter sleep on. No window admits more than a rate limiter allows, even of waiters that wake late, and dropped waits do not leave it idle |
//! | Jobs | By the server's clock, a job starts neither before its period nor twice in it, and no period is skipped. It is done only by a success on the caller's own terms or with its key, and not after a `reset`. It keeps its wait through an outage, and a success is not given up within a lease. A success while the clock was a year ahead blocks nothing |
//! | Resets and sizes | A `reset`, a success and a `set_permits` take effect before they return, and at most once however often they are sent |
//! | Recovery | Outside those gaps, a native hold that has a second left is never lost while it is in use. Only a fault starts a pause, which lasts 3 s after a first failover or a slot's move, and otherwise about one lease |
//! | Following the servers | A client that has used one master never connects to an earlier one |
//! | No litter | With the clients still open, every key but the markers expires and no more scripts are called. A closed client has no connection |
//!
//! CI runs 31 seeds, and a few more for each bug that the library has had
//! (`tests/simulation/tests/regressions.rs`).

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use redbaton_torture::{
    checker::{Rule, Rules, Verdict, Violation, check},
    clock::{Span, Time},
    history::{Event, Exposure, Fault, Harm, Note},
    workload::patience,
};

use crate::{
    clock::ms,
    history::{Item, Line},
    operator::unexplained_changes,
    plan::{FaultKind, Plan},
    world::FAILOVER_PAUSE,
};

const TRACE_LINES: usize = 30;

pub struct Outcome {
    pub plan: Plan,
    pub verdict: Verdict,
    pub faults: BTreeMap<FaultKind, u64>,
    /// How many commands the servers ran.
    pub commands: u64,
    lines: Vec<Line>,
}

pub fn judge(plan: &Plan, lines: Vec<Line>, commands: u64) -> Outcome {
    let mut counts = BTreeMap::new();
    faults(&lines).for_each(|(kind, _)| *counts.entry(kind).or_default() += 1);
    Outcome {
        plan: plan.clone(),
        verdict: verdict(plan, &lines, lines.len()),
        faults: counts,
        commands,
        lines,
    }
}

impl Outcome {
    pub fn history(&self) -> String {
        format!("{:?}\n{}", self.plan, show(&self.lines))
    }

    /// The first violation, and what led up to it.
    pub fn failure(&self) -> Option<String> {
        self.verdict.violations.first()?;
        let lengths: Vec<_> = (0..=self.lines.len()).collect();
        let length = lengths.partition_point(|length| {
            verdict(&self.plan, &self.lines, *length).violations.is_empty()
        });
        let Violation { rule, detail } =
            verdict(&self.plan, &self.lines, length).violations.into_iter().next()?;
        let subject = &self.lines[length - 1].subject;
        let lines = self.lines[..length]
            .iter()
            .filter(|line| line.subject == *subject || line.subject.is_empty());
        let lines: Vec<_> = lines.collect();
        let trace = show(lines[lines.len().saturating_sub(TRACE_LINES)..].iter().copied());
        let (plan, seed) = (&self.plan, self.plan.seed);
        Some(format!(
            "Seed {seed} breaks the rule {rule:?}: {detail}\n{plan:?}\n{trace}\
             To see it all: scripts/simulate --seed {seed} --history FILE\n"
        ))
    }
}

fn show<'a>(lines: impl IntoIterator<Item = &'a Line>) -> String {
    let mut text = String::new();
    lines.into_iter().for_each(|line| _ = writeln!(text, "{line}"));
    text
}

fn faults(lines: &[Line]) -> impl Iterator<Item = (FaultKind, &Fault)> {
    lines.iter().filter_map(|line| {
        if let Item::Fault(kind, fault) = &line.item { Some((*kind, fault)) } else { None }
    })
}

/// Judges the first `length` lines.
fn verdict(plan: &Plan, lines: &[Line], length: usize) -> Verdict {
    let event = |line: &Line| {
        if let Item::Note(Note::Event(event)) = &line.item { Some(event.clone()) } else { None }
    };
    let events: Vec<Event> = lines[..length].iter().filter_map(event).collect();
    let mut struck: Vec<Fault> = faults(lines).map(|(_, fault)| fault.clone()).collect();
    struck.extend(lines.iter().filter_map(|line| {
        let Item::Gap(why, span) = line.item else { return None };
        Some(Fault { exposure: Exposure::Grants(span), ..Fault::new(why, span, Harm::Nothing) })
    }));
    let mut rules =
        Rules { lease: plan.lease, waiter_timeout: plan.waiter_timeout, permits: plan.permits };
    if struck.is_empty() {
        // The checker forgives a long wait its place, in case heartbeats were held up. Here none were.
        (rules.lease, rules.waiter_timeout) = (ms(3_600_000), ms(3_600_000));
    }
    struck.extend(pauses(lines).map(|span| Fault::new("a pause", span, Harm::Pause)));
    let mut verdict = check(&events, &struck, rules);
    if faults(lines).any(|(kind, _)| kind == FaultKind::Reboot) {
        // Once the data is lost, only the clocks keep tokens rising.
        verdict
            .violations
            .retain(|violation| !matches!(violation.rule, Rule::Tokens | Rule::Store));
    }
    let complaints = lines[..length].iter().filter_map(|line| complaint(plan, lines, line));
    verdict.violations.extend(complaints);
    verdict.violations.extend(unexplained_changes(lines, length));
    verdict
}

fn complaint(plan: &Plan, lines: &[Line], line: &Line) -> Option<Violation> {
    let (rule, detail) = match line.item {
        Item::Note(Note::Stalled(span)) if !is_overslept(lines, &line.subject, span) => {
            let stall = unexcused(plan, lines, span);
            if stall <= patience(plan.round_trip(), &line.subject) {
                return None;
            }
            (
                Rule::Anomaly,
                format!("{} was free for {stall:?} while it was asked for", line.subject),
            )
        }
        Item::Note(Note::Suspect(span, ref what)) if !is_disturbed(plan, lines, span) => {
            (Rule::Reference, what.clone())
        }
        Item::Note(Note::Event(Event::Overslept { life })) if !may_lose_write(lines, life) => {
            (Rule::Once, "a notification was lost, though no failover lost it".into())
        }
        Item::Pause(span) if span.to.since(span.from) > longest_pause(plan, lines, span.from) => {
            (Rule::Anomaly, format!("no fault calls for a pause of {:?}", span.to.since(span.from)))
        }
        _ => return None,
    };
    Some(Violation { rule, detail })
}

/// The longest pause that the faults up to `time` can start.
fn longest_pause(plan: &Plan, lines: &[Line], time: Time) -> Duration {
    use FaultKind::*;
    let earlier = || faults(lines).filter(|(_, fault)| fault.span.from <= time);
    let failovers = earlier().filter(|(kind, _)| kind.is_failover()).count();
    let pause = |kind: FaultKind| match kind {
        // A process that is the master again has lost any marker that its replica never got, or has restarted.
        _ if kind.is_failover() && failovers > 1 => FAILOVER_PAUSE.max(plan.lease + ms(1_000)),
        // A server tells its uptime in whole seconds.
        _ if kind.is_restart() || kind == Reboot => FAILOVER_PAUSE.max(plan.lease + ms(1_000)),
        FlushAll | StepServerClockForward | YearAhead => plan.lease,
        // It may evict the marker.
        FillCache if plan.refuses_locks() => plan.lease,
        _ if kind.is_failover() || kind == MigrateSlot => FAILOVER_PAUSE,
        _ => Duration::ZERO,
    };
    earlier().map(|(kind, _)| pause(kind)).max().unwrap_or_default().mul_f64(1.02)
}

fn pauses(lines: &[Line]) -> impl Iterator<Item = Span> {
    lines
        .iter()
        .filter_map(|line| if let Item::Pause(span) = line.item { Some(span) } else { None })
}

/// Whether a failover or an old snapshot may have lost a write that was made within `span`, and kept what was there before.
fn may_lose_write(lines: &[Line], span: Span) -> bool {
    faults(lines).any(|(kind, fault)| {
        (kind.is_failover() || kind == FaultKind::RestartFromSnapshot)
            && fault.harm > Harm::Unacknowledged
            && fault.span.touches(span)
    })
}

/// Whether a fault may have kept a live client from its server within `span`.
fn is_disturbed(plan: &Plan, lines: &[Line], span: Span) -> bool {
    use FaultKind::*;
    faults(lines).any(|(kind, fault)| {
        let aftermath = match kind {
            CrashClient | CloseClient | DrainClient | LowerPermits | StepClientClock => {
                return false;
            }
            PauseClient => plan.response_timeout,
            _ => aftermath(plan, kind),
        };
        span.touches(Span { from: fault.span.from, to: fault.span.to + aftermath })
    })
}

/// Whether a waiter that had missed its notification was counted during the stall. It never asked
/// for the lock, and the missed notification is judged by itself.
fn is_overslept(lines: &[Line], subject: &str, stall: Span) -> bool {
    lines.iter().filter(|line| *line.subject == *subject).any(|line| {
        matches!(line.item, Item::Note(Note::Event(Event::Overslept { life }))
            if stall.touches(Span { from: life.to, to: line.at }))
    })
}

/// How long a fault's consequences can last.
fn aftermath(plan: &Plan, kind: FaultKind) -> Duration {
    use FaultKind::*;
    // A dead client costs its lease or its waiter timeout, and the next heartbeat finds that out.
    let death = plan.longest_claim().mul_f64(1.01) + plan.waiter_timeout / 5;
    match kind {
        FillCache if !plan.refuses_locks() => Duration::ZERO,
        FlushScripts | StepClientClock => Duration::ZERO,
        CrashClient | CloseClient | DrainClient | LowerPermits => death,
        // A subscription that has fallen silent takes some seconds to be noticed and replaced.
        _ => 2 * death + 4 * plan.response_timeout + ms(5_000),
    }
}

/// How much of a stall came after every fault, and its consequences, had ended.
fn unexcused(plan: &Plan, lines: &[Line], stall: Span) -> Duration {
    let earlier = faults(lines).filter(|(_, fault)| fault.span.from <= stall.to);
    // A client counts a pause on its own clock.
    let paused = pauses(lines).filter(|pause| pause.from <= stall.to);
    let paused = paused.map(|pause| pause.to + pause.to.since(pause.from) / 50);
    stall.to.since(
        earlier
            .map(|(kind, fault)| fault.span.to + aftermath(plan, kind))
            .chain(paused)
            .fold(stall.from, Time::max),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time(0) + Duration::from_secs(seconds)
    }

    fn line(at: Time, subject: &str, item: Item) -> Line {
        Line { at, who: "c1.1".into(), subject: subject.into(), item }
    }

    /// The rules that a stall breaks, beside a waiter that slept from second 2 to second 500 of a run.
    fn broken(kind: FaultKind, subject: &str, stall: Span) -> Vec<Rule> {
        let life = Span { from: at(1), to: at(2) };
        let fault = Fault::new("", life, Harm::Holds);
        let lines = vec![
            line(at(1), "", Item::Fault(kind, fault)),
            line(at(500), "condition-0", Item::Note(Note::Event(Event::Overslept { life }))),
            line(stall.to, subject, Item::Note(Note::Stalled(stall))),
        ];
        judge(&Plan::draw(0), lines, 0).verdict.violations.iter().map(|it| it.rule).collect()
    }

    #[test]
    fn a_missed_notification_is_not_also_a_stall() {
        let stall = Span { from: at(3), to: at(500) + Duration::from_nanos(1) };
        assert_eq!(broken(FaultKind::Failover, "condition-0", stall), []);
        assert_eq!(broken(FaultKind::StepServerClockForward, "condition-0", stall), [Rule::Once]);
    }

    #[test]
    fn a_missed_notification_excuses_no_other_stall() {
        let (during, after) =
            (Span { from: at(3), to: at(500) }, Span { from: at(501), to: at(900) });
        assert_eq!(broken(FaultKind::Failover, "condition-1", during), [Rule::Anomaly]);
        assert_eq!(broken(FaultKind::Failover, "condition-0", after), [Rule::Anomaly]);
    }
}
