//! Nodes that come back empty. With a `max_lease` of `NEVER` every node is young throughout, as it
//! is in a new deployment and in a quick rolling restart.

use std::time::Duration;

use redbaton::{ErrorKind, Guard};
use redbaton_testkit::{Direction, Proxy, Server, ServerClock, eventually, within};

use crate::{KEY, Masters, NEVER, Peer, ROSTER, SHORT, store_token};

/// A holder on nodes 0 to 2 that can reach no node any more, so it neither renews nor tells.
async fn cut_off_holder(masters: &Masters) -> (Peer, Guard) {
    let a = masters.peer(&[3, 4], NEVER);
    let guard = a.take().await;
    a.links.iter().for_each(Proxy::refuse);
    (a, guard)
}

/// One that has met every node and listens to each, and makes no further call.
async fn idle_peer(masters: &Masters) -> Peer {
    let peer = masters.peer(&[], NEVER);
    masters.release_everywhere(masters.take_everywhere(&peer).await).await;
    eventually("it listens", async || peer.links.iter().all(|link| link.subscribers() == 1)).await;
    eventually("it has met them", async || masters.remembers(0, 2)).await;
    peer
}

async fn assert_kept_out(peer: &Peer, holder: &Guard) {
    let outcome = peer.attempt().await;
    assert!(holder.is_held());
    assert!(matches!(outcome, Ok(None) | Err(ErrorKind::NoQuorum)), "{outcome:?}");
}

#[tokio::test]
async fn a_node_that_restarts_empty_lets_in_no_second_holder() {
    let masters = Masters::start(5);
    let lease = 3 * SHORT;
    masters.await_mature(lease).await;
    let (a, b) = (masters.peer(&[3, 4], lease), masters.peer(&[0, 1], lease));
    let first = a.lock.lock().fixed_lease(lease).await.unwrap();

    masters.0[2].kill();
    masters.0[2].restart_empty();

    // Nodes 2, 3 and 4 are all free, but the first of them may have forgotten a holder.
    let mut second = None;
    let mut refusals = Vec::new();
    eventually("the node votes again", async || {
        match b.lock.try_lock().await {
            Ok(guard) => second = guard,
            Err(error) => refusals.push(error.to_string()),
        }
        second.is_some()
    })
    .await;
    assert!(!first.is_held());
    assert!(refusals.iter().any(|refusal| refusal.contains("restarted")), "{refusals:?}");
    assert!(second.unwrap().token() > first.token());
}

#[tokio::test]
async fn slow_nodes_that_have_the_holder_outweigh_a_young_majority() {
    let masters = Masters::start(5);
    let (_a, guard) = cut_off_holder(&masters).await;
    masters.0[2].restart_empty();
    // As if the holder had met no young node, and so kept no roster.
    masters.run(&["DEL", ROSTER]);
    masters.run(&["HDEL", KEY, "young"]);

    let links: Vec<_> = masters.0.iter().map(Proxy::start).collect();
    links[..2].iter().for_each(|link| link.delay(Direction::Replies, Duration::from_millis(150)));
    let b = Peer::new(links, NEVER, |builder| builder);

    assert!(b.attempt().await.unwrap().is_none());
    assert!(guard.is_held());
}

#[tokio::test]
async fn the_roster_tells_a_stranger_of_a_restart() {
    let masters = Masters::start(5);
    let earlier = masters.peer(&[], NEVER);
    earlier.quorum.red_lock("another").lock().await.unwrap().unlock().await.unwrap();
    eventually("the nodes know each other", async || masters.remembers(3, 2)).await;
    drop(earlier);
    let (_a, guard) = cut_off_holder(&masters).await;
    masters.0[2].restart_empty();

    assert_kept_out(&masters.peer(&[0, 1], NEVER), &guard).await;
}

#[tokio::test]
async fn an_idle_client_tells_of_a_restart_though_its_first_exchange_fails() {
    let masters = Masters::start(3);
    let peer = idle_peer(&masters).await;

    peer.links[2].lose_reply_to(ROSTER);
    masters.0[2].restart_empty();

    eventually("it has told", async || masters.remembers(0, 2)).await;
    assert_eq!(peer.links[2].lost_replies(), 1);
}

