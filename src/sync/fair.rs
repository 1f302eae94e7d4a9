//! The exclusive lock with strict order.

use super::lock::Lock;

/// An exclusive lock, granted strictly in order of arrival at the server. From
/// [`Client::fair_lock`](crate::Client::fair_lock).
///
/// Every waiter has a place in the server's queue, and a release grants the lock to the first of
/// them, so `try_lock` cannot slip in between. A waiter keeps its place however long it waits, and
/// any number of dead ones delay the queue by about one
/// [`waiter_timeout`](crate::ClientBuilder::waiter_timeout) in all.
///
/// It excludes a [`Mutex`](crate::Mutex) and a [`ReentrantLock`](crate::ReentrantLock) of the same
/// name. A task that locks it twice waits for itself, unless it passes an
/// [`owner`](crate::Request::owner).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let guard = client.fair_lock("printer").lock().await?;
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct FairLock {
    pub(crate) lock: Lock,
}

plain_lock!(FairLock);
