//! A lock that is held on a majority of independent nodes. `docs/redlock.md` is the user's side.
//!
//! # Invariants
//!
//! 1. **A hold is valid only while a majority of the servers has it.** Any two majorities share a
//!    server, which has one holder at a time. Validity counts from before the request was made.
//! 2. **A server counts once.** The scripts grant an id once and count a renewal's serial once, so
//!    a second address of the same server adds nothing, even where `INFO` is refused.
//! 3. **A process that may have forgotten a holder does not vote.** That is one which has been up
//!    for less than `max_lease`, unless a majority is as young and none of it is known to have
//!    restarted. An uptime that cannot be read counts as zero. It may renew sooner, once every
//!    round that had its predecessor's vote has ended or must ask its voters again.
//! 4. **A token is on a majority before it is handed out,** so the next majority has a node that
//!    votes above it. A node that has just started has no tokens, so the client stays above any
//!    that it could have had.
//! 5. **A round that does not win is undone wherever it may have arrived.** Each round has an id of
//!    its own. A node has one call in flight, so a release follows its acquire; if that went
//!    unanswered, the release leaves a tombstone for it.
//! 6. **A node that is down, frozen or refusing costs bounded memory.** Queued requests are dropped
//!    when their round ends, a refused vote needs no release, and a missed release is kept only
//!    until the node has expired the hold by itself.
//!
//! # Files
//!
//! A `claim` makes a `round`, and `nodes` queues each `operation` as a `broadcast` at every `node`.
//! That node's `caller` sends it, and the `tally` decides on the replies. `known_process`, `roster`
//! and `roster_exchange` find restarts. `operation`, `protocol`, `roster`, `round` and `tally` do no
//! I/O and read no clock, so that the exhaustive check can run them as they are.

mod broadcast;
mod caller;
mod claim;
mod health;
mod known_process;
mod lock;
mod node;
mod node_status;
mod nodes;
pub(super) mod operation;
pub(super) mod protocol;
mod retries;
pub(super) mod roster;
mod roster_exchange;
pub(super) mod round;
pub(super) mod tally;

pub(crate) use self::node_status::node_status;
pub(crate) use self::{
    lock::Red,
    nodes::{Nodes, same_server},
};
