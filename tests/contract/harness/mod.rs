//! What a scenario is given: a deployment, and clients of one kind of lock.

mod child;
mod locks;
mod memory;
mod site;

use std::time::Duration;

use redbaton::{Error, ErrorKind, Guard, Lock};
use redbaton_testkit::{eventually, within};

pub use self::{
    child::Child,
    locks::{Kind, Timing},
    site::{Peer, Site, Topology},
};

/// Longer than any test, so that whatever is set to it cannot be why a test ends.
pub const NEVER: Duration = Duration::from_secs(3600);

/// A lease, heartbeat timeout or wait that a test sits out, yet that a busy machine can keep up with.
pub const SHORT: Duration = Duration::from_secs(2);

/// Runs a scenario on a runtime of one thread, or plays a [`Child`] that the scenario started.
pub fn run(test: &'static str, kind: Kind, topology: Topology, scenario: impl AsyncFnOnce(&Site)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(topology == Topology::Paused).build().unwrap();
    match child::Orders::received() {
        Some(orders) => runtime.block_on(orders.carry_out(kind)),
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

pub async fn is_busy(lock: &Lock) -> bool {
    match lock.try_lock().await.unwrap() {
        Some(guard) => guard.unlock().await.map(|()| false).unwrap(),
        None => true,
    }
}

pub async fn await_waiters(lock: &Lock, count: usize) {
    let queued = async || lock.status().await.unwrap().waiters().len() == count;
    eventually("the waiters have queued", queued).await;
}

#[track_caller]
pub fn failure<T>(result: Result<T, Error>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}
