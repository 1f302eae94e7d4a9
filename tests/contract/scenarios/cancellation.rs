//! Any future may be dropped at any await point.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use futures::FutureExt;
use redbaton::Lock;
use redbaton_testkit::{Proxy, eventually};
use tokio::time::timeout;

use crate::harness::{SHORT, Site, Timing, is_busy, take};

async fn is_taken(lock: &Lock) -> bool {
    !lock.status().await.unwrap().holders().is_empty()
}

/// Polls `future` until it has been woken `wakes` times, and drops it. Says whether it finished.
async fn drop_after(wakes: usize, future: impl Future) -> bool {
    let (mut future, mut left) = (pin!(future), wakes);
    poll_fn(|context| {
        if left == 0 {
            return Poll::Ready(false);
        }
        left -= 1;
        future.as_mut().poll(context).map(|_| true)
    })
    .await
}

pub async fn an_acquire_dropped_before_its_reply_holds_nothing(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;
    eventually("the lock is free", async || !is_taken(&b.lock).await).await;
    a.route.each(|proxy| proxy.silence_replies_at(site.name));

    tokio::select! {
        _ = a.lock.lock() => panic!("no reply can have arrived"),
        () = eventually("the server has granted", async || is_taken(&b.lock).await) => {}
    }
    a.route.each(Proxy::heal);

    assert!(take(&b.lock).await.is_held());
}

pub async fn an_acquire_dropped_at_any_await_holds_nothing(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    for wakes in 0.. {
        let finished =
            drop_after(wakes, async { take(&a.lock).await.unlock().await.unwrap() }).await;
        take(&b.lock).await.unlock().await.unwrap();
        if finished {
            assert!(wakes > 2, "there were no await points to try");
            break;
        }
    }
}

pub async fn a_dropped_waiter_blocks_nobody(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);

    // Each round, the release comes closer to the drop; in the last, B's grant is already under way.
    for wait in [200, 20, 2].map(Duration::from_millis) {
        let guard = take(&a.lock).await;
        assert!(timeout(wait, b.lock.lock()).await.is_err());
        guard.unlock().await.unwrap();
    }
    let guard = take(&a.lock).await;
    let mut waiter = Box::pin(b.lock.lock());
    assert!(timeout(SHORT / 4, &mut waiter).await.is_err());
    guard.unlock().await.unwrap();
    drop(waiter);

    assert!(take(&a.lock).await.is_held());
}

pub async fn a_dropped_unlock_still_releases(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);

    drop(take(&a.lock).await.unlock());
    take(&b.lock).await.unlock().now_or_never();

    assert!(take(&a.lock).await.is_held());
}

pub async fn a_guard_dropped_during_an_outage_is_not_renewed(site: &Site) {
    let (a, b) = (site.peer(Timing::BRISK).await, site.peer(Timing::PATIENT).await);
    let guard = take(&a.lock).await;
    assert!(is_busy(&b.lock).await);

    a.route.each(Proxy::refuse);
    _ = timeout(SHORT / 10, guard.unlock()).await;
    a.route.each(Proxy::heal);

    assert!(take(&b.lock).await.is_held());
}
