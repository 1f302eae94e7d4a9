//! Two conflicting guards are never both held.

use std::{sync::Arc, thread, time::Duration};

use futures::future::{join, join_all};
use parking_lot::Mutex;
use redbaton::{ErrorKind, Lock, Owner};
use redbaton_testkit::Occupancy;
use tokio::time::{Instant, sleep};

use crate::harness::{SHORT, Site, Timing, failure, is_busy, take};

const ROUNDS: usize = 8;

/// Long enough for another holder to show up, if the lock let one in.
const STAY: Duration = Duration::from_millis(2);

async fn take_turns(lock: Lock, room: Occupancy) {
    for _ in 0..ROUNDS {
        let _guard = take(&lock).await;
        let _inside = room.enter();
        sleep(STAY).await;
    }
}

pub async fn holders_never_overlap(site: &Site) {
    let peers = join_all((0..3).map(|_| site.peer(Timing::PATIENT))).await;
    let (room, tokens) = (Occupancy::default(), Arc::new(Mutex::new(Vec::new())));

    join_all(peers.iter().cycle().take(9).map(async |peer| {
        for _ in 0..ROUNDS {
            let guard = take(&peer.lock).await;
            let inside = room.enter();
            tokens.lock().extend(site.token(&guard));
            sleep(STAY).await;
            assert!(guard.is_held());
            drop(inside);
            guard.unlock().await.unwrap();
        }
    }))
    .await;

    assert_eq!((room.peak(), room.entries()), (1, 9 * ROUNDS));
    assert!(tokens.lock().is_sorted_by(|a, b| a < b), "{tokens:?}");
}

pub async fn tasks_and_joined_futures_sharing_a_handle_never_overlap(site: &Site) {
    let a = site.peer(Timing::PATIENT).await;
    let room = Occupancy::default();
    let turns = || take_turns(a.lock.clone(), room.clone());

    let (first, second) = join(tokio::spawn(turns()), tokio::spawn(turns())).await;
    first.and(second).unwrap();
    join(turns(), turns()).await;

    assert_eq!((room.peak(), room.entries()), (1, 4 * ROUNDS));
}

pub async fn a_held_lock_is_busy_and_other_names_are_not(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let guard = a.lock.try_lock().await.unwrap().expect("the lock is free");
    assert!(is_busy(&a.lock).await);
    assert!(is_busy(&b.lock).await);
    assert!(!is_busy(&b.numbered(1)).await);

    let start = Instant::now();
    let (locked, tried) =
        join(b.lock.lock().timeout(SHORT), b.lock.try_lock().timeout(SHORT)).await;
    assert!(start.elapsed() >= SHORT);
    assert_eq!(failure(locked), ErrorKind::Busy);
    assert!(tried.unwrap().is_none());

    guard.unlock().await.unwrap();
    take(&b.lock).await.unlock().await.unwrap();
}

pub async fn an_owner_re_enters_and_releases_in_any_order(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    for released_first in [0, 1] {
        let mut owner = Owner::new();
        let mut guards = vec![
            a.lock.lock().owner(&mut owner).await.unwrap(),
            a.lock.lock().owner(&mut owner).await.unwrap(),
        ];
        assert_eq!(site.token(&guards[0]), site.token(&guards[1]));
        assert!(a.lock.try_lock().owner(&mut Owner::new()).await.unwrap().is_none());

        guards.remove(released_first).unlock().await.unwrap();
        assert!(guards[0].is_held());
        assert!(is_busy(&b.lock).await);

        guards.remove(0).unlock().await.unwrap();
        take(&b.lock).await.unlock().await.unwrap();
    }
}

pub async fn a_guard_is_released_wherever_it_has_moved(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);

    let guard = take(&a.lock).await;
    thread::spawn(move || drop(guard)).join().unwrap();

    let guard = take(&b.lock).await;
    let elsewhere = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(guard.unlock())
    });
    elsewhere.await.unwrap().unwrap();

    assert!(take(&a.lock).await.is_held());
}

pub async fn closing_releases_holds_and_ends_waits(site: &Site) {
    let (a, b) = (site.peer(Timing::PATIENT).await, site.peer(Timing::PATIENT).await);
    let (held_by_a, held_by_b) = (take(&a.lock).await, take(&b.numbered(1)).await);
    let waiter = tokio::spawn(a.numbered(1).lock());
    assert!(is_busy(&b.lock).await);

    a.close().await;

    assert!(!held_by_a.is_held());
    assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Closed);
    assert_eq!(failure(a.lock.lock().await), ErrorKind::Closed);
    held_by_b.unlock().await.unwrap();
    assert!(take(&b.lock).await.is_held());
    assert!(take(&b.numbered(1)).await.is_held());
}
