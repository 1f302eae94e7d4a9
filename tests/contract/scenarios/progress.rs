//! No live waiter starves or loses its place, and the dead cost a bounded time.

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use redbaton_testkit::{Direction, Proxy};
use tokio::time::{Instant, sleep, timeout};

use crate::harness::{Child, Kind, SHORT, Site, Timing, await_waiters, take};

const BEATING: Timing = Timing { waiter_timeout: SHORT, ..Timing::PATIENT };

pub async fn a_waiter_gets_in_without_its_wake_up(site: &Site) {
    let (a, b) = (site.peer(BEATING).await, site.peer(BEATING).await);
    let guard = take(&a.lock).await;
    let mut waiter = tokio::spawn(b.lock.lock());
    assert!(timeout(SHORT / 2, &mut waiter).await.is_err());

    // The wake-up reaches the proxy, and goes no further.
    b.route.each(|proxy| proxy.silence(Direction::Replies));
    guard.unlock().await.unwrap();
    b.route.total(Proxy::cut_subscribers);
    b.route.each(Proxy::heal);

    assert!(waiter.await.unwrap().unwrap().is_held());
}

pub async fn one_client_waits_on_many_names(site: &Site) {
    // A plain lock's waiters each poll, and a quorum's each ask every node. The in-process server is so
    // slow in a debug build that a burst could hold up the check of the master past a hold's trust.
    let is_slow = matches!(site.kind, Kind::Simple | Kind::Red) || site.is_in_process();
    let names = if is_slow { 100 } else { 2000 };
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let guards = try_join_all((0..names).map(|name| a.numbered(name).lock())).await.unwrap();
    let mut waiters = try_join_all((0..names).map(|name| b.numbered(name).lock()));
    assert!(timeout(SHORT / 2, &mut waiters).await.is_err());

    let (released, granted) =
        tokio::join!(try_join_all(guards.into_iter().map(|guard| guard.unlock())), waiters);

    released.unwrap();
    assert_eq!(granted.unwrap().iter().filter(|guard| guard.is_held()).count(), names);
    // One for each runtime. A subscription has one, and on Cluster another for the slot map, each
    // to a node that it picks at random.
    // One more is for `WAIT`, or for a quorum's own runtime.
    let most = 3 + 2 * site.kind.subscriptions();
    b.route.each(|proxy| assert!(proxy.open_connections() <= most, "{proxy:?}"));
}

pub async fn a_killed_holder_costs_one_lease(site: &Site) {
    let a = Child::spawn(site, Timing::BRISK);
    a.await_hold();
    let b = site.peer(Timing::PATIENT).await;
    let mut waiter = tokio::spawn(b.lock.lock());
    assert!(timeout(SHORT / 2, &mut waiter).await.is_err());

    a.process.kill();
    let killed = Instant::now();

    assert!(waiter.await.unwrap().unwrap().is_held());
    assert!(killed.elapsed() < 3 * SHORT, "took {:?}", killed.elapsed());
}

pub async fn waiters_keep_their_places_through_a_long_wait(site: &Site) {
    let a = site.peer(BEATING).await;
    let waiters = join_all((0..3).map(|_| site.peer(BEATING))).await;
    let guard = take(&a.lock).await;
    let order = Mutex::new(Vec::new());

    let wait = join_all(waiters.iter().enumerate().map(async |(place, peer)| {
        await_waiters(&a.lock, place).await;
        let _guard = take(&peer.lock).await;
        order.lock().push(place);
    }));
    tokio::join!(wait, async {
        await_waiters(&a.lock, 3).await;
        sleep(3 * SHORT).await;
        assert!(order.lock().is_empty());
        guard.unlock().await.unwrap();
    });

    assert_eq!(*order.lock(), [0, 1, 2]);
}

pub async fn ten_dead_waiters_cost_one_waiter_timeout(site: &Site) {
    let (a, b) = (site.peer(BEATING).await, site.peer(BEATING).await);
    let guard = take(&a.lock).await;
    let doomed: Vec<_> = (0..10).map(|_| Child::spawn(site, BEATING)).collect();
    await_waiters(&a.lock, 10).await;
    let waiter = tokio::spawn(b.lock.lock());
    await_waiters(&a.lock, 11).await;

    doomed.iter().for_each(|child| child.process.kill());
    guard.unlock().await.unwrap();
    let released = Instant::now();

    assert!(waiter.await.unwrap().unwrap().is_held());
    assert!(released.elapsed() < 3 * SHORT, "took {:?}", released.elapsed());
}
