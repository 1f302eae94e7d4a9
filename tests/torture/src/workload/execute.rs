//! Holders that change a counter on the server, without asking whether they still hold the lock.

use redbaton::Pipeline;

use super::{
    LATCH_TTL,
    held::{Asking, Held},
    request::{Target, Terms, request},
    task::Task,
};

/// Says whether it got in.
pub async fn take_turn(task: &mut Task) -> bool {
    let (target, terms) = (Target::draw(task), Terms::draw(task));
    let asking = Asking::new(task, &target.members, target.entry);
    let Some(mut held) = request(task, asking, &target, terms, None).await else { return false };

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

async fn add(task: &mut Task, held: &Held, amount: u64) -> Option<u64> {
    let (key, mut commands) =
        (task.process.client().tagged_key(&task.name, "data"), Pipeline::new());
    commands.hincr(&key, "count", amount).pexpire(&key, LATCH_TTL.as_millis() as i64).ignore();
    let reply = task.maybe_cancel(held.guard.execute(&commands)).await?;
    task.accept(reply).map(|(count,)| count)
}
