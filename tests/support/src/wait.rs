//! Waiting on observed state.

use std::{
    future::IntoFuture,
    thread,
    time::{Duration, Instant},
};

/// How long any wait lasts before it fails the test. Only a hang should come near it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds: `eventually("B queues", async || waiters().await == 1).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    within(what, async {
        while !condition().await {
            tokio::time::sleep(pause(start)).await;
        }
    })
    .await;
}

/// [`eventually`], for code outside a runtime.
#[track_caller]
pub fn eventually_blocking(what: &str, mut condition: impl FnMut() -> bool) {
    await_some(what, || condition().then_some(()));
}

/// Blocks until `find` has found something.
#[track_caller]
pub fn await_some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(pause(start));
    }
}

/// Awaits `future`, and fails the test rather than hang.
pub async fn within<F: IntoFuture>(what: &str, future: F) -> F::Output {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Short waits end promptly, and long ones cost little.
fn pause(start: Instant) -> Duration {
    (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(50))
}
