//! What a rate limiter admits over many periods, on the paused clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use redbaton::{ErrorKind, RateLimiter, testing::Server};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// When each permit was used.
#[derive(Clone, Default)]
struct Uses(Arc<Mutex<Vec<Instant>>>);

impl Uses {
    fn note(&self) {
        self.0.lock().unwrap().push(Instant::now());
    }

    fn most_in(&self, window: Duration) -> usize {
        let times = self.0.lock().unwrap();
        let from = |(index, start): (_, &Instant)| {
            times.partition_point(|time| *time <= *start + window) - index
        };
        times.iter().enumerate().map(from).max().unwrap()
    }

    /// The share of `permits` in each `period` that was used, over a whole number of periods' worth.
    fn share_of(&self, permits: usize, period: Duration) -> f64 {
        let times = self.0.lock().unwrap();
        // The first period's may have been saved up.
        let periods = (times.len() - 1) / permits - 1;
        let took = times[(periods + 1) * permits] - times[permits];
        let share = (period * periods as u32).div_duration_f64(took);
        println!("{:.1}% of {permits} in {period:?}", 100.0 * share);
        share
    }
}

/// Keeps `tasks` waiting on each limiter, for so long.
async fn saturate(limiters: &[RateLimiter], tasks: usize, span: Duration) -> Uses {
    let uses = Uses::default();
    let work = async |limiter: &RateLimiter| loop {
        limiter.acquire().await.unwrap();
        uses.note();
    };
    let all = join_all(limiters.iter().cycle().take(tasks * limiters.len()).map(work));
    timeout(span, all).await.unwrap_err();
    uses
}

#[tokio::test(start_paused = true)]
async fn no_window_admits_more_than_the_limit_and_nearly_all_of_it_is_used() {
    for (permits, period, tasks) in [(50, 2 * SECOND, 1), (1, SECOND, 3), (1000, SECOND, 100)] {
        let server = Server::new();
        let limiters = [(); 2].map(|()| server.client().rate_limiter("x", permits, period));

        let uses = saturate(&limiters, tasks, 8 * period).await;

        assert_eq!(uses.most_in(period), permits as usize);
        assert!(uses.share_of(permits as usize, period) >= 0.98);
    }
}

