//! No conflicting holds, and no more permits than there are, valid at once.

use super::{Rule, Rules, Verdict, excuses::Excuses, holds::Hold};
use crate::{clock::Span, history::Mode};

pub fn check(holds: &[Hold], excuses: &Excuses, rules: Rules, verdict: &mut Verdict) {
    let mut inside: Vec<&Hold> = Vec::new();
    for hold in holds.iter().filter(|hold| hold.was_valid()) {
        inside.retain(|other| other.end > hold.grant.at);
        let mut overlap = |rule, others: &[&Hold]| {
            let to = others.iter().fold(hold.end, |end, other| end.min(other.end));
            let span = Span { from: hold.grant.at, to };
            if others.iter().chain([&hold]).any(|party| excuses.allow_overlap(party.grant, span)) {
                verdict.excused_overlaps += 1;
            } else {
                verdict.flag(
                    rule,
                    format!("for {:?}: {hold:?} and {others:?}", to.since(hold.grant.at)),
                );
            }
        };
        if matches!(hold.grant.mode, Mode::Permits(_)) {
            if permits(hold) + inside.iter().map(|other| permits(other)).sum::<u32>()
                > rules.permits
            {
                overlap(Rule::Permits, &inside);
            }
        } else {
            for other in inside.iter().filter(|other| other.conflicts_with(hold, rules.permits)) {
                overlap(Rule::Exclusion, &[other]);
            }
        }
        inside.push(hold);
    }
}

fn permits(hold: &Hold) -> u32 {
    match hold.grant.mode {
        Mode::Permits(count) => count,
        Mode::Exclusive | Mode::Shared => 0,
    }
}
