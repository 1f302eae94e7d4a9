//! Renewal when the server cannot keep up, or takes no new connection.

use std::time::Duration;

use futures::future::try_join_all;
use redbaton::ErrorKind;
use test_case::test_case;
use tokio::time::sleep_until;

use crate::common::*;

#[timed_test]
async fn a_short_lease_overtakes_a_backlog() {
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let names = (0..8_000).map(|number| format!("long:{number}"));
    let _long = try_join_all(names.map(|name| a.mutex(name).lock())).await.unwrap();
    // The client's thread takes up all the checks at once, and that work must fit in a lease too.
    let short = a.mutex("short").lock().lease(4 * SHORT).await.unwrap();

    // A new subscription has every lease checked, which at this pace outlasts the short one.
    proxy.delay(Direction::Replies, Duration::from_millis(400));
    eventually("the inbox is cut", async || proxy.cut_subscribers() > 0).await;
    sleep_until(short.valid_until().into()).await;
    sleep_until(short.valid_until().into()).await;

    assert!(short.is_held());
    proxy.heal();
}

#[test_case(Server::start(), fill, false; "at maxclients")]
#[test_case(Server::start(), fill, true; "at maxclients with a replica to wait for")]
#[test_case(Server::builder().password("old").start(), change_password, false; "a new password")]
#[timed_test]
async fn a_hold_is_renewed_with_no_new_connection(
    server: Server,
    change: fn(&Server),
    waits: bool,
) {
    let _replica = waits.then(|| server.start_replica());
    let builder = patient(&server.url()).lease(SHORT);
    let builder = if waits { builder.replicas(1, PATIENCE) } else { builder };
    let client = builder.connect().await.unwrap();
    client.mutex("x").lock().await.unwrap().unlock().await.unwrap();

    change(&server);
    let guard = client.mutex("x").lock().await.unwrap();

    sleep_until((guard.valid_until() + SHORT / 8).into()).await;
    assert!(guard.is_held());
}

fn change_password(server: &Server) {
    server.run(&["CONFIG", "SET", "requirepass", "new"]);
}

fn fill(server: &Server) {
    server.run(&["CONFIG", "SET", "maxclients", "1"]);
}

#[timed_test]
async fn a_lock_that_could_not_be_renewed_is_refused() {
    let server = Server::start();
    let client = patient(&server.url()).connect_lazy().unwrap();
    client.mutex("x").status().await.unwrap();
    fill(&server);

    assert_eq!(failure(client.mutex("x").try_lock().await), ErrorKind::Unavailable);
}
