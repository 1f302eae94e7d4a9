//! A server that is down, and comes back.

use std::time::{Duration, Instant};

use redbaton::{Client, ErrorKind};

use crate::helpers::*;

#[mark::timed_test]
async fn try_lock_fails_without_waiting_and_works_once_the_server_is_up() {
    let port = Port::reserve();
    // No timeout can be what ends the call.
    let builder =
        Client::builder(port.addr().to_string()).response_timeout(NEVER).outage_limit(NEVER);
    let lock = builder.connect_lazy().unwrap().mutex("job");
    for _ in 0..20 {
        assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &["refused"]);
    }
    let _server = Server::builder().start_on(port);
    eventually("it reconnects", async || matches!(lock.try_lock().await, Ok(Some(_)))).await;
}

#[tokio::test]
async fn the_first_try_after_a_restart_is_answered() {
    let server = Server::start();
    let lock = connect(&server.url()).await.mutex("job");
    lock.try_lock().await.unwrap().unwrap().unlock().await.unwrap();
    for _ in 0..3 {
        server.restart_empty();
        assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &["paused", "restart"]);
    }
}

#[tokio::test]
async fn the_first_try_on_a_connection_that_died_silently_works() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let lock = Client::connect(proxy.url()).await.unwrap().mutex("job");
    let reset: fn(&Proxy) = |proxy| proxy.lose_reply_to("EVALSHA");
    for kill in [reset, Proxy::hold_requests, Proxy::lose_replies] {
        lock.lock().await.unwrap().unlock().await.unwrap();
        kill(&proxy);
        let guard = lock.try_lock().await.unwrap().unwrap();
        assert_eq!(lock.status().await.unwrap().holders().len(), 1);
        guard.unlock().await.unwrap();
    }
    // The request that was held back must not take the lock after its release.
    proxy.deliver_held();
    assert!(lock.try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn callers_do_not_set_the_pace_of_reconnection() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    server.kill();
    let lock = Client::connect_lazy(proxy.url()).unwrap().mutex("job");
    let start = Instant::now();
    for _ in 0..500 {
        assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &[]);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    // Each of a client's three connections makes a few quick attempts, then at most eight a second.
    let most = 3.0 * (6.0 + 8.0 * start.elapsed().as_secs_f64());
    let attempts = proxy.total_connections();
    assert!(attempts > 1 && attempts as f64 <= most, "{attempts} attempts");
}
