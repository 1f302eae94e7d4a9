//! What is particular to the locks in other libraries' formats. The contract suite covers the rest,
//! and `scripts/interop` runs them beside the real libraries.

#[cfg(feature = "redisson")]
mod redisson;
#[path = "../shared/mod.rs"]
mod shared;
mod simple;

use std::time::Duration;

use redbaton::{Client, ErrorKind, Lock};
use redbaton_testkit::{Cluster, Server, eventually};

use self::shared::{assert_invalid, failure, solo};

const HOUR: Duration = Duration::from_secs(3600);

/// A server, and a client with the default settings.
async fn start() -> (Server, Client) {
    solo(|url| Client::builder(url)).await
}

async fn connect(url: String) -> Client {
    Client::connect(url).await.unwrap()
}

/// A lock on `key` of each kind that keeps different notes.
fn every_format(client: &Client, key: &str) -> Vec<Lock> {
    vec![
        client.simple_lock(key).into(),
        client.simple_lock(key).value("mine").into(),
        #[cfg(feature = "redisson")]
        client.redisson_lock(key).into(),
    ]
}

async fn assert_conflict(server: &Server, lock: Lock, key: &str) {
    let dump = || server.query::<Vec<u8>>(&["DUMP", key]);
    let before = dump();
    assert_eq!(failure(lock.lock().await), ErrorKind::Conflict, "{key}");
    assert_eq!(failure(lock.status().await), ErrorKind::Conflict, "{key}");
    assert_eq!(failure(lock.force_unlock().await), ErrorKind::Conflict, "{key}");
    assert_eq!(dump(), before, "{key}");
}

#[tokio::test]
async fn min_hold_is_refused() {
    let server = Server::start();
    for lock in every_format(&connect(server.url()).await, "job") {
        assert_invalid(lock.lock().min_hold(HOUR).await, "min_hold");
    }
}

#[tokio::test]
async fn notes_expire_after_the_retention_though_the_lease_was_long() {
    let retention = Duration::from_millis(200);
    let (server, client) = solo(|url| Client::builder(url).retention(retention).lease(HOUR)).await;
    for lock in every_format(&client, "job") {
        lock.lock().await.unwrap().unlock().await.unwrap();
        let guard = lock.lock().await.unwrap();
        assert_eq!(lock.force_unlock().await.unwrap().len(), 1);
        assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
        eventually("no key is left", async || server.keys().is_empty()).await;
    }
}

#[mark::slow]
async fn any_key_works_on_a_cluster() {
    let cluster = Cluster::start();
    let client = connect(cluster.url()).await;
    for key in ["plain", "a{tag}b", "open{", "close}", "{}empty", "}{", "{{a}}", "ключ {é}"] {
        for lock in every_format(&client, key) {
            let guard = lock.lock().await.unwrap();
            assert!(cluster.owner(key).server.query::<bool>(&["EXISTS", key]), "{key}");
            guard.extend(HOUR).await.unwrap();
            assert!(lock.try_lock().await.unwrap().is_none(), "{key}");
            guard.unlock().await.unwrap();
        }
    }
}
