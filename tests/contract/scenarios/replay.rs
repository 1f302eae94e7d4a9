//! A request that is re-sent, reordered or late takes effect at most once.

use redbaton::{Lock, Owner};
use redbaton_testkit::{Proxy, eventually};

use crate::harness::{NEVER, Peer, SHORT, Site, Timing, is_busy, take};

fn lose_next_reply(site: &Site, peer: &Peer) {
    peer.route.each(|proxy| proxy.lose_reply_to(site.name));
}

/// Checks that the fault has struck, and disarms it on the nodes that were not involved.
async fn confirm_lost_reply(peer: &Peer) {
    eventually("a reply was lost", async || peer.route.total(Proxy::lost_replies) > 0).await;
    peer.route.each(Proxy::heal);
}

async fn hold_counts(lock: &Lock) -> Vec<u32> {
    lock.status().await.unwrap().holders().iter().map(|holder| holder.hold_count()).collect()
}

pub async fn an_acquire_whose_reply_is_lost_counts_once(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;

    lose_next_reply(site, &a);
    let guard = take(&a.lock).await;
    confirm_lost_reply(&a).await;

    assert_eq!(hold_counts(&b.lock).await, vec![1; site.kind.members()]);
    guard.unlock().await.unwrap();
    assert!(take(&b.lock).await.is_held());
}

pub async fn a_re_entry_whose_reply_is_lost_counts_once(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let mut owner = Owner::new();
    let outer = a.lock.lock().owner(&mut owner).await.unwrap();
    a.lock.lock().owner(&mut owner).await.unwrap().unlock().await.unwrap();

    lose_next_reply(site, &a);
    let inner = a.lock.lock().owner(&mut owner).await.unwrap();
    confirm_lost_reply(&a).await;

    inner.unlock().await.unwrap();
    assert_eq!(hold_counts(&b.lock).await, vec![1; site.kind.members()]);
    outer.unlock().await.unwrap();
    assert!(take(&b.lock).await.is_held());
}

pub async fn a_release_whose_reply_is_lost_succeeds(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;
    let guard = take(&a.lock).await;

    lose_next_reply(site, &a);
    let (released, next) = tokio::join!(guard.unlock(), take(&b.lock));
    confirm_lost_reply(&a).await;

    released.unwrap();
    assert!(is_busy(&a.lock).await);
    next.unlock().await.unwrap();
}

pub async fn a_forced_unlock_whose_reply_is_lost_names_the_holder(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let operator = site.peer(Timing::HASTY).await;
    let warm_up = take(&a.lock).await;
    operator.lock.force_unlock().await.unwrap();
    _ = warm_up.unlock().await;
    let _evicted = take(&a.lock).await;

    // The holders are read first, so the reply to lose is the second.
    operator.route.each(|proxy| proxy.lose_reply_to_nth(site.name, 2));
    let (evicted, next) = tokio::join!(operator.lock.force_unlock(), take(&b.lock));
    confirm_lost_reply(&operator).await;

    // A multi-lock that has lost one member frees the others itself, and may be the quicker.
    assert!((1..=site.kind.members()).contains(&evicted.unwrap().len()));
    next.unlock().await.unwrap();
}

pub async fn a_late_acquire_takes_nothing(site: &Site) {
    let (a, b) = (site.peer(Timing::HASTY).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;

    a.route.each(Proxy::hold_requests);
    take(&a.lock).await.unlock().await.unwrap();
    assert!(a.route.total(Proxy::held_requests) > 0);
    a.route.each(Proxy::deliver_held);

    assert!(take(&b.lock).await.is_held());
}

pub async fn a_late_release_spares_a_later_hold(site: &Site) {
    let (a, b) = (site.peer(Timing::HASTY).await, site.peer(Timing::PATIENT).await);
    a.warm_up().await;
    let first = take(&a.lock).await;

    a.route.each(Proxy::hold_requests);
    first.unlock().await.unwrap();
    let second = take(&a.lock).await;
    assert!(a.route.total(Proxy::held_requests) > 0);
    a.route.each(Proxy::deliver_held);

    assert!(is_busy(&b.lock).await);
    second.unlock().await.unwrap();
}

pub async fn a_late_renewal_revives_nothing(site: &Site) {
    let (a, b) = (site.peer(Timing::HASTY).await, site.peer(Timing::PATIENT).await);
    let guard = a.lock.lock().fixed_lease(10 * SHORT).await.unwrap();
    guard.extend(20 * SHORT).await.unwrap();

    a.route.each(Proxy::hold_requests);
    guard.extend(NEVER).await.unwrap();
    guard.unlock().await.unwrap();
    assert!(a.route.total(Proxy::held_requests) > 0);
    a.route.each(Proxy::deliver_held);

    assert!(take(&b.lock).await.is_held());
}
