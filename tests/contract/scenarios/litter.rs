//! An idle lock leaves nothing behind.

use futures::future::{join_all, try_join_all};
use redbaton::Owner;
use redbaton_testkit::eventually;
use tokio::time::timeout;

use crate::harness::{SHORT, Site, Timing, take};

pub async fn idle_locks_leave_no_keys(site: &Site) {
    let timing = Timing { retention: SHORT, ..Timing::PATIENT };
    let (a, b) = (site.peer(timing).await, site.peer(timing).await);

    let released = try_join_all((0..200).map(|name| a.numbered(name).lock())).await.unwrap();
    assert!(site.keys().len() >= released.len());
    try_join_all(released.into_iter().map(|guard| guard.unlock())).await.unwrap();

    let _lapsed = a.numbered(0).lock().fixed_lease(SHORT).await.unwrap();

    let forced = take(&a.numbered(1)).await;
    b.numbered(1).force_unlock().await.unwrap();
    drop(forced);

    let mut owner = Owner::new();
    let outer = a.lock.lock().owner(&mut owner).await.unwrap();
    let inner = a.lock.lock().owner(&mut owner).await.unwrap();
    let abandoned = join_all((0..3).map(|_| b.lock.lock()));
    assert!(timeout(SHORT / 4, abandoned).await.is_err());
    drop((outer, inner));

    eventually("no key is left", async || site.keys().is_empty()).await;
}
