//! A waiter that was seen in the queue is not overtaken.
//!
//! From outside, only a sight of the queue proves that one request arrived before another.

use super::{Evidence, Rule, Rules, Verdict, excuses::Excuses, holds::Hold};
use crate::{
    clock::{Span, Time},
    history::{Entry, Harm, HoldId},
};

/// Checks one sight of a name's queue against the grants of that name.
pub fn check(name: &str, seen_at: Time, queue: &[HoldId], all: &Evidence, verdict: &mut Verdict) {
    let Evidence { ref holds, ref excuses, rules } = *all;
    let of_name = holds.of_name(name);
    let queue: Vec<&Hold> = queue.iter().filter_map(|&id| holds.get(id)).collect();
    let since = &of_name[of_name.partition_point(|hold| hold.grant.at <= seen_at)..];
    for (place, waiter) in
        queue.iter().enumerate().filter(|(_, waiter)| kept_its_place(waiter, excuses, rules))
    {
        let newcomers =
            since.iter().take_while(|hold| hold.grant.at < waiter.grant.at).filter(|hold| {
                hold.grant.asked > seen_at
                    && !matches!(hold.grant.entry, Entry::Nested | Entry::Resumed | Entry::Reserved)
            });
        // One that was granted before is there by a copy of its request that outlasted its tombstone.
        let behind = queue[place + 1..].iter().copied().filter(|hold| hold.grant.at >= seen_at);
        for later in behind.chain(newcomers) {
            if later.was_valid() && later.conflicts_with(waiter, rules.permits) {
                verdict.turns += 1;
                if later.grant.at < waiter.grant.at {
                    verdict.flag(
                        Rule::Order,
                        format!("{waiter:?}, queued by {seen_at}, was overtaken by {later:?}"),
                    );
                }
            }
        }
    }
}

/// A waiter may lose its place when its heartbeats stop, or its grant when it is slow to claim it. Neither can
/// happen within a short wait, however loaded the machine and whatever befell the network.
fn kept_its_place(waiter: &Hold, excuses: &Excuses, rules: Rules) -> bool {
    let wait = Span { from: waiter.grant.asked, to: waiter.grant.at };
    waiter.was_valid()
        && wait.to.since(wait.from) < rules.lease.min(rules.waiter_timeout) * 3 / 4
        && !excuses.touch(Harm::Unacknowledged, wait)
}
