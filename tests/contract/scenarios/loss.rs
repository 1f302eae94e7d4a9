//! Renewal keeps a hold; when it cannot, the holder knows first, and for good.

use std::{
    future::pending,
    thread,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::join_all};
use redbaton::{ErrorKind, Owner};
use redbaton_testkit::{Direction, Proxy, eventually};
use tokio::time::{sleep, sleep_until, timeout};

use crate::harness::{Child, Kind, NEVER, SHORT, Site, Timing, failure, is_busy, queue, take};

pub async fn a_hold_outlives_three_leases_of_a_blocked_runtime(site: &Site) {
    let (a, b) = (site.peer(Timing::BRISK).await, site.peer(Timing::PATIENT).await);
    let guard = take(&a.lock).await;

    thread::sleep(3 * SHORT);

    assert!(guard.is_held());
    assert!(is_busy(&b.lock).await);
    guard.unlock().await.unwrap();
}

pub async fn a_hold_survives_a_failed_renewal(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let lease = 3 * SHORT;
    let guard = a.lock.lock().lease(lease).await.unwrap();

    a.route.each(Proxy::refuse);
    // The check that follows a subscription may have been answered, and not yet counted.
    let refused = Instant::now();
    sleep_until((guard.valid_until() - lease / 2).into()).await;
    let first_deadline = guard.valid_until();
    assert!(first_deadline < refused + lease, "no later renewal can have got through");
    a.route.each(Proxy::heal);

    sleep_until((first_deadline + SHORT / 4).into()).await;
    assert!(guard.is_held());
    assert!(is_busy(&b.lock).await);
}

pub async fn a_holder_that_is_cut_off_knows_first_and_for_good(site: &Site) {
    let (a, b) = (site.peer(Timing::BRISK).await, site.peer(Timing::BRISK).await);
    let mut owner = Owner::new();
    let old = a.lock.lock().owner(&mut owner).await.unwrap();
    let lost = tokio::spawn(old.lost());

    a.route.each(|proxy| proxy.silence(Direction::Both));
    let (work, new) = tokio::join!(old.run(pending::<()>()), async {
        let new = take(&b.lock).await;
        assert!(!old.is_held());
        new
    });
    assert_eq!(failure(work), ErrorKind::Lost);
    lost.await.unwrap();

    // The renewals that were under way arrive now.
    a.route.each(Proxy::heal);
    eventually("A's requests have arrived", async || a.route.total(Proxy::held_requests) == 0)
        .await;
    assert_eq!(failure(a.lock.lock().owner(&mut owner).await), ErrorKind::Lost);
    assert!(!old.is_held());
    assert_eq!(failure(old.unlock().await), ErrorKind::Lost);
    new.unlock().await.unwrap();
}

pub async fn a_late_release_is_lost_and_spares_the_next_holder(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let old = a.lock.lock().fixed_lease(SHORT).await.unwrap();
    let new = take(&b.lock).await;
    assert!(!old.is_held());

    assert_eq!(failure(old.unlock().await), ErrorKind::Lost);

    assert!(is_busy(&a.lock).await);
    new.unlock().await.unwrap();
}

pub async fn a_renewal_that_races_a_release_is_no_loss(site: &Site) {
    const HOLDS: u32 = 300;
    // A quorum sends every request to every node, and singly to one that may be a proxy. With all at
    // once, the leases would run out behind them on a busy machine.
    let at_once = if site.kind == Kind::Red { HOLDS / 4 } else { HOLDS };
    let lease = 3 * SHORT;
    let a = site.peer(Timing { lease, ..Timing::PATIENT }).await;

    // The releases are spread across the time at which the holds are first renewed.
    #[expect(clippy::async_yields_async, reason = "the alarms must not ring, so are not awaited")]
    let race = async |index: u32| {
        let guard = take(&a.numbered(index as usize)).await;
        let renewal = guard.lease_end() - lease * 2 / 3;
        let offset = Duration::from_millis(150) * (index % at_once) / at_once;
        sleep_until((renewal - Duration::from_millis(50) + offset).into()).await;
        let lost = guard.lost();
        guard.unlock().await.unwrap();
        lost
    };
    let mut alarms = Vec::new();
    for first in (0..HOLDS).step_by(at_once as usize) {
        alarms.extend(join_all((first..first + at_once).map(&race)).await);
    }

    sleep(SHORT / 2).await;
    assert_eq!(alarms.into_iter().filter_map(FutureExt::now_or_never).count(), 0);
}

