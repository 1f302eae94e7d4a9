//! The plain `SET NX PX` lock.

use std::time::Duration;

use super::Lock;
use crate::{backend::foreign::Simple, client::Client, engine::Kind};

/// The plain `SET NX PX` lock on a bare key, which redis-py's `Lock`, redsync and many others can
/// share. From [`Client::simple_lock`].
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
#[derive(Clone, Debug)]
pub struct SimpleLock {
    lock: Lock,
    client: Client,
    key: String,
    format: Simple,
}

impl SimpleLock {
    pub(crate) fn new(client: Client, key: String, format: Simple) -> Self {
        Self { lock: client.foreign(&key, format.clone(), Kind::Simple), client, key, format }
    }

    /// How long a waiter pauses between attempts, give or take a half: 30 ms unless set.
    /// 1 ms to 30 days.
    #[must_use]
    pub fn retry_interval(self, interval: Duration) -> Self {
        Self::new(self.client, self.key, Simple { retry_interval: interval, ..self.format })
    }

    /// Stores this in the key, in place of an id with the holder's host, pid and label.
    /// 1 to 1,024 bytes.
    ///
    /// redbaton's holders may all use one value and still exclude each other. Another library takes
    /// a key with its own value to be its own, so do not share a value with one.
    #[must_use]
    pub fn value(self, value: impl AsRef<str>) -> Self {
        let value = Some(value.as_ref().into());
        Self::new(self.client, self.key, Simple { value, ..self.format })
    }
}

plain_lock!(SimpleLock);
