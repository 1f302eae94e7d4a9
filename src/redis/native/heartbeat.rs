//! One heartbeat for all of a client's waiters on one name, which keeps their places in the queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Native, claim::NativeClaim, scripts::KeepWaiting};
use crate::{
    env::{self, Instant},
    redis::{keys::Keys, mailbox::News, watch::Watch},
    store::Wake,
    values::Mode,
};

#[derive(Default)]
pub(super) struct Heartbeats(Mutex<HashMap<Keys, Heartbeat>>);

/// It outlives its last waiter until its next beat, so a busy name does not start a task per wait.
struct Heartbeat {
    waiters: BTreeMap<u64, QueuedClaim>,
    next_beat: Instant,
    /// Notified when `next_beat` moves earlier.
    earlier: Arc<Notify>,
}

#[derive(Clone)]
struct QueuedClaim {
    claim: Arc<NativeClaim>,
    /// Its place in the server's queue.
    place: u64,
    since: Instant,
}

struct Beat {
    sent: Instant,
    /// The kind of record.
    kind: Mode,
}

/// Keeps a claim among the waiters of its name's heartbeat.
pub(super) struct Membership {
    claim: Arc<NativeClaim>,
    pub keys: Keys,
}

impl Heartbeats {
    /// Whether this client has waited on these keys since the last beat.
    pub fn is_running(&self, keys: &Keys) -> bool {
        self.0.lock().contains_key(keys)
    }

    fn with<T>(&self, keys: &Keys, action: impl FnOnce(&mut Heartbeat) -> T) -> Option<T> {
        self.0.lock().get_mut(keys).map(action)
    }

    /// Schedules the beat after this one, or ends the heartbeat if it has no waiter.
    fn begin_beat(&self, keys: &Keys, interval: Duration) -> Option<Beat> {
        let mut heartbeats = self.0.lock();
        let heartbeat = heartbeats.get_mut(keys)?;
        // Read under the mutex: this beat replaces any that a waiter has asked for, so it must cover them all.
        let sent = env::now();
        heartbeat.next_beat = sent + interval;
        let kind = heartbeat.waiters.values().next().map(|waiter| waiter.claim.lock.kind());
        if kind.is_none() {
            heartbeats.remove(keys);
        }
        Some(Beat { sent, kind: kind? })
    }
}

impl Native {
    /// Starts the heartbeat of these keys if there is none.
    fn with_heartbeat<T>(
        self: &Arc<Self>,
        keys: &Keys,
        action: impl FnOnce(&mut Heartbeat) -> T,
    ) -> T {
        let mut heartbeats = self.heartbeats.0.lock();
        let mut started = None;
        let outcome = action(heartbeats.entry(keys.clone()).or_insert_with(|| Heartbeat {
            waiters: BTreeMap::new(),
            next_beat: env::now() + self.server.settings.heartbeat(),
            earlier: started.insert(Arc::new(Notify::new())).clone(),
        }));
        drop(heartbeats);
        if let Some(earlier) = started {
            let watch = self.server.inbox.watch(keys.record());
            self.server.background.spawn(keep_alive(self.clone(), keys.clone(), earlier, watch));
        }
        outcome
    }

    /// Beats just after a holder is due to expire, as nothing else would pass the lock on. This
    /// news can overtake the reply that has a claim join the heartbeat.
    pub(super) fn expect_expiry(self: &Arc<Self>, keys: &Keys, after: Duration) {
        let due = env::now() + after + Duration::from_millis(2);
        let earlier = self.with_heartbeat(keys, |heartbeat| {
            heartbeat.next_beat = Some(due).filter(|due| *due < heartbeat.next_beat)?;
            Some(heartbeat.earlier.clone())
        });
        if let Some(earlier) = earlier {
            earlier.notify_one();
        }
    }
}

impl Membership {
    pub fn join(claim: &Arc<NativeClaim>, keys: Keys, place: u64) -> Self {
        let waiter = QueuedClaim { claim: claim.clone(), place, since: env::now() };
        let native = &claim.lock.native;
        native.with_heartbeat(&keys, |heartbeat| heartbeat.waiters.insert(claim.serial, waiter));
        Self { claim: claim.clone(), keys }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.claim
            .lock
            .native
            .heartbeats
            .with(&self.keys, |heartbeat| heartbeat.waiters.remove(&self.claim.serial));
    }
}

/// Beats when one is due, and at once when `watch` says that a message may have been missed.
async fn keep_alive(native: Arc<Native>, keys: Keys, earlier: Arc<Notify>, watch: Watch) {
    let Native { server, heartbeats, .. } = &*native;
    while let Some(due) = heartbeats.with(&keys, |heartbeat| heartbeat.next_beat) {
        server.inbox.listen_at_shard(keys.record());
        tokio::select! {
            biased;
            () = watch.notified() => {}
            () = earlier.notified() => continue,
            () = env::sleep_until(due) => {}
        }
        let Some(Beat { sent, kind }) = heartbeats.begin_beat(&keys, server.settings.heartbeat())
        else {
            return;
        };
        let beat =
            KeepWaiting { client: server.client.word(), kind, stamp: server.inbox.stamp(sent) };
        // Boxed, as most of these tasks end before their first beat.
        let queue = Box::pin(server.call(&keys, &beat)).await;
        let is_queued =
            |place| queue.as_ref().is_ok_and(|queue| (queue.first..=queue.last).contains(&place));
        let woken = heartbeats.with(&keys, |heartbeat| -> Vec<_> {
            // The reply says nothing of a waiter that queued after it was sent.
            let known = heartbeat.waiters.values().filter(|waiter| waiter.since <= sent);
            known.filter(|waiter| !is_queued(waiter.place)).cloned().collect()
        });
        for waiter in woken.iter().flatten() {
            waiter.claim.mailbox.deliver(match &queue {
                Ok(_) => News::Missing,
                Err(error) => News::Other(Wake::Failed(error.clone())),
            });
        }
        if let Ok(queue) = &queue
            && queue.last > 0
        {
            native.expect_expiry(&keys, queue.next_expiry);
        }
    }
}
