//! One poller for all the waiters of a value.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use futures::{
    FutureExt,
    future::{pending, ready},
};

use super::scripted::{LEASE, Rig};
use crate::{
    engine::poller::{Observe, Observed},
    env,
};

#[tokio::test(start_paused = true)]
async fn a_slow_waiter_gets_the_first_value_read_for_it_and_then_the_latest() {
    let rig = Rig::new();
    let identity = rig.mutex("a").as_slice()[0].identity().clone();
    let counter = Arc::new(AtomicU32::new(0));
    let reads = || counter.load(Ordering::SeqCst);
    // Its value is the number of earlier reads.
    let shared = counter.clone();
    let observe: Observe<u32> = Arc::new(move || {
        let value = shared.fetch_add(1, Ordering::SeqCst);
        ready(Ok(Observed { value, hint: pending().boxed() })).boxed()
    });
    let background = &rig.handles.engine.background;
    let mut early = background.subscribe(&identity, &observe);
    env::sleep(LEASE + LEASE / 100).await;
    let (mut late, reads_before) = (background.subscribe(&identity, &observe), reads());
    env::sleep(LEASE + LEASE / 100).await;

    assert_eq!(early.next().await.outcome.unwrap(), 0);
    assert_eq!(late.next().await.outcome.unwrap(), reads_before);
    assert_eq!(early.next().await.outcome.unwrap(), reads() - 1);

    drop((early, late));
    let last = reads();
    env::sleep(LEASE).await;
    assert_eq!(reads(), last);
}
