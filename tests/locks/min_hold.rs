//! A lock that stays taken for a while, so that a quick job runs once.

use std::time::Instant;

use futures::FutureExt;
use futures::future::join_all;
use redbaton::{Client, Guard, Lock, Owner, Quorum};

use crate::common::*;

fn every_lock(client: &Client) -> [Lock; 5] {
    [
        client.mutex("mutex").into(),
        client.fair_lock("fair").into(),
        client.read_write_lock("write").writer(),
        client.semaphore("semaphore", 1).into(),
        client.multi_lock(["x", "y"]).into(),
    ]
}

#[timed_test]
async fn it_outlasts_an_unlock_and_then_ends() {
    let Pair { a, b, server: _server } = pair().await;
    join_all(every_lock(&a).into_iter().zip(every_lock(&b)).map(async |(own, other)| {
        let start = Instant::now();
        own.lock().min_hold(SHORT).await.unwrap().unlock().await.unwrap();
        let _next = other.lock().await.unwrap();
        assert!(start.elapsed() >= SHORT - SHORT / 100, "{other:?}");
    }))
    .await;
}

#[timed_test]
async fn it_outlasts_a_drop_and_a_close_even_against_its_own_client() {
    let Pair { a, b, server: _server } = pair().await;
    drop(a.mutex("dropped").lock().min_hold(NEVER).await.unwrap());
    let _guard = a.mutex("closed").lock().min_hold(NEVER).await.unwrap();
    assert!(is_busy(a.mutex("dropped")).await);

    a.close().await.unwrap();

    assert!(is_busy(b.mutex("dropped")).await && is_busy(b.mutex("closed")).await);
}

#[timed_test]
async fn it_outlasts_the_lease_of_a_crashed_holder() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let lock = a.mutex("x");
    let start = Instant::now();
    let _guard = lock.lock().lease(SHORT).min_hold(2 * SHORT).await.unwrap();
    proxy.refuse();

    let _next = b.mutex("x").lock().await.unwrap();

    assert!(start.elapsed() >= 2 * SHORT - SHORT / 100);
}

#[timed_test]
async fn it_applies_after_a_wait_and_on_re_entry() {
    let Pair { a, b, server: _server } = pair().await;
    let first = a.mutex("waited").lock().await.unwrap();
    let waiter = queue(a.mutex("waited"), b.mutex("waited").lock().min_hold(NEVER)).await;
    first.unlock().await.unwrap();
    waiter.await.unwrap().unwrap().unlock().await.unwrap();
    assert!(is_busy(a.mutex("waited")).await);

    let (lock, mut owner) = (a.reentrant_lock("nested"), Owner::new());
    let outer = lock.lock(&mut owner).await.unwrap();
    lock.lock(&mut owner).min_hold(NEVER).await.unwrap().unlock().await.unwrap();
    outer.unlock().await.unwrap();
    assert!(is_busy(b.mutex("nested")).await);
}

#[timed_test]
async fn a_write_keeps_readers_out_for_that_long_though_its_owner_reads_on() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = Owner::new();
    for (name, min_hold) in [("ends", SHORT), ("waived", NEVER)] {
        let lock = a.read_write_lock(name);
        let start = Instant::now();
        let write = lock.write().min_hold(min_hold).owner(&mut owner).await.unwrap();
        let read = lock.read().owner(&mut owner).await.unwrap();
        write.unlock().await.unwrap();
        if min_hold == NEVER {
            assert!(is_busy(b.read_write_lock(name).reader()).await);
            read.waive_min_hold();
        }

        let _next = b.read_write_lock(name).read().await.unwrap();

        assert!(min_hold == NEVER || start.elapsed() >= SHORT - SHORT / 100);
        assert!(read.is_held());
    }
}

