//! Leased permits, in order of arrival, of a size that the server keeps.

use futures::future::join_all;
use redbaton::{ErrorKind, Mode};
use tokio::time::sleep;

use crate::common::*;

#[timed_test]
async fn holders_fill_the_size_and_never_exceed_it() {
    let Pair { a, b, server: _server } = pair().await;
    let room = Occupancy::default();
    join_all([&a, &b].into_iter().cycle().zip([1, 1, 1, 1, 1, 2, 3, 5]).map(
        async |(client, permits)| {
            for _ in 0..10 {
                let _permit = client.semaphore("x", 5).acquire_many(permits).await.unwrap();
                let _inside = room.enter_many(permits);
                sleep(SHORT / 1000).await;
            }
        },
    ))
    .await;
    assert_eq!((room.peak(), room.entries()), (5, 80));
}

#[timed_test]
async fn available_follows_the_permits_that_are_out() {
    let Pair { a, b, server: _server } = pair().await;
    let (semaphore, other) = (a.semaphore("x", 3), b.semaphore("x", 3));
    assert_eq!(other.available().await.unwrap(), 3);

    let two = semaphore.acquire_many(2).await.unwrap();
    assert_eq!((other.available().await.unwrap(), two.token()), (1, None));
    assert_eq!(other.status().await.unwrap().holders()[0].mode(), Mode::Permits(2));
    assert!(other.try_acquire_many(2).await.unwrap().is_none());
    let _one = other.try_acquire().await.unwrap().unwrap();
    assert_eq!(other.available().await.unwrap(), 0);

    two.unlock().await.unwrap();
    assert_eq!(other.available().await.unwrap(), 2);
}

