//! Clients of the last release and of the current code share servers, as in a rolling deploy.
//!
//! Each scenario is written for two versions, `first` and `second`, and is compiled both ways round.

#![cfg(test)]
#![allow(clippy::duplicate_mod, reason = "the same source is compiled for each version")]

mod captured;
mod eviction;
mod site;
mod upgrade;

#[path = "version"]
mod old {
    pub use redbaton_old::*;
    mod clients;
    pub use clients::*;
}

#[path = "version"]
mod new {
    pub use redbaton_new::*;
    mod clients;
    pub use clients::*;
}

#[path = "scenarios"]
mod old_first {
    use crate::{new as second, old as first};
    mod large;
    mod locks;
    mod sharing;
    mod signals;
    mod tickets;
}

#[path = "scenarios"]
mod new_first {
    use crate::{new as first, old as second};
    mod large;
    mod locks;
    mod sharing;
    mod signals;
    mod tickets;
}
