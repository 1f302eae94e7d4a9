//! The count-down latch.

use std::{fmt, sync::Arc, time::Duration};

use super::waiting::Waiting;
use crate::{engine::Latch, values::error::Result};

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 60 * 60);

/// Lets processes wait until a number of things have happened. From
/// [`Client::count_down_latch`](crate::Client::count_down_latch).
///
/// A latch is *unset*, *running*, or *finished* at zero. A finished one can be set again, and any
/// becomes unset when its [`ttl`](Self::ttl) runs out. Nobody owns the count, so a worker that
/// crashes never counts down: give the wait a timeout.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let latch = client.count_down_latch("import:2031");
/// latch.try_set_count(3).await?;
/// // In each of three workers:
/// latch.count_down().await?;
/// # latch.count_down().await?;
/// # latch.count_down().await?;
/// // Wherever the result is needed:
/// latch.wait().timeout(Duration::from_secs(600)).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Any call gives [`Conflict`](crate::ErrorKind::Conflict) if the name is in use by a lock or other
/// data, and [`Unavailable`](crate::ErrorKind::Unavailable) if the server does not answer. A change
/// that too few [`replicas`](crate::ClientBuilder::replicas) acknowledge gives
/// [`NotReplicated`](crate::ErrorKind::NotReplicated): it has taken effect, but a failover can undo it.
#[derive(Clone)]
pub struct CountDownLatch {
    latch: Arc<Latch>,
    ttl: Duration,
}

impl CountDownLatch {
    pub(crate) fn new(latch: Latch) -> Self {
        Self { latch: Arc::new(latch), ttl: DEFAULT_TTL }
    }

    /// How long a count that this handle sets lasts, finished or not: 100 ms to 30 days. The
    /// default is 24 hours.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Sets the count unless the latch is running, and says whether it did. Of several callers
    /// that race, one gets `true`. A count of zero finishes the latch at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a count over 2^53 or a `ttl` out of range.
    pub async fn try_set_count(&self, count: u64) -> Result<bool> {
        self.latch.try_set(count, self.ttl).await
    }

    /// Takes one from the count, and at zero wakes every waiter. On a finished latch it does nothing.
    ///
    /// However often the request is re-sent, and however late it arrives, it counts once at most,
    /// and never against a later use of the name.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the latch is unset. After
    /// [`Unavailable`](crate::ErrorKind::Unavailable) it may or may not have counted, and calling
    /// again is a second count-down, unless the error [`is_retryable`](crate::Error::is_retryable).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it may or may not have counted.
    pub async fn count_down(&self) -> Result<()> {
        self.latch.count_down().await
    }

    /// Makes the latch unset, and says whether it was set. Its waiters get
    /// [`Deleted`](crate::ErrorKind::Deleted), unless it had reached zero.
    pub async fn delete(&self) -> Result<bool> {
        self.latch.delete().await
    }

    /// The count: `Some(0)` for a finished latch, and `None` for one that is unset.
    pub async fn count(&self) -> Result<Option<u64>> {
        Ok(self.latch.read().await?.count)
    }

    /// Waits until the count is zero, even if the latch is set again before the waiter hears of it.
    /// A wait for an unset latch goes on until it has been set and has finished.
    ///
    /// # Errors
    ///
    /// - [`Busy`](crate::ErrorKind::Busy) when the [`timeout`](Waiting::timeout) runs out.
    /// - [`Lost`](crate::ErrorKind::Lost) if the latch was running and expired, or its key was removed.
    /// - [`Deleted`](crate::ErrorKind::Deleted) after a [`delete`](Self::delete).
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) when the server is unreachable at the
    ///   timeout, or for the client's [`outage_limit`](crate::ClientBuilder::outage_limit).
    ///
    /// # Cancel safety
    ///
    /// Drop it at any point: waiting does not change the count.
    pub fn wait(&self) -> Waiting {
        let latch = self.latch.clone();
        Waiting::new(|timeout| latch.wait(timeout))
    }
}

impl fmt::Debug for CountDownLatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountDownLatch")
            .field("latch", &format_args!("{}", self.latch.identity()))
            .field("ttl", &self.ttl)
            .finish()
    }
}
