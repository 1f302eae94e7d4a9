//! The lock that readers share.

use super::{guard::Guard, lock::Lock, request::Request};
use crate::{
    engine::{Holds, Kind, LockSet, NamedLock},
    values::{Error, Mode, Result},
};

/// A lock that readers share and a writer holds alone. From
/// [`Client::read_write_lock`](crate::Client::read_write_lock).
///
/// Everyone enters in order of arrival, so neither side can starve the other, and readers that are
/// next in line enter together. Each reader has its own lease. The write side excludes a
/// [`Mutex`](crate::Mutex) of the same name.
///
/// A task that reads twice deadlocks if a writer queues in between, unless it passes an
/// [`owner`](Request::owner). An owner may read again past a waiting writer, and read while it
/// writes. If it asks to write while it only reads, it gets
/// [`WouldDeadlock`](crate::ErrorKind::WouldDeadlock) at once: a reader that may need to write takes
/// an [`upgradable_read`](Self::upgradable_read).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let prices = client.read_write_lock("prices");
/// let writing = prices.write().await?;
/// let reading = writing.downgrade().await?;
/// reading.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ReadWriteLock {
    /// The write side.
    lock: Lock,
    reader: Lock,
    upgradable: LockSet,
}

/// A held write lock. It derefs to [`Guard`].
#[derive(Debug, derive_more::Deref, derive_more::Into)]
#[must_use = "dropping a guard releases the lock"]
pub struct WriteGuard(Guard);

/// A read hold that can [`upgrade`](Self::upgrade) to writing. It derefs to [`Guard`].
#[derive(Debug, derive_more::Deref, derive_more::Into)]
#[must_use = "dropping a guard releases the lock"]
pub struct UpgradableGuard(Guard);

impl ReadWriteLock {
    pub(crate) fn new(writer: NamedLock) -> Self {
        let reader = NamedLock { kind: Kind::Read, mode: Mode::Shared, ..writer.clone() };
        let upgradable =
            NamedLock { kind: Kind::Upgradable, mode: Mode::Upgradable, ..writer.clone() };
        Self {
            lock: Lock::new(writer),
            reader: Lock::new(reader),
            upgradable: LockSet::One(upgradable),
        }
    }

    /// Waits to read. [`Request`] has the options, the errors and what cancelling does.
    pub fn read(&self) -> Request<'static> {
        self.reader.lock()
    }

    /// Reads if no writer holds the lock or waits for it, and gives `None` otherwise.
    pub fn try_read(&self) -> Request<'static, Option<Guard>> {
        self.reader.try_lock()
    }

    /// Waits to read with the right to write later. It shares the lock with plain readers, and
    /// excludes writers and other upgradable readers.
    pub fn upgradable_read(&self) -> Request<'static, UpgradableGuard> {
        Request::waiting(Ok(self.upgradable.clone()))
    }

    /// Takes an upgradable read if that needs no wait, and gives `None` otherwise.
    pub fn try_upgradable_read(&self) -> Request<'static, Option<UpgradableGuard>> {
        Request::trying(Ok(self.upgradable.clone()))
    }

    /// Waits to write. [`Request`] has the options, the errors and what cancelling does.
    pub fn write(&self) -> Request<'static, WriteGuard> {
        Request::waiting(Ok(self.lock.0.clone()))
    }

    /// Writes if the lock is free, and gives `None` otherwise.
    pub fn try_write(&self) -> Request<'static, Option<WriteGuard>> {
        Request::trying(Ok(self.lock.0.clone()))
    }

    /// The read side as a [`Lock`].
    pub fn reader(&self) -> Lock {
        self.reader.clone()
    }

    /// The upgradable read as a [`Lock`]: it excludes writers and its own kind, but not readers.
    pub fn upgradable_reader(&self) -> Lock {
        Lock(self.upgradable.clone())
    }

    /// The write side as a [`Lock`].
    pub fn writer(&self) -> Lock {
        self.lock.clone()
    }
}

inspection!(ReadWriteLock);

impl WriteGuard {
    /// Turns this into a read hold, with no writer in between. Readers that are next in line enter,
    /// even during a [`min_hold`](Request::min_hold).
    ///
    /// If the owner holds the write lock twice, only this hold changes: the lock stays exclusive
    /// until the other write guard is released or downgraded too.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the hold had ended, and
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server did not confirm.
    ///
    /// # Cancel safety
    ///
    /// After an error, or if the future is dropped, the hold is released.
    pub async fn downgrade(mut self) -> Result<Guard> {
        for hold in self.0.0.as_mut_slice() {
            hold.downgrade(Mode::Shared).await.map_err(Error::after_work)?;
        }
        Ok(self.0)
    }
}

impl UpgradableGuard {
    /// Waits for the other readers to leave, and gives a write hold with a fresh token. Meanwhile no
    /// new reader enters, and no writer comes first, so what you have read is still true.
    ///
    /// The read hold stays whatever happens: after a timeout, after the request is dropped, and after
    /// the write hold ends. Release both guards to free the lock.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// # let is_stale = || true;
    /// let reading = client.read_write_lock("prices").upgradable_read().await?;
    /// if is_stale() {
    ///     let writing = reading.upgrade().await?;
    ///     println!("refreshing with the token {:?}", writing.token());
    ///     writing.unlock().await?;
    /// }
    /// reading.unlock().await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for any [`Request`], and [`Lost`](crate::ErrorKind::Lost) if the read hold has ended. It
    /// takes no [`owner`](Request::owner).
    pub fn upgrade(&self) -> Request<'static, WriteGuard> {
        Request::waiting(self.write_lock())
    }

    /// Upgrades if there is no other reader, and gives `None` otherwise.
    pub fn try_upgrade(&self) -> Request<'static, Option<WriteGuard>> {
        Request::trying(self.write_lock())
    }

    fn write_lock(&self) -> Result<LockSet> {
        let hold = self.0.sole_hold("be upgraded")?;
        let store = hold.upgrades().ok_or_else(|| Error::invalid("the read is not upgradable"))?;
        Ok(LockSet::One(hold.engine.exclusive(store, Kind::Upgrade)))
    }
}

/// For an upgradable read that was [resumed](crate::Client::resume), or taken through a [`Lock`]. Any
/// other guard is given back.
impl TryFrom<Guard> for UpgradableGuard {
    type Error = Guard;

    fn try_from(guard: Guard) -> Result<Self, Guard> {
        let is_upgradable = matches!(&guard.0, Holds::One(hold) if hold.mode == Mode::Upgradable);
        if is_upgradable { Ok(Self(guard)) } else { Err(guard) }
    }
}

guard_wrapper!(UpgradableGuard);
guard_wrapper!(WriteGuard);