#[timed_test]
async fn small_requests_do_not_overtake_a_large_one() {
    let Pair { a, b, server: _server } = pair().await;
    let semaphore = a.semaphore("x", 3);
    let one = semaphore.acquire().await.unwrap();
    let large = queue(semaphore.clone(), b.semaphore("x", 3).acquire_many(3)).await;
    assert!(semaphore.try_acquire().await.unwrap().is_none());
    let small = queue(semaphore.clone(), semaphore.acquire()).await;

    one.unlock().await.unwrap();

    large.await.unwrap().unwrap().unlock().await.unwrap();
    assert!(small.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn a_request_for_none_or_above_the_size_is_refused_and_blocks_nobody() {
    let Pair { a, server: _server, .. } = pair().await;
    let semaphore = a.semaphore("x", 2);
    let _one = semaphore.acquire().await.unwrap();

    assert_invalid(semaphore.acquire_many(3).await, "3");
    assert_invalid(semaphore.acquire_many(0).await, "0 permits");
    assert_invalid(semaphore.acquire_many(u32::MAX).await, "permits");
    assert_invalid(semaphore.set_permits(u32::MAX).await, "permits");
    assert_invalid(a.semaphore("y", 0).acquire().await, "0 permits");

    assert!(semaphore.try_acquire().await.unwrap().is_some());
}

#[timed_test]
async fn a_dead_holders_permit_returns_and_a_new_client_mints_none() {
    let Proxied { server, proxy, a, b } = proxied().await;
    let dead = a.semaphore("x", 2).acquire().lease(SHORT).await.unwrap();
    let live = connect(&server.url()).await.semaphore("x", 2).acquire().await.unwrap();
    proxy.refuse();

    let _returned = b.semaphore("x", 2).acquire().await.unwrap();

    assert!(!dead.is_held() && live.is_held());
    assert!(b.semaphore("x", 2).try_acquire().await.unwrap().is_none());
}

#[timed_test]
async fn the_servers_size_rules_until_the_semaphore_has_been_idle() {
    let (server, client) = solo(|url| patient(url).retention(SHORT)).await;
    let (old, new) = (client.semaphore("x", 2), client.semaphore("x", 4));
    let permits = (old.acquire().await.unwrap(), new.acquire().await.unwrap());
    assert!(new.try_acquire().await.unwrap().is_none());
    assert_eq!(new.available().await.unwrap(), 0);

    drop(permits);
    eventually("the semaphore is forgotten", async || server.keys().is_empty()).await;

    assert!(new.try_acquire_many(4).await.unwrap().is_some());
}

#[timed_test]
async fn growing_lets_waiters_in_and_shrinking_spares_holders() {
    let Pair { a, b, server: _server } = pair().await;
    let semaphore = a.semaphore("x", 1);
    let first = semaphore.acquire().await.unwrap();
    let waiter = queue(semaphore.clone(), b.semaphore("x", 1).acquire()).await;

    semaphore.set_permits(2).await.unwrap();
    let second = waiter.await.unwrap().unwrap();

    semaphore.set_permits(1).await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 0);
    first.unlock().await.unwrap();
    assert!(semaphore.try_acquire().await.unwrap().is_none());
    second.unlock().await.unwrap();
    assert_eq!(semaphore.available().await.unwrap(), 1);
}

#[timed_test]
async fn shrinking_below_a_waiters_request_refuses_it_and_blocks_nobody() {
    let Pair { a, server, .. } = pair().await;
    // A heartbeat is what tells a waiter that it was dropped.
    let b = patient(&server.url()).waiter_timeout(2 * SHORT).connect().await.unwrap();
    let semaphore = a.semaphore("x", 3);
    let _one = semaphore.acquire().await.unwrap();
    let large = queue(semaphore.clone(), b.semaphore("x", 3).acquire_many(3)).await;
    let small = queue(semaphore.clone(), b.semaphore("x", 3).acquire()).await;

    semaphore.set_permits(2).await.unwrap();

    assert_eq!(failure(large.await.unwrap()), ErrorKind::InvalidInput);
    assert!(small.await.unwrap().unwrap().is_held());
}

#[timed_test]
async fn a_late_resize_does_not_undo_a_later_one() {
    let Proxied { server: _server, proxy, a, .. } =
        proxied_with(|it| it.response_timeout(SHORT)).await;
    let semaphore = a.semaphore("x", 1);
    semaphore.set_permits(2).await.unwrap();

    proxy.hold_requests();
    semaphore.set_permits(3).await.unwrap();
    semaphore.set_permits(4).await.unwrap();
    assert!(proxy.held_requests() > 0);
    proxy.deliver_held();

    assert_eq!(semaphore.available().await.unwrap(), 4);
}

#[cfg(feature = "testing")]
#[tokio::test(start_paused = true)]
async fn a_resize_that_is_sent_again_after_the_retention_does_not_undo_a_later_one() {
    let server = redbaton::testing::Server::new();
    let connect = || server.client_builder().retention(SHORT / 20).connect();
    let client = connect().await.unwrap();
    let ours = client.semaphore("x", 1);
    let theirs = connect().await.unwrap().semaphore("x", 1);
    ours.set_permits(2).await.unwrap();

    server.lose_next_reply(&client);
    let (resized, ()) = tokio::join!(ours.set_permits(3), async {
        sleep(SHORT / 20).await;
        assert_eq!(theirs.available().await.unwrap(), 3);
        theirs.reset_permits().await.unwrap();
        theirs.acquire().await.unwrap().unlock().await.unwrap();
    });

    resized.unwrap();
    assert_eq!(theirs.available().await.unwrap(), 1);
}

#[timed_test]
async fn a_size_of_zero_pauses_the_work() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.semaphore("x", 2), b.semaphore("x", 2));
    let permit = ours.acquire().await.unwrap();

    ours.set_permits(0).await.unwrap();

    let waiter = queue(&ours, theirs.acquire_many(2)).await;
    permit.unlock().await.unwrap();
    assert_eq!(
        (ours.available().await.unwrap(), ours.status().await.unwrap().waiters().len()),
        (0, 1)
    );
    ours.set_permits(2).await.unwrap();
    assert_eq!(waiter.await.unwrap().unwrap().count(), 2);
}

