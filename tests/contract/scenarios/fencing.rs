//! Each exclusive grant has a greater token than all before it.

use redbaton_testkit::eventually;

use crate::harness::{SHORT, Site, Timing, take};

pub async fn tokens_rise_however_holds_end(site: &Site) {
    let timing = Timing { retention: SHORT, ..Timing::PATIENT };
    let (a, b) = (site.peer(timing).await, site.peer(timing).await);
    let mut tokens = Vec::new();

    let released = take(&a.lock).await;
    tokens.push(site.token(&released));
    released.unlock().await.unwrap();

    let lapsed = b.lock.lock().fixed_lease(SHORT).await.unwrap();
    tokens.push(site.token(&lapsed));

    let forced = take(&a.lock).await;
    tokens.push(site.token(&forced));
    b.lock.force_unlock().await.unwrap();

    tokens.push(site.token(&take(&b.lock).await));
    drop((lapsed, forced));

    eventually("the server has forgotten the lock", async || site.keys().is_empty()).await;
    tokens.push(site.token(&take(&a.lock).await));

    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}
