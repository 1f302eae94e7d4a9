use std::time::Duration;

use futures::{FutureExt, future::try_join_all};
use redbaton::{Client, ErrorKind};

use crate::common::*;

async fn ten_waiters_and_a_latecomer_all_return(url: &str) {
    let (a, b) = (connect(url).await, connect(url).await);
    let latch = a.count_down_latch("import");
    assert!(latch.try_set_count(2).await.unwrap());
    let wait = |index: usize| tokio::spawn([&a, &b][index % 2].count_down_latch("import").wait());
    let waiters: Vec<_> = (0..10).map(wait).collect();
    await_watchers(&a, "import", 2).await;

    latch.count_down().await.unwrap();
    assert_eq!(failure(latch.wait().timeout(Duration::ZERO).await), ErrorKind::Busy);
    assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
    latch.count_down().await.unwrap();

    try_join_all(waiters).await.unwrap().into_iter().for_each(Result::unwrap);
    b.count_down_latch("import").wait().await.unwrap();
}

on_topologies!(ten_waiters_and_a_latecomer_all_return: Server; Sentinel, Cluster);

#[timed_test]
async fn unset_running_and_finished_are_told_apart() {
    let pair = pair().await;
    let latch = pair.a.count_down_latch("import");
    assert_eq!(latch.count().await.unwrap(), None);
    assert_eq!(failure(latch.count_down().await), ErrorKind::Lost);
    assert_eq!(failure(latch.wait().timeout(Duration::ZERO).await), ErrorKind::Busy);

    assert!(latch.try_set_count(1).await.unwrap());
    assert!(!latch.try_set_count(5).await.unwrap());
    assert_eq!(latch.count().await.unwrap(), Some(1));

    for _ in 0..2 {
        latch.count_down().await.unwrap();
        assert_eq!(latch.count().await.unwrap(), Some(0));
    }
    assert!(latch.try_set_count(5).await.unwrap());
    assert_eq!(latch.count().await.unwrap(), Some(5));
}

#[timed_test]
async fn one_of_many_setters_wins() {
    let pair = pair().await;
    let latch = pair.a.count_down_latch("import");
    let won = try_join_all((1..=20).map(|count| latch.try_set_count(count))).await.unwrap();
    let winners: Vec<_> = (1..=20).zip(won).filter(|(_, won)| *won).collect();
    assert_eq!(winners, [(latch.count().await.unwrap().unwrap(), true)]);
}

#[timed_test]
async fn a_wait_may_begin_before_the_latch_is_set() {
    let pair = pair().await;
    let waiter = tokio::spawn(pair.b.count_down_latch("import").wait());
    await_watchers(&pair.a, "import", 1).await;
    let latch = pair.a.count_down_latch("import");
    latch.try_set_count(1).await.unwrap();
    latch.count_down().await.unwrap();
    waiter.await.unwrap().unwrap();
}

#[timed_test]
async fn a_waiter_that_sleeps_through_zero_still_returns() {
    let Pair { a, b, server: _server } = pair().await;
    let latch = a.count_down_latch("import");
    latch.try_set_count(1).await.unwrap();
    let mut waiter = b.count_down_latch("import").wait();
    eventually("it waits", async || {
        assert!((&mut waiter).now_or_never().is_none());
        let entry = a.list("import").next().await.unwrap().unwrap();
        !entry.status().waiters().is_empty()
    })
    .await;

    latch.count_down().await.unwrap();
    assert!(latch.try_set_count(3).await.unwrap());
    waiter.await.unwrap();
}

#[timed_test]
async fn a_waiter_returns_without_its_wake_up() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "resetchannels"]);
    let client = patient(&server.url()).waiter_timeout(SHORT).connect().await.unwrap();
    let latch = client.count_down_latch("import");
    latch.try_set_count(1).await.unwrap();
    let waiter = tokio::spawn(latch.wait());
    await_watchers(&client, "import", 1).await;
    latch.count_down().await.unwrap();
    waiter.await.unwrap().unwrap();
}

