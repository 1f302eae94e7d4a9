//! The condition variable.

use std::sync::Arc;

use super::{FairLock, Lock, Mutex, ReentrantLock, guard::Guard, waiting::Waiting};
use crate::{
    engine,
    values::error::{Error, Result},
};

/// Lets the holder of an exclusive lock sleep until another process changes what the lock protects.
/// From [`Mutex::condition`] and its kin.
///
/// No notification is lost between the release and the sleep. A wait can also end with no
/// notification, and another holder may come first after one, so always test in a loop:
///
/// ```
/// # async fn queue_is_empty() -> bool { false }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let lock = client.mutex("queue");
/// let not_empty = lock.condition("not-empty");
/// let mut guard = lock.lock().await?;
/// while queue_is_empty().await {
///     guard = not_empty.wait(guard).await?;
/// }
/// # Ok(()) }
/// ```
///
/// A process can die between its change and its notification, and a failover can lose a notification
/// unless the client waits for [`replicas`](crate::ClientBuilder::replicas). Where that matters,
/// give the wait a timeout, then lock and test again.
#[derive(Clone, Debug)]
pub struct Condition {
    lock: Lock,
    name: Arc<str>,
}

impl Condition {
    /// Releases the lock, sleeps until a notification, and takes the lock again.
    ///
    /// The new guard has a new token, and the same lease, limits, label and
    /// [`Owner`](crate::Owner) as the grant that was released. A [`timeout`](Waiting::timeout)
    /// covers both the sleep and taking the lock.
    ///
    /// # Errors
    ///
    /// After any error the guard is gone, and its hold with it.
    ///
    /// - [`Busy`](crate::ErrorKind::Busy) when the timeout runs out.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for a guard of another lock, one that is
    ///   not exclusive, or one whose owner holds the lock twice.
    /// - [`Lost`](crate::ErrorKind::Lost) if the hold had ended before the wait.
    /// - Otherwise as for a [`Request`](crate::Request).
    ///
    /// # Cancel safety
    ///
    /// Drop it at any point: the lock is released, and no other waiter misses a notification.
    pub fn wait(&self, guard: Guard) -> Waiting<Guard> {
        let this = self.clone();
        Waiting::new(|timeout| async move {
            this.checked()?.wait(guard.0, timeout).await.map(Guard::new).map_err(Error::after_work)
        })
    }

    /// Wakes everyone who is waiting, in every process. It is not kept for later waiters.
    ///
    /// Make the change under the lock, and call this before or after the release.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server does not answer, or
    /// [`NotReplicated`](crate::ErrorKind::NotReplicated) if the client asks for replicas and they
    /// do not. Calling again does no harm.
    pub async fn notify_all(&self) -> Result<()> {
        self.checked()?.notify_all().await
    }

    fn checked(&self) -> Result<engine::Condition<'_>> {
        engine::Condition::new(&self.lock.0, &self.name)
    }
}

impl Lock {
    /// This lock's condition of this name. Only a mutex and a reentrant, fair or write lock have
    /// conditions: using another's gives [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub fn condition(&self, name: impl AsRef<str>) -> Condition {
        Condition { lock: self.clone(), name: name.as_ref().into() }
    }
}

macro_rules! with_conditions {
    ($($front:ty),*) => {$(
        impl $front {
            /// This lock's condition of this name. A lock can have any number of them.
            pub fn condition(&self, name: impl AsRef<str>) -> Condition {
                self.lock.condition(name)
            }
        }
    )*};
}

with_conditions!(Mutex, ReentrantLock, FairLock);
