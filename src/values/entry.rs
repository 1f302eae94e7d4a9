//! One synchronizer in a listing.

use std::time::Duration;

use super::status::Status;

/// A synchronizer that was in use when a [`Listing`](crate::Listing) reached it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) kind: EntryKind,
    pub(crate) status: Status,
    pub(crate) count: Option<u64>,
    pub(crate) done_for: Option<Duration>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EntryKind {
    /// A mutex, or a reentrant, fair or read-write lock. The server does not tell them apart.
    Lock,
    /// A [`Semaphore`](crate::Semaphore).
    Semaphore,
    /// A [`CountDownLatch`](crate::CountDownLatch).
    Latch,
    /// A [`RedLock`](crate::RedLock) as this one node has it, which may not be the majority's view.
    RedLock,
    /// An [`Election`](crate::Election). Its holder is the leader, and its waiters are the candidates.
    Election,
    /// A [`RateLimiter`](crate::RateLimiter) that was used lately.
    RateLimiter,
    /// A [`Once`](crate::Once) that is done. Until then it shows as the lock that it runs under.
    Once,
}

impl Entry {
    /// The name, as its users spell it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is.
    pub fn kind(&self) -> EntryKind {
        self.kind
    }

    /// Its holders and waiters. A latch has no holders, and one waiter for each client that has
    /// waited for it within the [`waiter_timeout`](crate::ClientBuilder::waiter_timeout).
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// A latch's count, or the permits that a rate limiter has. It is `None` for other kinds, and for a
    /// latch that is awaited but unset.
    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// How much longer a job counts as done: with keys, the one that is remembered longest.
    pub fn done_for(&self) -> Option<Duration> {
        self.done_for
    }
}
