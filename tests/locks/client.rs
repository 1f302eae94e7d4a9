//! Connecting, closing, and what a client costs.

use std::env;

use futures::future::try_join_all;
use redbaton::ErrorKind;

use crate::common::*;

#[timed_test]
async fn a_wrong_password_is_denied_and_never_shown() {
    let server = Server::builder().password("hunter2").start();
    let wrong = format!("redis://:hunter3@{}", server.addr());
    let refused = patient(&wrong).connect().await;
    let error = assert_fails(refused, ErrorKind::Denied, &[&server.addr().to_string()]);

    let (builder, client) = (patient(&server.url()), connect(&server.url()).await);
    let lock = client.mutex("x");
    let (request, guard) = (lock.lock(), lock.lock().await.unwrap());
    let shown = format!("{error} {error:?} {builder:?} {client:?} {lock:?} {request:?} {guard:?}");
    assert!(!shown.contains("hunter"), "{shown}");
}

#[timed_test]
async fn lock_and_unlock_are_two_round_trips() {
    let Proxied { server, proxy, a: client, .. } = proxied_and_quiet().await;
    let cycle = async || {
        client.mutex("x").lock().await.unwrap().unlock().await.unwrap();
        client.fair_lock("x").lock().await.unwrap().unlock().await.unwrap();
    };
    cycle().await;

    let checks = || server.query::<usize>(&["HGET", "redbaton:master", "serial"]);
    let checks_before = checks();
    let before = proxy.commands();
    let start = std::time::Instant::now();
    for _ in 0..100 {
        cycle().await;
    }

    let mut sent = proxy.commands();
    sent.iter_mut().for_each(|(name, count)| *count -= before.get(name).unwrap_or(&0));
    // Pings and checks come by the clock, and so are no part of a cycle. One in each would show.
    assert!(sent.remove("PING").unwrap_or(0) < 100);
    let requests = sent.values().sum::<usize>();
    // A holder that has made no call for a second reads the eviction policy.
    let checks = checks() - checks_before + start.elapsed().as_secs() as usize;
    // One more check may be on its way.
    assert!(checks < 100 && (400..=401 + checks).contains(&requests), "{checks} {sent:?}");
}

#[timed_test]
async fn every_operation_recovers_from_a_flushed_script_cache() {
    let Pair { a, server, .. } = pair().await;
    let (lock, flush) = (a.fair_lock("x"), || server.run(&["SCRIPT", "FLUSH"]));
    for _ in 0..2 {
        flush();
        let guard = lock.lock().await.unwrap();
        flush();
        guard.extend(NEVER).await.unwrap();
        flush();
        assert_eq!(lock.status().await.unwrap().holders().len(), 1);
        flush();
        guard.unlock().await.unwrap();
    }
}

#[timed_test]
async fn a_hold_and_a_wait_survive_a_restart_that_keeps_the_data() {
    let server = Server::start();
    // A restart pauses locking for the default lease.
    let [a, b] = [(); 2].map(|()| patient(&server.url()).lease(SHORT).connect_lazy().unwrap());
    let guard = a.fair_lock("x").lock().lease(NEVER).await.unwrap();
    let waiter = queue(a.fair_lock("x"), b.fair_lock("x").lock().lease(NEVER)).await;

    server.restart();

    guard.extend(NEVER).await.unwrap();
    guard.unlock().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn closing_has_released_and_left_every_queue_when_it_returns() {
    let Pair { a, b, server: _server } = pair().await;
    let held = a.mutex("held").lock().await.unwrap();
    let _blocker = b.fair_lock("wanted").lock().await.unwrap();
    let waiter = queue(b.fair_lock("wanted"), a.fair_lock("wanted").lock()).await;

    a.clone().close().await.unwrap();

    assert!(!is_busy(b.mutex("held")).await);
    assert!(b.fair_lock("wanted").status().await.unwrap().waiters().is_empty());
    held.lost().await;
    assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Closed);
    assert_eq!(failure(a.mutex("held").status().await), ErrorKind::Closed);
    a.close().await.unwrap();
}

#[timed_test]
async fn a_guard_outlives_its_client_and_the_last_handle_closes_the_connections() {
    let Pair { b, server, .. } = pair().await;
    let proxy = Proxy::start(&server);
    let guard = connect(&proxy.url()).await.mutex("x").lock().lease(SHORT).await.unwrap();
    let first = guard.valid_until();
    eventually("it is renewed", async || guard.valid_until() > first + SHORT / 4).await;

    drop(guard);

    assert!(!is_busy(b.mutex("x")).await);
    eventually("no connection is left", async || proxy.open_connections() == 0).await;
}

#[test]
fn returning_from_main_leaves_the_lock_free() {
    const URL: &str = "REDBATON_CHILD_URL";
    if let Ok(url) = env::var(URL) {
        run(async {
            let client = connect(&url).await;
            let _guard = client.mutex("x").lock().await.unwrap();
            println!("holding");
        });
        std::process::exit(0);
    }
    run(async {
        let Pair { a, server, .. } = pair().await;
        let test = "client::returning_from_main_leaves_the_lock_free";
        let program = Process::spawn(Process::test_command(test).env(URL, server.url()));
        program.expect_line("holding");
        assert!(program.wait().success());
        assert!(!is_busy(a.mutex("x")).await);
    });
}

#[timed_test]
async fn ten_thousand_names_cost_no_connections_and_leave_no_keys() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let client = patient(&proxy.url()).retention(SHORT).connect().await.unwrap();
    let locks = (0..10_000).map(|name| client.fair_lock(name.to_string()).lock());
    let guards = try_join_all(locks).await.unwrap();
    let old_token = guards[0].token().unwrap();
    assert_eq!(server.keys().len(), 10_000);
    let channels = || server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).len();
    eventually("it has subscribed", async || channels() > 0).await;
    assert_eq!(channels(), 1);

    try_join_all(guards.into_iter().map(|guard| guard.unlock())).await.unwrap();

    assert!(proxy.open_connections() <= 3);
    eventually("no key is left", async || server.keys().is_empty()).await;
    assert!(client.fair_lock("0").lock().await.unwrap().token().unwrap() > old_token);
}
