//! The order in which due leases are renewed.
//!
//! The backlog waits here and not on the connection. There, a server that falls behind would spend
//! its time on leases that had run out meanwhile, and all would be lost instead of the excess.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
};

use tokio::sync::{Semaphore, mpsc};

use super::registry::Timed;
use crate::env::{self, Instant, Spawner};

/// How many renewals run at once on a shard: enough to keep its batches full.
pub(super) const WINDOW: usize = 512;

pub(super) struct RenewalQueue(mpsc::UnboundedSender<DueLease>);

struct DueLease {
    lease: Arc<dyn Timed>,
    valid_until: Instant,
    /// Its number in the shard's backlog.
    arrival: u64,
}

/// The one that runs out first is the greatest, and of equals the one that came first.
impl Ord for DueLease {
    fn cmp(&self, other: &Self) -> Ordering {
        other.valid_until.cmp(&self.valid_until).then(other.arrival.cmp(&self.arrival))
    }
}

impl PartialOrd for DueLease {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DueLease {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for DueLease {}

impl RenewalQueue {
    pub(super) fn start(spawner: &Spawner) -> Self {
        let (queue, due) = mpsc::unbounded_channel();
        spawner.spawn(split_by_shard(due));
        Self(queue)
    }

    pub fn push(&self, lease: Arc<dyn Timed>, valid_until: Instant) {
        let _ = self.0.send(DueLease { lease, valid_until, arrival: 0 });
    }
}

/// Gives each shard a backlog of its own, so that a silent one holds up no other.
async fn split_by_shard(mut queue: mpsc::UnboundedReceiver<DueLease>) {
    let mut backlogs = BTreeMap::new();
    while let Some(due) = queue.recv().await {
        let Some(shard) = due.lease.claim().shard() else {
            env::spawn(due.lease.renew());
            continue;
        };
        let backlog = backlogs.entry(shard).or_insert_with(|| {
            let (backlog, due) = mpsc::unbounded_channel();
            env::spawn(renew_by_expiry(due));
            backlog
        });
        let _ = backlog.send(due);
    }
}

async fn renew_by_expiry(mut queue: mpsc::UnboundedReceiver<DueLease>) {
    let window = Arc::new(Semaphore::new(WINDOW));
    let mut backlog = BinaryHeap::new();
    for arrival in 0.. {
        tokio::select! {
            biased;
            due = queue.recv() => {
                let Some(due) = due else { return };
                backlog.push(DueLease { arrival, ..due });
            }
            permit = window.clone().acquire_owned(), if !backlog.is_empty() => {
                let Some(DueLease { lease, .. }) = backlog.pop() else { continue };
                if backlog.is_empty() {
                    backlog.shrink_to(WINDOW);
                }
                env::spawn(async move {
                    lease.renew().await;
                    drop(permit);
                });
            }
        }
    }
}
