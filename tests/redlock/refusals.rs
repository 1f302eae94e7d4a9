//! A node that answers, but refuses writes.

use std::time::Duration;

use futures::future::try_join_all;
use redbaton::Quorum;
use redbaton_testkit::{Server, eventually};

use crate::{KEY, Masters, NAME, NEVER, refuse_writes};

/// Each try at a release reads its record first.
fn tries(server: &Server) -> u64 {
    server.calls("hmget")
}

#[tokio::test]
async fn a_refused_vote_needs_no_release() {
    let masters = Masters::start(3);
    refuse_writes(&masters.0[2], true);
    let a = masters.peer(&[], NEVER);
    for _ in 0..20 {
        a.take().await.unlock().await.unwrap();
    }
    refuse_writes(&masters.0[2], false);

    // Any release that was kept for the node would go before this vote, and leave a tombstone.
    let _guard = masters.take_everywhere(&a).await;
    assert!(!masters.0[2].query::<bool>(&["HEXISTS", KEY, "gone"]));
}

#[tokio::test]
async fn refused_releases_are_tried_seldom_and_arrive_in_the_end() {
    let masters = Masters::start(3);
    // A late subscription brings renewals, which would be counted as tries.
    masters.run(&["ACL", "SETUSER", "default", "-subscribe"]);
    let node = &masters.0[2];
    let a = masters.peer(&[], NEVER);
    let locks = (0..100).map(|number| a.quorum.red_lock(number.to_string()).lock());
    let guards = try_join_all(locks).await.unwrap();
    let is_held = |key: &&String| node.query(&["HEXISTS", key, "holder"]);
    let held = || node.keys().iter().filter(is_held).count();
    eventually("the node has them all", async || held() == 100).await;

    refuse_writes(node, true);
    let at_first = tries(node);
    try_join_all(guards.into_iter().map(|guard| guard.unlock())).await.unwrap();
    eventually("each was refused", async || tries(node) >= at_first + 100).await;
    let before = tries(node);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let further = tries(node) - before;
    assert!(further < 100, "{further}");

    refuse_writes(node, false);
    eventually("they are released", async || held() == 0).await;
}

#[tokio::test]
async fn a_demoted_node_is_connected_to_anew() {
    let [node, successor] = [(); 2].map(|()| Server::start());
    let lock = Quorum::connect([node.url()]).await.unwrap().red_lock(NAME);
    lock.lock().await.unwrap().unlock().await.unwrap();
    node.run(&["REPLICAOF", "127.0.0.1", &successor.port().to_string()]);

    // Only the handshake of a new connection says this.
    eventually("the old connection is given up", async || {
        lock.try_lock().await.unwrap_err().to_string().contains("it is a replica")
    })
    .await;
}
