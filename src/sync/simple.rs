//! The plain `SET NX PX` lock.

use std::{fmt, sync::Arc, time::Duration};

use super::Lock;
use crate::{
    backend::{
        Server,
        foreign::{Foreign, Simple},
    },
    engine::{Kind, Member, Runtime},
};

/// The plain `SET NX PX` lock on a bare key, which redis-py's `Lock`, redsync and many others can
/// share. From [`Client::simple_lock`](crate::Client::simple_lock).
///
/// It is renewed unless you set a [`fixed_lease`](crate::Request::fixed_lease), and signals its loss
/// like any other lock. It has no fencing token and no `min_hold`. Waiters poll, so they need no
/// pub/sub and have no order. Where only redbaton takes the lock, prefer a [`Mutex`](crate::Mutex).
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example(client: redbaton::Client) -> redbaton::Result<()> {
/// let lock = client.simple_lock("locks:import").retry_interval(Duration::from_millis(100));
/// let guard = lock.lock().timeout(Duration::from_secs(5)).await?;
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone)]
pub struct SimpleLock {
    lock: Lock,
    server: Arc<Server>,
    runtime: Arc<Runtime>,
    key: String,
    format: Simple,
}

impl SimpleLock {
    pub(crate) fn new(
        server: Arc<Server>,
        runtime: Arc<Runtime>,
        key: String,
        format: Simple,
    ) -> Self {
        let backend = Foreign::new(&server, &key, format.clone());
        let lock = Lock::new(Member::exclusive(&runtime, backend, Kind::Simple));
        Self { lock, server, runtime, key, format }
    }

    /// How long a waiter pauses between attempts, give or take a half: 30 ms unless set.
    /// 1 ms to 30 days.
    #[must_use]
    pub fn retry_interval(self, interval: Duration) -> Self {
        Self::new(
            self.server,
            self.runtime,
            self.key,
            Simple { retry_interval: interval, ..self.format },
        )
    }

    /// Stores this in the key, in place of an id with the holder's host, pid and label.
    /// 1 to 1,024 bytes.
    ///
    /// redbaton's holders may all use one value and still exclude each other. Another library takes
    /// a key with its own value to be its own, so do not share a value with one.
    #[must_use]
    pub fn value(self, value: impl AsRef<str>) -> Self {
        let value = Some(value.as_ref().into());
        Self::new(self.server, self.runtime, self.key, Simple { value, ..self.format })
    }
}

impl fmt::Debug for SimpleLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimpleLock").field("lock", &self.lock).finish_non_exhaustive()
    }
}

plain_lock!(SimpleLock);
