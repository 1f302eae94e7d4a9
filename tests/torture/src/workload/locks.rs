//! One turn at anything that gives a guard.

use redbaton::{ErrorKind, Owner};
use tokio::time::sleep;

use super::{
    Kind,
    held::Held,
    inspect,
    promise::{Asking, Fence, Member},
    request::{Target, Terms, request, take},
    scoped,
    stall::{Presence, Role},
    task::Task,
    ticket,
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
    // As a plain lock, a semaphore gives one permit.
    if !matches!(target.members[0].mode, Mode::Permits(2..)) && task.rarely() {
        return scoped::take_turn(task, &target, terms).await;
    }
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
        inspect::look_at_queue(task, &target, &mut held, terms.label.is_some()).await;
    }
    if task.kind != Kind::Red && task.rarely() && task.rarely() {
        inspect::list(task).await;
    }
    if task.rarely() {
        held.extend(task).await;
    }
    if let Some(owner) = &mut owner {
        held = re_enter(task, &target, owner, held).await;
    }
    work(task, &mut held).await;
    inspect::look_for_lost(task, &target, &held).await;
    // A fault can hold up the report of a hand-off within a client.
    let may_evict =
        terms.limit.is_none() && (target.entry == Entry::Direct || !task.settings().has_faults);
    if task.kind == Kind::Ticket {
        ticket::hand_over(task, &target, held).await;
    } else if may_evict && task.very_rarely() {
        evict_too_late(task, &target, held).await;
    } else {
        held.release(task).await;
    }
    true
}

/// Evicts a holder that has gone. The history shows it if that strikes the next one.
async fn evict_too_late(task: &mut Task, target: &Target, held: Held) {
    let holder = inspect::find(task, target, &held).await;
    held.release(task).await;
    if let Some(holder) = holder {
        task.accept(target.lock.evict(&holder).await);
    }
}

/// Takes the lock, and keeps it until it is lost. Says whether it got in.
pub async fn lead(task: &mut Task) -> bool {
    let target = Target::draw(task);
    let Some(mut held) = take(task, &target, Terms::default()).await else {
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
    let id = held.promise.id();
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
    if target.members[0].mode == Mode::Shared && task.kind == Kind::ReadWrite && task.rarely() {
        let write =
            task.process.client().read_write_lock(&task.name).try_write().owner(owner).await;
        let refusal = write.err().map(|error| error.kind());
        if outer.observe()
            && refusal != Some(ErrorKind::WouldDeadlock)
            && !task.process.is_stopping()
        {
            task.anomaly(format!("a reader that asked to write got {refusal:?}"));
        }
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
