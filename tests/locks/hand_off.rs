//! Who is next: strictly by arrival for `FairLock`, by bounded local runs for `Mutex`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use redbaton::Client;
use tokio::task::yield_now;

use crate::common::*;

#[timed_test]
async fn a_fair_lock_serves_tasks_in_order_whatever_their_client() {
    let Pair { a, b, server } = pair().await;
    let guard = a.fair_lock("x").lock().await.unwrap();
    let order = Arc::new(Mutex::new(Vec::new()));
    let mut tasks = Vec::new();
    for (place, client) in [&a, &b, &b, &a, &a, &b].into_iter().enumerate() {
        let (request, order) = (client.fair_lock("x").lock(), order.clone());
        tasks.push(tokio::spawn(async move {
            let _guard = request.await.unwrap();
            order.lock().push(place);
        }));
        await_waiters(a.fair_lock("x"), place + 1).await;
    }
    assert_eq!(server.query::<usize>(&["LLEN", "redbaton:{x}:queue"]), 6);
    tasks.remove(2).abort();
    await_waiters(a.fair_lock("x"), 5).await;

    guard.unlock().await.unwrap();

    try_join_all(tasks).await.unwrap();
    assert_eq!(*order.lock(), [0, 1, 3, 4, 5]);
}

#[timed_test]
async fn the_release_itself_grants_so_nobody_can_barge() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.fair_lock("x").lock().await.unwrap();
    let waiter = queue(a.fair_lock("x"), b.fair_lock("x").lock().label("next")).await;

    guard.unlock().await.unwrap();

    assert!(is_busy(a.fair_lock("x")).await);
    assert_eq!(a.fair_lock("x").status().await.unwrap().holders()[0].label(), Some("next"));
    assert!(waiter.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn the_tasks_of_one_client_share_round_trips_on_a_mutex() {
    const HOLDS: usize = 16 * 100;
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let lock = a.mutex("x");
    let (room, tokens) = (Occupancy::default(), Mutex::new(Vec::new()));

    let task = async || {
        for _ in 0..HOLDS / 16 {
            let guard = lock.lock().await?;
            let inside = room.enter();
            tokens.lock().push(guard.token().unwrap());
            yield_now().await;
            drop(inside);
            guard.unlock().await?;
        }
        Ok::<_, redbaton::Error>(())
    };
    try_join_all((0..16).map(|_| task())).await.unwrap();

    assert_eq!((room.peak(), room.entries()), (1, HOLDS));
    assert!(tokens.lock().is_sorted_by(|a, b| a < b));
    assert!(proxy.requests() < HOLDS, "{:?}", proxy.commands());
}

#[timed_test]
async fn a_busy_client_cannot_keep_a_mutex_from_another() {
    let Pair { a, b, server: _server } = pair().await;
    let (room, stop) = (Occupancy::default(), Arc::new(AtomicBool::new(false)));
    let first = a.mutex("x").lock().await.unwrap();
    let hog = |client: Client, room: Occupancy, stop: Arc<AtomicBool>| async move {
        while !stop.load(Ordering::SeqCst) {
            let _guard = client.mutex("x").lock().await.unwrap();
            let _inside = room.enter();
            yield_now().await;
        }
    };
    let hogs = (0..8).map(|_| tokio::spawn(hog(a.clone(), room.clone(), stop.clone())));
    let hogs: Vec<_> = hogs.collect();
    drop(first);

    for _ in 0..20 {
        let entries = room.entries();
        eventually("A is busy again", async || room.entries() > entries + 8).await;
        let _guard = b.mutex("x").lock().await.unwrap();
        let _inside = room.enter();
        yield_now().await;
    }

    stop.store(true, Ordering::SeqCst);
    try_join_all(hogs).await.unwrap();
    assert_eq!(room.peak(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn local_hand_offs_between_threads_exclude_and_fence() {
    let Pair { a, b, server: _server } = pair().await;
    let (room, tokens) = (Occupancy::default(), Arc::new(Mutex::new(Vec::new())));
    let tasks = [&a, &b].into_iter().cycle().take(16).map(|client| {
        let (lock, room, tokens) = (client.mutex("x"), room.clone(), tokens.clone());
        tokio::spawn(async move {
            for _ in 0..200 {
                let guard = lock.lock().await.unwrap();
                let _inside = room.enter();
                tokens.lock().push(guard.token().unwrap());
                yield_now().await;
            }
        })
    });
    within("the tasks finish", try_join_all(tasks)).await.unwrap();

    assert_eq!((room.peak(), room.entries()), (1, 16 * 200));
    assert!(tokens.lock().is_sorted_by(|a, b| a < b));
}
