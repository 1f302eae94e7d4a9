//! Many waiters in one client cost the server no more than one.

use futures::future::try_join_all;
use redbaton::{Client, Lock, Quorum};
use tokio::{task::yield_now, time::sleep};

use crate::common::*;

const TASKS: u64 = 200;

/// How many commands the server has run, those in scripts included.
fn commands(server: &Server) -> u64 {
    server.info("total_commands_processed").unwrap().parse().unwrap()
}

/// The commands that it takes for `tasks` tasks to start together and hold once each.
async fn cost(server: &Server, lock: &Lock, tasks: u64) -> u64 {
    let (before, occupancy) = (commands(server), Occupancy::default());
    let hold = async |_| {
        let guard = lock.lock().await?;
        let inside = occupancy.enter();
        yield_now().await;
        drop(inside);
        guard.unlock().await
    };
    try_join_all((0..tasks).map(hold)).await.unwrap();
    assert_eq!(occupancy.peak(), 1);
    commands(server) - before
}

#[timed_test]
async fn a_lock_without_a_queue_costs_the_same_for_each_task_however_many_wait() {
    let Pair { a, server, .. } = pair().await;
    let locks: Vec<Lock> = vec![
        a.simple_lock("simple").into(),
        #[cfg(feature = "redisson")]
        a.redisson_lock("redisson").into(),
        Quorum::builder().max_lease(NEVER).build([a.clone()]).unwrap().red_lock("red").into(),
    ];
    for lock in locks {
        let (one, all) = (cost(&server, &lock, 1).await, cost(&server, &lock, TASKS).await);
        assert!(all < 3 * TASKS * one, "{lock:?} took {one} for one, and {all} for all");
    }
}

#[timed_test]
async fn a_waiter_that_polls_rarely_holds_up_no_other() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = b.simple_lock("x").lock().await.unwrap();
    let slow = tokio::spawn(a.simple_lock("x").retry_interval(NEVER).lock());
    yield_now().await;
    assert!(is_busy(a.simple_lock("x")).await);
    guard.unlock().await.unwrap();

    let _guard = a.simple_lock("x").lock().await.unwrap();

    assert!(!slow.is_finished());
}

#[timed_test]
async fn idle_waiters_of_a_latch_and_a_condition_share_their_polling() {
    let (server, client) = solo(|url| Client::builder(url).waiter_timeout(SHORT / 2)).await;
    let (latch, lock) = (client.count_down_latch("latch"), client.mutex("lock"));
    latch.try_set_count(1).await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..TASKS {
        waiters.push(tokio::spawn(latch.wait()));
        let wait = lock.condition("changed").wait(lock.lock().await.unwrap());
        waiters.push(tokio::spawn(async { wait.await.map(drop) }));
    }
    eventually("the last has let go", async || !is_busy(&lock).await).await;

    let before = commands(&server);
    sleep(SHORT / 2).await;

    // Five polls of each signal, where each waiter's own would be several thousand commands.
    assert!(commands(&server) - before < 2 * TASKS);
    latch.count_down().await.unwrap();
    lock.condition("changed").notify_all().await.unwrap();
    try_join_all(waiters).await.unwrap().into_iter().for_each(Result::unwrap);
}
