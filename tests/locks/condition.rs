use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{join, join_all},
};
use redbaton::{ErrorKind, Owner};

use crate::common::*;

/// Two clients take turns. Neither polls, so one lost notification would stop them for good.
async fn no_notification_is_lost(url: &str) {
    const TURNS: usize = 200;
    let turn = AtomicUsize::new(0);
    let play = async |parity| {
        let lock = connect(url).await.mutex("table");
        let changed = lock.condition("changed");
        for _ in 0..TURNS {
            let mut guard = lock.lock().await.unwrap();
            while turn.load(SeqCst) % 2 != parity {
                guard = changed.wait(guard).await.unwrap();
            }
            turn.fetch_add(1, SeqCst);
            changed.notify_all().await.unwrap();
            guard.unlock().await.unwrap();
        }
    };
    join(play(0), play(1)).await;
    assert_eq!(turn.into_inner(), 2 * TURNS);
}

on_topologies!(no_notification_is_lost: Server; Sentinel, Cluster);

#[timed_test]
async fn a_notification_wakes_every_waiter_under_a_new_token() {
    let Pair { a, b, server: _server } = pair().await;
    let mut waiters = Vec::new();
    for client in [&a, &b, &a, &b] {
        // Each gets the lock only once the one before has begun to wait.
        let lock = client.fair_lock("table");
        let guard = lock.lock().await.unwrap();
        waiters.push(tokio::spawn(async move {
            let before = guard.token();
            assert!(lock.condition("changed").wait(guard).await.unwrap().token() > before);
        }));
    }
    let guard = a.mutex("table").lock().await.unwrap();
    a.mutex("table").condition("changed").notify_all().await.unwrap();
    guard.unlock().await.unwrap();
    join_all(waiters).await.into_iter().for_each(Result::unwrap);
}

#[timed_test]
async fn earlier_notifications_and_other_conditions_wake_nobody() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, theirs) = (a.mutex("table"), b.mutex("table"));
    lock.condition("changed").notify_all().await.unwrap();
    let guard = lock.lock().await.unwrap();
    let waiter = tokio::spawn(lock.condition("changed").wait(guard).timeout(SHORT));
    theirs.lock().await.unwrap().unlock().await.unwrap();
    theirs.condition("other").notify_all().await.unwrap();
    b.mutex("other").condition("changed").notify_all().await.unwrap();

    assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Busy);
    assert!(!is_busy(theirs).await);
}

#[timed_test]
async fn the_owner_can_re_enter_after_a_wait() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("table"), Owner::new());
    let waiter = tokio::spawn(lock.condition("changed").wait(lock.lock(&mut owner).await.unwrap()));
    b.mutex("table").lock().await.unwrap().unlock().await.unwrap();
    b.mutex("table").condition("changed").notify_all().await.unwrap();

    let outer = waiter.await.unwrap().unwrap();
    assert_eq!(lock.lock(&mut owner).await.unwrap().token(), outer.token());
}

#[timed_test]
async fn a_wait_that_is_dropped_before_it_has_released_frees_the_lock() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let lock = a.mutex("table");
    let await_free = async || {
        eventually("the lock is free", async || !is_busy(b.mutex("table")).await).await;
    };

    drop(lock.condition("changed").wait(lock.lock().await.unwrap()));
    await_free().await;

    // With no reply to its first request, the wait cannot get as far as the release.
    let guard = lock.lock().await.unwrap();
    proxy.silence(Direction::Replies);
    let mut wait = lock.condition("changed").wait(guard);
    assert!((&mut wait).now_or_never().is_none());
    assert!(is_busy(b.mutex("table")).await);
    drop(wait);
    proxy.heal();
    await_free().await;
}

#[timed_test]
async fn a_wait_that_is_dropped_while_it_sleeps_leaves_the_notification_to_the_others() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.fair_lock("table");
    let dropped = tokio::spawn(lock.condition("changed").wait(lock.lock().await.unwrap()));
    let kept = tokio::spawn(lock.condition("changed").wait(lock.lock().await.unwrap()));
    let guard = b.fair_lock("table").lock().await.unwrap();

    dropped.abort();
    assert!(dropped.await.unwrap_err().is_cancelled());
    b.fair_lock("table").condition("changed").notify_all().await.unwrap();
    guard.unlock().await.unwrap();

    kept.await.unwrap().unwrap().unlock().await.unwrap();
    assert!(!is_busy(b.fair_lock("table")).await);
}

#[timed_test]
async fn a_wait_that_is_dropped_while_it_takes_the_lock_again_leaves_the_queue() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, theirs) = (a.mutex("table"), b.mutex("table"));
    let waiter = tokio::spawn(lock.condition("changed").wait(lock.lock().await.unwrap()));
    let guard = theirs.lock().await.unwrap();
    theirs.condition("changed").notify_all().await.unwrap();
    await_waiters(&theirs, 1).await;

    waiter.abort();

    await_waiters(&theirs, 0).await;
    guard.unlock().await.unwrap();
    assert!(!is_busy(theirs).await);
}

#[timed_test]
async fn a_wait_that_could_never_end_is_refused() {
    let (_server, client) = solo(patient).await;
    let (lock, mut owner) = (client.reentrant_lock("table"), Owner::new());
    let wait = |guard| lock.condition("changed").wait(guard).timeout(Duration::MAX);

    assert_invalid(wait(client.mutex("other").lock().await.unwrap()).await, "another lock");
    let reading = client.read_write_lock("table").read().await.unwrap();
    assert_invalid(wait(reading).await, "not exclusive");
    let outer = lock.lock(&mut owner).await.unwrap();
    assert_invalid(wait(lock.lock(&mut owner).await.unwrap()).await, "twice");
    assert!(outer.is_held());

    let reader = client.read_write_lock("table").reader();
    assert_invalid(reader.condition("changed").notify_all().await, "needs a mutex");
    assert_invalid(lock.condition("").notify_all().await, "empty");
}

#[timed_test]
async fn a_waiter_whose_hold_the_server_had_lost_does_not_sleep_through_a_notification() {
    let Proxied { server, proxy, a, b } = proxied_and_quiet().await;
    a.mutex("x").lock().await.unwrap().unlock().await.unwrap();
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["DEL", "redbaton:{x}"]);
    b.mutex("x").lock().await.unwrap().unlock().await.unwrap();
    b.mutex("x").condition("changed").notify_all().await.unwrap();

    // Only a release names the queue.
    proxy.lose_reply_to("redbaton:{x}:queue");

    assert_eq!(failure(a.mutex("x").condition("changed").wait(guard).await), ErrorKind::Lost);
}
