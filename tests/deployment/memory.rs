//! A server that is short of memory.

use std::time::Duration;

use redbaton::ErrorKind;
use redbaton_testkit::Server;

use crate::helpers::{assert_fails, await_renewal, connect, granted, queue_for};

#[tokio::test]
async fn a_full_server_refuses_new_locks_but_renews_releases_and_hands_off() {
    let server = Server::start();
    let (a, b) = (connect(&server.url()).await, connect(&server.url()).await);
    let alone = a.mutex("alone").lock().lease(Duration::from_secs(2)).await.unwrap();
    let wanted = a.fair_lock("wanted").lock().await.unwrap();
    let waiter = queue_for(&b.fair_lock("wanted")).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_fails(a.mutex("new").try_lock().await, ErrorKind::Server, &["OOM"]);
    await_renewal(&alone).await;
    alone.unlock().await.unwrap();
    wanted.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    for name in ["alone", "wanted", "new"] {
        assert!(b.mutex(name).try_lock().await.unwrap().is_some(), "{name}");
    }
}
