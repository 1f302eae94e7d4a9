//! How long a client's tasks may pass one lease among themselves.

use std::time::Duration;

use super::scripted::{LEASE, Rig, TICK};
use crate::{
    env,
    values::{Options, RUN_HOLDS},
};

#[tokio::test(start_paused = true)]
async fn a_run_ends_when_it_has_used_its_tokens() {
    let mut rig = Rig::new();
    let mut hold = rig.hold("a", Options::default()).await;
    let first = hold.token().unwrap();
    let mut waiters = (0..=RUN_HOLDS)
        .map(|_| rig.request("a", Options::default()))
        .collect::<Vec<_>>()
        .into_iter();
    env::sleep(TICK).await;

    for (run, waiter) in (1..=RUN_HOLDS).zip(&mut waiters) {
        drop(hold);
        hold = waiter.await.unwrap().unwrap();
        assert_eq!(hold.token(), Some(first.plus(run)));
    }
    assert!(rig.call_within(TICK).await.is_none());
    drop(hold);

    assert_eq!(rig.release().await.confirm().tokens_used, RUN_HOLDS);
    rig.acquire().await.grant(LEASE);
    assert!(waiters.next().unwrap().await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_after_ten_milliseconds() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options::default()).await;
    let [second, third] = [(); 2].map(|()| rig.request("a", Options::default()));

    env::sleep(Duration::from_millis(9)).await;
    drop(hold);
    let hold = second.await.unwrap().unwrap();
    env::sleep(TICK).await;
    drop(hold);

    // The next task asks only after the release, or it would queue behind its own client.
    let release = rig.release().await;
    assert!(rig.call_within(TICK).await.is_none() && !third.is_finished());
    assert_eq!(release.confirm().tokens_used, 1);
    rig.acquire().await.grant(LEASE);
    assert!(third.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_token_is_never_ahead_of_the_time_since_the_grant() {
    let mut rig = Rig::new();
    let (granted, hold) = (env::now(), rig.hold("a", Options::default()).await);
    let waiter = rig.request("a", Options::default());
    tokio::task::yield_now().await;

    drop(hold);
    waiter.await.unwrap().unwrap();

    assert!(env::since(granted) >= Duration::from_micros(1));
}
