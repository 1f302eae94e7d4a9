//! A task that waits behind another of its client, at first with no timer of its own.

use std::time::Duration;

use futures::FutureExt;

use super::scripted::{LEASE, Rig, TICK, acquire, only};
use crate::{
    engine::release::WITHDRAWAL_GRACE,
    env,
    values::{ErrorKind, Options},
};

#[tokio::test(start_paused = true)]
async fn its_timeout_is_on_time_whenever_it_began_and_however_far_off_that_is() {
    let mut rig = Rig::new();
    let _hold = rig.hold("a", Options { lease: Some(100 * LEASE), ..Options::default() }).await;
    for millis in [1, 299, 601, 1999, 2001, 2700, 9000] {
        let timeout = Duration::from_millis(millis);
        let options =
            Options { timeout: Some(timeout), lease: Some(100 * LEASE), ..Options::default() };
        let start = env::now();

        let outcome = env::timeout(LEASE, rig.request("a", options)).await;

        assert_eq!(outcome.unwrap().unwrap().err().unwrap().kind(), ErrorKind::Busy);
        assert_eq!(env::since(start), timeout);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_or_a_close_ends_it_at_once() {
    for (is_drain, age) in [(true, 1), (true, 1000), (false, 1), (false, 1000)] {
        let mut rig = Rig::new();
        let _hold = rig.hold("a", Options::default()).await;
        let waiter = rig.request("a", Options::default());
        env::sleep(age * TICK).await;
        let (start, engine) = (env::now(), rig.handles.engine.clone());

        tokio::spawn(async move {
            if is_drain { engine.drain(LEASE).await } else { engine.close().await }
        });

        let outcome = env::timeout(LEASE, waiter).await;
        assert_eq!(outcome.unwrap().unwrap().err().unwrap().kind(), ErrorKind::Closed);
        // It lets the close's release go first, which nobody answers here.
        assert_eq!(env::since(start), if is_drain { Duration::ZERO } else { WITHDRAWAL_GRACE });
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_woken_in_the_task_that_it_has_moved_to() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options::default()).await;
    let mut request = Box::pin(acquire(rig.mutex("a"), Options::default(), None));
    assert!((&mut request).now_or_never().is_none());
    let moved = tokio::spawn(request);
    env::sleep(TICK).await;

    drop(hold);

    assert!(only(env::timeout(TICK, moved).await.unwrap().unwrap().unwrap()).is_held());
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_it_never_took_passes_to_the_next() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options::default()).await;
    let first = hold.token().unwrap();
    let mut unpolled = Box::pin(acquire(rig.mutex("a"), Options::default(), None));
    assert!((&mut unpolled).now_or_never().is_none());
    let next = rig.request("a", Options::default());
    env::sleep(TICK).await;
    drop(hold);
    env::sleep(TICK).await;
    assert!(!next.is_finished());

    drop(unpolled);

    let hold = env::timeout(TICK, next).await.unwrap().unwrap().unwrap();
    assert_eq!(hold.token(), Some(first.plus(2)));
}