#[tokio::test]
async fn an_idle_client_tells_of_a_restart_after_a_long_outage_that_spares_its_subscription() {
    let masters = Masters::start(3);
    let peer = idle_peer(&masters).await;
    let dead = Server::start();
    dead.kill();
    peer.links[0].lead_new_connections_to(&dead);
    masters.0[0].run(&["CLIENT", "KILL", "TYPE", "normal"]);

    masters.0[2].restart_empty();
    eventually("it has told the other", async || masters.remembers(1, 2)).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(!masters.remembers(0, 2));
    peer.links[0].lead_new_connections_to(&masters.0[0]);

    eventually("it has told", async || masters.remembers(0, 2)).await;
}

#[tokio::test]
async fn a_client_that_saw_a_restart_keeps_out_and_tells_the_others() {
    let masters = Masters::start(5);
    let b = masters.peer(&[0, 1], NEVER);
    b.take().await.unlock().await.unwrap();
    let (_a, guard) = cut_off_holder(&masters).await;
    masters.0[2..].iter().for_each(Server::restart_empty);

    eventually("it has told", async || (2..5).all(|node| masters.remembers(4, node))).await;
    assert_kept_out(&b, &guard).await;
    drop(b);
    assert_kept_out(&masters.peer(&[0, 1], NEVER), &guard).await;
}

#[tokio::test]
async fn a_holder_keeps_the_roster_past_the_retention_and_no_longer() {
    let masters = Masters::start(3);
    let links = masters.0.iter().map(Proxy::start).collect();
    let a = Peer::new(links, NEVER, |builder| builder.retention(SHORT));
    let guard = a.take().await;

    tokio::time::sleep(SHORT * 5 / 4).await;
    assert!((0..3).all(|node| masters.remembers(node, 0)));

    guard.unlock().await.unwrap();
    let is_empty = |master: &Server| master.keys().is_empty();
    eventually("no key is left", async || masters.0.iter().all(is_empty)).await;
}

#[tokio::test]
async fn a_new_deployment_locks_on_past_a_restart_and_a_missed_release() {
    let masters = Masters::start(5);
    let a = masters.peer(&[], NEVER);
    let guard = masters.take_everywhere(&a).await;
    a.links[0].refuse();
    guard.unlock().await.unwrap();
    masters.await_holding(&[0]).await;
    masters.0[1].restart_empty();

    assert!(masters.peer(&[], NEVER).attempt().await.unwrap().is_some());
}

#[tokio::test]
async fn a_token_that_only_a_minority_remembers_is_passed() {
    let masters = Masters::start(5);
    let ahead = store_token(&masters.0[..2], NEVER);
    let b = masters.peer(&[], NEVER);
    b.links[..2].iter().for_each(|link| link.delay(Direction::Replies, Duration::from_millis(5)));

    assert!(u64::from(b.take().await.token().unwrap()) > ahead);
}

#[tokio::test]
async fn without_info_any_node_that_has_the_holder_keeps_others_out() {
    let masters = Masters::start(5);
    let refuse_info = |master: &Server| master.run(&["ACL", "SETUSER", "default", "-info"]);
    masters.0.iter().for_each(refuse_info);
    let (_a, guard) = cut_off_holder(&masters).await;
    masters.0[2].restart_empty();
    refuse_info(&masters.0[2]);

    let b = masters.peer(&[0], NEVER);
    assert!(b.attempt().await.unwrap().is_none());
    assert!(guard.is_held());
    assert!(b.quorum.red_lock("another").try_lock().await.unwrap().is_some());
}

