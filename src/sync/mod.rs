//! The public synchronizers, one module each.
//!
//! A lock is a thin front on the engine, and carries the documentation. A latch, condition, election,
//! job or rate limiter also has its scripts and its logic here, and calls them through a `NamedRecord`.
//!
//! A handle does no I/O and cannot fail, so bad input is reported by the first call. An error that
//! comes after the caller's work began is marked `after_work`, so that no retry loop repeats that work.

/// Gives a front the methods that every lock has, and its conversion to [`Lock`].
macro_rules! inspection {
    ($front:ty) => {
        impl $front {
            /// Who holds it and who waits, as [`Lock::status`](crate::Lock::status) describes.
            pub async fn status(&self) -> $crate::Result<$crate::Status> {
                self.lock.status().await
            }

            /// Evicts every holder, as [`Lock::force_unlock`](crate::Lock::force_unlock) describes.
            pub async fn force_unlock(&self) -> $crate::Result<Vec<$crate::Holder>> {
                self.lock.force_unlock().await
            }

            /// Evicts one holder, as [`Lock::evict`](crate::Lock::evict) describes.
            pub async fn evict(&self, holder: &$crate::Holder) -> $crate::Result<bool> {
                self.lock.evict(holder).await
            }
        }
    };
}

/// Lets a front, or a reference to it, stand wherever a [`Lock`] is wanted.
macro_rules! into_lock {
    ($front:ty) => {
        impl From<$front> for $crate::Lock {
            fn from(front: $front) -> Self {
                front.lock
            }
        }

        impl From<&$front> for $crate::Lock {
            fn from(front: &$front) -> Self {
                front.lock.clone()
            }
        }
    };
}

/// Makes a front, which has a field `lock`, a lock with `lock()` and `try_lock()`.
macro_rules! plain_lock {
    ($front:ty) => {
        impl $front {
            /// Waits for the lock. [`Request`](crate::Request) has the options, the errors and what
            /// cancelling does.
            pub fn lock(&self) -> $crate::Request<'static> {
                self.lock.lock()
            }

            /// Takes the lock if it is free, and gives `None` if it is busy. With a
            /// [`timeout`](crate::Request::timeout) it waits that long first.
            pub fn try_lock(&self) -> $crate::Request<'static, Option<$crate::Guard>> {
                self.lock.try_lock()
            }
        }

        inspection!($front);
        into_lock!($front);
    };
}

/// Makes a newtype around a [`Guard`](crate::Guard), which derives `Deref` and `Into`, a guard in its own right.
macro_rules! guard_wrapper {
    ($wrapper:ident) => {
        impl $wrapper {
            /// Releases it, as [`Guard::unlock`](crate::Guard::unlock) describes.
            pub async fn unlock(self) -> $crate::Result<()> {
                self.0.unlock().await
            }

            /// Releases it, as [`Guard::unlock_blocking`](crate::Guard::unlock_blocking) describes.
            pub fn unlock_blocking(self) -> $crate::Result<()> {
                self.0.unlock_blocking()
            }
        }

        impl std::borrow::Borrow<$crate::Guard> for $wrapper {
            fn borrow(&self) -> &$crate::Guard {
                &self.0
            }
        }

        impl $crate::sync::request::Wrap for $wrapper {
            fn wrap(guard: $crate::Guard) -> Self {
                Self(guard)
            }
        }
    };
}

mod blocking;
mod condition;
mod deferred;
mod describe;
mod election;
mod fair;
mod guard;
mod latch;
mod listing;
mod lock;
mod multi;
mod mutex;
mod named_record;
mod once;
mod owner;
mod rate_limiter;
mod rate_queue;
mod read_write;
mod red;
#[cfg(feature = "redisson")]
mod redisson;
mod reentrant;
mod request;
mod run;
mod semaphore;
mod simple;
mod waiting;

#[cfg(feature = "redisson")]
pub use self::redisson::RedissonLock;
pub use self::{
    blocking::block_on,
    condition::Condition,
    election::{Election, Leaders, Leadership},
    fair::FairLock,
    guard::Guard,
    latch::CountDownLatch,
    listing::Listing,
    lock::Lock,
    multi::MultiLock,
    mutex::Mutex,
    once::{Job, Once, Outcome, Turn},
    owner::Owner,
    rate_limiter::{Admission, RateLimiter},
    read_write::{ReadWriteLock, UpgradableGuard, WriteGuard},
    red::RedLock,
    reentrant::ReentrantLock,
    request::Request,
    run::Run,
    semaphore::{Permit, Semaphore},
    simple::SimpleLock,
    waiting::Waiting,
};
pub(crate) use self::{
    describe::describe, listing::prefixes_of, named_record::NamedRecord, rate_queue::RateQueues,
};
