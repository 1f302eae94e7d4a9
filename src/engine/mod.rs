//! What every synchronizer shares: the door, waiting, leases and holds, renewal and release. It knows
//! no Redis type and no particular synchronizer.
//!
//! A *claim* is one attempt at a lock. A *lease* is a claim that the server granted. A *hold* is
//! one guard's share of a lease: re-entry and local hand-off are several holds on one lease.
//!
//! # Invariants
//!
//! - **Whatever the server may know of has an owner whose drop releases it:** an `Attempt`, then a
//!   `Hold`, then a `Release`. Each is made before the last one lets go. So no future needs to run to
//!   its end, and that is all there is to cancel safety.
//! - **A hold ends here before it ends on the server.** Its validity counts from before the request was
//!   sent, less a margin for drift. `is_held` reads the clock, so a late timer cannot prolong it.
//! - **A lost hold never comes back.** The clock is read under the lease's mutex, and a renewal that is
//!   answered after the end changes nothing.
//! - **The registry lists every claim until its release has been counted.** So a close finds one or the
//!   other, and returns only when the server has been told.
//! - **No waker is woken or dropped under a mutex,** since that can drop a task and its guards.
//!   Mutexes are taken in this order: a lease's state, the local queues, the registry.
//! - **A forked child touches none of this.** Its claims are the parent's, and a mutex may be locked for
//!   good. Calls check at the door, and each drop checks for itself.

mod acquire;
mod attempt;
mod background;
mod blocking;
mod contend;
mod detach;
mod door;
mod execute;
mod follower;
mod group;
mod hold;
mod hold_table;
mod inspect;
mod kind;
mod lease;
mod lease_state;
mod local_queue;
mod local_waiters;
mod min_hold;
mod multi;
mod named_lock;
mod poller;
mod reentry;
mod registry;
mod release;
mod renewal;
mod renewal_queue;
#[cfg(test)]
mod tests;
mod timers;
mod wait;
mod wanted;

pub(crate) use self::{
    acquire::{Acquisition, Holds, SCOPED_WORK, acquire},
    background::{Engine, forked},
    blocking::block_on,
    door::Retries,
    follower::Follower,
    hold::Hold,
    kind::Kind,
    multi::arrange,
    named_lock::{LockSet, NamedLock, OnHold},
    poller::Observed,
    reentry::OwnedLeases,
    wait::{Reachability, Wait},
};
