//! Commands stand in for Redisson here, as `MONITOR` shows it sending them.

use std::collections::HashMap;

use futures::{FutureExt, future::try_join_all};
use redbaton::{Client, ErrorKind, Owner};
use redbaton_testkit::{PATIENCE, Proxy, Server, eventually, within};

use crate::{HOUR, assert_conflict, connect, failure, start};

const JAVA_THREAD: &str = "d3abab42-1b52-4e8a-b421-cf99e8c05901:62";
/// Keys and their channels.
const CHANNELS: [[&str; 2]; 4] = [
    ["plain", "redisson_lock__channel:{plain}"],
    ["a{b}c", "redisson_lock__channel:a{b}c"],
    ["x{y", "redisson_lock__channel:x{y"],
    ["*[?]\\", "redisson_lock__channel:{*[?]\\}"],
];

fn java_locks(server: &Server, key: &str) {
    server.run(&["HINCRBY", key, JAVA_THREAD, "1"]);
    server.run(&["EXPIRE", key, "3600"]);
}

/// A client whose waiters only a message can wake.
async fn never_polling(url: String) -> Client {
    Client::builder(url).waiter_timeout(5 * HOUR).connect().await.unwrap()
}

#[tokio::test]
async fn the_hash_counts_an_owners_holds() {
    let server = Server::start();
    let lock = connect(server.url()).await.redisson_lock("job");
    let holds = || {
        let mut fields: HashMap<String, u32> = server.query(&["HGETALL", "job"]);
        fields.remove("redbaton:revision");
        fields.into_values().collect::<Vec<_>>()
    };
    let mut owner = Owner::new();
    let outer = lock.lock().owner(&mut owner).await.unwrap();
    assert_eq!((holds(), outer.token()), (vec![1], None));
    let inner = lock.lock().owner(&mut owner).await.unwrap();
    assert_eq!(holds(), [2]);
    assert_eq!(lock.status().await.unwrap().holders()[0].hold_count(), 2);
    outer.unlock().await.unwrap();
    assert_eq!(holds(), [1]);
    inner.unlock().await.unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn a_release_is_announced_on_redissons_channel() {
    let (server, client) = start().await;
    let mut connection = server.connection().unwrap();
    let mut java = connection.as_pubsub();
    java.set_read_timeout(Some(PATIENCE)).unwrap();
    for [key, channel] in CHANNELS {
        java.subscribe(channel).unwrap();
        client.redisson_lock(key).lock().await.unwrap().unlock().await.unwrap();
        let message = java.get_message().unwrap();
        assert_eq!((message.get_channel_name(), message.get_payload_bytes()), (channel, &b"0"[..]));
    }
}

#[tokio::test]
async fn redissons_message_wakes_a_waiter() {
    let server = Server::start();
    let client = never_polling(server.url()).await;
    for (index, [key, channel]) in CHANNELS.into_iter().enumerate() {
        java_locks(&server, key);
        // The first waiter asks once more when the subscription begins.
        let asked = server.calls("hgetall") + if index == 0 { 2 } else { 1 };
        let waiter = tokio::spawn(client.redisson_lock(key).lock());
        eventually("it waits", async || server.calls("hgetall") >= asked).await;
        server.run(&["DEL", key]);
        server.run(&["PUBLISH", channel, "0"]);
        within("it wakes", waiter).await.unwrap().unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_release_during_a_broken_subscription_is_noticed() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let client = never_polling(proxy.url()).await;
    java_locks(&server, "job");
    let waiter = tokio::spawn(client.redisson_lock("job").lock());
    eventually("it has subscribed", async || server.calls("hgetall") >= 2).await;
    server.run(&["DEL", "job"]);
    proxy.cut_subscribers();
    drop(within("it looks again", waiter).await.unwrap().unwrap());
}

#[tokio::test]
async fn one_pattern_serves_every_name_from_the_first_wait_until_the_close() {
    let server = Server::start();
    let (holder, client) = (connect(server.url()).await, never_polling(server.url()).await);
    let take_all = |client: &Client| {
        try_join_all((0..200).map(|index| client.redisson_lock(format!("job:{index}")).lock()))
    };
    let patterns = || server.query::<u32>(&["PUBSUB", "NUMPAT"]);
    let held = take_all(&holder).await.unwrap();
    assert_eq!(patterns(), 0);

    let waiters = tokio::spawn(take_all(&client));
    eventually("it subscribes", async || patterns() == 1).await;
    drop(held);
    drop(within("all wake", waiters).await.unwrap().unwrap());
    assert_eq!(server.calls("psubscribe"), 1);
    client.close().await.unwrap();
    eventually("it unsubscribes", async || patterns() == 0).await;
}

#[tokio::test]
async fn a_resent_eviction_spares_the_same_threads_next_hold() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let lock = connect(proxy.url()).await.redisson_lock("job");
    java_locks(&server, "job");
    let evicted = lock.force_unlock().await.unwrap();
    assert_eq!((evicted[0].hold_count(), evicted[0].pid()), (1, None));

    java_locks(&server, "job");
    proxy.lose_reply_to("redisson_lock__channel:{job}");
    let mut eviction = Box::pin(lock.force_unlock());
    // The eviction runs only while it is polled, so its retry follows the new hold.
    eventually("the first attempt has run", async || {
        let ran = proxy.lost_replies() == 1;
        assert!(ran || eviction.as_mut().now_or_never().is_none());
        ran
    })
    .await;
    java_locks(&server, "job");
    assert_eq!(eviction.await.unwrap().len(), 1);
    assert!(server.query::<bool>(&["HEXISTS", "job", JAVA_THREAD]));
}

#[tokio::test]
async fn a_release_leaves_redissons_hold_alone() {
    let server = Server::start();
    let guard = connect(server.url()).await.redisson_lock("job").lock().await.unwrap();
    server.run(&["DEL", "job"]);
    java_locks(&server, "job");
    assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
    assert!(server.query::<bool>(&["HEXISTS", "job", JAVA_THREAD]));
}

#[tokio::test]
async fn data_that_is_no_rlock_is_a_conflict() {
    let (server, client) = start().await;
    server.run(&["SET", "string", "1"]);
    server.run(&["HSET", "lasting", "visits", "1"]);
    server.run(&["HSET", "session", "user", "7a"]);
    server.run(&["HSET", "counters", "a", "1", "b", "2"]);
    server.run(&["HSET", "read-write lock", "mode", "read", JAVA_THREAD, "1"]);
    for key in server.keys() {
        if key != "lasting" {
            server.run(&["EXPIRE", &key, "3600"]);
        }
        assert_conflict(&server, client.redisson_lock(key.as_str()).into(), &key).await;
    }
}
