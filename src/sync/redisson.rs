//! The lock that Java services share.

use super::lock::Lock;

/// The lock that Redisson's `getLock` gives for the same name, so that Rust and Java services exclude
/// each other. From [`Client::redisson_lock`](crate::Client::redisson_lock).
///
/// It is renewed, signals its loss, and is reentrant for an [`owner`](crate::Request::owner). A
/// release on either side wakes the waiters on the other. It has no fencing token, no order among
/// waiters and no `min_hold`. Redisson's fair, read-write and spin locks have other formats.
///
/// Its key must have a TTL, so a full server with a `volatile-*` policy can evict it. Someone else
/// can then take the lock, and the holder learns of that only at its next renewal.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// // In Java: redisson.getLock("orders:42").lock();
/// let guard = client.redisson_lock("orders:42").lock().await?;
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RedissonLock {
    pub(crate) lock: Lock,
}

plain_lock!(RedissonLock);
