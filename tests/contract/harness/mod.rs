//! What a scenario is given: a deployment, and clients of one kind of lock.

mod child;
mod locks;
mod memory;
mod site;

use redbaton::{Guard, Lock};
use redbaton_testkit::within;

pub use self::{
    child::Child,
    locks::{Kind, Timing},
    site::{Peer, Site, Topology},
};

pub use crate::shared::{NEVER, SHORT, await_waiters, failure, is_busy, queue};

/// Runs a scenario on a runtime of one thread, or plays a [`Child`] that the scenario started.
pub fn run(test: &'static str, kind: Kind, topology: Topology, scenario: impl AsyncFnOnce(&Site)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(topology == Topology::Paused).build().unwrap();
    match child::orders() {
        Some(orders) => runtime.block_on(child::carry_out(&orders, kind)),
        None => {
            let site = Site::start(test, kind, topology);
            runtime.block_on(within("the scenario ends", scenario(&site)));
        }
    }
}

/// Takes a lock that must be free, or about to be.
pub async fn take(lock: &Lock) -> Guard {
    lock.lock().await.unwrap()
}