#[tokio::test(start_paused = true)]
async fn tries_at_a_steady_pace_get_the_limit_and_no_more() {
    let limiter = Server::new().client().rate_limiter("x", 250, SECOND);
    let uses = Uses::default();
    for _ in 0..1500 {
        if limiter.try_acquire().await.unwrap().is_admitted() {
            uses.note();
        }
        sleep(3 * MILLI).await;
    }
    assert_eq!(uses.most_in(SECOND), 250);
    assert!(uses.share_of(250, SECOND) >= 0.98);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_is_evenly_spaced_and_keeps_its_rate() {
    for (permits, latency) in [(10, 30 * MILLI), (300, MILLI)] {
        let server = Server::new();
        server.set_latency(latency);
        let limiter = server.client().rate_limiter("x", permits, SECOND).burst(1);

        let uses = saturate(&[limiter], 20, 5 * SECOND).await;

        assert!(uses.most_in(SECOND / 10) <= permits as usize / 10 + 2);
        assert!(uses.share_of(permits as usize, SECOND) >= 0.98);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_drop_their_waits_leave_the_rate_to_be_served() {
    for burst in [None, Some(10), Some(1)] {
        let server = Server::new();
        server.set_latency(10 * MILLI);
        let limiters = [(); 3].map(|()| server.client().rate_limiter("x", 10, SECOND));
        let limiters = limiters.map(|it| burst.map_or(it.clone(), |burst| it.burst(burst)));
        let uses = Uses::default();
        let start = Instant::now();
        for number in 0..1200 {
            sleep_until(start + number * 5 * MILLI).await;
            let wait = timeout(250 * MILLI, limiters[number as usize % 3].acquire());
            let uses = uses.clone();
            tokio::spawn(async move { wait.await.map(|admitted| admitted.map(|()| uses.note())) });
        }

        assert!(uses.0.lock().unwrap().len() >= 55, "with a burst of {burst:?}");
        assert!(uses.share_of(10, SECOND) >= 0.9);
        timeout(SECOND * 3 / 2, limiters[0].acquire()).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn waits_that_are_drained_or_killed_cost_the_others_nothing() {
    for is_killed in [false, true] {
        let server = Server::new();
        let leaving = server.client();
        let limiter = leaving.rate_limiter("x", 100, MINUTE);
        let start = Instant::now();
        let _waits: JoinSet<_> = (0..10_000).map(|_| limiter.acquire()).collect();
        sleep(MINUTE - SECOND).await;
        let staying =
            tokio::spawn(server.client().rate_limiter("x", 100, MINUTE).acquire_many(100));
        sleep(SECOND).await;

        match is_killed {
            true => assert!(server.disconnect(&leaving)),
            false => leaving.drain(SECOND).await.unwrap(),
        }

        timeout(MINUTE, staying).await.unwrap().unwrap().unwrap();
        println!("the next period's permits came after {:?}", start.elapsed());
        assert!(start.elapsed() < MINUTE + 2 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_of_all_clients_go_in_order_of_arrival() {
    let server = Server::new();
    let limiters = [(); 3].map(|()| server.client().rate_limiter("x", 4, SECOND));
    limiters[0].acquire_many(4).await.unwrap();
    let wait = async |(number, (client, count)): (u32, (usize, u32))| {
        sleep(number * 10 * MILLI).await;
        limiters[client].acquire_many(count).await.unwrap();
        Instant::now()
    };

    let times = join_all((0..).zip([(0, 3), (1, 4), (2, 1), (0, 4), (0, 1)]).map(wait)).await;

    assert!(times.is_sorted(), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_ends_on_time_and_at_once_if_it_is_hopeless() {
    let server = Server::new();
    let limiter = server.client().rate_limiter("x", 2, SECOND);
    let start = Instant::now();
    let wait = async |_| {
        let outcome = limiter.acquire().timeout(SECOND * 3 / 2).await;
        let delay = outcome.err().map(|error| error.retry_after().unwrap().as_secs());
        (start.elapsed().as_secs(), delay)
    };
    let outcomes = join_all((0..6).map(wait)).await;
    assert_eq!(outcomes[..4], [(0, None), (0, None), (1, None), (1, None)]);
    assert_eq!(outcomes[4..], [(0, Some(2)); 2]);

    // Another client's waiters might yet go away.
    let _ahead = tokio::spawn(server.client().rate_limiter("x", 2, SECOND).acquire_many(2));
    sleep(10 * MILLI).await;
    server.set_latency(150 * MILLI);
    let start = Instant::now();
    let error = limiter.acquire().timeout(SECOND * 6 / 5).await.unwrap_err();
    // The server is too slow to hear within the grace that the wait has given up.
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::Busy, SECOND * 6 / 5 + 200 * MILLI));
    assert!(error.retry_after().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_close_ends_a_refused_wait_that_is_being_withdrawn() {
    let server = Server::new();
    let client = server.client();
    let limiter = client.rate_limiter("x", 10, MINUTE);
    limiter.acquire_many(5).await.unwrap();
    limiter.available().await.unwrap();
    server.set_latency(100 * MILLI);
    let start = Instant::now();
    limiter.available().await.unwrap();
    let round_trip = start.elapsed();
    let hopeless = tokio::spawn(limiter.acquire_many(10).timeout(MINUTE / 4));
    sleep(round_trip * 3 / 2).await;

    client.close().await.unwrap();

    assert_eq!(hopeless.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_and_a_long_outage_charge_once_and_from_the_use() {
    let server = Server::new();
    let client = server.client_builder().outage_limit(MINUTE).connect().await.unwrap();
    let limiter = client.rate_limiter("x", 10, MINUTE);
    let other = server.client().rate_limiter("x", 10, MINUTE);
    limiter.available().await.unwrap();
    limiter.acquire().await.unwrap();
    server.set_latency(SECOND / 2);
    let waiter = tokio::spawn(limiter.acquire());
    sleep(100 * MILLI).await;
    server.disconnect(&client);
    server.set_latency(Duration::ZERO);
    assert_eq!(other.available().await.unwrap(), 8);
    sleep(12 * SECOND).await;

    server.reconnect(&client);

    waiter.await.unwrap().unwrap();
    assert_eq!(other.available().await.unwrap(), 8);
    sleep(MINUTE).await;
    assert_eq!(other.available().await.unwrap(), 9);
}
