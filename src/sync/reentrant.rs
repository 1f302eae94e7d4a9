//! The exclusive lock that requires an owner.

use super::{guard::Guard, lock::Lock, owner::Owner, request::Request};

/// A [`Mutex`](crate::Mutex) that its [`Owner`] may lock again. From
/// [`Client::reentrant_lock`](crate::Client::reentrant_lock).
///
/// The owner is a required argument, so that it cannot be forgotten. The lock is free when the
/// owner's last guard is gone.
///
/// ```
/// use redbaton::{Owner, ReentrantLock};
///
/// async fn withdraw(account: &ReentrantLock, owner: &mut Owner) -> redbaton::Result<()> {
///     let guard = account.lock(owner).await?;
///     guard.unlock().await
/// }
///
/// async fn close(account: &ReentrantLock, owner: &mut Owner) -> redbaton::Result<()> {
///     let guard = account.lock(owner).await?;
///     withdraw(account, owner).await?;
///     guard.unlock().await
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// # close(&client.reentrant_lock("account:7"), &mut Owner::new()).await }
/// ```
#[derive(Clone, Debug)]
pub struct ReentrantLock {
    pub(crate) lock: Lock,
}

impl ReentrantLock {
    /// Waits for the lock, unless `owner` has it already. [`Request`] has the options, the errors
    /// and what cancelling does.
    pub fn lock<'o>(&self, owner: &'o mut Owner) -> Request<'o> {
        self.lock.lock().owner(owner)
    }

    /// Takes the lock if it is free or `owner` has it, and gives `None` if it is busy. With a
    /// [`timeout`](Request::timeout) it waits that long first.
    pub fn try_lock<'o>(&self, owner: &'o mut Owner) -> Request<'o, Option<Guard>> {
        self.lock.try_lock().owner(owner)
    }
}

inspection!(ReentrantLock);
into_lock!(ReentrantLock);
