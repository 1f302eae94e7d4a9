//! Candidates that lead for a while, and watchers of their election.

use redbaton::{Election, Leader, Leadership};
use tokio::time::{Instant, timeout_at};

use super::{
    promise::{Asking, Member},
    request::{Terms, attempt},
    stall::{Presence, Role},
    task::Task,
};
use crate::{
    clock::ms,
    history::{Entry, Mode},
};

/// Says whether it led.
pub async fn take_turn(task: &mut Task) -> bool {
    let election = task.process.client().election(&task.name);
    if task.rng.u8(..4) == 0 {
        watch(task, &election).await;
        return false;
    }
    let mut asking = Asking::new(task, &Member::only(&task.name, Mode::Exclusive), Entry::Direct);
    let (from, terms) = (task.now(), Terms::draw(task));
    let campaign = terms.ask(election.campaign("0"), election.try_campaign("0"), None);
    let Some(leadership) = attempt(task, &mut asking, terms, campaign).await else { return false };
    let mut promise = asking.promise(&leadership);

    let proclaimed = proclaim(task, &leadership).await;
    if let Some(leader) = task.accept(election.leader().await)
        && promise.observe(&leadership)
    {
        let (own, seen) = (leadership.token().map_or(0, u64::from), age(leader.as_ref()));
        task.counted(from, seen.token, own..=own);
        task.counted(from, seen.value, proclaimed..=PROCLAMATIONS);
    }
    task.pause(task.habits.hold, false).await;

    if task.rng.bool() {
        promise.with(leadership.into()).release(task).await;
    } else {
        let _holding = Presence::new(task, Role::Holder);
        drop(promise);
        task.call(leadership.resign()).await;
    }
    true
}

const PROCLAMATIONS: u64 = 2;

/// Proclaims rising numbers, and gives the last that is known to have been taken.
async fn proclaim(task: &mut Task, leadership: &Leadership) -> u64 {
    let mut proclaimed = 0;
    for value in 1..=task.rng.u64(..=PROCLAMATIONS) {
        proclaimed =
            task.call(leadership.proclaim(value.to_string())).await.map_or(proclaimed, |()| value);
    }
    proclaimed
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
struct Age {
    token: u64,
    value: u64,
}

fn age(leader: Option<&Leader>) -> Age {
    leader.map_or_else(Age::default, |leader| Age {
        token: leader.token().into(),
        value: leader.value().parse().unwrap_or(u64::MAX),
    })
}

/// No fault excuses an older leader or value after a newer one.
async fn watch(task: &mut Task, election: &Election) {
    let (mut leaders, end) = (election.watch(), Instant::now() + task.up_to(ms(600)));
    let mut newest = Age::default();
    while let Ok(Some(change)) = timeout_at(end, leaders.next()).await {
        let Some(Some(leader)) = task.accept(change) else { continue };
        let seen = age(Some(&leader));
        if seen < newest {
            task.anomaly(format!("a watcher saw {seen:?} after {newest:?}"));
        }
        newest = seen;
    }
}
