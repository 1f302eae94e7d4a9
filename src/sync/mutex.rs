//! The default exclusive lock.

use super::lock::Lock;

/// An exclusive lock, and the fastest under contention. From [`Client::mutex`](crate::Client::mutex).
///
/// Clients take turns in order of arrival. Within one client, tasks queue locally, and a release
/// passes the lock to the next of them with no round trip, for up to 256 holds or 10 ms before
/// other clients get their turn. Only requests with the same renewed lease and label, and no
/// `min_hold` or `max_hold`, pass it to each other. For strict order use a
/// [`FairLock`](crate::FairLock), which excludes this one on the same name.
///
/// It is not reentrant: a task that locks it twice waits for itself, unless it passes an
/// [`owner`](crate::Request::owner).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let guard = client.mutex("orders:42").lock().await?;
/// println!("writing with token {:?}", guard.token());
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Mutex {
    pub(crate) lock: Lock,
}

plain_lock!(Mutex);
