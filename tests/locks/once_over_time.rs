//! Jobs over many periods and through long outages, on the paused clock.

use std::{cell::RefCell, future::ready, time::Duration};

use futures::future::{join_all, try_join_all};
use redbaton::{Client, ErrorKind, Once, Outcome, Turn, testing::Server};
use test_case::test_matrix;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

async fn runs(job: &Once) -> bool {
    job.run(ready(Ok::<_, ()>(()))).await.unwrap() == Outcome::Ran(())
}

/// When the server's next period begins.
async fn next_edge(client: &Client, period: Duration) -> Instant {
    assert!(runs(&client.once("clock").every(period)).await);
    Instant::now() + client.describe("clock").await.unwrap().unwrap().done_for().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_tick_runs_once_and_never_early_whatever_the_skew() {
    // In milliseconds, for each tick and host.
    let skews: [&[i64]; 8] =
        [&[-500], &[500], &[-500], &[-500, 500], &[-5000, 5000], &[0, -1], &[-9000], &[3000, 4000]];
    for period in [60 * SECOND, 300 * SECOND] {
        let server = Server::new();
        let hosts = [server.client(), server.client()];
        let first = next_edge(&hosts[0], period).await + period;
        for (tick, skews) in (0..).zip(skews) {
            let edge = first + tick * period;
            let starts = RefCell::new(Vec::new());
            let fire = async |(host, skew): (&Client, &i64)| {
                sleep_until(edge - 10 * SECOND + Duration::from_millis((10_000 + skew) as u64))
                    .await;
                let work = async {
                    starts.borrow_mut().push(Instant::now());
                    Ok::<_, ()>(())
                };
                let _ = host.once("x").every(period).run(work).await.unwrap();
            };

            join_all(hosts.iter().zip(skews).map(fire)).await;

            let [start] = starts.take()[..] else { panic!("{skews:?} did not run it once") };
            assert!(start + SECOND / 1000 >= edge, "{skews:?} ran it {:?} early", edge - start);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_past_its_period_does_not_repeat_the_run() {
    let server = Server::new();
    let client = server.client();
    let job = client.once("x").every(60 * SECOND);
    sleep_until(next_edge(&client, 60 * SECOND).await).await;
    let Turn::Yours(slow) = job.begin().await.unwrap() else { panic!("nobody has run it") };
    let waiting = server.client().once("x").every(60 * SECOND).wait_up_to(HOUR);
    let waiting = tokio::spawn(async move { runs(&waiting).await });
    sleep(80 * SECOND).await;

    slow.complete().await.unwrap();

    assert!(!waiting.await.unwrap());
    assert!(runs(&job).await);
}

/// Calls as a process of its own would, so that no client's timers run through a long sleep.
async fn runs_alone(server: &Server, terms: impl FnOnce(Once) -> Once) -> bool {
    runs(&terms(server.client().once("x"))).await
}

#[tokio::test(start_paused = true)]
async fn a_mark_is_judged_by_the_callers_terms() {
    let server = Server::new();
    let midnight = next_edge(&server.client(), DAY).await;
    sleep_until(midnight).await;
    assert!(runs_alone(&server, |job| job.every(DAY)).await);
    sleep(SECOND).await;
    assert!(runs_alone(&server, |job| job.every(SECOND)).await);
    assert!(!runs_alone(&server, |job| job.every(DAY)).await);

    sleep(2 * DAY).await;
    assert!(runs_alone(&server, |job| job.remember(Duration::MAX)).await);
    sleep(400 * DAY).await;
    assert!(!runs_alone(&server, |job| job.remember(Duration::MAX)).await);
    assert!(runs_alone(&server, |job| job.remember(HOUR)).await);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_remembered_for_its_time_or_for_good() {
    let server = Server::new();
    let brief = |job: Once| job.key("a").remember(HOUR);
    let lasting = |job: Once| job.key("b");
    assert!(runs_alone(&server, lasting).await && runs_alone(&server, brief).await);
    sleep(HOUR - SECOND).await;
    assert!(!runs_alone(&server, brief).await);
    sleep(2 * SECOND).await;
    assert!(runs_alone(&server, brief).await);
    sleep(400 * DAY).await;
    assert!(!runs_alone(&server, lasting).await);
}

#[tokio::test(start_paused = true)]
async fn a_success_is_marked_after_an_outage_even_if_its_caller_has_gone() {
    for patience in [HOUR, SECOND] {
        let server = Server::new();
        let client = server.client();
        let Turn::Yours(job) = client.once("x").begin().await.unwrap() else {
            panic!("it has run")
        };
        let next = server.client().once("x").wait_up_to(HOUR);
        let next = tokio::spawn(async move { runs(&next).await });
        server.disconnect(&client);
        let completing = tokio::spawn(timeout(patience, job.complete()));
        sleep(25 * SECOND).await;

        server.reconnect(&client);

        assert!(!next.await.unwrap());
        assert_eq!(completing.await.unwrap().is_ok_and(|done| done.is_ok()), patience == HOUR);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_cannot_be_marked_within_a_lease_is_not_retryable() {
    let server = Server::new();
    let client = server.client();
    let start = Instant::now();

    let work = async { Ok::<_, ()>(server.disconnect(&client)) };
    let error = client.once("x").run(work).await.unwrap_err();

    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Unavailable, false));
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_sits_out_an_outage() {
    let server = Server::new();
    let client = server.client();
    server.disconnect(&client);
    let job = client.once("x").wait_up_to(120 * SECOND);
    let waiting = tokio::spawn(async move { runs(&job).await });
    sleep(4 * SECOND).await;

    server.reconnect(&client);

    assert!(waiting.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_sent_again_after_another_of_its_kind_takes_effect_once() {
    let server = Server::new();
    let client = server.client();
    let ours = client.once("x").key("a");
    let theirs = server.client().once("x");
    let [same, other] = ["a", "b"].map(|key| theirs.clone().key(key));
    let Turn::Yours(job) = ours.begin().await.unwrap() else { panic!("it has run") };

    server.lose_next_reply(&client);
    let (completed, ()) = tokio::join!(job.complete(), async {
        sleep(SECOND / 10).await;
        assert!(runs(&other).await && same.reset().await.unwrap());
    });
    completed.unwrap();
    assert!(runs(&same).await);

    server.lose_next_reply(&client);
    let (reset, ()) = tokio::join!(ours.reset(), async {
        sleep(SECOND / 10).await;
        assert!(theirs.reset().await.unwrap() && runs(&same).await);
    });
    assert!(reset.unwrap());
    assert!(!runs(&same).await);
}

/// The server reads the smaller records whole.
#[test_matrix([60, 100, 140], [true, false], [true, false])]
#[tokio::test(start_paused = true)]
async fn many_resets_that_are_sent_again_together_take_effect_once(
    count: usize,
    was_done: bool,
    is_cleared_meanwhile: bool,
) {
    let server = Server::new();
    let client = server.client();
    let keys = |once: Once| Vec::from_iter((0..count).map(|key| once.clone().key(key.to_string())));
    let ours = keys(client.once("x"));
    let theirs = keys(server.client().once("x"));
    for job in ours.iter().filter(|_| was_done) {
        assert!(runs(job).await);
    }
    // So that the script is cached.
    assert!(!client.once("other").reset().await.unwrap());

    server.lose_next_reply(&client);
    let (were_done, ()) = tokio::join!(try_join_all(ours.iter().map(Once::reset)), async {
        sleep(SECOND / 10).await;
        if is_cleared_meanwhile {
            server.client().once("x").reset().await.unwrap();
        }
        for job in &theirs {
            assert!(runs(job).await);
        }
    });

    for job in &theirs {
        assert!(!runs(job).await);
    }
    assert_eq!(were_done.unwrap(), vec![was_done; count]);
}