#[timed_test]
async fn a_change_whose_reply_is_lost_counts_once() {
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let latch = a.count_down_latch("import");
    latch.try_set_count(1).await.unwrap();
    latch.count_down().await.unwrap();

    // Each change reads first.
    proxy.lose_reply_to_nth("import", 2);
    assert!(latch.try_set_count(5).await.unwrap());
    proxy.lose_reply_to_nth("import", 2);
    latch.count_down().await.unwrap();

    assert_eq!((proxy.lost_replies(), latch.count().await.unwrap()), (2, Some(4)));
}

#[timed_test]
async fn a_late_count_down_spares_the_next_use_of_the_name() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let latch = connect(&server.url()).await.count_down_latch("import");
    let slow = a.count_down_latch("import");
    latch.try_set_count(2).await.unwrap();
    slow.count_down().await.unwrap();

    // It reads the round and then sends its change, and moves only while it is polled.
    let scripts = || server.info("cmdstat_evalsha");
    let (mut late, before) = (Box::pin(slow.count_down()), scripts());
    eventually("it has read the round", async || {
        let has_read = scripts() != before;
        assert!(has_read || late.as_mut().now_or_never().is_none());
        has_read
    })
    .await;
    proxy.hold_requests();
    eventually("the change is on its way", async || {
        assert!(late.as_mut().now_or_never().is_none());
        proxy.held_requests() > 0
    })
    .await;
    latch.count_down().await.unwrap();
    assert!(latch.try_set_count(7).await.unwrap());
    proxy.deliver_held();

    late.await.unwrap();
    assert_eq!(latch.count().await.unwrap(), Some(7));
}

#[timed_test]
async fn an_expired_latch_fails_its_waiters_and_leaves_no_key() {
    let server = Server::start();
    let client = Client::builder(server.url()).waiter_timeout(SHORT).retention(SHORT);
    let latch = client.connect().await.unwrap().count_down_latch("import").ttl(SHORT);
    latch.try_set_count(1).await.unwrap();
    assert_eq!(failure(latch.wait().await), ErrorKind::Lost);
    assert_eq!(latch.count().await.unwrap(), None);
    eventually("no key is left", async || server.keys().is_empty()).await;
}

#[timed_test]
async fn bad_input_and_other_data_are_refused() {
    let Pair { a, server: _server, .. } = pair().await;
    let latch = || a.count_down_latch("import");
    assert_invalid(a.count_down_latch("").wait().await, "empty");
    assert_invalid(latch().try_set_count(u64::MAX).await, &u64::MAX.to_string());
    assert_invalid(latch().ttl(Duration::ZERO).try_set_count(1).await, "ttl");

    let guard = a.mutex("import").lock().await.unwrap();
    assert_eq!(failure(latch().try_set_count(1).await), ErrorKind::Conflict);
    assert_eq!(failure(latch().wait().await), ErrorKind::Conflict);
    guard.unlock().await.unwrap();
}

#[timed_test]
async fn deleting_wakes_the_waiters_with_an_error_of_its_own() {
    let Pair { a, b, server: _server } = pair().await;
    let latch = a.count_down_latch("import");
    assert!(!latch.delete().await.unwrap());
    latch.try_set_count(2).await.unwrap();
    let waiter = tokio::spawn(b.count_down_latch("import").wait());
    await_watchers(&a, "import", 1).await;

    assert!(latch.delete().await.unwrap());

    assert_eq!(latch.count().await.unwrap(), None);
    // The next round must not pass for the one that was waited for.
    assert!(latch.try_set_count(1).await.unwrap());
    latch.count_down().await.unwrap();
    assert_eq!(failure(waiter.await.unwrap()), ErrorKind::Deleted);
    b.count_down_latch("import").wait().await.unwrap();
}

#[timed_test]
async fn a_deleted_latch_does_not_stay_for_its_ttl() {
    let server = Server::start();
    let brief = Client::builder(server.url()).retention(SHORT / 10).waiter_timeout(SHORT / 10);
    let latch = brief.outage_limit(SHORT / 10).connect().await.unwrap().count_down_latch("import");
    latch.try_set_count(2).await.unwrap();

    latch.delete().await.unwrap();

    eventually("no key is left", async || server.keys().is_empty()).await;
}
