//! Looking at a lock from outside, and freeing it by force.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    future::{try_join, try_join_all},
    stream,
};

use super::named_lock::{LockSet, NamedLock};
use crate::values::{Holder, Mode, Result, Status};

/// More evictions at once would only wait for each other, and might time out doing so.
const EVICTIONS_AT_ONCE: usize = 256;

/// How long after a grant the server can be taken to know which of a client's tasks has it.
const HAND_OFF_REPORT: Duration = Duration::from_millis(250);

impl LockSet {
    pub async fn status(&self) -> Result<Status> {
        self.admit()?;
        let mut whole = Status::default();
        for status in try_join_all(self.as_slice().iter().map(NamedLock::status)).await? {
            whole.holders.extend(status.holders);
            whole.waiters.extend(status.waiters);
            whole.pause = whole.pause.or(status.pause);
            whole.local_queues.extend(status.local_queues);
            whole.permits = status.permits.filter(|_| matches!(self, Self::One(_)));
        }
        Ok(whole)
    }

    pub async fn force_unlock(&self) -> Result<Vec<Holder>> {
        self.admit()?;
        let evicted = try_join_all(self.as_slice().iter().map(NamedLock::force_unlock)).await?;
        Ok(evicted.concat())
    }

    pub async fn evict(&self, holder: &Holder) -> Result<bool> {
        let first = self.admit()?;
        // The grant may have been handed to another task of its client, which must not be evicted.
        if let (Some(_), Some(age)) = (holder.token, holder.held_for) {
            first.engine.sleep(first.identity(), HAND_OFF_REPORT.saturating_sub(age)).await?;
        }
        let found = try_join_all(self.as_slice().iter().map(|lock| lock.evict(holder)));
        Ok(found.await?.contains(&true))
    }
}

impl NamedLock {
    async fn status(&self) -> Result<Status> {
        let read = async || {
            self.background().releases.flush(self.identity()).await;
            let (status, pause) = try_join(self.store.status(), self.store.pause()).await?;
            Ok(Status { pause, ..status })
        };
        self.engine.call(self.identity(), read).await
    }

    async fn force_unlock(&self) -> Result<Vec<Holder>> {
        let holders = self.status().await?.holders.into_iter();
        let (upgradable, others) = holders.partition(|holder| holder.mode == Mode::Upgradable);
        // If the other readers went first, its upgrade would be granted, and would stay.
        Ok([self.evict_all(upgradable).await?, self.evict_all(others).await?].concat())
    }

    async fn evict_all(&self, holders: Vec<Holder>) -> Result<Vec<Holder>> {
        let evictions = holders.into_iter().map(|holder| async move {
            // The status may be behind a local hand-off, and whoever has the grant must go.
            let whole_grant = Holder { token: None, ..holder.clone() };
            Result::<_>::Ok(self.evict(&whole_grant).await?.then_some(holder))
        });
        let evicted: Vec<_> =
            stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).try_collect().await?;
        Ok(evicted.into_iter().flatten().collect())
    }

    /// Evicts by id, so that a request which is repeated or late cannot touch a later holder.
    async fn evict(&self, holder: &Holder) -> Result<bool> {
        let was_there = self.engine.call(self.identity(), || self.store.evict(holder)).await?;
        if was_there {
            tracing::warn!(name = ?self.identity().name, ?holder, "evicted a holder");
        }
        Ok(was_there)
    }
}
