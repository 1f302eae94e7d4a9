use redbaton::ErrorKind;
use redbaton_testkit::{Direction, eventually, within};

use crate::{KEY, Masters, NEVER, store_token};

#[tokio::test]
async fn every_minority_may_fail_and_no_majority() {
    let (masters, mut last) = (Masters::start(5), None);
    for subset in 0..32 {
        let down: Vec<_> = (0..5).filter(|node| subset >> node & 1 == 1).collect();
        let (a, b) = (masters.peer(&down, NEVER), masters.peer(&[], NEVER));
        if down.len() <= 2 {
            let guard = a.attempt().await.unwrap().unwrap();
            assert!(guard.token() > last, "{down:?}");
            last = guard.token();
            assert!(b.attempt().await.unwrap().is_none(), "{down:?}");
            guard.unlock().await.unwrap();
        } else {
            let error = a.lock.try_lock().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NoQuorum, "{down:?}");
            let text = error.to_string();
            assert!(a.links.iter().all(|link| text.contains(&link.addr().to_string())), "{text}");
            assert!(text.matches("refused").count() >= 3, "{text}");
        }
        // Every node answers this after the releases, for which a drop waits only a second.
        for peer in [&a, &b] {
            within("every node has answered", peer.quorum.health()).await.unwrap();
        }
        drop((a, b));
        masters.await_holding(&[]).await;
    }
}

#[tokio::test]
async fn frozen_nodes_are_not_waited_for_and_their_late_grants_are_undone() {
    let masters = Masters::start(5);
    let a = masters.peer(&[], NEVER);
    masters.release_everywhere(masters.take_everywhere(&a).await).await;

    masters.0[3..].iter().for_each(|master| master.freeze());
    let mut last = None;
    for _ in 0..100 {
        let guard = a.take().await;
        assert!(guard.token() > last);
        last = guard.token();
        within("the release ends", guard.unlock()).await.unwrap();
    }
    masters.0[3..].iter().for_each(|master| master.thaw());

    // With only one other, the two have to be free for a majority.
    masters.peer(&[0, 1], NEVER).take().await.unlock().await.unwrap();
    masters.await_holding(&[]).await;
}

#[tokio::test]
async fn a_failed_round_is_undone_where_its_grant_comes_late() {
    let masters = Masters::start(5);
    let (a, b) = (masters.peer(&[3, 4], NEVER), masters.peer(&[], NEVER));
    masters.release_everywhere(masters.take_everywhere(&b).await).await;
    let _held = a.take().await;

    b.links[4].silence_replies_at("acquire");
    // A round that has ended sends no more requests, so it must last until that node has voted.
    b.links[..3].iter().for_each(|link| link.silence(Direction::Requests));
    let (outcome, ()) = tokio::join!(b.attempt(), async {
        masters.await_holding(&[0, 1, 2, 3, 4]).await;
        b.links[..3].iter().for_each(|link| link.heal());
    });
    assert!(outcome.unwrap().is_none());
    masters.await_holding(&[0, 1, 2, 4]).await;
    b.links[4].heal();
    masters.await_holding(&[0, 1, 2]).await;
}

#[tokio::test]
async fn a_tie_of_two_against_two_ends() {
    let masters = Masters::start(4);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    let slow = || a.links[2..].iter().chain(&b.links[..2]);
    slow().for_each(|link| link.silence(Direction::Requests));
    let racers = [&a, &b].map(|peer| {
        let request = peer.lock.lock();
        tokio::spawn(async { request.await.unwrap().unlock().await.unwrap() })
    });
    masters.await_holding(&[0, 1, 2, 3]).await;
    slow().for_each(|link| link.heal());
    for racer in racers {
        within("each gets its turn", racer).await.unwrap();
    }
}

#[tokio::test]
async fn a_release_wakes_a_waiter() {
    let masters = Masters::start(5);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    let guard = masters.take_everywhere(&a).await;
    let waiter = tokio::spawn(b.lock.lock());
    let is_known = |node: usize| masters.0[node].query::<bool>(&["HEXISTS", KEY, "waiters"]);
    eventually("it waits", async || (0..5).filter(|node| is_known(*node)).count() >= 3).await;

    let token = guard.token();
    guard.unlock().await.unwrap();
    assert!(within("it wakes", waiter).await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn tokens_rise_across_majorities_after_one_nodes_clock_ran_ahead() {
    let masters = Masters::start(5);
    let mut last = store_token(&masters.0[..1], NEVER);
    // The second majority shares one node with the first, and it is not that one.
    for down in [[3, 4], [0, 1], [2, 4], [0, 3], [1, 4]].iter().map(|down| &down[..]) {
        let peer = masters.peer(down, NEVER);
        let guard = peer.take().await;
        let token = guard.token().unwrap().into();
        assert!(last < token, "{down:?}");
        last = token;
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_clients_tokens_rise_after_the_nodes_lose_one_that_ran_ahead() {
    let masters = Masters::start(3);
    store_token(&masters.0, NEVER);
    let a = masters.peer(&[], NEVER);
    let guard = a.take().await;
    let first = guard.token();
    masters.release_everywhere(guard).await;
    masters.run(&["FLUSHALL"]);

    let guard = a.take().await;
    let second = guard.token();
    assert!(second > first);
    guard.unlock().await.unwrap();
    assert!(masters.peer(&[], NEVER).take().await.token() > second);
}
