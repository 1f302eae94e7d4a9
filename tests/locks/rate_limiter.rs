//! The rate limiter.

use std::time::{Duration, Instant};

use futures::{FutureExt, future::try_join_all};
use redbaton::{Client, ErrorKind, RateLimiter};

use crate::common::*;

async fn clients_share_one_budget(url: &str) {
    let (a, b) = (connect(url).await, connect(url).await);
    let [a, b] = [a, b].map(|client| client.rate_limiter("odd {name}", 50, NEVER));
    let tries = (0..200).map(|number| if number % 2 == 0 { &a } else { &b }.try_acquire());

    let admissions = try_join_all(tries).await.unwrap();

    assert_eq!(admissions.iter().filter(|admission| admission.is_admitted()).count(), 50);
    let retry_after = b.try_acquire_many(2).await.unwrap().retry_after().unwrap();
    assert!((NEVER..=NEVER * 102 / 100).contains(&retry_after), "{retry_after:?}");
    assert_eq!(a.available().await.unwrap(), 0);
}

on_topologies!(clients_share_one_budget: Server; Cluster);

#[timed_test]
async fn waiters_are_never_early_and_do_not_poll() {
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let limiter = a.rate_limiter("x", 10, SHORT / 2).burst(1);
    limiter.acquire().await.unwrap();
    let (start, scripts) = (Instant::now(), || proxy.commands()["EVALSHA"]);
    let before = scripts();

    let wait = async |_| limiter.acquire().await.map(|()| start.elapsed());
    let mut times = try_join_all((0..10).map(wait)).await.unwrap();

    times.sort();
    for (time, earlier) in times.into_iter().zip(0..) {
        assert!(time >= earlier * SHORT / 20, "waiter {earlier} came after {time:?}");
    }
    // A call may come just too early, and so be followed by another.
    assert!(scripts() - before <= 40);
}

#[timed_test]
async fn a_large_request_is_not_overtaken_and_a_hopeless_one_takes_nothing() {
    let Pair { a, b, server: _server } = pair().await;
    let [own, other] = [&a, &b].map(|client| client.rate_limiter("x", 10, NEVER));
    own.acquire_many(5).await.unwrap();

    let refusal = own.acquire_many(10).timeout(NEVER / 4).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Busy);
    assert!(refusal.retry_after().unwrap() > NEVER / 4);
    assert_eq!(other.available().await.unwrap(), 5);

    let large = tokio::spawn(own.acquire_many(10));
    eventually("it waits", async || other.available().await.unwrap() == 0).await;
    assert!(other.try_acquire().await.unwrap().retry_after().unwrap() > NEVER / 2);
    a.close().await.unwrap();
    assert_eq!(failure(large.await.unwrap()), ErrorKind::Closed);
}

#[timed_test]
async fn a_request_that_is_sent_again_or_arrives_late_is_charged_once() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.response_timeout(SHORT / 2)).await;
    let limiter = a.rate_limiter("x", 10, NEVER);
    limiter.acquire().await.unwrap();

    proxy.lose_reply_to("{x}");
    limiter.acquire().await.unwrap();
    assert!(proxy.lost_replies() > 0);
    proxy.hold_requests();
    limiter.acquire().await.unwrap();
    limiter.acquire().await.unwrap();
    assert!(proxy.held_requests() > 0);
    proxy.deliver_held();

    assert_eq!(b.rate_limiter("x", 10, NEVER).available().await.unwrap(), 6);
}

#[timed_test]
async fn a_new_rate_does_not_refill() {
    let Pair { a, server: _server, .. } = pair().await;
    let (slow, fast) = (a.rate_limiter("x", 10, NEVER), a.rate_limiter("x", 100, 10 * NEVER));
    slow.acquire_many(7).await.unwrap();
    assert_eq!(fast.available().await.unwrap(), 3);
    assert_eq!(slow.clone().burst(2).available().await.unwrap(), 2);
    assert!(slow.clone().burst(10).try_acquire_many(2).await.unwrap().is_admitted());
    assert_eq!(slow.available().await.unwrap(), 1);
}

#[timed_test]
async fn an_admission_says_what_is_left_and_a_reset_refills_once() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.response_timeout(SHORT)).await;
    let limiter = b.rate_limiter("x", 10, NEVER);
    assert_eq!(limiter.try_acquire_many(7).await.unwrap().remaining(), 3);
    assert_eq!(limiter.try_acquire_many(7).await.unwrap().remaining(), 3);
    let waiter = tokio::spawn(limiter.acquire_many(10));
    eventually("it waits", async || limiter.available().await.unwrap() == 0).await;
    limiter.reset().await.unwrap();
    waiter.await.unwrap().unwrap();

    let smaller = a.rate_limiter("x", 1, SHORT);
    proxy.lose_reply_to("{x}");
    let (reset, ()) = tokio::join!(smaller.reset(), async {
        eventually("it is reset", async || limiter.available().await.unwrap() == 10).await;
        limiter.acquire_many(4).await.unwrap();
    });

    reset.unwrap();
    assert!(proxy.lost_replies() > 0);
    assert_eq!(limiter.available().await.unwrap(), 6);
}

