//! A call that gives up has left nothing behind by the time that it returns.

use std::time::{Duration, Instant};

use redbaton::{ErrorKind, Lock};

use crate::common::*;

const LATENCY: Duration = Duration::from_millis(5);
/// How long a call waits for the server to hear that it has given up.
const GRACE: Duration = Duration::from_millis(200);

#[timed_test]
async fn a_wait_that_times_out_has_left_the_queue() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let _guard = b.read_write_lock("x").read().await.unwrap();
    // The timeout is for the wait, and not for connecting.
    a.mutex("w").lock().await.unwrap().unlock().await.unwrap();
    proxy.delay(Direction::Requests, LATENCY);
    let locks: [Lock; 3] =
        [a.mutex("x").into(), a.fair_lock("x").into(), a.multi_lock(["w", "x"]).into()];

    for lock in locks {
        let start = Instant::now();
        assert_eq!(failure(lock.lock().timeout(SHORT / 2).await), ErrorKind::Busy);

        if start.elapsed() < SHORT / 2 + GRACE {
            assert!(b.mutex("x").status().await.unwrap().waiters().is_empty(), "{lock:?}");
            assert!(!is_busy(b.mutex("w")).await);
        }
        await_waiters(b.mutex("x"), 0).await;
        b.mutex("w").lock().await.unwrap().unlock().await.unwrap();
    }
}

#[timed_test]
async fn an_upgrade_that_times_out_has_left_the_queue() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.read_write_lock("x"), b.read_write_lock("x"));
    let (reading, _reader) = (ours.upgradable_read().await.unwrap(), theirs.read().await.unwrap());

    let start = Instant::now();
    assert_eq!(failure(reading.upgrade().timeout(SHORT).await), ErrorKind::Busy);

    assert!(start.elapsed() >= SHORT + GRACE || !is_busy(theirs.reader()).await);
}

#[timed_test]
async fn a_refused_wait_for_a_rate_limiter_claims_no_permits() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let [own, other] = [&a, &b].map(|client| client.rate_limiter("x", 10, NEVER));
    own.acquire_many(5).await.unwrap();
    proxy.delay(Direction::Requests, GRACE * 2);

    assert_eq!(failure(own.acquire_many(10).timeout(NEVER / 4).await), ErrorKind::Busy);

    assert_eq!(other.available().await.unwrap(), 5);
}

#[timed_test]
async fn a_try_of_a_multi_lock_has_given_back_what_it_took() {
    let Proxied { server: _server, proxy, a, b } = proxied().await;
    let lock = a.multi_lock(["x", "y", "z"]);
    let _guard = b.mutex("y").lock().await.unwrap();
    proxy.delay(Direction::Requests, LATENCY);

    for _ in 0..5 {
        let start = Instant::now();
        assert!(lock.try_lock().await.unwrap().is_none());

        assert!(start.elapsed() >= GRACE || !is_busy(b.multi_lock(["x", "z"])).await);
    }
}