pub async fn a_renewal_that_a_release_overtakes_is_no_loss(site: &Site) {
    let lease = 3 * SHORT;
    let a = site.peer(Timing { lease, ..Timing::PATIENT }).await;
    let guard = take(&a.lock).await;
    let (lost, first_deadline) = (guard.lost(), guard.lease_end());
    eventually("it is renewed", async || guard.lease_end() > first_deadline + SHORT / 2).await;

    // Renewal has its own connection, on which the next one is still travelling at the release.
    a.route.each(|proxy| proxy.delay(Direction::Requests, SHORT / 2));
    sleep_until((guard.lease_end() - lease * 2 / 3 + SHORT / 8).into()).await;
    a.route.each(Proxy::heal);
    guard.unlock().await.unwrap();

    assert!(timeout(SHORT, lost).await.is_err());
}

pub async fn a_forced_unlock_reaches_the_holder(site: &Site) {
    let (a, b) = (site.peer(Timing::BRISK).await, site.peer(Timing::PATIENT).await);
    let old = take(&a.lock).await;
    assert_eq!(b.lock.status().await.unwrap().holders().len(), site.kind.members());

    // A multi-lock that has lost one member frees the others itself, and may be the quicker.
    assert!((1..=site.kind.members()).contains(&b.lock.force_unlock().await.unwrap().len()));

    let new = take(&b.lock).await;
    old.lost().await;
    assert_eq!(failure(old.unlock().await), ErrorKind::Lost);
    new.unlock().await.unwrap();
}

pub async fn a_frozen_holder_wakes_to_find_itself_replaced(site: &Site) {
    let a = Child::spawn(site, Timing::BRISK);
    let stale_token = a.await_hold();
    a.process.freeze();

    let b = site.peer(Timing::PATIENT).await;
    let guard = take(&b.lock).await;
    if site.kind.has_tokens() {
        assert!(stale_token.unwrap() < site.token(&guard).unwrap(), "a store would accept A");
    }

    a.process.thaw();
    a.expect_loss();
    guard.unlock().await.unwrap();
}

pub async fn a_release_that_fails_after_the_work_is_not_retryable(site: &Site) {
    let a = site.peer(Timing { outage_limit: SHORT / 10, ..Timing::PATIENT }).await;
    let guard = take(&a.lock).await;
    a.route.each(Proxy::refuse);

    assert!(!guard.extend(SHORT).await.unwrap_err().is_retryable());
    assert!(!guard.unlock().await.unwrap_err().is_retryable());
    assert!(a.lock.lock().await.unwrap_err().is_retryable());
    a.route.each(Proxy::heal);
}

pub async fn a_hold_needs_no_new_connection_to_be_renewed(site: &Site) {
    // A renewal that takes a quarter of the lease gives up its connection, and would need a new one.
    let a = site.peer(Timing { lease: 3 * SHORT, ..Timing::BRISK }).await;
    let b = site.peer(Timing::PATIENT).await;
    a.warm_up().await;
    a.route.each(|proxy| proxy.turn_away("ERR max number of clients reached"));

    let guard = take(&a.lock).await;
    sleep_until((guard.valid_until() + SHORT / 8).into()).await;

    assert!(guard.is_held());
    assert!(is_busy(&b.lock).await);
}

pub async fn a_lock_that_was_waited_for_gets_its_whole_lease(site: &Site) {
    // The offer alone would be renewed only long after this test has given up.
    let a = site.peer(Timing::PATIENT).await;
    let b = site.peer(Timing { waiter_timeout: NEVER / 4, ..Timing::PATIENT }).await;
    // In the first round a new subscription has the hold checked, which confirms it too.
    for _ in 0..2 {
        let first = take(&a.lock).await;
        let waiter = queue(&a.lock, b.lock.lock()).await;
        first.unlock().await.unwrap();

        let guard = waiter.await.unwrap().unwrap();

        let is_confirmed = async || guard.valid_until() > Instant::now() + NEVER / 2;
        eventually("the hand-off is confirmed", is_confirmed).await;
        guard.unlock().await.unwrap();
    }
}

pub async fn a_release_that_could_not_connect_still_reports_a_loss(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let old = take(&a.lock).await;
    eventually("no request is on its way", async || a.route.total(Proxy::held_requests) == 0).await;
    a.route.each(Proxy::refuse);
    for master in site.masters() {
        if site.kind == Kind::Red {
            // The marker stays. Without it, a node that has no run id would be kept out.
            for key in master.keys() {
                master.run(&["DEL", &key]);
            }
        } else {
            master.run(&["FLUSHALL"]);
        }
    }
    let new = take(&b.lock).await;
    sleep(SHORT / 20).await;

    let (released, ()) = tokio::join!(old.unlock(), async {
        sleep(SHORT / 20).await;
        a.route.each(Proxy::heal);
    });

    assert_eq!(failure(released), ErrorKind::Lost);
    new.unlock().await.unwrap();
}
