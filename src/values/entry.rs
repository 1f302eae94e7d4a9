//! One synchronizer in a listing.

use std::time::Duration;

use fieldwork::Fieldwork;

use super::status::Status;

/// A synchronizer that was in use when a [`Listing`](crate::Listing) reached it.
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct Entry {
    /// The name, as its users spell it.
    pub(crate) name: String,
    /// What it is.
    #[field(copy)]
    pub(crate) kind: EntryKind,
    /// Its holders and waiters. A latch has no holders, and one waiter for each client that has
    /// waited for it within the [`waiter_timeout`](crate::ClientBuilder::waiter_timeout).
    pub(crate) status: Status,
    /// A latch's count, or the permits that a rate limiter has. It is `None` for other kinds, and for a
    /// latch that is awaited but unset.
    pub(crate) count: Option<u64>,
    /// How much longer a job counts as done: with keys, the one that is remembered longest.
    #[field(copy)]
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
