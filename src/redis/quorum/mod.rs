//! A lock that is held on a majority of independent nodes. `docs/redlock.md` gives the reasoning.
//!
//! The files that decide are free of I/O, so that the exhaustive check can run them as they are.

mod claim;
mod health;
mod known_process;
mod lock;
mod node;
mod node_status;
mod nodes;
pub(super) mod operation;
pub(super) mod protocol;
mod request;
mod retries;
pub(super) mod roster;
pub(super) mod round;
mod shared;
pub(super) mod tally;

pub(super) use self::node_status::node_status;
pub(crate) use self::{
    lock::Red,
    nodes::{Nodes, same_server},
};
