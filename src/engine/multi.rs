//! Taking several locks together.
//!
//! Every client takes members in one order, and waits for a member only while it holds nothing
//! later in that order. So no cycle can form, and each wait is a fair place in one queue.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use tokio::task::coop::unconstrained;

use super::{
    group::Group,
    hold::Hold,
    named_lock::NamedLock,
    reentry::OwnedLeases,
    wait::{Wait, busy},
    wanted::Wanted,
};
use crate::{
    store::Ask,
    values::{ErrorKind, Mode, Renewal, Result, Terms},
};

/// How many members are tried at once after a wait. It doubles while they are free, so the tries
/// that are given back stay in proportion to those that are kept.
const WINDOW_AFTER_WAIT: usize = 8;

/// How many members a try takes one by one. Of two tries that each took part of what the other
/// wants, neither would win. One by one, whichever is ahead does.
const TRIED_IN_TURN: usize = 16;

/// Puts members in the global order. Of those that repeat, the strongest mode stays.
pub(crate) fn arrange(mut members: Vec<NamedLock>) -> Arc<[NamedLock]> {
    let is_weak = |member: &NamedLock| member.mode != Mode::Exclusive;
    // The sorts are stable, so the last decides most.
    members.sort_by_key(|member| member.on_hold.is_none());
    members.sort_by(|a, b| a.identity().cmp(b.identity()).then(is_weak(a).cmp(&is_weak(b))));
    members.dedup_by(|later, kept| {
        later.identity() == kept.identity() && kept.mode.covers(later.mode)
    });
    members.into()
}

struct Member<'a> {
    lock: &'a NamedLock,
    terms: Arc<Terms>,
    /// The terms until all are held: renewed, with no clock running.
    meanwhile: Arc<Terms>,
}

impl Member<'_> {
    async fn take(&self, wait: &Wait, owner: Option<&OwnedLeases>) -> Result<Hold> {
        Wanted { lock: self.lock, terms: &self.meanwhile, wait }.take(owner, &mut None).await
    }
}

pub(super) async fn take_all(
    locks: &[NamedLock],
    terms: &[Arc<Terms>],
    mut wait: Wait,
    owner: Option<&OwnedLeases>,
) -> Result<Box<[Hold]>> {
    let mut members = Vec::with_capacity(locks.len());
    for (lock, terms) in locks.iter().zip(terms.iter().cloned()) {
        let meanwhile = Terms {
            renewal: Renewal::Automatic,
            max_hold: None,
            min_hold: None,
            ..(*terms).clone()
        };
        let meanwhile = if meanwhile == *terms { terms.clone() } else { meanwhile.into() };
        members.push(Member { lock, terms, meanwhile });
    }
    loop {
        let holds = take_in_order(&members, wait, owner).await?;
        wait = wait.answered();
        // One may have been lost during the wait for a later one.
        if let Err(lost) = Group::tie(&holds) {
            if wait.time_left().is_zero() {
                return Err(lost);
            }
            continue;
        }
        let timed = || holds.iter().zip(&members).filter(|(_, member)| !member.terms.is_plain());
        // Fixed leases and limits start only now, or the wait for later members would use them up.
        for (hold, member) in timed() {
            hold.adopt(&member.terms);
        }
        unconstrained(try_join_all(
            timed().map(|(hold, member)| hold.register(member.terms.lease, wait)),
        ))
        .await?;
        for (hold, member) in timed() {
            hold.confirm(&member.terms);
        }
        return Ok(holds.into());
    }
}

async fn take_in_order(
    members: &[Member<'_>],
    wait: Wait,
    owner: Option<&OwnedLeases>,
) -> Result<Vec<Hold>> {
    let mut holds = Vec::with_capacity(members.len());
    let mut window = members.len();
    while let Some(next) = members.get(holds.len()) {
        if !holds.is_empty() && wait.ask == Ask::Wait && wait.time_left().is_zero() {
            return Err(busy(next.lock.identity()));
        }
        let step = if holds.is_empty() { wait } else { wait.answered() };
        let probe = step.probe();
        let in_turn = wait.ask == Ask::Try && holds.len() < TRIED_IN_TURN;
        let tries = members.iter().skip(holds.len()).take(if in_turn { 1 } else { window });
        let tries = tries.map(|member| member.take(&probe, owner));
        let mut obstacle = None;
        // tokio's budget would make each pass poll every reply and take only a few.
        for outcome in unconstrained(join_all(tries)).await {
            match outcome {
                Ok(hold) if obstacle.is_none() => holds.push(hold),
                // To keep it while waiting for an earlier member would break the global order.
                Ok(beyond_obstacle) => drop(beyond_obstacle),
                Err(error) if error.kind() == ErrorKind::Busy || error.is_outage() => {
                    obstacle.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        window = window.saturating_mul(2);
        if let (Some(error), Some(member)) = (obstacle, members.get(holds.len())) {
            if wait.time_left().is_zero() {
                return Err(error);
            }
            let step = if error.is_outage() { wait.unanswered() } else { wait.answered() };
            holds.push(member.take(&step, owner).await?);
            window = WINDOW_AFTER_WAIT;
        }
    }
    Ok(holds)
}
