//! What every kind of exclusive lock does across versions.

use std::{cell::Cell, process};

use futures::future::{join, join_all};
use redbaton_testkit::{Occupancy, within};

use super::{first, second};
use crate::site::{Kind, Site, blocked};

async fn a_holder_excludes_and_its_release_wakes(site: &Site, kind: Kind) {
    let (ours, theirs) = (first::open(site, kind).await, second::open(site, kind).await);
    // Subscribing makes a client look again, which could end one wait without a message.
    for _ in 0..3 {
        let guard = ours.lock().await.unwrap();
        let token = guard.token_for(&site.name).map(u64::from);
        assert!(theirs.try_lock().await.unwrap().is_none());
        let waiter = blocked(theirs.lock()).await;
        if kind.has_queue() {
            first::await_waiters(&ours, 1).await;
        }

        guard.unlock().await.unwrap();

        let next = within("the release wakes the waiter", waiter).await.unwrap().unwrap();
        assert_eq!(token.is_some(), kind.has_tokens());
        assert_eq!(next.token_for(&site.name).map(u64::from) > token, kind.has_tokens());
        next.unlock().await.unwrap();
    }
}

/// Each client has several tasks, so that local hand-offs use tokens too.
async fn contenders_hold_alone_under_rising_tokens(site: &Site, kind: Kind) {
    const TASKS: usize = 3;
    const ROUNDS: usize = 20;
    let (ours, theirs) = (first::open(site, kind).await, second::open(site, kind).await);
    let (occupancy, last) = (Occupancy::default(), Cell::new(None));
    let work = async |token: Option<u64>| {
        let _inside = occupancy.enter();
        assert_eq!(token > last.replace(token), kind.has_tokens());
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    };
    let our_tasks = (0..TASKS).map(|_| async {
        for _ in 0..ROUNDS {
            let guard = ours.lock().await.unwrap();
            work(guard.token_for(&site.name).map(u64::from)).await;
            guard.unlock().await.unwrap();
        }
    });
    let their_tasks = (0..TASKS).map(|_| async {
        for _ in 0..ROUNDS {
            let guard = theirs.lock().await.unwrap();
            work(guard.token_for(&site.name).map(u64::from)).await;
            guard.unlock().await.unwrap();
        }
    });
    join(join_all(our_tasks), join_all(their_tasks)).await;
    assert_eq!((occupancy.peak(), occupancy.entries()), (1, 2 * TASKS * ROUNDS));
}

async fn a_holder_is_seen_and_evicted(site: &Site, kind: Kind) {
    let (ours, theirs) = (first::open(site, kind).await, second::open(site, kind).await);
    let guard = ours.lock().label("nightly run").await.unwrap();
    let token = guard.token_for(&site.name).map(u64::from);
    let members = if kind == Kind::Multi { 2 } else { 1 };

    second::await_holders(&theirs, members).await;
    let status = theirs.status().await.unwrap();
    let holder = &status.holders()[0];
    assert_eq!((holder.label(), holder.pid()), (Some("nightly run"), Some(process::id())));
    assert_eq!(holder.hold_count(), 1);
    // A RedLock's node may store a token below the one that the majority settled on.
    if kind != Kind::Red {
        assert_eq!(holder.token().map(u64::from), token);
    }
    if kind.is_listed() {
        let entry = second::listed(site).await;
        assert_eq!(entry.name(), site.name);
        assert_eq!(entry.status().holders()[0].label(), Some("nightly run"));
    }

    // A multi-lock that hears of one eviction frees its other member, perhaps before that is evicted.
    assert!((1..=members).contains(&theirs.force_unlock().await.unwrap().len()));

    // Without a queue there is no inbox to tell, and the holder finds out when it renews.
    if !kind.has_queue() {
        assert_eq!(
            guard.extend(crate::site::SHORT).await.unwrap_err().kind(),
            first::ErrorKind::Lost
        );
    }
    within("the holder learns of its loss", guard.lost()).await;
    let next = theirs.lock().await.unwrap();
    assert_eq!(next.token_for(&site.name).map(u64::from) > token, kind.has_tokens());
}

macro_rules! kinds {
    ($site:ident: $($module:ident = $kind:ident),+) => {
        mod $site {$(
            mod $module {
                kinds!(@tests $site, $kind: a_holder_excludes_and_its_release_wakes,
                    contenders_hold_alone_under_rising_tokens, a_holder_is_seen_and_evicted);
            }
        )+}
    };
    (@tests $site:ident, $kind:ident: $($scenario:ident),+) => {$(
        #[test]
        fn $scenario() {
            use crate::site::{Kind, Site, run};
            run(super::super::$scenario(&Site::$site(), Kind::$kind));
        }
    )+};
}

kinds!(standalone: mutex = Mutex, reentrant = Reentrant, fair = Fair, write = Write,
    upgradable = Upgradable, election = Election, semaphore = Semaphore, multi = Multi,
    simple = Simple, redisson = Redisson);
kinds!(cluster: fair = Fair, multi = Multi, redisson = Redisson);
kinds!(quorum: red = Red);
