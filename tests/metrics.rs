//! The metrics, as Prometheus sees them. The recorder is the process's, so each test has its own kind.

#![cfg(feature = "metrics")]

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use redbaton::{Client, Owner};
use redbaton_testkit::{Proxy, Server, eventually, within};

const NAME: &str = "customer-4711";

static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

async fn connect(url: String) -> Client {
    LazyLock::force(&RECORDER);
    Client::connect(url).await.unwrap()
}

/// The value of a series, which is zero until it exists.
fn read(series: &str) -> f64 {
    let page = RECORDER.render();
    assert!(!page.contains(NAME), "a label has the lock's name:\n{page}");
    let value =
        |line: &str| line.strip_prefix("redbaton_")?.strip_prefix(series)?.trim().parse().ok();
    page.lines().find_map(value).unwrap_or_default()
}

#[tokio::test]
async fn each_request_counts_once_under_its_outcome() {
    let server = Server::start();
    let lock = connect(server.url()).await.fair_lock(NAME);
    let counts = || {
        ["acquired", "busy", "cancelled", "error", "unavailable"].map(|outcome| {
            read(&format!(r#"acquisitions_total{{kind="fair",outcome="{outcome}"}}"#))
        })
    };

    let guard = lock.lock().await.unwrap();
    assert_eq!(counts(), [1., 0., 0., 0., 0.]);
    assert!(lock.try_lock().timeout(Duration::from_millis(500)).await.unwrap().is_none());
    assert_eq!(counts(), [1., 1., 0., 0., 0.]);

    let waiter = tokio::spawn(lock.lock());
    eventually("the waiter shows", async || read(r#"waiters{kind="fair"}"#) == 1.).await;
    waiter.abort();
    waiter.await.unwrap_err();
    assert_eq!(counts(), [1., 1., 1., 0., 0.]);

    lock.lock().lease(Duration::ZERO).await.unwrap_err();
    guard.unlock().await.unwrap();
    server.kill();
    lock.try_lock().await.unwrap_err();
    assert_eq!(counts(), [1.; 5]);
    assert_eq!(read(r#"waiters{kind="fair"}"#), 0.);
    assert_eq!(read(r#"wait_seconds_count{kind="fair"}"#), 5.);
    assert_eq!(read(r#"hold_seconds_count{kind="fair"}"#), 1.);
    assert!(RECORDER.render().contains("# HELP redbaton_acquisitions_total"));
}

#[tokio::test]
async fn waits_and_holds_are_timed_in_seconds() {
    let server = Server::start();
    let lock = connect(server.url()).await.semaphore(NAME, 1);
    let start = Instant::now();
    let permit = lock.acquire().await.unwrap();
    lock.acquire().timeout(Duration::from_millis(500)).await.unwrap_err();
    permit.unlock().await.unwrap();

    let possible = 0.5..=start.elapsed().as_secs_f64();
    assert!(possible.contains(&read(r#"wait_seconds_sum{kind="semaphore"}"#)));
    assert!(possible.contains(&read(r#"hold_seconds_sum{kind="semaphore"}"#)));
}

#[tokio::test]
async fn holds_that_are_handed_on_locally_each_count() {
    let server = Server::start();
    let lock = connect(server.url()).await.mutex(NAME);
    let turns = (0..100).map(|_| async { lock.lock().await.unwrap().unlock().await.unwrap() });
    futures::future::join_all(turns).await;

    assert_eq!(read(r#"acquisitions_total{kind="mutex",outcome="acquired"}"#), 100.);
    assert_eq!(read(r#"hold_seconds_count{kind="mutex"}"#), 100.);
}

#[tokio::test]
async fn failed_renewals_and_losses_count_by_cause() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let lock = connect(proxy.url()).await.reentrant_lock(NAME);
    let losses = || {
        ["revoked", "max_hold", "expired"]
            .map(|cause| read(&format!(r#"losses_total{{kind="reentrant",cause="{cause}"}}"#)))
    };

    lock.lock(&mut Owner::new()).await.unwrap().unlock().await.unwrap();
    assert_eq!(losses(), [0.; 3]);

    let _evicted = lock.lock(&mut Owner::new()).await.unwrap();
    lock.force_unlock().await.unwrap();
    eventually("the eviction counts", async || losses() == [1., 0., 0.]).await;

    let _slow = lock.lock(&mut Owner::new()).max_hold(Duration::from_millis(50)).await.unwrap();
    eventually("the overrun counts", async || losses() == [1., 1., 0.]).await;

    let cut_off = lock.lock(&mut Owner::new()).lease(Duration::from_secs(2)).await.unwrap();
    proxy.refuse();
    within("the lease runs out", cut_off.lost()).await;
    eventually("the expiry counts", async || losses() == [1.; 3]).await;
    assert!(read(r#"renewal_failures_total{kind="reentrant"}"#) >= 1.);
}
