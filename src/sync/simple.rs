//! The plain `SET NX PX` lock.

use std::{sync::Arc, time::Duration};

use super::lock::Lock;
use crate::{engine::NamedLock, values::SimpleOptions};

/// The plain `SET NX PX` lock on a bare key, which redis-py's `Lock`, redsync and many others can
/// share. From [`Client::simple_lock`](crate::Client::simple_lock).
///
/// It is renewed unless you set a [`fixed_lease`](crate::Request::fixed_lease), and signals its loss
/// like any other lock. It has no fencing token and no `min_hold`. Waiters poll, so they need no
/// pub/sub and have no order. Where only redbaton takes the lock, prefer a [`Mutex`](crate::Mutex).
///
/// Its key must have a TTL, so a full server with a `volatile-*` policy can evict it. Someone else
/// can then take the lock, and the holder learns of that only at its next renewal.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let lock = client.simple_lock("locks:import").retry_interval(Duration::from_millis(100));
/// let guard = lock.lock().timeout(Duration::from_secs(5)).await?;
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, derive_more::Debug)]
pub struct SimpleLock {
    lock: Lock,
    #[debug(skip)]
    options: SimpleOptions,
    /// Gives the same lock with other options.
    #[debug(skip)]
    open: Arc<dyn Fn(SimpleOptions) -> NamedLock + Send + Sync>,
}

impl SimpleLock {
    pub(crate) fn new(open: impl Fn(SimpleOptions) -> NamedLock + Send + Sync + 'static) -> Self {
        let options = SimpleOptions::default();
        Self { lock: Lock::new(open(options.clone())), options, open: Arc::new(open) }
    }

    fn with(mut self, set: impl FnOnce(&mut SimpleOptions)) -> Self {
        set(&mut self.options);
        Self { lock: Lock::new((self.open)(self.options.clone())), ..self }
    }

    /// How long a waiter pauses between attempts, give or take a half: 30 ms unless set.
    /// 1 ms to 30 days.
    #[must_use]
    pub fn retry_interval(self, interval: Duration) -> Self {
        self.with(|options| options.retry_interval = interval)
    }

    /// Stores this in the key, in place of an id with the holder's host, pid and label.
    /// 1 to 1,024 bytes.
    ///
    /// redbaton's holders may all use one value and still exclude each other. Another library takes
    /// a key with its own value to be its own, so do not share a value with one.
    #[must_use]
    pub fn value(self, value: impl AsRef<str>) -> Self {
        self.with(|options| options.value = Some(value.as_ref().into()))
    }
}

plain_lock!(SimpleLock);
