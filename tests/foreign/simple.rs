use std::time::Duration;

use redbaton::{Client, ErrorKind};
use redbaton_testkit::{Proxy, Server, eventually, within};

use crate::{HOUR, assert_conflict, assert_invalid, connect, failure, start};

#[tokio::test]
async fn a_hold_is_one_string_on_the_bare_key() {
    let server = Server::start();
    let lock = connect(server.url()).await.simple_lock("job {1}");
    let guard = lock.lock().lease(HOUR).label("nightly run").await.unwrap();
    assert_eq!(guard.token(), None);
    assert_eq!(server.keys(), ["job {1}"]);
    assert_eq!(server.query::<String>(&["TYPE", "job {1}"]), "string");
    assert!((3000..=3600).contains(&server.query::<i64>(&["TTL", "job {1}"])));
    let status = lock.status().await.unwrap();
    assert_eq!(status.holders()[0].pid(), Some(std::process::id()));
    assert_eq!(status.holders()[0].label(), Some("nightly run"));
    guard.unlock().await.unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn any_string_is_another_librarys_hold() {
    let server = Server::start();
    let lock = connect(server.url()).await.simple_lock("job");
    // Not UTF-8, as from rslock, and with no expiry, as from redis-py.
    server.run(&["SETBIT", "job", "0", "1"]);
    assert!(lock.try_lock().await.unwrap().is_none());
    let status = lock.status().await.unwrap();
    assert_eq!((status.holders()[0].host(), status.holders()[0].time_left()), (None, None));
    assert_eq!(lock.force_unlock().await.unwrap().len(), 1);
    assert!(lock.try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn release_and_renewal_leave_another_value_alone() {
    let (server, client) = start().await;
    for lock in [client.simple_lock("job"), client.simple_lock("job").value("mine")] {
        for renews in [false, true] {
            let guard = lock.lock().await.unwrap();
            server.run(&["SET", "job", "theirs", "EX", "600"]);
            let outcome = if renews { guard.extend(HOUR).await } else { guard.unlock().await };
            assert_eq!(failure(outcome), ErrorKind::Lost);
            assert_eq!(lock.status().await.unwrap().holders()[0].pid(), None);
            assert!(server.query::<i64>(&["TTL", "job"]) <= 600);
            assert_eq!(server.query::<String>(&["GETDEL", "job"]), "theirs");
        }
    }
}

#[tokio::test]
async fn other_types_are_conflicts() {
    let (server, client) = start().await;
    server.run(&["RPUSH", "list", "item"]);
    server.run(&["HSET", "hash", "field", "1"]);
    for key in ["list", "hash"] {
        assert_conflict(&server, client.simple_lock(key).into(), key).await;
    }
}

#[tokio::test]
async fn holders_with_one_value_still_exclude_each_other() {
    let server = Server::start();
    let lock = connect(server.url()).await.simple_lock("job").value("worker 7");
    let first = lock.lock().await.unwrap();
    assert_eq!(server.query::<String>(&["GET", "job"]), "worker 7");
    assert!(lock.try_lock().await.unwrap().is_none());

    server.run(&["DEL", "job"]);
    let second = lock.lock().await.unwrap();
    assert_eq!(failure(first.unlock().await), ErrorKind::Lost);
    second.unlock().await.unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn an_own_value_is_renewed_past_the_retention() {
    let server = Server::start();
    let builder = Client::builder(server.url()).retention(Duration::from_millis(100));
    let lock = builder.connect().await.unwrap().simple_lock("job").value("mine");
    let guard = lock.lock().await.unwrap();
    guard.extend(HOUR).await.unwrap();
    assert_eq!(server.keys().len(), 2);
    for key in server.keys() {
        assert!(server.query::<i64>(&["TTL", &key]) > 3000, "{key}");
    }
}

#[tokio::test]
async fn a_resent_set_recognises_its_own_value() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let client = connect(proxy.url()).await;
    for lock in [client.simple_lock("job"), client.simple_lock("job").value("mine")] {
        lock.lock().await.unwrap().unlock().await.unwrap();
        let (deletions, lost) = (server.calls("del"), proxy.lost_replies());
        // By its lease, since the client also checks its holds once it has subscribed.
        proxy.lose_reply_to(&HOUR.as_millis().to_string());
        let guard = within("the retry is granted", lock.lock().lease(HOUR)).await.unwrap();
        assert_eq!((server.calls("del"), proxy.lost_replies()), (deletions, lost + 1));
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_waiter_asks_again_only_after_its_interval_or_the_expiry() {
    let server = Server::start();
    let lock = connect(server.url()).await.simple_lock("job").retry_interval(HOUR);
    server.run(&["SET", "job", "theirs"]);
    let mut waiter = tokio::spawn(lock.lock());
    eventually("it has asked", async || server.calls("get") > 0).await;
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut waiter).await.is_err());
    assert_eq!(server.calls("get"), 1);
    waiter.abort();

    server.run(&["PEXPIRE", "job", "500"]);
    drop(within("the holder expires", lock.lock()).await.unwrap());
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let (server, client) = start().await;
    let lock = || client.simple_lock("job");
    for (lock, cause) in [
        (lock().retry_interval(Duration::ZERO), "retry_interval"),
        (lock().retry_interval(Duration::MAX), "retry_interval"),
        (lock().value(""), "value"),
        (lock().value("x".repeat(1025)), "1025 bytes"),
    ] {
        assert_invalid(lock.lock().await, cause);
    }
    assert_eq!(server.calls("get"), 0);
}
