//! The exclusive lock on a majority of independent masters.

use super::lock::Lock;

/// An exclusive lock that is held on a majority of independent masters, and so outlives the loss of
/// any minority of them. From [`Quorum::red_lock`](crate::Quorum::red_lock).
///
/// It is renewed, signals its loss and carries a fencing token like any other lock. A release wakes
/// the waiters, but they have no order, and [`status`](Self::status) lists none. A task that locks
/// it twice waits for itself, unless it passes an [`owner`](crate::Request::owner).
///
/// Where other locks give [`Unavailable`](crate::ErrorKind::Unavailable), this one gives
/// [`NoQuorum`](crate::ErrorKind::NoQuorum), which names each node and its cause, and after
/// restarts has a [`retry_after`](crate::Error::retry_after). A lease, an extension
/// or a minimum hold over the quorum's [`max_lease`](crate::QuorumBuilder::max_lease) is
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// More nodes do not stop a holder that is paused past its lease from writing late: only a store
/// that checks the token does.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let servers = [(); 3].map(|()| redbaton_testkit::Server::start());
/// # let quorum = redbaton::Quorum::connect(servers.iter().map(|server| server.url())).await?;
/// let guard = quorum.red_lock("payroll").lock().await?;
/// println!("paying with fencing token {:?}", guard.token());
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RedLock {
    pub(crate) lock: Lock,
}

plain_lock!(RedLock);
