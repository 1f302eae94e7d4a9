//! Tokens rise, under every fault.

use super::{Rule, Rules, Verdict, excuses::Excuses, holds::Hold};
use crate::{
    clock::{Span, Time},
    history::{Entry, Harm},
};

pub fn check_tokens(holds: &[Hold], excuses: &Excuses, rules: Rules, verdict: &mut Verdict) {
    // The holds that set a new highest token, in order of grant.
    let mut records: Vec<&Hold> = Vec::new();
    for (index, hold) in holds.iter().enumerate().filter(|(_, hold)| hold.grant.token.is_some()) {
        verdict.tokens += 1;
        if hold.grant.entry == Entry::Nested {
            let outer = holds[..index].iter().rfind(|outer| outer.grant.id == hold.grant.owner);
            if outer.is_none_or(|outer| outer.grant.token != hold.grant.token) {
                verdict.flag(
                    Rule::Tokens,
                    format!("re-entry changed the token: {outer:?} then {hold:?}"),
                );
            }
            continue;
        }
        let horizon = horizon(hold, excuses, rules);
        let earlier = &records[..records.partition_point(|record| record.grant.at < horizon)];
        if let Some(highest) = earlier.last()
            && highest.grant.token >= hold.grant.token
        {
            verdict
                .flag(Rule::Tokens, format!("the token did not rise: {highest:?} then {hold:?}"));
        }
        let next = records.last().and_then(|highest| Some(highest.grant.token? + 1));
        verdict.local += u64::from(hold.grant.entry == Entry::Relayed && hold.grant.token == next);
        if records.last().is_none_or(|highest| highest.grant.token < hold.grant.token) {
            records.push(hold);
        }
    }
}

/// Grants that workers saw before this time were certainly made before `hold`.
fn horizon(hold: &Hold, excuses: &Excuses, rules: Rules) -> Time {
    if hold.was_valid() && !excuses.cover(Harm::Holds, Span::at(hold.grant.at)) {
        // Nobody can have been granted the name between the server's grant and the worker's sight of it.
        hold.grant.at
    } else if hold.grant.entry == Entry::Relayed {
        // Its token belongs to a lease that can be older than the request.
        hold.grant.asked - rules.lease
    } else {
        hold.grant.asked
    }
}
