//! Shutting down while locks are held.

use std::time::Duration;

use redbaton::{ErrorKind, Loss, Owner};

use crate::common::*;

#[test]
fn waiters_leave_and_a_holder_finishes() {
    run(async {
        let Pair { a, b, server: _server } = pair().await;
        let mut owner = Owner::new();
        let guard = a.reentrant_lock("held").lock(&mut owner).await.unwrap();
        let _theirs = b.fair_lock("wanted").lock().await.unwrap();
        let local = tokio::spawn(a.mutex("held").lock());
        let waiter = tokio::spawn(a.fair_lock("wanted").lock());
        await_waiters(b.fair_lock("wanted"), 1).await;

        let client = a.clone();
        let drain = tokio::spawn(async move { client.drain(NEVER).await });

        assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Closed);
        assert_eq!(failure(local.await.unwrap()), ErrorKind::Closed);
        await_waiters(b.fair_lock("wanted"), 0).await;
        assert_eq!(failure(a.mutex("new").try_lock().await), ErrorKind::Closed);
        a.reentrant_lock("held").lock(&mut owner).await.unwrap().unlock().await.unwrap();
        guard.extend(NEVER).await.unwrap();
        assert!(!drain.is_finished() && is_busy(b.mutex("held")).await);
        guard.unlock().await.unwrap();
        drain.await.unwrap().unwrap();
        assert_eq!(failure(a.mutex("held").status().await), ErrorKind::Closed);
    });
}

#[test]
fn a_holder_that_overstays_is_closed() {
    run(async {
        let Pair { a, b, server: _server } = pair().await;
        let guard = a.mutex("x").lock().await.unwrap();

        assert_eq!(failure(a.drain(SHORT / 20).await), ErrorKind::Busy);

        assert_eq!(guard.loss(), Some(Loss::Closed));
        assert!(!is_busy(b.mutex("x")).await);
    });
}

#[test]
fn an_idle_client_needs_no_time() {
    run(async {
        let Pair { a, server: _server, .. } = pair().await;
        a.mutex("x").lock().await.unwrap().unlock().await.unwrap();
        a.drain(Duration::ZERO).await.unwrap();
    });
}

#[test]
fn the_last_hold_can_be_detached() {
    run(async {
        let Pair { a, b, server: _server } = pair().await;
        let guard = a.mutex("x").lock().await.unwrap();

        let (drained, ticket) = tokio::join!(biased; a.drain(NEVER), guard.detach(NEVER));

        drained.unwrap();
        assert!(is_busy(b.mutex("x")).await);
        assert!(b.resume(&ticket.unwrap()).await.unwrap().is_held());
    });
}

#[test]
fn a_multi_lock_that_has_lost_a_member_frees_the_others_and_stalls_no_drain() {
    run(async {
        let Pair { a, b, server: _server } = pair().await;
        let mut owner = Owner::new();
        let outer = a.mutex("z").lock().owner(&mut owner).await.unwrap();
        let guard = a.multi_lock(["x", "y", "z"]).lock().owner(&mut owner).await.unwrap();

        b.mutex("y").force_unlock().await.unwrap();

        assert!(b.mutex("x").lock().await.unwrap().is_held());
        outer.unlock().await.unwrap();
        a.drain(NEVER).await.unwrap();
        let error = guard.unlock().await.unwrap_err();
        assert_eq!((error.name(), error.loss()), (Some("y"), Some(Loss::Revoked)));
    });
}
