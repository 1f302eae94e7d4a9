//! Reads that can become writes.

use futures::future::try_join_all;
use redbaton::{ErrorKind, Mode, Owner, Pipeline};

use crate::common::*;

async fn an_upgrade_waits_for_readers_and_goes_ahead_of_a_queued_writer(url: &str) {
    let (a, b) = (connect(url).await, connect(url).await);
    let (ours, theirs) = (a.read_write_lock("x"), b.read_write_lock("x"));
    let earlier = theirs.write().await.unwrap().token();
    let reader = theirs.read().await.unwrap();
    let reading = ours.upgradable_read().await.unwrap();
    let writer = queue(ours.writer(), theirs.write()).await;
    let upgrade = queue(ours.writer(), reading.upgrade()).await;

    reader.unlock().await.unwrap();

    let writing = upgrade.await.unwrap().unwrap();
    let token = writing.token();
    assert!(token > earlier);
    writing.unlock().await.unwrap();
    let status = ours.status().await.unwrap();
    assert_eq!((status.holders()[0].mode(), status.waiters().len()), (Mode::Upgradable, 1));
    reading.unlock().await.unwrap();
    assert!(writer.await.unwrap().unwrap().token() > token);
}

on_topologies!(an_upgrade_waits_for_readers_and_goes_ahead_of_a_queued_writer: Server; Cluster);

#[timed_test]
async fn it_shares_with_readers_only() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.read_write_lock("x"), b.read_write_lock("x"));
    let reading = ours.upgradable_read().await.unwrap();

    assert!(is_busy(theirs.writer()).await && is_busy(theirs.upgradable_reader()).await);
    let reader = theirs.try_read().await.unwrap().unwrap();
    assert!(reading.try_upgrade().await.unwrap().is_none());
    let next = queue(ours.writer(), theirs.upgradable_read()).await;
    assert_eq!(ours.status().await.unwrap().waiters()[0].mode(), Mode::Upgradable);
    reading.unlock().await.unwrap();

    assert!(next.await.unwrap().unwrap().is_held() && reader.is_held());
}

/// On a paused clock, the server always answers within the timeout and the grace.
#[cfg(feature = "testing")]
#[tokio::test(start_paused = true)]
async fn an_upgrade_that_times_out_stops_no_reader() {
    let server = redbaton::testing::Server::new();
    let (a, b) = (server.client(), server.client());
    let (ours, theirs) = (a.read_write_lock("x"), b.read_write_lock("x"));
    let (reading, _reader) = (ours.upgradable_read().await.unwrap(), theirs.read().await.unwrap());

    assert_eq!(failure(reading.upgrade().timeout(SHORT / 20).await), ErrorKind::Busy);

    assert!(!is_busy(theirs.reader()).await);
}

#[timed_test]
async fn a_waiting_upgrade_stops_new_readers_until_it_gives_up() {
    let Pair { a, b, server: _server } = pair().await;
    let (ours, theirs) = (a.read_write_lock("x"), b.read_write_lock("x"));
    let (reading, reader) = (ours.upgradable_read().await.unwrap(), theirs.read().await.unwrap());

    let upgrade = queue(ours.writer(), reading.upgrade()).await;
    let newcomer = queue(ours.writer(), theirs.read()).await;
    upgrade.abort();

    newcomer.await.unwrap().unwrap().unlock().await.unwrap();
    reader.unlock().await.unwrap();
    assert!(reading.is_held() && is_busy(theirs.writer()).await);
    assert!(reading.upgrade().await.unwrap().is_held());
}

#[timed_test]
async fn the_write_excludes_everyone_after_its_read_has_gone() {
    let Pair { a, b, server: _server } = pair().await;
    let (reading, theirs) =
        (a.read_write_lock("x").upgradable_read().await.unwrap(), b.read_write_lock("x"));
    let writing = reading.upgrade().await.unwrap();

    reading.unlock().await.unwrap();

    assert!(is_busy(theirs.reader()).await && is_busy(theirs.upgradable_reader()).await);
    writing.unlock().await.unwrap();
    assert!(!is_busy(theirs.writer()).await);
}

#[timed_test]
async fn a_read_that_was_evicted_cannot_upgrade() {
    let Pair { a, b, server: _server } = pair().await;
    let reading = a.read_write_lock("x").upgradable_read().await.unwrap();
    // Many, since the server lists holders in any order.
    let _readers = try_join_all((0..50).map(|_| b.read_write_lock("x").read())).await.unwrap();
    let upgrade = queue(b.mutex("x"), reading.upgrade()).await;

    let evicted = b.mutex("x").force_unlock().await.unwrap();

    assert_eq!((evicted.len(), evicted[0].mode()), (51, Mode::Upgradable));
    assert_eq!(failure(upgrade.await.unwrap()), ErrorKind::Lost);
    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[timed_test]
async fn an_upgrade_whose_reply_is_lost_counts_once() {
    let Proxied { server: _server, proxy, a, b } = proxied_and_quiet().await;
    let reading = a.read_write_lock("x").upgradable_read().await.unwrap();
    reading.upgrade().await.unwrap().unlock().await.unwrap();
    proxy.lose_reply_to("{x}");

    reading.upgrade().await.unwrap().unlock().await.unwrap();

    assert_eq!(proxy.lost_replies(), 1);
    assert!(!is_busy(b.read_write_lock("x").reader()).await);
}

#[timed_test]
async fn no_update_is_lost_between_the_read_and_the_write() {
    let Pair { a, b, server } = pair().await;
    let add_ten = async |number: usize| {
        let lock = [&a, &b][number % 2].read_write_lock("x");
        for _ in 0..10 {
            lock.read().await?.unlock().await?;
            let reading = lock.upgradable_read().await?;
            let count = server.query::<Option<u32>>(&["GET", "count"]).unwrap_or(0);
            reading.upgrade().await?.execute::<()>(Pipeline::new().set("count", count + 1)).await?;
        }
        redbaton::Result::<()>::Ok(())
    };
    try_join_all((0..6).map(add_ten)).await.unwrap();
    assert_eq!(server.query::<u32>(&["GET", "count"]), 60);
}

#[timed_test]
async fn it_can_be_detached_and_upgraded_by_whoever_resumes_it() {
    let Pair { a, b, server: _server } = pair().await;
    let lock = a.read_write_lock("x");
    let reading = lock.upgradable_read().await.unwrap();
    let writing = reading.upgrade().await.unwrap();

    let ticket = reading.detach(NEVER).await.unwrap().to_string();
    let resumed = b.resume(&ticket.parse().unwrap()).await.unwrap();

    // The write that it left behind still keeps everyone out.
    assert_eq!(lock.status().await.unwrap().holders().len(), 2);
    assert!(is_busy(lock.reader()).await);
    let resumed = redbaton::UpgradableGuard::try_from(resumed).unwrap();
    assert!(resumed.try_upgrade().await.unwrap().is_none());
    let first = writing.token();
    writing.unlock().await.unwrap();
    assert!(is_busy(lock.upgradable_reader()).await && !is_busy(lock.reader()).await);
    assert!(resumed.upgrade().await.unwrap().token() > first);
}

#[timed_test]
async fn what_it_cannot_do_is_refused() {
    let Pair { a, server: _server, .. } = pair().await;
    let reading = a.read_write_lock("x").upgradable_read().await.unwrap();
    assert_invalid(reading.upgrade().owner(&mut Owner::new()).await, "owner");
    assert!(reading.is_held());
    let plain = a.read_write_lock("x").read().await.unwrap();
    assert!(redbaton::UpgradableGuard::try_from(plain).unwrap_err().is_held());
}
