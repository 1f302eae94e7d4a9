//! The identity that makes a lock reentrant.

use crate::engine::OwnedLeases;

/// Who is locking, for re-entry: an owner that holds a lock may take it again.
///
/// A thread means nothing in async code, and one task can run several futures at once, so the
/// identity is a value that you pass down, like a `&mut Transaction`. It is borrowed only for the
/// call, and guards may outlive it and drop in any order. One owner serves any number of locks.
///
/// Re-entry passes the queue, keeps the token and the label, and never shortens the lease. It fails
/// with [`Lost`](crate::ErrorKind::Lost) while the owner has a guard for a hold that was lost, and
/// with [`WouldDeadlock`](crate::ErrorKind::WouldDeadlock) when it asks for more than it holds:
/// to write while it only reads, or for more permits.
///
/// While an owner holds something, a [drain](crate::Client::drain) lets it take more.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let lock = client.reentrant_lock("account:7");
/// let mut owner = redbaton::Owner::new();
/// let outer = lock.lock(&mut owner).await?;
/// let inner = lock.lock(&mut owner).await?;
/// assert_eq!(inner.token(), outer.token());
/// # Ok(()) }
/// ```
#[derive(Default, derive_more::Debug)]
pub struct Owner(#[debug(skip)] pub(crate) OwnedLeases);

impl Owner {
    /// An owner that holds nothing.
    pub fn new() -> Self {
        Self::default()
    }
}
