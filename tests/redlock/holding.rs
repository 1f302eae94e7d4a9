use redbaton::ErrorKind;
use redbaton_testkit::{eventually, within};
use test_case::test_case;

use crate::{Masters, NEVER, SHORT, assert_invalid};

#[tokio::test]
async fn renewal_brings_the_hold_to_nodes_that_were_missed() {
    let masters = Masters::start(5);
    let a = masters.peer(&[3, 4], SHORT);
    let guard = a.take().await;
    assert_eq!(masters.holding(), [0, 1, 2]);

    a.links[3..].iter().for_each(|link| link.heal());
    masters.await_holding(&[0, 1, 2, 3, 4]).await;
    a.links[..2].iter().for_each(|link| link.refuse());

    guard.run(tokio::time::sleep(2 * SHORT)).await.unwrap();
    assert!(masters.peer(&[], SHORT).attempt().await.unwrap().is_none());
}

#[tokio::test]
async fn a_minority_cannot_renew() {
    let masters = Masters::start(5);
    let (a, b) = (masters.peer(&[], SHORT), masters.peer(&[], SHORT));
    let guard = a.take().await;
    a.links[..3].iter().for_each(|link| link.refuse());

    let next = b.take().await;
    assert!(!guard.is_held());
    within("the loss is signalled", guard.lost()).await;
    assert!(next.token() > guard.token());
}

#[tokio::test]
async fn a_hold_that_a_majority_has_forgotten_is_not_revived() {
    let masters = Masters::start(5);
    // A late subscription brings a renewal, and one between the flushes would rightly mend a minority.
    masters.run(&["ACL", "SETUSER", "default", "-subscribe"]);
    let a = masters.peer(&[], NEVER);
    let guard = masters.take_everywhere(&a).await;
    masters.0[..3].iter().for_each(|master| master.run(&["FLUSHALL"]));

    assert_eq!(guard.extend(SHORT).await.unwrap_err().kind(), ErrorKind::Lost);
    masters.await_holding(&[]).await;
}

#[tokio::test]
async fn a_release_that_the_nodes_get_twice_is_no_loss() {
    let masters = Masters::start(3);
    let a = masters.peer(&[], NEVER);
    let guard = masters.take_everywhere(&a).await;
    a.links.iter().for_each(|link| link.lose_reply_to("\r\nrelease\r\n"));

    // A busy caller looks only after each node has been asked again, and has answered that it has no such hold.
    let mut unlock = std::pin::pin!(guard.unlock());
    assert!(futures::FutureExt::now_or_never(&mut unlock).is_none());
    eventually("the replies are lost", async || {
        a.links.iter().all(|link| link.lost_replies() == 1)
    })
    .await;
    assert!(a.lock.status().await.unwrap().holders().is_empty());

    unlock.await.unwrap();
}

#[tokio::test]
async fn nothing_may_outlast_the_longest_lease() {
    let masters = Masters::start(3);
    let a = masters.peer(&[], NEVER);
    let (guard, longer) = (a.take().await, 2 * NEVER);
    assert_invalid(a.lock.lock().lease(longer).await, "max_lease");
    assert_invalid(a.lock.lock().fixed_lease(longer).await, "max_lease");
    assert_invalid(a.lock.lock().min_hold(longer).await, "max_lease");
    assert_invalid(guard.extend(longer).await, "max_lease");
    assert_eq!(guard.detach(SHORT).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_minimum_hold_outlasts_the_release() {
    let masters = Masters::start(3);
    let (a, b) = (masters.peer(&[], NEVER), masters.peer(&[], NEVER));
    a.lock.lock().min_hold(NEVER).await.unwrap().unlock().await.unwrap();
    assert!(b.attempt().await.unwrap().is_none());
}

/// A's address for node 1 comes to lead to node 0, and it is cut off from node 2.
#[test_case(true; "with info")]
#[test_case(false; "without info")]
#[tokio::test]
async fn one_server_under_two_addresses_renews_once(has_info: bool) {
    let masters = Masters::start(3);
    match has_info {
        true => masters.await_mature(SHORT).await,
        false => masters.run(&["ACL", "SETUSER", "default", "-info"]),
    }
    let a = masters.peer(&[], SHORT);
    let guard = masters.take_everywhere(&a).await;
    a.links[1].lead_to(&masters.0[0]);
    a.links[2].refuse();

    let _next = masters.peer(&[0], SHORT).take().await;
    assert!(!guard.is_held());
}

#[tokio::test]
async fn an_address_that_led_to_another_node_and_then_went_down_refuses_no_lock() {
    let masters = Masters::start(3);
    masters.await_mature(SHORT).await;
    let peer = masters.peer(&[], SHORT);
    peer.links[1].lead_to(&masters.0[0]);
    eventually("it is noticed", async || {
        peer.attempt().await.err() == Some(ErrorKind::InvalidInput)
    })
    .await;

    peer.links[1].refuse();

    eventually("the other two grant it", async || matches!(peer.attempt().await, Ok(Some(_))))
        .await;
}

#[tokio::test]
async fn a_duplicate_address_that_is_down_hides_no_other() {
    let masters = Masters::start(5);
    let peer = masters.peer(&[], SHORT);
    let is_refused_for = async |link: usize| {
        let address = peer.links[link].addr().to_string();
        within("the attempt ends", peer.lock.try_lock()).await.is_err_and(|error| {
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&address)
        })
    };
    peer.links[1].lead_to(&masters.0[0]);
    peer.links[3].lead_to(&masters.0[2]);
    eventually("the first is noticed", async || is_refused_for(1).await).await;

    peer.links[1].refuse();

    eventually("the first is silent", async || !is_refused_for(1).await).await;
    eventually("the second is noticed", async || is_refused_for(3).await).await;
}

#[tokio::test]
async fn one_server_under_two_addresses_is_no_majority_for_an_operator() {
    let masters = Masters::start(3);
    let _guard = masters.peer(&[], NEVER).take().await;
    let operator = masters.peer(&[2], NEVER);
    operator.links[1].lead_to(&masters.0[0]);

    assert_eq!(operator.lock.status().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(operator.lock.force_unlock().await.unwrap_err().kind(), ErrorKind::InvalidInput);
}
