//! Fixed leases, `extend`, `max_hold` and `run`.

use std::{future::pending, time::Instant};

use redbaton::{ErrorKind, Lock};
use tokio::time::{sleep, sleep_until};

use crate::common::*;

#[timed_test]
async fn validity_is_counted_from_before_the_request() {
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let lock = a.mutex("x");
    proxy.delay(Direction::Replies, SHORT / 2);

    let guard = lock.lock().fixed_lease(10 * SHORT).await.unwrap();

    assert!(guard.valid_until() < Instant::now() + 10 * SHORT - SHORT / 2);
    proxy.heal();
}

#[timed_test]
async fn a_fixed_lease_ends_for_good() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().fixed_lease(SHORT).await.unwrap();
    let deadline = guard.valid_until();

    guard.lost().await;

    assert!(Instant::now() >= deadline);
    assert_eq!(failure(guard.extend(NEVER).await), ErrorKind::Lost);
    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[timed_test]
async fn extending_lengthens_a_lease_and_never_shortens_it() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().fixed_lease(SHORT).await.unwrap();
    let first = guard.valid_until();

    guard.extend(NEVER).await.unwrap();
    guard.extend(SHORT / 10).await.unwrap();

    sleep_until((first + SHORT / 4).into()).await;
    assert!(guard.valid_until() > first + NEVER / 2);
    let status = b.mutex("x").status().await.unwrap();
    assert!(status.holders()[0].time_left().unwrap() > NEVER / 2);
}

#[timed_test]
async fn a_fixed_lease_starts_when_the_wait_ends() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let waiter = queue(a.mutex("x"), b.mutex("x").lock().fixed_lease(SHORT)).await;
    sleep(SHORT).await;

    let released = Instant::now();
    guard.unlock().await.unwrap();

    let next = waiter.await.unwrap().unwrap();
    assert!(next.valid_until() > released + SHORT * 9 / 10);
    assert!(a.mutex("x").lock().await.unwrap().is_held(), "the lease should run out");
}

#[timed_test]
async fn max_hold_ends_a_hold_that_is_still_renewed() {
    let Pair { a, b, server: _server } = pair().await;
    for lease in [SHORT, NEVER] {
        let start = Instant::now();
        let guard = a.mutex("x").lock().lease(lease).max_hold(SHORT * 3 / 2).await.unwrap();

        let next = b.mutex("x").lock().await.unwrap();

        assert!(start.elapsed() >= SHORT * 3 / 2);
        assert!(!guard.is_held());
        assert_eq!(failure(guard.unlock().await), ErrorKind::Lost);
        next.unlock().await.unwrap();
    }
}

#[timed_test]
async fn run_gives_the_result_unless_a_loss_interrupts_the_work() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    assert_eq!(guard.run(async { 7 }).await.unwrap(), 7);

    let interrupted = guard.run(async {
        b.mutex("x").force_unlock().await.unwrap();
        pending::<()>().await;
    });
    assert_eq!(failure(interrupted.await), ErrorKind::Lost);

    let too_late = guard.run(async { panic!("work began without the lock") });
    assert_eq!(failure::<()>(too_late.await), ErrorKind::Lost);
}

#[timed_test]
async fn a_release_is_tried_for_as_long_as_the_server_may_keep_the_lock() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.waiter_timeout(SHORT / 20).lease(SHORT)).await;
    let mut owner = redbaton::Owner::new();
    let extended = a.mutex("extended").lock().await.unwrap();
    extended.extend(NEVER).await.unwrap();
    let outer = a.reentrant_lock("entered").lock(&mut owner).await.unwrap();
    let inner = a.reentrant_lock("entered").lock(&mut owner).lease(NEVER).await.unwrap();

    proxy.refuse();
    drop((extended, outer, inner));
    sleep(SHORT * 3 / 2).await;
    proxy.heal();

    assert!(b.multi_lock(["extended", "entered"]).lock().await.unwrap().is_held());
}

#[timed_test]
async fn run_reports_a_loss_during_the_last_poll_of_the_work() {
    let Pair { a, server: _server, .. } = pair().await;
    let guard = a.mutex("x").lock().fixed_lease(SHORT).await.unwrap();

    let work = async { eventually_blocking("it ends", || !guard.is_held()) };

    assert_eq!(failure(guard.run(work).await), ErrorKind::Lost);
}

#[timed_test]
async fn a_release_that_went_unanswered_reports_a_loss_to_an_earlier_rival() {
    let Proxied { server, proxy, a, b } = proxied_with(|it| it.response_timeout(SHORT)).await;
    await_inbox(&a, &b).await;
    let old = a.mutex("x").lock().await.unwrap();
    proxy.hold_requests();
    server.run(&["FLUSHALL"]);
    // Any other would pause, if a check came first.
    let rival = patient(&server.url()).failover_protection(false).connect().await.unwrap();
    let _new = rival.mutex("x").lock().await.unwrap();
    // A rival counts as earlier only by more than the time that its status takes to arrive.
    let key = "redbaton:{x}";
    let field = format!("holder:{}", server.query::<String>(&["HGET", key, "state"]));
    let holder: String = server.query(&["HGET", key, &field]);
    let mut words: Vec<_> = holder.split(' ').map(str::to_owned).collect();
    words[3] = (words[3].parse::<u64>().unwrap() - 60_000).to_string();
    server.run(&["HSET", key, &field, &words.join(" ")]);

    assert_eq!(failure(old.unlock().await), ErrorKind::Lost);
}

#[timed_test]
async fn a_first_lock_loses_none_of_its_lease_to_the_check_of_the_master() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.delay(Direction::Replies, SHORT / 20);
    let client = || patient(&proxy.url()).connect_lazy().unwrap();
    let lease = 10 * SHORT;

    for lock in [Lock::from(client().mutex("x")), client().simple_lock("y").into()] {
        let asked = Instant::now();
        let guard = lock.lock().fixed_lease(lease).await.unwrap();
        assert!(guard.lease_end() > asked + lease - lease / 100 + SHORT / 20);
    }
}
