//! Holders that change a counter on the server, without asking whether they still hold the lock.

use redbaton::{ErrorKind, Pipeline};

use super::{
    LATCH_TTL,
    held::Held,
    request::{Target, Terms, take},
    task::Task,
};
use crate::history::HoldId;

/// Says whether it got in.
pub async fn take_turn(task: &mut Task) -> bool {
    let (target, terms) = (Target::draw(task), Terms::draw(task));
    let Some(mut held) = take(task, &target, terms).await else { return false };

    let from = task.now();
    if let Some(read) = add(task, &held, 0).await {
        held.stay(task).await;
        // Another number means that a stale holder wrote, or that this write ran twice.
        if let Some(written) = add(task, &held, 1).await
            && task.now().since(from) < LATCH_TTL / 2
        {
            task.counted(from, written, read + 1..=read + 1);
        }
    }
    held.release(task).await;
    true
}

/// Also replaces a list by the call's id. For a moment that key is missing, which a migrating slot does not allow.
async fn add(task: &mut Task, held: &Held, amount: u64) -> Option<u64> {
    let id = task.process.env.next_id();
    let counter = task.process.client().tagged_key(&task.name, "counter");
    let list = task.process.client().tagged_key(&task.name, "list");
    let mut commands = Pipeline::new();
    commands.hincr(&counter, "count", amount).hincr(&counter, "calls", 1).lindex(&list, 0);
    commands.del(&list).ignore().rpush(&list, id).ignore();
    for key in [&counter, &list] {
        commands.pexpire(key, LATCH_TTL.as_millis() as i64).ignore();
    }
    let reply = task.maybe_cancel(held.guard.execute(&commands)).await?;
    if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost) {
        task.state.lock().not_run.insert(id);
    }
    let (count, calls, last): (u64, u64, Option<HoldId>) =
        task.accept_as_holder(held.promise.until, reply)?;
    if calls > 1 && last.is_none() {
        task.anomaly("an earlier execute stopped halfway".into());
    }
    if last.is_some_and(|last| task.state.lock().not_run.contains(&last)) {
        task.broken(task.now() - LATCH_TTL, "an execute that gave Lost had run".into());
    }
    Some(count)
}