#[timed_test]
async fn a_size_that_was_set_outlasts_idleness_until_it_is_reset() {
    // A change of size is remembered for three response timeouts.
    let (server, client) =
        solo(|url| patient(url).retention(SHORT / 10).response_timeout(SHORT)).await;
    let (set, unset) = (client.semaphore("set", 2), client.semaphore("unset", 2));
    set.set_permits(5).await.unwrap();
    for semaphore in [&set, &unset] {
        semaphore.acquire().lease(SHORT).await.unwrap().unlock().await.unwrap();
    }

    eventually("the other has expired", async || server.keys() == ["redbaton:{set}"]).await;

    assert_eq!(set.available().await.unwrap(), 5);
    assert_eq!(client.list("*").next().await.unwrap().unwrap().status().permits(), Some(5));
    set.reset_permits().await.unwrap();
    assert_eq!(set.available().await.unwrap(), 2);
    eventually("no key is left", async || server.keys().is_empty()).await;
}

#[timed_test]
async fn a_part_of_the_permits_is_given_back_once() {
    let Proxied { server: _server, proxy, a, b } = proxied_and_quiet().await;
    let (ours, theirs) = (a.semaphore("x", 5), b.semaphore("x", 5));
    let mut permit = ours.acquire_many(5).await.unwrap();
    let waiter = queue(&theirs, theirs.acquire_many(2)).await;
    permit.release_many(1).await.unwrap();
    proxy.lose_reply_to("{x}");

    permit.release_many(2).await.unwrap();

    let _theirs = waiter.await.unwrap().unwrap();
    assert_eq!(
        (permit.count(), theirs.available().await.unwrap(), proxy.lost_replies()),
        (2, 1, 1)
    );
    assert_invalid(permit.release_many(2).await, "unlock the last");
    permit.unlock().await.unwrap();
    assert_eq!(theirs.available().await.unwrap(), 3);
}

/// Keeps `semaphore` in use until the server has this size.
async fn use_until_size(semaphore: &redbaton::Semaphore, size: u32) {
    eventually("the size applies", async || {
        let _permit = semaphore.try_acquire().await.unwrap();
        semaphore.status().await.unwrap().permits() == Some(size)
    })
    .await;
}

/// Uses each handle in turn for `span`, and checks that the server keeps this size.
async fn assert_size_stays(handles: &[&redbaton::Semaphore], span: std::time::Duration, size: u32) {
    let end = tokio::time::Instant::now() + span;
    while tokio::time::Instant::now() < end {
        for semaphore in handles {
            let _permit = semaphore.try_acquire().await.unwrap();
            assert_eq!(semaphore.status().await.unwrap().permits(), Some(size));
        }
        sleep(SHORT / 100).await;
    }
}

#[timed_test]
async fn a_lower_size_applies_under_traffic_once_the_old_handles_have_gone() {
    let (_server, client) = solo(|url| patient(url).retention(SHORT)).await;
    let (old, new) = (client.semaphore("x", 10), client.semaphore("x", 3));
    old.acquire().await.unwrap().unlock().await.unwrap();
    let _never_idle = new.acquire().await.unwrap();
    assert_size_stays(&[&old, &new], SHORT * 5 / 4, 10).await;

    use_until_size(&new, 3).await;

    let _others = new.acquire_many(2).await.unwrap();
    assert!(new.try_acquire().await.unwrap().is_none());
}

#[timed_test]
async fn a_greater_size_waits_for_the_holders_that_came_with_the_old_one() {
    let (_server, client) = solo(|url| patient(url).lease(SHORT).retention(SHORT / 10)).await;
    let (old, new) = (client.semaphore("x", 2), client.semaphore("x", 5));
    let held = old.acquire().await.unwrap();
    let _never_idle = new.acquire().await.unwrap();
    assert_size_stays(&[&new], SHORT * 5 / 4, 2).await;

    held.unlock().await.unwrap();

    use_until_size(&new, 5).await;
}

#[timed_test]
async fn a_size_that_was_set_outlasts_the_handles_of_that_size() {
    let (_server, client) = solo(|url| patient(url).retention(SHORT / 10)).await;
    let semaphore = client.semaphore("x", 3);
    semaphore.set_permits(10).await.unwrap();

    assert_size_stays(&[&semaphore], SHORT / 4, 10).await;
}
