//! A timed call ends on time whatever the server does. Busy, unreachable and lost are distinct.

use redbaton::ErrorKind;
use redbaton_testkit::{Direction, Proxy};
use tokio::time::{Instant, timeout};

use crate::harness::{Kind, NEVER, SHORT, Site, Timing, failure, take};

fn outage(site: &Site) -> ErrorKind {
    if site.kind == Kind::Red { ErrorKind::NoQuorum } else { ErrorKind::Unavailable }
}

pub async fn an_unreachable_server_is_not_busy(site: &Site) {
    let a = site.peer(Timing::PATIENT).await;
    a.warm_up().await;
    a.route.each(Proxy::refuse);

    assert_eq!(failure(a.lock.try_lock().await), outage(site));
    assert_eq!(failure(a.lock.lock().timeout(SHORT / 2).await), outage(site));

    a.route.each(Proxy::heal);
    assert!(take(&a.lock).await.is_held());
}

pub async fn a_timeout_ends_on_time_when_all_traffic_is_dropped(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;
    a.route.each(|proxy| proxy.silence(Direction::Both));

    let start = Instant::now();
    assert_eq!(failure(a.lock.try_lock().timeout(SHORT).await), outage(site));
    assert!((SHORT..2 * SHORT).contains(&start.elapsed()), "took {:?}", start.elapsed());

    a.route.each(Proxy::heal);
    assert!(take(&b.lock).await.is_held());
}

pub async fn a_wait_rides_out_a_short_outage(site: &Site) {
    let timing = Timing { waiter_timeout: SHORT, outage_limit: NEVER, ..Timing::PATIENT };
    let (a, b) = (site.peer(timing).await, site.peer(timing).await);
    let guard = take(&a.lock).await;
    let mut waiter = tokio::spawn(b.lock.lock());
    assert!(timeout(SHORT / 4, &mut waiter).await.is_err());

    // The outage is long enough for B to be dropped from any queue.
    b.route.each(Proxy::refuse);
    assert!(timeout(SHORT * 5 / 4, &mut waiter).await.is_err());
    guard.unlock().await.unwrap();
    b.route.each(Proxy::heal);

    assert!(waiter.await.unwrap().unwrap().is_held());
}

pub async fn a_wait_gives_up_on_a_long_outage(site: &Site) {
    let timing = Timing { waiter_timeout: SHORT, outage_limit: SHORT, ..Timing::PATIENT };
    let (a, b) = (site.peer(timing).await, site.peer(timing).await);
    let _guard = take(&a.lock).await;
    let mut waiter = tokio::spawn(b.lock.lock());
    assert!(timeout(SHORT / 4, &mut waiter).await.is_err());

    b.route.each(Proxy::refuse);

    assert_eq!(failure(waiter.await.unwrap()), outage(site));
}
