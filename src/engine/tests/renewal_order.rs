//! Which lease is renewed first when the store falls behind.

use super::scripted::{LEASE, RenewCall, Rig, TICK};
use crate::{
    engine::{Hold, renewal_queue::WINDOW},
    env,
    values::Options,
};

/// As many unanswered renewals as the shard `a` has room for, and one more lease that is due.
struct Backlog {
    _holds: Vec<Hold>,
    in_flight: Vec<RenewCall>,
}

async fn backlog(rig: &mut Rig) -> Backlog {
    let (mut holds, mut in_flight) = (Vec::new(), Vec::new());
    for number in 0..=WINDOW {
        holds.push(rig.hold(&format!("a{number}"), Options::default()).await);
    }
    for _ in 0..WINDOW {
        in_flight.push(rig.renewal().await);
    }
    assert!(rig.call_within(TICK).await.is_none());
    Backlog { _holds: holds, in_flight }
}

fn short(divisor: u32) -> Options {
    Options { lease: Some(LEASE / divisor), ..Options::default() }
}

#[tokio::test(start_paused = true)]
async fn the_lease_that_ends_first_overtakes_those_that_were_due_before_it() {
    let mut rig = Rig::new();
    let mut backlog = backlog(&mut rig).await;
    let _sooner = rig.hold("a sooner", short(3)).await;
    let _soonest = rig.hold("a soonest", short(4)).await;
    env::sleep(LEASE / 8).await;

    for expected in ["a soonest", "a sooner", &format!("a{WINDOW}")] {
        backlog.in_flight.swap_remove(0).confirm();
        let next = rig.renewal().await;
        assert_eq!(&*next.name, expected);
        assert!(rig.call_within(TICK).await.is_none());
        backlog.in_flight.push(next);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_on_one_shard_holds_up_no_other() {
    let mut rig = Rig::new();
    let _backlog = backlog(&mut rig).await;
    let (start, _hold) = (env::now(), rig.hold("b", short(10)).await);

    assert_eq!(&*rig.renewal().await.name, "b");

    assert_eq!(env::since(start), LEASE / 30);
}