#[timed_test]
async fn a_clock_that_steps_back_neither_refills_nor_blocks() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let limiter = connect(&server.url()).await.rate_limiter("x", 5, NEVER);
    limiter.acquire_many(5).await.unwrap();

    clock.step(-365 * 24 * 3_600_000, &[&server]);

    let delay = limiter.try_acquire().await.unwrap().retry_after().unwrap();
    assert!((NEVER..NEVER * 102 / 100).contains(&delay), "{delay:?}");
}

#[timed_test]
async fn the_greatest_rate_has_no_more_than_its_burst() {
    let Pair { a, server: _server, .. } = pair().await;
    let limiter = a.rate_limiter("x", 1_000_000_000, Duration::from_millis(1));
    assert_eq!(limiter.available().await.unwrap(), 1_000_000_000);
    assert_eq!(limiter.burst(5).available().await.unwrap(), 5);
}

#[timed_test]
async fn waiters_whose_thread_was_blocked_do_not_all_go_at_once() {
    let Pair { a, server: _server, .. } = pair().await;
    let limiter = a.rate_limiter("x", 4, SHORT / 4);
    let wait = async |_| limiter.acquire().await.map(|()| Instant::now());
    let block = async { std::thread::sleep(SHORT) };

    let (times, ()) = tokio::join!(biased; try_join_all((0..12).map(wait)), block);

    let times = times.unwrap();
    let span = *times.iter().max().unwrap() - *times.iter().min().unwrap();
    assert!(span > SHORT / 4, "three periods' permits went within {span:?}");
}

#[tokio::test]
async fn tasks_that_keep_asking_share_each_call() {
    let Pair { a, server, .. } = pair().await;
    let limiter = a.rate_limiter("x", 1_000_000, NEVER);
    limiter.acquire().await.unwrap();
    let before = server.calls("evalsha");

    let keep_asking = async |limiter: RateLimiter, lead: u64| {
        // Half of them start while the first call is on its way.
        for _ in 0..lead {
            tokio::task::yield_now().await;
        }
        for _ in 0..100 {
            limiter.acquire().await.unwrap();
        }
    };
    let tasks = (0..16).map(|number| tokio::spawn(keep_asking(limiter.clone(), number % 2)));
    try_join_all(tasks).await.unwrap();

    let calls = server.calls("evalsha") - before;
    assert!(calls < 150, "{calls} calls for 100 rounds");
}

#[tokio::test]
async fn a_task_that_leaves_its_permits_lying_holds_up_no_other() {
    let Pair { a, server: _server, .. } = pair().await;
    let limiter = a.rate_limiter("x", 10, NEVER);
    let mut neglected = limiter.acquire().into_future();
    assert!((&mut neglected).now_or_never().is_none());
    eventually("it is served", async || limiter.available().await.unwrap() == 9).await;

    limiter.acquire().timeout(NEVER / 4).await.unwrap();

    neglected.await.unwrap();
}

#[timed_test]
async fn its_state_stays_small_and_goes_when_it_is_idle() {
    let (server, client) =
        solo(|url| Client::builder(url).retention(SHORT / 20).response_timeout(SHORT / 2)).await;
    let limiter = client.rate_limiter("x", 1000, SHORT);
    for _ in 0..200 {
        limiter.acquire().await.unwrap();
    }
    assert!(server.query::<u32>(&["HLEN", "redbaton:{x}"]) <= 7);

    eventually("the key has gone", async || server.keys().is_empty()).await;
}

#[timed_test]
async fn bad_input_is_refused_before_any_request() {
    let proxy = Proxy::start(&Server::start());
    let client = patient(&proxy.url()).connect_lazy().unwrap();
    let limiter = |permits, period| client.rate_limiter("x", permits, period);
    assert_invalid(client.rate_limiter("", 1, NEVER).acquire().await, "empty");
    assert_invalid(limiter(0, NEVER).available().await, "0 permits");
    assert_invalid(limiter(1, Duration::ZERO).try_acquire().await, "period");
    assert_invalid(limiter(1, Duration::MAX).try_acquire().await, "period");
    assert_invalid(limiter(1, NEVER).burst(1_000_000_000).acquire().await, "30 days");
    assert_invalid(limiter(5, NEVER).acquire_many(6).await, "burst of 5");
    assert_invalid(limiter(5, NEVER).acquire_many(0).await, "0 permits");
    assert_eq!(proxy.total_connections(), 0);
}
