//! Any lock, as one type.

use super::{guard::Guard, request::Request};
use crate::{
    engine::{LockSet, NamedLock},
    values::{Holder, Result, Status},
};

/// Any lock as one concrete type, for a choice that is made in configuration, and for the members
/// of a [`MultiLock`](crate::MultiLock). Every lock converts to it, and behaves as before.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// # let strict_order = true;
/// let lock: redbaton::Lock =
///     if strict_order { client.fair_lock("jobs").into() } else { client.mutex("jobs").into() };
/// let guard = lock.lock().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Lock(pub(crate) LockSet);

impl Lock {
    pub(crate) fn new(member: NamedLock) -> Self {
        Self(LockSet::One(member))
    }

    /// Waits for the lock. [`Request`] has the options, the errors and what cancelling does.
    pub fn lock(&self) -> Request<'static> {
        Request::waiting(Ok(self.0.clone()))
    }

    /// Takes the lock if it is free, and gives `None` if it is busy. With a
    /// [`timeout`](Request::timeout) it waits that long first.
    pub fn try_lock(&self) -> Request<'static, Option<Guard>> {
        Request::trying(Ok(self.0.clone()))
    }

    /// Who holds the lock and who waits for it. For a multi-lock, those of every member.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server does not answer, and
    /// [`Conflict`](crate::ErrorKind::Conflict) if the key holds something else.
    pub async fn status(&self) -> Result<Status> {
        self.0.status().await
    }

    /// Evicts the present holders, whoever they are, and says who they were. The next waiter gets
    /// the lock, and a holder that the server grants it to meanwhile is not touched. The two sides of
    /// a read-write lock are one lock here, so either evicts both readers and writers.
    ///
    /// This breaks exclusion: an evicted holder learns of its loss promptly if it can be reached,
    /// but may still be working when the next one starts. Fencing tokens keep the two apart.
    ///
    /// # Errors
    ///
    /// As for [`status`](Self::status).
    pub async fn force_unlock(&self) -> Result<Vec<Holder>> {
        self.0.force_unlock().await
    }

    /// Evicts one holder from an earlier [`status`](Self::status), and says whether it was still
    /// there. Other readers or permits stay, and so does a holder that has come since. It breaks
    /// exclusion as [`force_unlock`](Self::force_unlock) does.
    ///
    /// A client reports a hand-off between its own tasks a moment later. So for an exclusive holder
    /// that was under 250 ms old, the call first waits out the rest of that time.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let pool = client.semaphore("exports", 4);
    /// for holder in pool.status().await?.holders() {
    ///     if holder.host() == Some("web-3") {
    ///         pool.evict(holder).await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`status`](Self::status).
    pub async fn evict(&self, holder: &Holder) -> Result<bool> {
        self.0.evict(holder).await
    }
}

impl From<&Lock> for Lock {
    fn from(lock: &Lock) -> Self {
        lock.clone()
    }
}
