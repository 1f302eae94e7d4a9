//! Jobs and rate limiters, whose records say more than the last release knows.

use std::future::ready;

use crate::{
    new, old,
    site::{NEVER, Site, blocked, scenarios},
};

scenarios!(standalone:
    spent_permits_stay_spent_and_the_release_refuses_a_window,
    reserved_permits_stay_reserved,
    each_version_keeps_to_the_others_marks,
);

async fn spent_permits_stay_spent_and_the_release_refuses_a_window(site: &Site) {
    let before = old::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER);
    let after = new::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER);
    before.acquire_many(3).await.unwrap();
    assert_eq!(after.available().await.unwrap(), 2);

    after.acquire_many(2).await.unwrap();

    assert!(after.try_acquire().await.unwrap().retry_after().unwrap() > NEVER * 9 / 10);
    assert_eq!(before.try_acquire().await.unwrap_err().kind(), old::ErrorKind::Conflict);
    assert_eq!(before.available().await.unwrap_err().kind(), old::ErrorKind::Conflict);

    let bucket = after.burst(5);
    assert!(!bucket.try_acquire().await.unwrap().is_admitted());
    assert!(!before.try_acquire().await.unwrap().is_admitted());
    bucket.reset().await.unwrap();
    assert_eq!(before.available().await.unwrap(), 5);
}

async fn reserved_permits_stay_reserved(site: &Site) {
    let before = old::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER);
    let after = new::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER);
    before.acquire_many(5).await.unwrap();

    let _waiter = blocked(before.acquire_many(5)).await;

    assert!(after.try_acquire().await.unwrap().retry_after().unwrap() > NEVER * 19 / 10);
}

async fn each_version_keeps_to_the_others_marks(site: &Site) {
    let before = old::connect(&site.url()).await.once(&site.name).every(720 * NEVER);
    let job = new::connect(&site.url()).await.once(&site.name);
    let after = job.clone().every(720 * NEVER);
    let keyed = job.key("v1");
    let work = || ready(Ok::<_, ()>(()));
    assert_eq!(keyed.run(work()).await.unwrap(), new::Outcome::Ran(()));
    assert_eq!(before.run(work()).await.unwrap(), old::Outcome::Ran(()));
    assert_eq!(after.run(work()).await.unwrap(), new::Outcome::Done);
    assert_eq!(keyed.run(work()).await.unwrap(), new::Outcome::Done);

    assert!(after.reset().await.unwrap());

    assert_eq!(after.run(work()).await.unwrap(), new::Outcome::Ran(()));
    assert_eq!(before.run(work()).await.unwrap(), old::Outcome::Done);
}
