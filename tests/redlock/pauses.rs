//! What callers and operators are told while too few nodes can vote.

use std::time::Duration;

use redbaton::{ErrorKind, NodeCause, NodeFailure, Severity};
use redbaton_testkit::{Server, within};

use crate::{Masters, NEVER, Peer, SHORT, refuse_writes};

/// Two clients that have seen two of three nodes restart. The third is young too, so none votes.
async fn paused(masters: &Masters) -> [Peer; 2] {
    let peers = [masters.peer(&[], NEVER), masters.peer(&[], NEVER)];
    for peer in &peers {
        masters.release_everywhere(peer.take().await).await;
    }
    masters.0[..2].iter().for_each(Server::restart_empty);
    for peer in &peers {
        peer.refusal_for_restarts(3).await;
        masters.await_holding(&[]).await;
    }
    peers
}

#[tokio::test]
async fn doomed_votes_are_no_holder_and_do_not_make_the_lock_busy() {
    let masters = Masters::start(3);
    let [a, b] = paused(&masters).await;
    // A's votes stay on every node, as it waits for a reply that does not come.
    a.links[2].silence_replies_at("acquire");
    tokio::spawn(a.lock.lock());
    masters.await_holding(&[0, 1, 2]).await;
    assert_eq!(b.attempt().await.unwrap_err(), ErrorKind::NoQuorum);
    for observer in [b, masters.peer(&[], NEVER)] {
        assert!(observer.lock.status().await.unwrap().holders().is_empty());
    }
}

#[tokio::test]
async fn a_holder_that_outlives_the_restarts_is_shown() {
    let masters = Masters::start(3);
    let a = masters.peer(&[], NEVER);
    let guard = masters.take_everywhere(&a).await;
    guard.extend(NEVER).await.unwrap();
    masters.0[..2].iter().for_each(Server::restart);

    let status = masters.peer(&[], NEVER).lock.status().await.unwrap();
    assert_eq!(status.holders()[0].token(), guard.token());
}

#[tokio::test]
async fn the_error_says_when_a_majority_can_vote() {
    let masters = Masters::start(3);
    let [a, _] = paused(&masters).await;
    let wait = a.refusal_for_restarts(3).await.retry_after().unwrap();
    assert!((NEVER - Duration::from_secs(120)..=NEVER).contains(&wait), "{wait:?}");

    // No wait will do while a majority is down.
    masters.0[1..].iter().for_each(Server::kill);
    assert_eq!(a.lock.try_lock().await.unwrap_err().retry_after(), None);
}

/// The second client sees one old node, one young one and one that is down, and no roster. So it
/// would in a new deployment whose nodes started far apart, which therefore has to wait too.
#[tokio::test]
async fn a_young_node_beside_an_old_one_waits_as_long_as_the_error_says() {
    let lease = 3 * SHORT;
    let masters = Masters::start(3);
    masters.await_mature(lease).await;
    let a = masters.peer(&[0], lease);
    let first = a.lock.lock().fixed_lease(lease).await.unwrap();
    a.links[1].refuse();
    masters.0[1].restart_empty();

    let b = masters.peer(&[2], lease);
    let wait = b.refusal_for_restarts(1).await.retry_after().unwrap();
    within("the wait ends", tokio::time::sleep(wait)).await;
    assert!(b.attempt().await.unwrap().is_some());
    assert!(!first.is_held());
}

#[tokio::test]
async fn health_counts_the_nodes_that_can_vote() {
    let masters = Masters::start(5);
    let a = masters.peer(&[], NEVER);
    let health = async || within("it has a verdict", a.quorum.health()).await.unwrap();
    assert_eq!(health().await.to_string(), "5 of 5 can vote");
    assert_eq!(health().await.finding().severity(), Severity::Ok);

    refuse_writes(&masters.0[0], true);
    masters.0[1].kill();
    let degraded = health().await;
    assert_eq!(degraded.to_string(), "3 of 5 can vote");
    assert!(degraded.has_majority() && degraded.retry_after().is_none());
    assert_eq!(degraded.finding().severity(), Severity::Warning);

    // Two nodes are too few to pass for a new deployment, so they wait like the restarted ones.
    refuse_writes(&masters.0[0], false);
    masters.0[3..].iter().for_each(Server::restart_empty);
    a.refusal_for_restarts(4).await;
    let paused = health().await;
    assert!(paused.to_string().starts_with("0 of 5 can vote; the next in 3"), "{paused}");
    assert_eq!(paused.finding().severity(), Severity::Problem);
    assert!(matches!(paused.failures()[1].cause(), NodeCause::Failed(_)));
    let mut waits: Vec<_> = paused.failures().iter().filter_map(NodeFailure::votes_in).collect();
    waits.sort();
    assert_eq!(paused.retry_after(), Some(waits[2]));

    a.quorum.close().await.unwrap();
    assert_eq!(a.quorum.health().await.unwrap_err().kind(), ErrorKind::Closed);
}
