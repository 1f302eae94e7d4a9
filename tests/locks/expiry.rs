//! A waiter comes in when the holder's time ends. None of these clients sends a heartbeat unasked.

use std::time::Duration;

use redbaton::{Client, Guard, Lock, Request};
use test_case::test_case;
use tokio::task::JoinHandle;

use crate::common::*;

const BRIEF: Duration = Duration::from_millis(500);

/// Queues one request of a new client after those that wait already.
async fn queue_new_client(
    url: &str,
    lock: fn(&Client) -> Lock,
    terms: fn(Request<'static>) -> Request<'static>,
) -> JoinHandle<Guard> {
    let lock = lock(&connect(url).await);
    let request = terms(lock.lock());
    queue(lock, async { request.await.unwrap() }).await
}

fn fair(client: &Client) -> Lock {
    client.fair_lock("x").into()
}

#[test_case(fair; "of a lock")]
#[test_case(|client| client.semaphore("x", 1).into(); "of a semaphore")]
#[timed_test]
async fn tickets_that_lapse_follow_each_other(lock: fn(&Client) -> Lock) {
    let Pair { a, server, .. } = pair().await;
    let first = lock(&a).lock().await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..3 {
        waiters.push(queue_new_client(&server.url(), lock, |request| request).await);
    }

    first.unlock().await.unwrap();

    for waiter in waiters {
        // A ticket that nobody resumes is never released.
        waiter.await.unwrap().detach(SHORT).await.unwrap();
    }
}

#[timed_test]
async fn a_waiter_follows_a_short_lease_whose_holder_has_died() {
    let Pair { a, server, .. } = pair().await;
    let first = a.fair_lock("x").lock().await.unwrap();
    let proxy = Proxy::start(&server);
    let doomed = queue_new_client(&proxy.url(), fair, |request| request.lease(SHORT)).await;
    let next = queue_new_client(&server.url(), fair, |request| request).await;

    first.unlock().await.unwrap();
    let _doomed = doomed.await.unwrap();
    proxy.refuse();

    assert!(next.await.unwrap().is_held());
}

#[timed_test]
async fn waiters_follow_minimum_holds() {
    let Pair { a, server, .. } = pair().await;
    let first = a.fair_lock("x").lock().await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..3 {
        waiters
            .push(queue_new_client(&server.url(), fair, |request| request.min_hold(BRIEF)).await);
    }

    first.unlock().await.unwrap();

    for waiter in waiters {
        waiter.await.unwrap().unlock().await.unwrap();
    }
}

#[timed_test]
async fn the_next_waiter_is_told_when_the_one_that_knew_gives_up() {
    let Pair { a, server, .. } = pair().await;
    let first = a.fair_lock("x").lock().await.unwrap();
    let head = queue_new_client(&server.url(), fair, |request| request).await;
    let next = queue_new_client(&server.url(), fair, |request| request).await;
    let _ticket = first.detach(SHORT).await.unwrap();

    head.abort();

    assert!(next.await.unwrap().is_held());
}

#[timed_test]
async fn a_queue_outlasts_a_heartbeat_that_is_older_than_it() {
    const MINUTE: Duration = Duration::from_secs(60);
    let Pair { a, b, server } = pair().await;
    let hasty = patient(&server.url()).waiter_timeout(MINUTE).retention(MINUTE);
    let hasty = hasty.connect().await.unwrap();
    let first = fair(&a).lock().await.unwrap();
    let earlier = queue(fair(&b), fair(&b).lock()).await;
    first.unlock().await.unwrap();
    earlier.await.unwrap().unwrap().unlock().await.unwrap();

    let second = fair(&a).lock().lease(MINUTE).await.unwrap();
    let _ahead = queue(fair(&hasty), fair(&hasty).lock()).await;
    second.extend(2 * NEVER).await.unwrap();
    let _behind = queue(fair(&b), fair(&b).lock()).await;

    let time_left = Duration::from_millis(server.query(&["PTTL", "redbaton:{x}:queue"]));
    assert!(time_left > NEVER, "{time_left:?}");
}
