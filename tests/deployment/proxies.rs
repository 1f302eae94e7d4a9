//! Proxies that spread keys over several servers.

use std::time::Duration;

use futures::{FutureExt, future::try_join_all};
use redbaton::{Client, ErrorKind, Guard};

use crate::helpers::*;

fn names() -> impl Iterator<Item = String> {
    (0..64).map(|number| format!("job {number}"))
}

async fn lock_all_at_once(client: &Client) -> Vec<Guard> {
    try_join_all(names().map(|name| client.mutex(name).lock().lease(NEVER))).await.unwrap()
}

#[tokio::test]
async fn names_taken_at_once_through_twemproxy_exclude() {
    let twemproxy = Twemproxy::start();
    let b = connect(&twemproxy.url()).await;
    // A lazy client forms its first batches before it has seen what it talks to.
    for a in [patient(&twemproxy.url()).connect_lazy().unwrap(), connect(&twemproxy.url()).await] {
        let guards = lock_all_at_once(&a).await;
        for name in names() {
            assert!(b.mutex(&name).try_lock().await.unwrap().is_none(), "{name} was granted twice");
        }
        assert!(twemproxy.shards().iter().all(|shard| !shard.keys().is_empty()));
        try_join_all(guards.into_iter().map(Guard::unlock)).await.unwrap();
    }
}

#[tokio::test]
async fn waits_and_renewals_work_through_twemproxy_and_the_rest_is_refused_clearly() {
    let log = Log::capture();
    let twemproxy = Twemproxy::start_with(Server::builder().password("pw"));
    let (url, addr) = (twemproxy.url(), twemproxy.addr().to_string());
    let (a, b) = (connect(&url).await, connect(&url).await);
    let guard = a.mutex("kept").lock().lease(Duration::from_secs(2)).await.unwrap();
    hand_over(&a, &b, "job").await;
    await_renewal(&guard).await;
    eventually("each client has warned once", async || log.count(&["WARN", "pub/sub", &addr]) == 2)
        .await;

    assert_fails(a.list("*").next().await.unwrap(), ErrorKind::Server, &["twemproxy"]);
    let careful = patient(&url).replicas(1, NEVER).connect().await.unwrap();
    assert_fails(careful.mutex("job").try_lock().await, ErrorKind::Server, &["twemproxy"]);
    assert_fails(patient(&addr).connect().await, ErrorKind::Denied, &["needs a password"]);
    let other_database = patient(&format!("{url}/1")).connect().await;
    assert_fails(other_database, ErrorKind::Unavailable, &["twemproxy"]);
}

#[tokio::test]
async fn a_wait_rides_out_a_shard_that_is_down_behind_twemproxy() {
    let twemproxy = Twemproxy::start();
    let client = patient(&twemproxy.url()).outage_limit(NEVER).connect().await.unwrap();
    let lock = client.mutex("job");
    twemproxy.shards().iter().for_each(Server::kill);
    assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &["Connection refused"]);
    let waiter = tokio::spawn(lock.lock());
    assert_fails(client.mutex("other").try_lock().await, ErrorKind::Unavailable, &[]);
    twemproxy.shards().iter().for_each(Server::restart);
    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn only_a_server_that_shows_itself_to_be_one_gets_batches() {
    let without_hello = Server::builder().config("rename-command HELLO \"\"");
    for (settings, is_batched) in [(Server::builder(), true), (without_hello, false)] {
        let server = settings.start();
        let proxy = Proxy::start(&server);
        let _guards = lock_all_at_once(&connect(&proxy.url()).await).await;
        let calls = proxy.commands()["EVALSHA"];
        assert_eq!(calls < names().count(), is_batched, "{calls} calls");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn tasks_that_are_ready_together_share_a_batch() {
    let server = Server::start();
    let latch = connect(&server.url()).await.count_down_latch("x");
    let ask = move || {
        let latch = latch.clone();
        tokio::spawn(async move { latch.count().await.unwrap() })
    };
    ask().await.unwrap();
    let before = server.calls("evalsha");

    // From the one worker, so that none starts before all are there.
    tokio::spawn(async move { try_join_all((0..16).map(|_| ask())).await }).await.unwrap().unwrap();

    assert_eq!(server.calls("evalsha") - before, 2, "the first goes alone, and then all the rest");
}

#[tokio::test]
async fn dropped_calls_take_no_room_in_a_batch() {
    let server = Server::start();
    let latch = connect(&server.url()).await.count_down_latch("x");
    latch.count().await.unwrap();
    let before = server.calls("evalsha");

    let mut kept = Vec::new();
    for number in 0..8192 {
        let mut call = Box::pin(latch.count());
        assert!(call.as_mut().now_or_never().is_none());
        if number % 128 == 0 {
            kept.push(call);
        }
    }
    try_join_all(kept).await.unwrap();

    let calls = server.calls("evalsha") - before;
    assert!(calls < 16, "{calls} calls");
}