/// B has the vote of node 2 when that restarts, and its request to node 1 is still on its way.
/// Meanwhile A renews on node 0 and the new node 2, and lapses on node 1.
#[tokio::test]
async fn a_slow_round_does_not_win_with_a_vote_that_a_restart_has_lost() {
    let masters = Masters::start(3);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    for peer in [&a, &b] {
        masters.release_everywhere(peer.take().await).await;
    }
    a.links[2].refuse();
    let guard = a.lock.lock().fixed_lease(3 * SHORT).await.unwrap();
    a.links[1].refuse();
    b.links[0].refuse();
    b.links[1].silence(Direction::Requests);

    let (outcome, ()) = tokio::join!(b.attempt(), async {
        masters.await_holding(&[0, 1, 2]).await;
        b.links[2].silence(Direction::Requests);
        masters.0[2].restart_empty();
        a.links[2].heal();
        within("A renews", guard.extend(NEVER)).await.unwrap();
        let has_lapsed = || masters.0[1].query::<u64>(&["PTTL", KEY]) < 10_000;
        eventually("it lapses on node 1", async || has_lapsed()).await;
        b.links[1].heal();
        b.links[2].refuse();
    });
    assert!(guard.is_held() && !matches!(outcome, Ok(Some(_))), "{outcome:?}");
}

/// A holds, and reaches only the last of three nodes. B reaches only the other two, which it has
/// met before they restart empty and `then` happens to them.
async fn assert_restart_is_noticed(masters: &Masters, then: impl FnOnce(&[&Server])) {
    let b = masters.peer(&[2], NEVER);
    b.take().await.unlock().await.unwrap();
    let a = masters.peer(&[], NEVER);
    let guard = a.take().await;
    a.links[..2].iter().chain(&b.links[..2]).for_each(Proxy::refuse);
    masters.0[..2].iter().for_each(Server::restart_empty);
    then(&[&masters.0[0], &masters.0[1]]);
    b.links[..2].iter().for_each(Proxy::heal);

    b.refusal_for_restarts(2).await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn a_negative_uptime_hides_no_restart() {
    let clock = ServerClock::new();
    let masters = Masters(vec![clock.server().start(), clock.server().start(), Server::start()]);
    assert_restart_is_noticed(&masters, |restarted| clock.step(-60_000, restarted)).await;
}

#[tokio::test]
async fn a_node_that_stops_giving_its_run_id_may_have_restarted() {
    let refuse_info = |master: &&Server| master.run(&["ACL", "SETUSER", "default", "-info"]);
    let masters = Masters::start(3);
    assert_restart_is_noticed(&masters, |restarted| restarted.iter().for_each(refuse_info)).await;
}

#[tokio::test]
async fn without_info_the_marker_shows_a_restart_to_every_client() {
    let start = || Server::builder().config("user default on nopass ~* &* +@all -info").start();
    let masters = Masters(vec![start(), start(), start()]);
    assert_restart_is_noticed(&masters, |_| {}).await;

    let refusal = masters.peer(&[2], NEVER).refusal_for_restarts(2).await;
    assert!(refusal.retry_after().is_some_and(|wait| wait > NEVER / 2), "{refusal:?}");
}

#[tokio::test]
async fn a_node_whose_clock_stepped_far_back_votes_after_max_lease() {
    let clock = ServerClock::new();
    let masters = Masters(vec![clock.server().start()]);
    let a = masters.peer(&[], SHORT);
    a.take().await.unlock().await.unwrap();
    masters.0[0].restart_empty();
    clock.step(-3_600_000, &[&masters.0[0]]);

    assert!(a.take().await.is_held());
}

#[tokio::test]
async fn tokens_rise_past_a_fast_clients_when_all_nodes_restart() {
    for rights in ["+info", "-info"] {
        // One node, since the restart has to be over before the clock catches up.
        let masters = Masters::start(1);
        masters.run(&["ACL", "SETUSER", "default", rights]);
        // What the nodes would take from a client whose clock is fast.
        store_token(&masters.0, Duration::from_millis(900));
        let first = masters.peer(&[], NEVER).take().await.token();

        masters.0.iter().for_each(Server::restart_empty);
        masters.run(&["ACL", "SETUSER", "default", rights]);
        assert!(masters.peer(&[], NEVER).take().await.token() > first, "{rights}");
    }
}
