//! When a hold ends.

use super::scripted::{LEASE, Rig, TICK};
use crate::{env, store::Validity, values::Options};

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_ends_at_its_deadline_with_no_call() {
    let mut rig = Rig::new();
    let start = env::now();
    let hold = rig.hold("a", Options { fixed_lease: Some(LEASE), ..Options::default() }).await;
    let deadline = hold.valid_until();
    assert_eq!(deadline, start + LEASE * 49 / 50);

    env::sleep_until(deadline - TICK).await;
    assert!(hold.is_held());
    hold.lost().await;

    assert_eq!(env::now(), deadline);
    assert!(!hold.is_held());
    drop(hold);
    rig.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_each_time_that_a_third_has_passed() {
    let mut rig = Rig::new();
    let (start, hold) = (env::now(), rig.hold("a", Options::default()).await);
    for count in 1..10 {
        let renewal = rig.renewal().await;
        assert_eq!((env::since(start), renewal.update.lease), (count * LEASE / 3, LEASE));
        renewal.confirm();
    }
    assert!(hold.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_comes_after_the_deadline_revives_nothing() {
    let mut rig = Rig::new();
    let (start, hold) = (env::now(), rig.hold("a", Options::default()).await);
    let renewal = rig.renewal().await;

    hold.lost().await;
    assert_eq!(env::since(start), LEASE);
    renewal.confirm();

    // The server may have the renewed lease, which would hold up everyone else.
    rig.release().await.confirm();
    rig.assert_silent().await;
    assert!(!hold.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_fails_is_tried_again_and_a_refusal_is_final() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options::default()).await;
    for _ in 0..10 {
        drop(rig.renewal().await);
    }
    assert!(hold.is_held());

    rig.renewal().await.reply.send(Validity::Lost).unwrap();
    let refused = env::now();
    hold.lost().await;

    assert_eq!(env::now(), refused);
}

#[tokio::test(start_paused = true)]
async fn a_maximum_hold_ends_a_renewed_lease_and_releases_it() {
    let mut rig = Rig::new();
    let start = env::now();
    let hold = rig.hold("a", Options { max_hold: Some(LEASE / 2), ..Options::default() }).await;
    rig.renewal().await.confirm();

    rig.release().await.confirm();

    assert_eq!(env::since(start), LEASE / 2);
    assert!(!hold.is_held());
}
