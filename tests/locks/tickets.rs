//! Handing a hold to another process.

use futures::FutureExt;
use redbaton::{ErrorKind, Guard, Lock, Owner, Ticket};
use tokio::time::sleep;

use crate::common::*;

async fn send(guard: &Guard) -> Ticket {
    guard.detach(NEVER).await.unwrap().to_string().parse().unwrap()
}

#[timed_test]
async fn a_ticket_carries_a_hold_past_waiters_and_the_senders_exit() {
    let Pair { a, b, server } = pair().await;
    let name = "odd {name}: é\n%";
    let guard = a.mutex(name).lock().await.unwrap();
    let waiter = queue(b.mutex(name), b.fair_lock(name).lock()).await;

    let (old_token, ticket) = (guard.token(), send(&guard).await);
    assert!(!guard.is_held());
    drop(guard);
    a.close().await.unwrap();

    let resumed = connect(&server.url()).await.resume(&ticket).lease(SHORT).await.unwrap();
    assert!(resumed.token() > old_token);
    sleep(SHORT * 3 / 2).await;
    assert!(!waiter.is_finished());
    let token = resumed.token();
    resumed.unlock().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().token() > token);
}

#[timed_test]
async fn reads_and_permits_travel_too() {
    let Pair { a, b, server: _server } = pair().await;
    let cases: [(Lock, Lock); 2] = [
        (a.read_write_lock("x").reader(), b.read_write_lock("x").writer()),
        (a.semaphore("y", 1).into(), b.semaphore("y", 1).into()),
    ];
    for (lock, rival) in cases {
        let ticket = send(&lock.lock().await.unwrap()).await;
        assert!(is_busy(rival.clone()).await);
        let resumed = b.resume(&ticket).await.unwrap();
        assert!(is_busy(rival.clone()).await);
        resumed.unlock().await.unwrap();
        assert!(!is_busy(rival).await);
    }
}

#[timed_test]
async fn a_ticket_delivered_twice_makes_one_holder() {
    let Pair { a, b, server: _server } = pair().await;
    let ticket = send(&a.mutex("x").lock().await.unwrap()).await;

    let (winner, loser) = match tokio::join!(a.resume(&ticket), b.resume(&ticket)) {
        (Ok(guard), other) | (other, Ok(guard)) => (guard, other),
        neither => panic!("{neither:?}"),
    };

    assert_eq!(failure(loser), ErrorKind::Lost);
    winner.unlock().await.unwrap();
    assert_eq!(failure(b.resume(&ticket).await), ErrorKind::Lost);
}

#[timed_test]
async fn an_unused_ticket_expires_with_its_hold() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let ticket = guard.detach(SHORT).await.unwrap();

    let next = b.mutex("x").lock().await.unwrap();

    assert_eq!(failure(a.resume(&ticket).await), ErrorKind::Lost);
    next.unlock().await.unwrap();
}

#[timed_test]
async fn lost_replies_neither_spend_nor_double_a_ticket() {
    let Proxied { server: _server, proxy, a, b } = proxied_and_quiet().await;
    let guard = a.resume(&send(&a.mutex("x").lock().await.unwrap()).await).await.unwrap();

    proxy.lose_reply_to("{x}");
    let ticket = send(&guard).await;
    proxy.lose_reply_to("{x}");
    let resumed = a.resume(&ticket).await.unwrap();

    assert_eq!(proxy.lost_replies(), 2);
    resumed.unlock().await.unwrap();
    assert!(!is_busy(b.mutex("x")).await);
}

#[timed_test]
async fn a_hold_that_cannot_travel_is_refused_and_kept() {
    let Pair { a, server: _server, .. } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("nested"), Owner::new());
    let outer = lock.lock(&mut owner).await.unwrap();
    let inner = lock.lock(&mut owner).await.unwrap();
    let multi = a.multi_lock(["x", "y"]).lock().await.unwrap();
    let simple = a.multi_lock(["p", "q"]).lock().await.unwrap();

    for guard in [inner, multi, simple] {
        assert_invalid(guard.detach(NEVER).await, "detach");
        guard.unlock().await.unwrap();
    }
    assert_invalid(outer.detach(std::time::Duration::ZERO).await, "ttl");
    outer.unlock().await.unwrap();
}

#[timed_test]
async fn a_lost_or_detached_hold_gives_no_ticket() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    b.mutex("x").force_unlock().await.unwrap();
    assert_eq!(failure(guard.detach(NEVER).await), ErrorKind::Lost);

    let guard = a.mutex("x").lock().await.unwrap();
    send(&guard).await;
    assert_eq!(failure(guard.detach(NEVER).await), ErrorKind::Lost);
}

#[timed_test]
async fn a_ticket_may_be_padded_but_not_malformed() {
    let Pair { a, server: _server, .. } = pair().await;
    let text = send(&a.mutex("x").lock().await.unwrap()).await.to_string();
    for malformed in ["", "ticket", "é", &text[1..], &text[..text.len() / 2]] {
        assert_invalid(malformed.parse::<Ticket>(), "ticket");
    }
    let ticket = format!(" {text}\r\n").parse().unwrap();
    assert!(a.resume(&ticket).await.unwrap().is_held());
}

#[timed_test]
async fn a_read_guard_detaches_while_its_owners_write_guard_drops() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let (lock, mut owner) = (a.read_write_lock("x"), Owner::new());
    let write = lock.write().owner(&mut owner).await.unwrap();
    let read = lock.read().owner(&mut owner).await.unwrap();
    // The server is then behind, so a detach could start by bringing it up to date.
    let third = lock.read().owner(&mut owner).await.unwrap();
    proxy.hold_requests();
    drop((third, write));

    let mut detach = Box::pin(read.detach(NEVER));
    assert!((&mut detach).now_or_never().is_none());
    assert!(!read.is_held());
    proxy.heal();

    let _resumed = b.resume(&detach.await.unwrap()).await.unwrap();
    assert!(!is_busy(b.read_write_lock("x").reader()).await);
    assert!(is_busy(b.mutex("x")).await);
}

#[timed_test]
async fn a_detach_that_is_dropped_releases_even_if_the_server_was_behind() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let (lock, mut owner) = (a.read_write_lock("x"), Owner::new());
    let write = lock.write().owner(&mut owner).await.unwrap();
    let read = lock.read().owner(&mut owner).await.unwrap();
    proxy.silence(Direction::Both);
    drop(write);

    assert!(read.detach(NEVER).now_or_never().is_none());
    proxy.heal();

    assert!(b.mutex("x").lock().await.unwrap().is_held() && !read.is_held());
}
