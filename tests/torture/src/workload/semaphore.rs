//! What only a semaphore can do: count what is free, and give back some of its permits.

use super::{
    locks::work,
    promise::{Asking, Member},
    request::{Terms, attempt},
    stall::{Presence, Role},
    task::Task,
};
use crate::history::{Entry, Mode};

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

    let asked = task.now();
    let is_size_agreed = task.process.env.lowered_by().is_none_or(|lowered| asked > lowered);
    if let Some(available) = task.maybe_cancel(semaphore.available()).await
        && let Some(available) = task.accept(available)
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
        let released = task.maybe_cancel(permit.release_many(count - 1)).await?;
        task.accept(released)?;
        asking.continued(permit.into())
    };
    work(task, &mut held).await;
    held.release(task).await;
    Some(())
}
