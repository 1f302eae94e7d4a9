//! One turn at anything that gives a guard.

use redbaton::Owner;
use tokio::time::{sleep, timeout};

use super::{
    Kind,
    held::{Asking, Fence, Held, Member},
    request::{SHORTEST_LEASE, Target, Terms, request},
    stall::{Presence, Role},
    task::Task,
};
use crate::{
    clock::ms,
    history::{Entry, Event, Mode},
};

/// Says whether it got in.
pub async fn take_turn(task: &mut Task) -> bool {
    if task.kind == Kind::ReadWrite && task.rarely() {
        return write_then_read(task).await.is_some();
    }
    let (target, mut terms) = (Target::draw(task), Terms::draw(task));
    let re_enters = match task.kind {
        Kind::Ticket => false,
        Kind::Reentrant => task.rng.bool(),
        _ => task.rarely(),
    };
    let mut owner = re_enters.then(Owner::new);
    let asking = Asking::new(task, &target.members, target.entry);
    // A short lease can run out before its grant arrives, and the waiter then starts again at the back.
    terms.label = (target.is_fifo && terms.limit.is_none()).then_some(asking.id);
    let Some(mut held) = request(task, asking, &target, terms, owner.as_mut()).await else {
        return false;
    };

    if target.is_fifo && task.rng.u8(..8) == 0 {
        look_at_queue(task, &target).await;
    }
    if task.kind != Kind::Red && task.rarely() && task.rarely() {
        list(task).await;
    }
    if task.rarely() {
        let lease = task.up_to(task.settings().lease).max(SHORTEST_LEASE);
        let extended = task.maybe_cancel(held.guard.extend(lease)).await;
        extended.and_then(|result| task.accept(result));
        held.observe();
    }
    if let Some(owner) = &mut owner {
        held = re_enter(task, &target, owner, held).await;
    }
    work(task, &mut held).await;
    if task.kind == Kind::Ticket {
        hand_over(task, &target, held).await;
    } else {
        held.release(task).await;
    }
    true
}

/// Takes the lock, and keeps it until it is lost. Says whether it got in.
pub async fn lead(task: &mut Task) -> bool {
    let target = Target::draw(task);
    let asking = Asking::new(task, &target.members, target.entry);
    let Some(mut held) = request(task, asking, &target, Terms::default(), None).await else {
        return false;
    };
    while held.observe() {
        sleep(ms(10)).await;
    }
    true
}

/// Keeps the hold for a while. Now and then it adds one to the name's counter, without asking whether the lock is
/// still held: that is the token's job.
pub async fn work(task: &mut Task, held: &mut Held) {
    let fence = held.promise.fence.clone().filter(|_| task.is_long_turn || task.rarely());
    let Some(Fence { name, token }) = fence else { return held.stay(task).await };
    let id = held.promise.id;
    let read = task.process.env.access(&name, token, None).await;
    held.stay(task).await;
    let mut event = None;
    if let Some(read) = read {
        let replaced = task.process.env.access(&name, token, Some(read + 1)).await;
        event = replaced.map(|replaced| Event::Wrote { id, at: task.now(), read, replaced });
    }
    task.record(event.unwrap_or(Event::Refused { id, at: task.now() }));
}

/// Takes the lock again and releases either hold. Gives the other.
async fn re_enter(task: &mut Task, target: &Target, owner: &mut Owner, mut outer: Held) -> Held {
    if matches!(target.members[0].mode, Mode::Permits(_)) {
        return outer;
    }
    let reader = (task.kind == Kind::ReadWrite && task.rng.bool()).then(|| Target::reader(task));
    let target = reader.as_ref().unwrap_or(target);
    let (asking, terms) =
        (Asking::within(&outer.promise, &target.members), Terms::draw_patience(task));
    let Some(mut inner) = request(task, asking, target, terms, Some(owner)).await else {
        return outer;
    };
    outer.observe();
    if task.rng.bool() {
        std::mem::swap(&mut inner, &mut outer);
    }
    inner.release(task).await;
    outer.observe();
    outer
}

/// Records the order of the waiters, whose labels are their ids.
async fn look_at_queue(task: &Task, target: &Target) {
    let Ok(status) = timeout(SHORTEST_LEASE, target.lock.status()).await else { return };
    if let Some(status) = task.accept(status) {
        let ids =
            status.waiters().iter().filter_map(|waiter| waiter.label()?.parse().ok()).collect();
        task.record(Event::Queued { name: task.name.to_string(), at: task.now(), ids });
    }
}

/// Only an error can be judged, as what is listed may have changed by the time that it arrives.
async fn list(task: &Task) {
    let mut listing = task.process.client().list("*");
    let read_all =
        async { while listing.next().await.and_then(|entry| task.accept(entry)).is_some() {} };
    _ = timeout(SHORTEST_LEASE, read_all).await;
}

async fn write_then_read(task: &mut Task) -> Option<()> {
    let name = task.name.to_string();
    let member = |mode| Member::only(&name, mode);
    let (asking, waiting) = (
        Asking::new(task, &member(Mode::Exclusive), Entry::Direct),
        Presence::new(task, Role::Waiter),
    );
    let write = task.accept(task.process.client().read_write_lock(&name).write().await)?;
    let (promise, _holding) = (asking.promise(&write), Presence::new(task, Role::Holder));
    let asking = Asking::within(&promise, &member(Mode::Shared));
    drop((promise, waiting));
    let read = task.maybe_cancel(write.downgrade()).await?;
    let mut held = asking.continued(task.accept(read)?);
    work(task, &mut held).await;
    held.release(task).await;
    Some(())
}

/// Detaches the hold, and resumes its ticket twice at once, as a job queue that delivers twice would.
async fn hand_over(task: &mut Task, target: &Target, held: Held) {
    let _holding = Presence::new(task, Role::Holder);
    let (guard, ttl) = (held.end(), task.up_to(task.settings().lease).max(SHORTEST_LEASE));
    let Some(ticket) = task.maybe_cancel(guard.detach(ttl)).await else { return };
    drop(guard);
    let Some(ticket) = task.accept(ticket) else { return };
    task.pause(task.habits.hold, false).await;
    let witness = task.witness.clone();
    let resume = async || {
        let asking = Asking::new(&witness, &target.members, Entry::Resumed);
        witness
            .accept(witness.process.client().resume(&ticket).await)
            .map(|guard| asking.granted(guard))
    };
    let Some(resumed) = task.maybe_cancel(async { tokio::join!(resume(), resume()) }).await else {
        // The ticket may or may not have been used, so it may keep the lock for its whole life.
        return sleep(ttl.mul_f64(1.02)).await;
    };
    for held in <[_; 2]>::from(resumed).into_iter().flatten() {
        held.release(task).await;
    }
}
