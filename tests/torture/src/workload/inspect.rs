//! What a holder sees when it asks the server about its lock.

use redbaton::{Holder, Status};
use tokio::time::timeout;

use super::{
    held::Held,
    promise::{Fence, at_most},
    request::{SHORTEST_LEASE, Target},
    task::Task,
};
use crate::history::Event;

/// A holder that waited out an outage here would stall the name.
async fn status(task: &Task, target: &Target) -> Option<Status> {
    task.accept(timeout(SHORTEST_LEASE, target.lock.status()).await.ok()?)
}

/// Records the order of the waiters, whose labels are their ids. A holder with a label must see itself.
pub async fn look_at_queue(task: &Task, target: &Target, held: &mut Held, has_label: bool) {
    let asked = task.now();
    let Some(status) = status(task, target).await else { return };
    let ids = status.waiters().iter().filter_map(|waiter| waiter.label()?.parse().ok()).collect();
    task.record(Event::Queued { name: task.name.to_string(), at: task.now(), ids });
    let label = held.promise.id().to_string();
    let is_listed = status.holders().iter().any(|holder| holder.label() == Some(&label));
    if has_label && !is_listed && held.observe() {
        task.broken(asked, format!("the status does not show the holder #{label}"));
    }
}

/// The entry of the status that has this hold's token.
pub async fn find(task: &Task, target: &Target, held: &Held) -> Option<Holder> {
    let Fence { token, .. } = held.promise.fence.as_ref()?;
    let status = status(task, target).await?;
    status.holders().iter().find(|holder| holder.token().map(u64::from) == Some(*token)).cloned()
}

/// Nothing renews a hold that is lost, or any part of it, however long its guard lives.
pub async fn look_for_lost(task: &Task, target: &Target, held: &Held) {
    let Some(lost) = held.promise.lost else { return };
    // A renewal that was on its way counts from when it arrives.
    if task.now().since(lost) > 2 * at_most(task.settings().lease) + SHORTEST_LEASE
        && let Some(status) = status(task, target).await
    {
        let tokens: Vec<_> =
            target.members.iter().filter_map(|member| held.guard.token_for(&member.name)).collect();
        if status.holders().iter().filter_map(Holder::token).any(|token| tokens.contains(&token)) {
            task.anomaly(format!("#{} was lost long ago, but is still renewed", held.promise.id()));
        }
    }
}

/// Only an error can be judged, as what is listed may have changed by the time that it arrives.
pub async fn list(task: &Task) {
    let mut listing = task.process.client().list("*");
    let read_all =
        async { while listing.next().await.and_then(|entry| task.accept(entry)).is_some() {} };
    _ = timeout(SHORTEST_LEASE, read_all).await;
}
