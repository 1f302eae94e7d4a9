//! `ReentrantLock` and `Owner`.

use std::{collections::HashMap, time::Instant};

use redbaton::Owner;

use crate::common::*;

fn hold_counts(server: &Server) -> Vec<String> {
    let record: HashMap<String, String> = server.query(&["HGETALL", "redbaton:{x}"]);
    record.into_iter().filter(|(field, _)| field.starts_with("holds:")).map(|(_, n)| n).collect()
}

#[timed_test]
async fn the_hash_shows_the_hold_count() {
    let Pair { a, server, .. } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("x"), Owner::new());
    let outer = lock.lock(&mut owner).await.unwrap();
    assert_eq!(hold_counts(&server), ["1"]);
    let middle = lock.lock(&mut owner).await.unwrap();
    assert_eq!(hold_counts(&server), ["2"]);
    let inner = lock.try_lock(&mut owner).await.unwrap().unwrap();
    assert_eq!(lock.status().await.unwrap().holders()[0].hold_count(), 3);

    outer.unlock().await.unwrap();
    assert_eq!(hold_counts(&server), ["2"]);
    drop(inner);
    eventually("the drop is counted", async || hold_counts(&server) == ["1"]).await;
    middle.unlock().await.unwrap();
    assert!(hold_counts(&server).is_empty());
}

#[timed_test]
async fn re_entry_passes_the_queue() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = Owner::new();
    let outer = a.reentrant_lock("x").lock(&mut owner).await.unwrap();
    let local = tokio::spawn(a.mutex("x").lock());
    let _remote = queue(b.fair_lock("x"), b.fair_lock("x").lock()).await;

    let inner = a.fair_lock("x").lock().owner(&mut owner).await.unwrap();

    assert_eq!(inner.token(), outer.token());
    assert!(!local.is_finished());
}

#[timed_test]
async fn re_entry_never_shortens_the_lease() {
    let Pair { a, server: _server, .. } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("x"), Owner::new());
    let outer = lock.lock(&mut owner).fixed_lease(NEVER).await.unwrap();

    let _inner = lock.lock(&mut owner).fixed_lease(SHORT).await.unwrap();

    assert!(outer.valid_until() > Instant::now() + NEVER / 2);
    assert!(lock.status().await.unwrap().holders()[0].time_left().unwrap() > NEVER / 2);
}

#[timed_test]
async fn an_owner_that_has_released_waits_like_anyone() {
    let Pair { a, server: _server, .. } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("x"), Owner::new());
    let first = lock.lock(&mut owner).await.unwrap();
    let local = tokio::spawn(a.mutex("x").lock());
    tokio::task::yield_now().await;
    first.unlock().await.unwrap();
    let _handed_on = local.await.unwrap().unwrap();

    assert!(lock.try_lock(&mut owner).await.unwrap().is_none());
}

#[timed_test]
async fn an_owner_tells_the_same_name_on_two_servers_apart() {
    let (here, there) = (pair().await, pair().await);
    let mut owner = Owner::new();
    let _here = here.a.reentrant_lock("x").lock(&mut owner).await.unwrap();
    let _there = there.b.mutex("x").lock().await.unwrap();

    assert!(there.a.reentrant_lock("x").try_lock(&mut owner).await.unwrap().is_none());
}

#[timed_test]
async fn a_fixed_lease_ends_on_time_whatever_came_and_went_inside_it() {
    let Pair { a, b, server: _server } = pair().await;
    let mut outers = Vec::new();
    for name in ["renewed", "fixed", "extended"] {
        let (lock, mut owner) = (a.reentrant_lock(name), Owner::new());
        outers.push(lock.lock(&mut owner).fixed_lease(SHORT).await.unwrap());
        let inner = lock.lock(&mut owner);
        let inner = if name == "fixed" { inner.fixed_lease(NEVER) } else { inner };
        let inner = inner.await.unwrap();
        if name == "extended" {
            inner.extend(2 * NEVER).await.unwrap();
        }
        // A deadline that the inner hold's release could take back is no promise.
        assert!(outers.iter().all(|outer| outer.valid_until() <= Instant::now() + SHORT));
        inner.unlock().await.unwrap();
    }

    let _next = b.multi_lock(["renewed", "fixed", "extended"]).lock().await.unwrap();

    assert!(!outers.iter().any(|outer| outer.is_held()));
}
