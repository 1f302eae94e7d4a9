//! Bad input is refused at `.await`, by name, before any I/O.

use std::time::Duration;

use redbaton::{Client, ErrorKind, Lock, MultiLock};

use crate::common::*;

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
const MILLI: Duration = Duration::from_millis(1);

/// Any I/O by this client would give `Unavailable`.
fn offline(port: &Port) -> Client {
    Client::connect_lazy(format!("redis://{}", port.addr())).unwrap()
}

fn every_lock(client: &Client, name: &str) -> [Lock; 7] {
    [
        client.mutex(name).into(),
        client.reentrant_lock(name).into(),
        client.fair_lock(name).into(),
        client.read_write_lock(name).reader(),
        client.read_write_lock(name).writer(),
        client.semaphore(name, 1).into(),
        client.multi_lock(["fine", name]).into(),
    ]
}

#[timed_test]
async fn an_empty_or_overlong_name_is_refused() {
    let port = Port::reserve();
    for (name, cause) in [(String::new(), "empty"), ("é".repeat(513), "1026 bytes")] {
        for lock in every_lock(&offline(&port), &name) {
            assert_invalid(lock.lock().await, cause);
            assert_invalid(lock.try_lock().await, cause);
            assert_invalid(lock.status().await, cause);
            assert_invalid(lock.force_unlock().await, cause);
        }
    }
}

#[timed_test]
async fn options_out_of_range_are_refused() {
    let port = Port::reserve();
    for lock in every_lock(&offline(&port), "x") {
        for bad in [Duration::ZERO, 99 * MILLI, MONTH + MILLI, Duration::MAX] {
            assert_invalid(lock.lock().lease(bad).await, &format!("lease of {bad:?}"));
            assert_invalid(lock.lock().fixed_lease(bad).await, "fixed_lease");
        }
        for bad in [Duration::ZERO, Duration::MAX] {
            assert_invalid(lock.lock().max_hold(bad).await, "max_hold");
            assert_invalid(lock.lock().min_hold(bad).await, "min_hold");
        }
        assert_invalid(lock.lock().label("x".repeat(257)).await, "label");
        assert_invalid(lock.lock().lease(SHORT).fixed_lease(SHORT).await, "not both");
        assert_invalid(lock.lock().min_hold(NEVER).max_hold(SHORT).await, "exceeds");
    }
}

#[timed_test]
async fn the_limits_themselves_are_accepted() {
    // A check that came after a `FLUSHALL` would pause locking for a lease.
    let (server, a) = solo(|url| patient(url).failover_protection(false)).await;
    for lock in every_lock(&a, &"é".repeat(512)) {
        server.run(&["FLUSHALL"]);
        let request = lock.lock().lease(MONTH).max_hold(MONTH).label("x".repeat(256));
        request.timeout(Duration::MAX).await.unwrap().unlock().await.unwrap();
    }
}

#[timed_test]
async fn the_greatest_timeout_waits_for_ever() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let waiter = queue(a.mutex("x"), b.mutex("x").lock().timeout(Duration::MAX)).await;
    guard.unlock().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn a_refused_extension_leaves_the_hold_alone() {
    let Pair { a, server: _server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    for bad in [Duration::ZERO, Duration::MAX] {
        assert_invalid(guard.extend(bad).await, &format!("{bad:?}"));
    }
    guard.unlock().await.unwrap();
}

#[timed_test]
async fn a_multi_lock_needs_a_member() {
    assert_invalid(MultiLock::new(Vec::<Lock>::new()).lock().await, "member");
    assert_invalid(MultiLock::new(Vec::<Lock>::new()).status().await, "member");
}

#[test]
fn settings_out_of_range_are_refused() {
    let port = Port::reserve();
    let builder = || Client::builder(format!("redis://{}", port.addr()));
    for bad in [Duration::ZERO, Duration::MAX] {
        assert_invalid(builder().lease(bad).connect_lazy(), "lease");
        assert_invalid(builder().waiter_timeout(bad).connect_lazy(), "waiter_timeout");
        assert_invalid(builder().retention(bad).connect_lazy(), "retention");
        assert_invalid(builder().response_timeout(bad).connect_lazy(), "response_timeout");
    }
    for bad in ["", "a{b}"] {
        assert_invalid(builder().prefix(bad).connect_lazy(), "prefix");
    }
}

#[timed_test]
async fn a_key_that_holds_something_else_is_left_untouched() {
    let Pair { a, server, .. } = pair().await;
    let key = "redbaton:{x}";
    let strangers: [&[&str]; 4] = [
        &["SET", key, "mine"],
        &["RPUSH", key, "mine"],
        &["HSET", key, "owner", "me"],
        &["HSET", key, "format", "lock/999", "token", "soon"],
    ];
    for stranger in strangers {
        server.run(&["DEL", key]);
        server.run(stranger);
        let before: Vec<u8> = server.query(&["DUMP", key]);
        for lock in every_lock(&a, "x") {
            assert_eq!(failure(lock.lock().await), ErrorKind::Conflict);
            // A multi-lock gives back its other member in the background.
            await_free(a.mutex("fine")).await;
            assert_eq!(failure(lock.try_lock().await), ErrorKind::Conflict);
            assert_eq!(failure(lock.status().await), ErrorKind::Conflict);
            assert_eq!(failure(lock.force_unlock().await), ErrorKind::Conflict);
        }
        assert_eq!(server.query::<Vec<u8>>(&["DUMP", key]), before);
        assert_eq!(server.query::<i64>(&["PTTL", key]), -1);
    }
}

#[timed_test]
async fn a_queue_key_that_holds_something_else_is_left_untouched() {
    let key = "redbaton:{x}:queue";
    for stranger in [["SET", key, "mine"], ["RPUSH", key, "mine"]] {
        let server = Server::start();
        server.run(&stranger);
        let before: Vec<u8> = server.query(&["DUMP", key]);
        let lock = connect(&server.url()).await.fair_lock("x");

        let guard = lock.lock().await.unwrap();
        assert_eq!(failure(lock.lock().await), ErrorKind::Conflict);
        guard.unlock().await.unwrap();

        assert_eq!(server.query::<Vec<u8>>(&["DUMP", key]), before);
        assert_eq!(server.query::<i64>(&["PTTL", key]), -1);
    }
}
