//! On a cache, the last release gives a record a TTL at each write, and the current code takes it off.

use std::time::Duration;

use redbaton_testkit::{Server, eventually};

use crate::{
    new, old,
    site::{NEVER, SHORT, run},
};

const RETENTION: Duration = Duration::from_millis(200);

fn cache() -> Server {
    Server::builder().config("maxmemory 100mb\nmaxmemory-policy volatile-lru").start()
}

fn has_ttl(server: &Server) -> bool {
    server.query::<i64>(&["PTTL", "redbaton:{x}"]) > 0
}

#[test]
fn the_last_releases_ttl_does_not_expire_under_a_new_holder() {
    run(async {
        let server = cache();
        // So that only the holder's own writes can take the TTL off.
        server.run(&["ACL", "SETUSER", "default", "-scan"]);
        let ours = new::patient(&server.url()).retention(RETENTION).connect().await.unwrap();
        let theirs = old::patient(&server.url()).retention(RETENTION).connect().await.unwrap();
        let guard = ours.fair_lock("x").lock().lease(2 * SHORT).await.unwrap();
        assert!(!has_ttl(&server));

        assert!(theirs.fair_lock("x").try_lock().await.unwrap().is_none());
        eventually("a renewal has taken the TTL off", async || !has_ttl(&server)).await;
        tokio::time::sleep(2 * SHORT + 2 * RETENTION).await;

        assert!(guard.is_held() && theirs.fair_lock("x").try_lock().await.unwrap().is_none());
        let waiter = tokio::spawn(theirs.fair_lock("x").lock());
        new::await_waiters(ours.fair_lock("x"), 1).await;
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unwrap().unlock().await.unwrap();
        eventually("no key is left", async || server.keys().is_empty()).await;
    });
}

#[test]
fn the_sweep_keeps_the_last_releases_hold() {
    run(async {
        let server = cache();
        let theirs = old::connect(&server.url()).await;
        let guard = theirs.mutex("x").lock().fixed_lease(NEVER).await.unwrap();
        assert!(has_ttl(&server));

        let ours = new::patient(&server.url()).retention(RETENTION).connect().await.unwrap();
        assert_eq!(ours.mutex("x").status().await.unwrap().holders().len(), 1);

        eventually("it has no TTL", async || !has_ttl(&server)).await;
        guard.unlock().await.unwrap();
        assert!(has_ttl(&server) || server.keys().is_empty());
    });
}
