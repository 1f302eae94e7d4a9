//! A drop at each stage, and the release that it must or must not send.

use futures::{FutureExt, future::pending};

use super::scripted::{LEASE, Rig, TICK, acquire, only};
use crate::{
    engine::OwnedLeases,
    env,
    store::{Answer, MinHold},
    values::Options,
};

#[tokio::test(start_paused = true)]
async fn before_the_request_was_sent_nothing_is_released() {
    let mut rig = Rig::new();
    assert!(acquire(rig.mutex("a"), Options::default(), None).now_or_never().is_none());

    // It comes out of the store's backlog only after its caller has gone.
    let Some(unsent) = rig.call_within(TICK).now_or_never().flatten() else { panic!("no acquire") };
    drop(unsent);

    rig.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_on_its_way_is_released_in_doubt() {
    let mut rig = Rig::new();
    let request = rig.request("a", Options::default());
    let mut call = rig.acquire().await;
    call.request.may_run = true;

    request.abort();

    let args = rig.release().await.confirm();
    assert!(args.in_doubt && args.min_hold == MinHold::Waived);
    rig.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn a_place_in_the_queue_is_given_up_and_the_next_task_asks() {
    let mut rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.request("a", Options::default()));
    rig.acquire().await.answer(Answer::Queued(pending().boxed()));
    assert!(rig.call_within(TICK).await.is_none());

    first.abort();

    assert!(!rig.release().await.confirm().in_doubt);
    rig.acquire().await.grant(LEASE);
    assert!(second.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_handed_to_a_task_as_it_went_is_passed_on() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options::default()).await;
    let [second, third] = [(); 2].map(|()| rig.request("a", Options::default()));
    env::sleep(TICK).await;

    drop(hold);
    second.abort();

    drop(third.await.unwrap().unwrap());
    assert_eq!(rig.release().await.confirm().tokens_used, 2);
    rig.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn a_re_entry_is_counted_out_again() {
    let (mut rig, mut owner) = (Rig::new(), OwnedLeases::default());
    let lock = rig.mutex("a");
    let outer = acquire(lock.clone(), Options::default(), Some(&mut owner));
    let (outer, ()) = tokio::join!(biased; outer, async { rig.acquire().await.grant(LEASE) });
    let outer = only(outer.unwrap());

    let options = Options { min_hold: Some(LEASE), ..Options::default() };
    assert!(acquire(lock, options, Some(&mut owner)).now_or_never().is_none());

    let (entered, left) = (rig.renewal().await.update, rig.renewal().await.update);
    assert_eq!((entered.holds, entered.min_hold), (2, Some(LEASE)));
    assert_eq!((left.holds, left.min_hold), (1, None));
    assert!(left.revision > entered.revision && outer.is_held());
}

#[tokio::test(start_paused = true)]
async fn an_unlock_goes_on_in_the_background_until_it_is_confirmed() {
    let mut rig = Rig::new();
    let hold = rig.hold("a", Options { min_hold: Some(LEASE), ..Options::default() }).await;

    assert!(hold.unlock().now_or_never().is_none());

    for _ in 0..10 {
        drop(rig.release().await);
    }
    assert_eq!(rig.release().await.confirm().min_hold, MinHold::Honoured);
    rig.assert_silent().await;
}