#[timed_test]
async fn it_does_not_bind_a_grant_that_nobody_saw() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let lock = a.mutex("x");
    lock.lock().await.unwrap().unlock().await.unwrap();
    proxy.silence(Direction::Replies);
    let granted = async || !b.mutex("x").status().await.unwrap().holders().is_empty();

    tokio::select! {
        _ = lock.lock().min_hold(NEVER) => panic!("no reply can have arrived"),
        () = eventually("the server has granted", granted) => proxy.heal(),
    }

    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[timed_test]
async fn a_forced_unlock_ends_it() {
    let Pair { a, b, server: _server } = pair().await;
    a.mutex("x").lock().min_hold(NEVER).await.unwrap().unlock().await.unwrap();
    assert_eq!(b.mutex("x").force_unlock().await.unwrap().len(), 1);
    assert!(!is_busy(b.mutex("x")).await);
}

/// A guard with a short minimum hold, after a re-entry with an endless one that reached the server
/// and was then dropped.
async fn after_a_dropped_re_entry(client: &Client, proxy: &Proxy, other: &Client) -> Guard {
    let (lock, mut owner) = (client.reentrant_lock("x"), Owner::new());
    let outer = lock.lock(&mut owner).min_hold(SHORT).await.unwrap();
    outer.extend(SHORT).await.unwrap();
    proxy.silence(Direction::Replies);
    let entered = async || other.mutex("x").status().await.unwrap().holders()[0].hold_count() == 2;
    tokio::select! {
        _ = lock.lock(&mut owner).min_hold(NEVER) => panic!("no reply can have arrived"),
        () = eventually("the server has heard", entered) => proxy.heal(),
    }
    outer
}

#[timed_test]
async fn it_does_not_bind_a_re_entry_that_nobody_saw() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    for by_ticket in [false, true] {
        let start = Instant::now();
        let mut guard = after_a_dropped_re_entry(&a, &proxy, &b).await;
        if by_ticket {
            guard = b.resume(&guard.detach(NEVER).await.unwrap()).await.unwrap();
        }
        guard.unlock().await.unwrap();

        b.mutex("x").lock().await.unwrap().unlock().await.unwrap();

        assert!(start.elapsed() >= SHORT - SHORT / 100);
    }
}

#[timed_test]
async fn it_does_not_bind_a_re_entry_of_a_red_lock_that_nobody_saw() {
    let Pair { a, b, server } = pair().await;
    let red = |client| Quorum::builder().max_lease(NEVER).build([client]).unwrap().red_lock("x");
    let (lock, other, mut owner) = (red(a), red(b), Owner::new());
    let start = Instant::now();
    let outer = lock.lock().owner(&mut owner).min_hold(SHORT).await.unwrap();
    // The quorum's own thread sends it, so one poll is enough. A frozen server cannot answer that poll.
    server.freeze();
    let mut inner = Box::pin(lock.lock().owner(&mut owner).min_hold(NEVER));
    assert!(inner.as_mut().now_or_never().is_none());
    server.thaw();
    let entered = async || other.status().await.unwrap().holders()[0].hold_count() == 2;
    eventually("the server has heard", entered).await;
    drop(inner);
    outer.unlock().await.unwrap();

    let _next = other.lock().await.unwrap();

    assert!(start.elapsed() >= SHORT - SHORT / 100);
}

#[timed_test]
async fn it_travels_with_a_ticket() {
    let Pair { a, b, server: _server } = pair().await;
    let ticket = a.mutex("x").lock().min_hold(NEVER).await.unwrap().detach(SHORT).await.unwrap();
    let ticket = b.resume(&ticket).await.unwrap().detach(NEVER).await.unwrap();

    a.resume(&ticket).await.unwrap().unlock().await.unwrap();

    assert!(is_busy(b.mutex("x")).await);
}

#[timed_test]
async fn a_waived_minimum_ends_with_the_release() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().min_hold(NEVER).await.unwrap();

    guard.waive_min_hold();

    assert!(is_busy(b.mutex("x")).await);
    guard.unlock().await.unwrap();
    assert!(!is_busy(b.mutex("x")).await);
}
