//! What only a semaphore can do: count what is free, give back some of its permits, and change its size.

use std::mem;

use tokio::time::sleep;

use super::{
    Settings,
    locks::work,
    promise::{Asking, Member},
    request::{Terms, attempt},
    stall::{Presence, Role},
    task::Task,
};
use crate::history::{Entry, Event, Mode};

/// Gives `None` unless it kept a permit to the end.
pub async fn take_turn(task: &mut Task) -> Option<()> {
    let size = task.settings().permits;
    let semaphore = task.process.client().semaphore(&task.name, size);
    let count = task.rng.u32(1..=task.settings().least_permits);
    let mut asking =
        Asking::new(task, &Member::only(&task.name, Mode::Permits(count)), Entry::Direct);
    let mut permit =
        attempt(task, &mut asking, Terms::default(), semaphore.acquire_many(count)).await?;
    let mut promise = asking.promise(&permit);
    if permit.count() != count {
        task.anomaly(format!("{count} permits count as {}", permit.count()));
    }

    let asked = task.now();
    let is_size_agreed = task.process.env.lowered_by().is_none_or(|lowered| asked > lowered);
    if let Some(available) = task.call(semaphore.available()).await
        && promise.observe(&permit)
        && is_size_agreed
        && available + count > size
    {
        task.broken(
            asked,
            format!("{available} of {size} permits are available beside {count} that are held"),
        );
    }

    let mut held = if count == 1 {
        promise.with(permit.into())
    } else {
        let _holding = Presence::new(task, Role::Holder);
        drop(promise);
        let asking = Asking::new(task, &Member::only(&task.name, Mode::Permits(1)), Entry::Nested);
        task.call(permit.release_many(count - 1)).await?;
        asking.continued(permit.into())
    };
    work(task, &mut held).await;
    held.release(task).await;
    Some(())
}

/// Lowers the size for a while, against the handles of all other tasks. Says whether it did.
///
/// The permits that it takes away count as reserved, so the history shows it if anybody gets them.
pub async fn resize(task: &mut Task) -> bool {
    let Settings { permits: usual, least_permits, grace, .. } = *task.settings();
    // A size that refused a request would cost that its place in the queue.
    let size = task.rng.u32(least_permits..=usual) % usual;
    if mem::replace(&mut task.state.lock().is_resizing, true) {
        return false;
    }
    let semaphore = task.process.client().semaphore(&task.name, usual);
    let taken = Member::only(&task.name, Mode::Permits(usual - size));
    let asking = Asking::new(task, &taken, Entry::Direct);
    let waiting = Presence::new(task, Role::Waiter);
    let permit = semaphore.acquire_many(usual - size).await.expect("all is calm");
    let _holding = Presence::new(task, Role::Holder);
    drop(waiting);
    let mut promise = asking.promise(&permit);

    task.accept(semaphore.set_permits(size).await);
    if !promise.observe(&permit) {
        task.anomaly("a holder lost its permits when the size shrank".into());
    }
    drop(promise);
    let reservation = Asking::new(task, &taken, Entry::Nested);
    reservation.reserve(task.now() + grace);
    task.accept(permit.unlock().await);
    sleep(task.hold_time()).await;
    if let Some(available) = task.accept(semaphore.available().await) {
        task.counted(task.now(), available.into(), 0..=size.into());
    }

    task.record(Event::Ended { id: reservation.id, at: task.now() });
    task.accept(semaphore.reset_permits().await);
    task.state.lock().is_resizing = false;
    true
}
