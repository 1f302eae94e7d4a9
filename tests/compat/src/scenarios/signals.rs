//! Latches, conditions, elections, jobs and rate limiters.

use std::cell::Cell;

use futures::future::join;

use super::{first, second};
use crate::site::{NEVER, Site, blocked, scenarios};

scenarios!(standalone:
    a_latch_is_counted_down_together,
    a_condition_loses_no_notification,
    a_watch_follows_the_leader,
    a_job_runs_once,
    a_token_bucket_has_one_budget,
);
scenarios!(cluster: a_latch_is_counted_down_together, a_condition_loses_no_notification);

async fn a_latch_is_counted_down_together(site: &Site) {
    let ours = first::connect(&site.url()).await.count_down_latch(&site.name);
    let theirs = second::connect(&site.url()).await.count_down_latch(&site.name);
    for _ in 0..3 {
        assert!(ours.try_set_count(2).await.unwrap());
        assert!(!theirs.try_set_count(9).await.unwrap());
        let entry = second::listed(site).await;
        assert_eq!((entry.kind(), entry.count()), (second::EntryKind::Latch, Some(2)));
        theirs.count_down().await.unwrap();
        assert_eq!(ours.count().await.unwrap(), Some(1));
        let waiter = blocked(theirs.wait()).await;

        ours.count_down().await.unwrap();

        waiter.await.unwrap().unwrap();
        assert_eq!(theirs.count().await.unwrap(), Some(0));
    }

    assert!(theirs.try_set_count(1).await.unwrap());
    let waiter = blocked(theirs.wait()).await;
    assert!(ours.delete().await.unwrap());
    assert_eq!(waiter.await.unwrap().unwrap_err().kind(), second::ErrorKind::Deleted);
    assert_eq!(theirs.count().await.unwrap(), None);
}

/// The two take turns. Neither polls, so one lost notification would stop them for good.
async fn a_condition_loses_no_notification(site: &Site) {
    const TURNS: usize = 30;
    let ours = first::connect(&site.url()).await.mutex(&site.name);
    let theirs = second::connect(&site.url()).await.mutex(&site.name);
    let turn = Cell::new(0);
    macro_rules! play {
        ($lock:ident, $parity:literal) => {
            async {
                let changed = $lock.condition("changed");
                let mut guard = $lock.lock().await.unwrap();
                for _ in 0..TURNS {
                    while turn.get() % 2 != $parity {
                        guard = changed.wait(guard).await.unwrap();
                    }
                    turn.set(turn.get() + 1);
                    changed.notify_all().await.unwrap();
                }
            }
        };
    }
    join(play!(ours, 0), play!(theirs, 1)).await;
    assert_eq!(turn.get(), 2 * TURNS);
}

async fn a_watch_follows_the_leader(site: &Site) {
    let ours = first::connect(&site.url()).await.election(&site.name);
    let mut watch = second::connect(&site.url()).await.election(&site.name).watch();
    let mut next = async || watch.next().await.unwrap().unwrap().map(|it| it.value().to_owned());
    assert_eq!(next().await, None);

    let leadership = ours.campaign("node a").await.unwrap();
    assert_eq!(next().await.unwrap(), "node a");
    leadership.proclaim("node a, ready").await.unwrap();
    assert_eq!(next().await.unwrap(), "node a, ready");
    leadership.resign().await.unwrap();
    assert_eq!(next().await, None);
}

async fn a_job_runs_once(site: &Site) {
    let ours = first::connect(&site.url()).await.once(&site.name);
    let theirs = second::connect(&site.url()).await.once(&site.name);
    let first::Turn::Yours(job) = ours.begin().await.unwrap() else { panic!("it has not run") };
    assert!(matches!(theirs.begin().await.unwrap(), second::Turn::Running));

    job.complete().await.unwrap();

    assert!(matches!(theirs.begin().await.unwrap(), second::Turn::Done));
}

async fn a_token_bucket_has_one_budget(site: &Site) {
    let ours = first::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER).burst(5);
    let theirs = second::connect(&site.url()).await.rate_limiter(&site.name, 5, NEVER).burst(5);
    ours.acquire_many(3).await.unwrap();
    assert!(!theirs.try_acquire_many(3).await.unwrap().is_admitted());
    assert!(theirs.try_acquire_many(2).await.unwrap().is_admitted());
    assert_eq!(ours.available().await.unwrap(), 0);
}
