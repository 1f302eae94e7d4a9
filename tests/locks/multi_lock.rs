//! All members or none.

use std::time::Instant;

use futures::future::join_all;
use redbaton::{ErrorKind, Lock, MultiLock};
use tokio::{task::yield_now, time::sleep};

use crate::common::*;

#[timed_test]
async fn members_may_be_of_any_kind_on_any_server() {
    let (here, there) = (pair().await, pair().await);
    let members = |here: &redbaton::Client, there: &redbaton::Client| -> [Lock; 5] {
        [
            here.mutex("x").into(),
            there.fair_lock("x").into(),
            here.read_write_lock("y").writer(),
            there.semaphore("z", 1).into(),
            here.simple_lock("plain").into(),
        ]
    };
    let guard = MultiLock::new(members(&here.a, &there.a)).lock().await.unwrap();
    assert_eq!(join_all(members(&here.b, &there.b).map(is_busy)).await, [true; 5]);

    guard.unlock().await.unwrap();

    assert_eq!(join_all(members(&here.b, &there.b).map(is_busy)).await, [false; 5]);
}

#[timed_test]
async fn each_member_has_its_own_token() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.multi_lock(["y", "x"]).lock().await.unwrap();
    for name in ["x", "y"] {
        let status = b.mutex(name).status().await.unwrap();
        assert_eq!(guard.token_for(name).unwrap(), status.holders()[0].token().unwrap());
    }
    assert_eq!((guard.token(), guard.token_for("z")), (None, None));
}

#[timed_test]
async fn a_repeated_member_counts_once() {
    let Pair { a, b, server: _server } = pair().await;
    let repeats: [Lock; 4] = [
        a.read_write_lock("x").reader(),
        a.mutex("x").into(),
        a.fair_lock("x").into(),
        b.mutex("x").into(),
    ];
    let guard = MultiLock::new(repeats).lock().await.unwrap();

    assert!(is_busy(b.read_write_lock("x").reader()).await);
    assert_eq!(b.mutex("x").status().await.unwrap().holders()[0].hold_count(), 1);
    guard.unlock().await.unwrap();
}

#[timed_test]
async fn opposite_orders_do_not_deadlock() {
    let Pair { a, b, server: _server } = pair().await;
    let room = Occupancy::default();
    let locks = [a.multi_lock(["x", "y"]), b.multi_lock(["y", "x"]), b.multi_lock(["z", "y"])];
    join_all(locks.map(async |lock| {
        for _ in 0..50 {
            let _guard = lock.lock().await.unwrap();
            let _inside = room.enter();
            yield_now().await;
        }
    }))
    .await;
    assert_eq!((room.peak(), room.entries()), (1, 150));
}

#[timed_test]
async fn single_member_traffic_cannot_starve_it() {
    let Pair { a, b, server: _server } = pair().await;
    let traffic = join_all(["x", "x", "y", "y"].map(async |name| {
        loop {
            let _guard = b.fair_lock(name).lock().await.unwrap();
            sleep(SHORT / 200).await;
        }
    }));
    let multi = async {
        for name in ["x", "y"] {
            await_waiters(a.fair_lock(name), 1).await;
        }
        a.multi_lock(["x", "y"]).lock().await
    };
    tokio::select! {
        _ = traffic => unreachable!(),
        guard = multi => assert!(guard.unwrap().is_held()),
    }
}

#[timed_test]
async fn a_try_a_timeout_or_a_cancellation_gives_back_what_it_took() {
    let Pair { a, b, server: _server } = pair().await;
    let _blocker = b.mutex("y").lock().await.unwrap();
    let multi = a.multi_lock(["x", "y", "z"]);
    let others_come_free = async || {
        b.multi_lock(["x", "z"]).lock().await.unwrap().unlock().await.unwrap();
    };

    assert!(multi.try_lock().await.unwrap().is_none());
    others_come_free().await;

    assert_eq!(failure(multi.lock().timeout(SHORT).await), ErrorKind::Busy);
    others_come_free().await;

    await_waiters(b.mutex("y"), 0).await;
    let waiter = queue(b.mutex("y"), multi.lock()).await;
    assert!(is_busy(b.mutex("x")).await);
    waiter.abort();
    others_come_free().await;
}

#[timed_test]
async fn one_timeout_covers_every_member() {
    let Pair { a, b, server: _server } = pair().await;
    // Each comes free within the timeout of the one before, but the last not within the whole.
    let _first = b.mutex("x").lock().max_hold(SHORT * 3 / 2).await.unwrap();
    let _second = b.mutex("y").lock().max_hold(SHORT * 3).await.unwrap();

    let start = Instant::now();
    let outcome = a.multi_lock(["x", "y"]).lock().timeout(2 * SHORT).await;

    assert_eq!(failure(outcome), ErrorKind::Busy);
    assert!(start.elapsed() >= 2 * SHORT);
}

#[timed_test]
async fn a_member_is_renewed_during_the_wait_for_the_rest() {
    let Pair { a, b, server: _server } = pair().await;
    let blocker = b.mutex("y").lock().await.unwrap();
    let waiter = queue(b.mutex("y"), a.multi_lock(["x", "y"]).lock().fixed_lease(SHORT)).await;
    let token = b.mutex("x").status().await.unwrap().holders()[0].token();

    sleep(SHORT * 3 / 2).await;
    blocker.unlock().await.unwrap();

    let guard = waiter.await.unwrap().unwrap();
    assert_eq!(guard.token_for("x"), token);
    guard.lost().await;
}

#[timed_test]
async fn a_thousand_free_members_take_a_few_requests() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let lock = a.multi_lock((0..1000).map(|name| name.to_string()));

    let guard = lock.lock().await.unwrap();
    assert_eq!(server.keys().len(), 1000);
    guard.unlock().await.unwrap();

    assert!(proxy.requests() < 100, "{:?}", proxy.commands());
}

#[timed_test]
async fn of_two_tries_at_once_one_wins() {
    // Each client is near one server and far from the other, so each gets to one member first.
    let servers = [Server::start(), Server::start()];
    let far = servers.each_ref().map(Proxy::start);
    far.iter().for_each(|proxy| proxy.delay(Direction::Both, SHORT / 200));
    let multi = async |x: &str, y: &str| {
        MultiLock::new([connect(x).await.fair_lock("x"), connect(y).await.fair_lock("y")])
    };
    let a = multi(&servers[0].url(), &far[1].url()).await;
    let b = multi(&far[0].url(), &servers[1].url()).await;

    for _ in 0..10 {
        let (first, second) = tokio::try_join!(a.try_lock(), b.try_lock()).unwrap();

        assert_ne!(first.is_some(), second.is_some());
        first.or(second).unwrap().unlock().await.unwrap();
    }
}
