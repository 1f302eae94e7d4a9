//! Holds that are detached and resumed.

use futures::FutureExt;
use redbaton::{ErrorKind, Loss};
use tokio::time::sleep;

use super::{
    held::{Held, check_run},
    promise::{Asking, at_least, at_most},
    request::{SHORTEST_LEASE, Target},
    stall::{Presence, Role},
    task::Task,
};
use crate::history::{Entry, Event};

/// Detaches the hold, and resumes its ticket twice at once, as a job queue that delivers twice would.
pub async fn hand_over(task: &mut Task, target: &Target, mut held: Held) {
    let _holding = Presence::new(task, Role::Holder);
    let ttl = task.up_to(task.settings().lease).max(SHORTEST_LEASE);
    let asked = task.now();
    held.observe();
    let promised = held.promise.until;
    let guard = held.end();
    if task.rarely() {
        // The first poll of a detach ends the hold, so this work loses it in its own last poll.
        let result = guard.run(async { drop(guard.detach(ttl).now_or_never()) }).await;
        return check_run(task, &guard, result);
    }
    let Some(ticket) = task.maybe_cancel(guard.detach(ttl)).await else { return };
    let Some(ticket) = task.accept_as_holder(promised, ticket) else { return };
    if guard.loss() != Some(Loss::Detached) {
        task.anomaly(format!("a detached guard says {:?}", guard.loss()));
    }
    drop(guard);

    let valid_until = asked + at_least(ttl);
    let in_transit = Asking::new(task, &target.members, Entry::Nested);
    in_transit.reserve(valid_until);
    task.pause(task.habits.hold, false).await;
    task.record(Event::Ended { id: in_transit.id, at: task.now() });

    let witness = task.witness.clone();
    let resume = async || {
        let asking = Asking::new(&witness, &target.members, Entry::Resumed);
        witness.process.client().resume(&ticket).await.map(|guard| asking.granted(guard))
    };
    let resumed = task.maybe_cancel(async { <[_; 2]>::from(tokio::join!(resume(), resume())) });
    let Some(resumed) = resumed.await else {
        // The ticket may or may not have been used, so it may keep the lock for its whole life.
        return sleep(at_most(ttl)).await;
    };
    let mut refusals = resumed.iter().map(|result| result.as_ref().err().map(|error| error.kind()));
    if refusals.all(|kind| kind == Some(ErrorKind::Lost)) && task.now() < valid_until {
        task.broken(asked, "nobody could resume a ticket that was still valid".into());
    }
    for result in resumed {
        match task.accept(result) {
            Some(held) => held.release(task).await,
            // A client that is stopping leaves the ticket unused.
            None if task.process.is_stopping() => task.keeps_taken(task.now() + at_most(ttl)),
            None => {}
        }
    }
}
