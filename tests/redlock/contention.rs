use std::time::Duration;

use futures::future::join_all;
use redbaton_testkit::{Direction, Occupancy, Proxy, Server, eventually, within};

use crate::{KEY, Masters, NEVER};

/// Changes the time of the holder's grant, in ms.
fn date_grant(master: &Server, time: &str) {
    let holder: String = master.query(&["HGET", KEY, "holder"]);
    let mut words: Vec<_> = holder.split(' ').collect();
    words[3] = time;
    master.run(&["HSET", KEY, "holder", &words.join(" ")]);
}

#[tokio::test]
async fn of_two_tries_that_split_the_vote_one_wins() {
    let masters = Masters::start(4);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    for peer in [&a, &b] {
        peer.take().await.unlock().await.unwrap();
    }
    let slow = || a.links[2..].iter().chain(&b.links[..2]);
    for _ in 0..10 {
        masters.await_holding(&[]).await;
        slow().for_each(|link| link.silence(Direction::Requests));
        let (first, second, ()) = tokio::join!(a.attempt(), b.attempt(), async {
            masters.await_holding(&[0, 1, 2, 3]).await;
            // However long that took, the split must look like a race.
            masters.0.iter().for_each(|master| date_grant(master, "9999999999999"));
            slow().for_each(Proxy::heal);
        });
        assert_eq!([first, second].into_iter().flatten().flatten().count(), 1);
    }
}

#[tokio::test]
async fn a_waiter_comes_in_when_the_time_of_a_holder_with_nodes_down_ends() {
    let masters = Masters::start(5);
    let (a, b) = (masters.peer(&[3, 4], NEVER), masters.peer(&[0], NEVER));
    let _lapses = a.lock.lock().fixed_lease(Duration::from_secs(1)).await.unwrap();
    a.links.iter().for_each(Proxy::refuse);
    // A waiter that sees no majority polls at half the holder's age, which this makes decades.
    masters.0[..3].iter().for_each(|master| date_grant(master, "1"));
    b.links[4].refuse();

    assert!(b.take().await.is_held());
}

#[tokio::test]
async fn local_waiters_follow_each_other_as_their_leases_lapse() {
    let masters = Masters::start(3);
    let a = masters.peer(&[], NEVER);
    let waits = (0..4).map(|_| a.lock.lock().fixed_lease(Duration::from_millis(300)));
    for guard in within("each gets in", join_all(waits)).await {
        assert!(guard.unwrap().token().is_some());
    }
}

#[tokio::test]
async fn many_clients_take_turns_on_nodes_that_refuse_info() {
    let masters = Masters::start(3);
    masters.run(&["ACL", "SETUSER", "default", "-info"]);
    let peers: Vec<_> = (0..8).map(|_| masters.peer(&[], NEVER)).collect();
    let occupancy = Occupancy::default();
    join_all(peers.iter().map(async |peer| {
        for _ in 0..10 {
            let guard = peer.take().await;
            let inside = occupancy.enter();
            tokio::time::sleep(Duration::from_millis(1)).await;
            drop(inside);
            guard.unlock().await.unwrap();
        }
    }))
    .await;
    assert_eq!((occupancy.peak(), occupancy.entries()), (1, 80));
}

#[tokio::test]
async fn a_record_keeps_a_bounded_number_of_waiters_and_tombstones() {
    let masters = Masters::start(1);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    let _guard = a.take().await;
    let list = |name: &dyn Fn(u32) -> String, word| -> String {
        (0..10_000).map(|number| format!("{} 9999999999999 {word};", name(number))).collect()
    };
    let waiters = list(&|number| format!("{number:032x}"), "waits");
    let gone = list(&|number| format!("{number:032x}-1"), "ended");
    masters.0[0].run(&["HSET", KEY, "waiters", &waiters, "gone", &gone]);

    let length = |field| masters.0[0].query::<usize>(&["HSTRLEN", KEY, field]);
    let waiter = tokio::spawn(b.lock.lock());
    eventually("B has asked", async || length("waiters") != waiters.len()).await;
    waiter.abort();
    assert!((1..2_000).contains(&length("waiters")));
    b.lock.force_unlock().await.unwrap();
    assert!((1..20_000).contains(&length("gone")));
}
