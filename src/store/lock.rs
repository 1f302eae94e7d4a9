//! The ability to hold: a lock in a store, and the claims on it.

use std::{
    any::Any,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;

use super::{doubt::InFlight, execute::Executor, identity::Identity, trust::Trust};
use crate::{
    env::Instant,
    values::{ClaimId, Error, Holder, Mode, Pause, Result, Status, Terms, Token},
};

/// One named lock in one store.
pub(crate) trait LockStore: Any + Send + Sync {
    fn identity(&self) -> &Identity;

    /// Refuses terms that this kind of lock cannot honour. No I/O.
    fn check(&self, terms: &Terms) -> Result<()>;

    /// For a lock that has no queue, how often a waiter asks when it hears of no release.
    fn poll_interval(&self) -> Option<Duration> {
        None
    }

    /// A claim under an id that was never used.
    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim>;

    fn status(&self) -> BoxFuture<'_, Result<Status>>;

    /// Removes this holder from an earlier status and no other. Says whether it was still there.
    /// Without its token, it also removes one that has since been handed the same grant locally.
    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>>;

    /// The pause of the lock's master, if it is in one.
    fn pause(&self) -> BoxFuture<'_, Result<Option<Pause>>> {
        Box::pin(async { Ok(None) })
    }

    /// Says how many of this client's tasks wait behind its own claim, and the longest of their waits.
    fn report_local_waiters(&self, _count: usize, _longest: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// An acquire's error as this kind of lock reports it.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

/// One attempt at a lock, from the first request until its release.
pub(crate) trait Claim: Any + Send + Sync {
    fn store(&self) -> &dyn LockStore;

    fn terms(&self) -> &Terms;

    /// Where its renewals go, or `None` while that is unknown. No I/O.
    fn shard(&self) -> Option<Shard>;

    /// `now` was read just before, which spares the claim a reading of its own.
    fn acquire(
        self: Arc<Self>,
        ask: Ask,
        request: InFlight,
        now: Instant,
    ) -> BoxFuture<'static, Result<Answer>>;

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>>;

    /// Ends the claim, held or queued.
    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>>;

    /// Comes before a granted claim's release, so that no renewal that is under way puts the hold back
    /// after it. Says whether one may have asked for that already.
    fn stop_restoring(&self) -> bool {
        false
    }

    /// Names the keeper of a granted claim, which hears of a suspicion even if that came first.
    fn watch(&self, watcher: Weak<dyn Watcher>);

    /// If this is an upgradable read that was granted, the lock that grants writes beside it.
    fn upgrades(&self) -> Option<Arc<dyn LockStore>> {
        None
    }

    /// The claim as one that can guard its holder's commands, if it is.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    /// The claim as one that a hold can move to and from, if it is.
    fn transferable(&self) -> Option<&dyn Transferable> {
        None
    }
}

pub(crate) trait Transferable: Sync {
    fn id(&self) -> ClaimId;

    /// A claim that belongs to no client, and whose acquire takes this claim's grant over with so much
    /// of its minimum hold. It gives `Lost` if the grant has ended.
    fn unowned_successor(&self, terms: Arc<Terms>, min_hold: MinHold) -> Arc<dyn Claim>;
}

pub(crate) trait Watcher: Send + Sync {
    /// There is reason to think that the server no longer has the claim.
    fn recheck(self: Arc<Self>);
}

/// A part of a store that can fall silent by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shard(u64);

impl Shard {
    pub fn of(address: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(address))
    }
}

/// What an acquire does when the lock is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ask {
    Wait,
    Try,
}

pub(crate) enum Answer {
    Granted(Grant),
    /// The claim has a place in the server's queue, which it keeps while the future lives.
    Queued(BoxFuture<'static, Wake>),
    /// The claim is spent. The future resolves when a new one is worth trying.
    Busy(BoxFuture<'static, ()>),
}

/// How a wait in the queue ended.
pub(crate) enum Wake {
    Granted(Grant),
    AskAgain,
    Failed(Error),
}

#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub token: Option<Token>,
    pub valid_until: Instant,
    /// How much longer it outlasts a release, if it has inherited a minimum hold.
    pub min_hold_left: Option<Duration>,
    /// `None` where no failover is guarded against.
    pub trust: Option<Trust>,
}

/// What a renewal tells the server about a lease.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Update {
    pub token: Option<Token>,
    /// The least time that the lease should have left. Zero only checks that it stands.
    pub lease: Duration,
    /// How much longer the grant must outlast a release or a crash.
    pub min_hold: Option<Duration>,
    pub holds: u32,
    /// How many times the lock was handed on locally, each time using a token.
    pub tokens_used: u32,
    /// Rises with each change of `holds`, so that a late update can be told from a new one.
    pub revision: u64,
    /// The lesser mode that the grant must change to: shared, or fewer permits.
    pub downgrade: Option<Mode>,
    /// What the holds need now, for a server that has forgotten.
    pub mode: Option<Mode>,
    /// Until when the hold is relied on, and until when its lease lasts.
    pub valid_until: Option<Instant>,
    pub lease_end: Option<Instant>,
    /// Whether a caller waits to rely on `lease`.
    pub is_extension: bool,
    /// How long to wait for the reply.
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) enum Validity {
    Until(Instant),
    /// Until then, as far as it is trusted.
    Trusted {
        until: Instant,
        trust: Trust,
        /// Whether this master is new to the hold, so that what the last one promised no longer counts.
        has_moved: bool,
    },
    Lost,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReleaseArgs {
    /// How many times the lock was handed on locally, each time using a token.
    pub tokens_used: u32,
    pub min_hold: MinHold,
    /// Whether an acquire may still be on its way, and must find the claim ended.
    pub in_doubt: bool,
    /// When an earlier attempt was sent that may have released it, though no answer came.
    pub unanswered_since: Option<Instant>,
}

/// How much of the minimum hold that the server has on record is binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MinHold {
    /// None: no caller saw the grant, or none was asked for.
    #[default]
    Waived,
    Honoured,
    /// A request that asked for more was given up.
    AtMost(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Released {
    Yes,
    /// The claim had expired, or the server had lost it.
    Absent,
    Forced,
}

/// Until when a lease can be relied on, if the server set it to `left` on a request sent at `sent`.
///
/// The margin covers clocks that run at different rates, and the rounding of both to milliseconds.
pub(crate) fn valid_until(sent: Instant, left: Duration) -> Instant {
    sent + left.saturating_sub(left / 100 + Duration::from_millis(3))
}
