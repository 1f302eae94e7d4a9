//! What an error and a lost guard say as values.

use std::{error::Error as _, io, time::Duration};

use redbaton::{Client, ErrorKind, Guard, Loss, NodeCause, Quorum};

use crate::common::*;

#[timed_test]
async fn an_error_names_its_lock_and_says_whether_to_try_again() {
    let Pair { a, b, server } = pair().await;
    let _guard = a.mutex("busy").lock().await.unwrap();
    server.run(&["SET", "redbaton:{foreign}", "data"]);
    let errors = [
        b.mutex("busy").lock().timeout(Duration::ZERO).await.unwrap_err(),
        b.multi_lock(["a", "busy"]).lock().timeout(SHORT / 4).await.unwrap_err(),
        b.mutex("foreign").lock().await.unwrap_err(),
        b.mutex("foreign").status().await.unwrap_err(),
        b.count_down_latch("foreign").count_down().await.unwrap_err(),
        b.rate_limiter("foreign", 1, SHORT).acquire().await.unwrap_err(),
    ];
    for (index, error) in errors.iter().enumerate() {
        let expected = if index < 2 { (Some("busy"), true) } else { (Some("foreign"), false) };
        assert_eq!((error.name(), error.is_retryable()), expected, "{error}");
    }
}

#[timed_test]
async fn an_outage_has_the_io_error_as_its_source() {
    let server = Server::start();
    server.kill();

    let error = Client::connect(server.url()).await.unwrap_err();

    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::ConnectionRefused);
    assert!(error.is_retryable());
}

#[timed_test]
async fn no_quorum_gives_the_nodes_and_their_causes() {
    let servers = [(); 3].map(|()| Server::start());
    let quorum = Quorum::connect(servers.iter().map(Server::url)).await.unwrap();
    servers[1..].iter().for_each(Server::kill);

    let error = quorum.red_lock("x").try_lock().await.unwrap_err();

    assert_eq!((error.kind(), error.name()), (ErrorKind::NoQuorum, Some("x")));
    let failed = error.nodes().iter().filter(|node| {
        matches!(node.cause(), NodeCause::Failed(cause) if cause.kind() == ErrorKind::Unavailable)
    });
    let addresses: Vec<_> = failed.map(|node| node.address()).collect();
    assert_eq!(addresses.len(), 2, "{error:?}");
    for server in &servers[1..] {
        assert!(addresses.iter().any(|address| address.contains(&server.addr().to_string())));
    }
}

async fn assert_lost(guard: Guard, why: Loss) {
    guard.lost().await;
    let stopped = guard.run(async {}).await.unwrap_err();
    assert_eq!((guard.loss(), stopped.loss()), (Some(why), Some(why)));
    let error = guard.unlock().await.unwrap_err();
    assert_eq!((error.loss(), error.name(), error.is_retryable()), (Some(why), Some("x"), false));
}

#[timed_test]
async fn a_guard_says_why_it_was_lost() {
    let Pair { a, b, server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    assert_eq!(guard.loss(), None);
    b.mutex("x").force_unlock().await.unwrap();
    assert_lost(guard, Loss::Revoked).await;

    assert_lost(a.mutex("x").lock().max_hold(SHORT / 4).await.unwrap(), Loss::MaxHold).await;

    let guard = a.mutex("x").lock().await.unwrap();
    a.close().await.unwrap();
    assert_lost(guard, Loss::Closed).await;

    let proxy = Proxy::start(&server);
    let guard = connect(&proxy.url()).await.mutex("x").lock().lease(SHORT).await.unwrap();
    proxy.refuse();
    assert_lost(guard, Loss::Expired).await;
}

#[timed_test]
async fn a_conflict_names_the_kind_that_has_the_name() {
    let Pair { a, b, server } = pair().await;
    let quorum = Quorum::builder().max_lease(NEVER).build([a.clone()]).unwrap();
    let _held = (a.mutex("lock").lock().await, quorum.red_lock("red").lock().await);
    // It is idle, and has the name for the retention.
    a.semaphore("semaphore", 2).acquire().await.unwrap().unlock().await.unwrap();
    a.count_down_latch("latch").try_set_count(1).await.unwrap();
    a.rate_limiter("rate", 1, NEVER).acquire().await.unwrap();
    server.run(&["SET", "redbaton:{text}", "data"]);
    server.run(&["HSET", "redbaton:{hash}", "format", "\x1b[2J"]);

    for (error, kind) in [
        (b.semaphore("lock", 2).acquire().await.unwrap_err(), "a lock"),
        (b.count_down_latch("lock").wait().await.unwrap_err(), "a lock"),
        (b.mutex("semaphore").lock().await.unwrap_err(), "a semaphore"),
        (b.rate_limiter("latch", 1, NEVER).acquire().await.unwrap_err(), "a latch"),
        (b.mutex("rate").status().await.unwrap_err(), "a rate limiter"),
        (b.election("red").leader().await.unwrap_err(), "a RedLock"),
        (quorum.red_lock("latch").lock().await.unwrap_err(), "a latch"),
        (b.mutex("text").lock().await.unwrap_err(), "other data"),
        (b.mutex("hash").lock().await.unwrap_err(), "other data"),
    ] {
        assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
        assert!(error.to_string().contains(&format!("holds {kind}")), "{kind}: {error}");
    }
}
