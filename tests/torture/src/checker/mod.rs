//! Judges a history. It sees only times, names and tokens, and uses nothing from the library.

mod exclusion;
mod excuses;
mod fencing;
mod holds;
mod order;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use self::{excuses::Excuses, holds::Holds};
use crate::{
    clock::Span,
    history::{Event, Fault, Harm},
};

/// A hold needs a second left, on a clock that may be slow, to move to a new master. Any other is put back.
pub const RESTORE_MARGIN: Duration = Duration::from_millis(1_020);

/// The settings of the clients that made the history.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lease: Duration,
    pub waiter_timeout: Duration,
    /// The size of every semaphore.
    pub permits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Conflicting holds were valid at once.
    Exclusion,
    /// More permits were valid at once than the semaphore has.
    Permits,
    /// A token was no greater than an earlier one, or a re-entry changed it.
    Tokens,
    /// The store lost an update, or refused a valid holder.
    Store,
    /// A waiter was overtaken.
    Order,
    /// A hold ended before its promised time, a count-down did not count exactly once, or a notification was lost.
    Once,
    /// A call did not do what the reference says.
    Reference,
    /// A worker panicked, got stuck, overran a deadline, met an impossible error or left something behind.
    Anomaly,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

/// The violations, and how much evidence each check had.
#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Grants by the part of the name before its first `-`. Re-entries and downgrades are not counted.
    pub grants: BTreeMap<String, u64>,
    /// Grants whose token shows that they were handed on within a client, without the server.
    pub local: u64,
    /// Grants made when exclusion was not promised.
    pub unprotected: u64,
    /// Overlaps at such times.
    pub excused_overlaps: u64,
    pub tokens: u64,
    /// Pairs of a waiter and a later request.
    pub turns: u64,
    pub counts: u64,
    pub writes: u64,
    /// Stale holders whom the store refused.
    pub refusals: u64,
}

impl Verdict {
    pub fn total_grants(&self) -> u64 {
        self.grants.values().sum()
    }

    pub fn absorb(&mut self, other: Self) {
        self.violations.extend(other.violations);
        for (kind, count) in other.grants {
            *self.grants.entry(kind).or_default() += count;
        }
        self.local += other.local;
        self.unprotected += other.unprotected;
        self.excused_overlaps += other.excused_overlaps;
        self.tokens += other.tokens;
        self.turns += other.turns;
        self.counts += other.counts;
        self.writes += other.writes;
        self.refusals += other.refusals;
    }

    fn flag(&mut self, rule: Rule, detail: String) {
        self.violations.push(Violation { rule, detail });
    }
}

/// What the checks go by.
struct Evidence<'a> {
    holds: Holds<'a>,
    excuses: Excuses<'a>,
    rules: Rules,
}

/// Checks the events of all workers. Each worker's own events must be in order.
pub fn check(events: &[Event], faults: &[Fault], rules: Rules) -> Verdict {
    let (holds, excuses) = (Holds::collect(events), Excuses::new(faults, rules));
    let mut verdict = Verdict::default();
    for hold in holds.outermost() {
        let kind = hold.grant.name.split('-').next().unwrap_or_default();
        *verdict.grants.entry(kind.to_owned()).or_default() += 1;
        verdict.unprotected += u64::from(excuses.expose(Span::at(hold.grant.at)));
    }
    for of_name in holds.by_name() {
        exclusion::check(of_name, &excuses, rules, &mut verdict);
        fencing::check_tokens(of_name, &excuses, rules, &mut verdict);
    }
    let evidence = Evidence { holds, excuses, rules };
    for event in events {
        if let Some((rule, detail)) = breach(event, &evidence, &mut verdict) {
            verdict.flag(rule, detail);
        }
    }
    verdict
}

/// The rule that an event shows to be broken, and how, unless a fault excuses that.
fn breach(event: &Event, evidence: &Evidence, verdict: &mut Verdict) -> Option<(Rule, String)> {
    let Evidence { holds, excuses, .. } = evidence;
    let while_valid =
        |what, id, at| format!("{what} at {at}, while still valid: {:?}", holds.get(id));
    match *event {
        Event::Granted(_) | Event::Renewed { .. } | Event::Ended { .. } => None,
        Event::Queued { ref name, at, ref ids } => {
            order::check(name, at, ids, evidence, verdict);
            None
        }
        Event::LostEarly { id, at, until } => {
            let is_too_late =
                until.since(at) < RESTORE_MARGIN && excuses.cover(Harm::Pause, Span::at(at));
            let from = holds.get(id).map_or(at, |hold| hold.grant.asked);
            let is_excused = is_too_late || excuses.expose(Span { from, to: at });
            (!is_excused).then(|| (Rule::Once, while_valid("lost", id, at)))
        }
        Event::Forgotten { at, .. } if excuses.cover(Harm::Holds, Span::at(at)) => None,
        Event::Forgotten { id, at } => Some((Rule::Once, while_valid("gone", id, at))),
        Event::Counted { life, .. } if excuses.touch(Harm::Unacknowledged, life) => None,
        Event::Counted { life, seen, least, most } => {
            verdict.counts += 1;
            let detail = || format!("a count was {seen}, not {least} to {most}: {life:?}");
            (!(least..=most).contains(&seen)).then(|| (Rule::Once, detail()))
        }
        Event::Broken { life, .. } if excuses.touch(Harm::Unacknowledged, life) => None,
        Event::Broken { ref what, .. } => Some((Rule::Reference, what.clone())),
        Event::Overslept { life } if excuses.touch(Harm::Holds, life) => None,
        Event::Overslept { life } => {
            Some((Rule::Once, format!("a notification was lost: {life:?}")))
        }
        Event::Wrote { id, at, read, replaced } => {
            verdict.writes += 1;
            // Two masters know nothing of each other's tokens, and can both issue the same one.
            let twinned = || excuses.cover(Harm::TwoMasters, Span::at(at)) && holds.has_twin(id);
            let detail = || format!("read {read} but overwrote {replaced}: {:?}", holds.get(id));
            (read != replaced && !twinned()).then(|| (Rule::Store, detail()))
        }
        Event::Refused { id, at } => {
            verdict.refusals += 1;
            let hold = holds.get(id).filter(|hold| at <= hold.end)?;
            let is_excused = excuses.touch(Harm::Holds, Span { from: hold.grant.at, to: at });
            (!is_excused).then(|| (Rule::Store, while_valid("refused", id, at)))
        }
        Event::Anomaly(ref text) => Some((Rule::Anomaly, text.clone())),
    }
}
