//! Renewal when the server cannot keep up, or takes no new connection.

use std::time::Duration;

use futures::future::try_join_all;
use redbaton::ErrorKind;
use redbaton_testkit::{Direction, PATIENCE, Server, eventually};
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

/// `change` makes the server refuse new connections.
fn assert_renewed_after(change: impl Fn(&Server), replica: Option<&Server>, server: &Server) {
    run(async {
        let mut builder = patient(&server.url()).lease(SHORT);
        if replica.is_some() {
            builder = builder.replicas(1, PATIENCE);
        }
        let client = builder.connect().await.unwrap();
        client.mutex("x").lock().await.unwrap().unlock().await.unwrap();
        change(server);

        let guard = client.mutex("x").lock().await.unwrap();
        sleep_until((guard.valid_until() + SHORT / 8).into()).await;

        assert!(guard.is_held());
    });
}

fn fill(server: &Server) {
    server.run(&["CONFIG", "SET", "maxclients", "1"]);
}

#[test]
fn a_hold_is_renewed_on_a_server_at_maxclients() {
    assert_renewed_after(fill, None, &Server::start());
}

#[test]
fn a_hold_is_renewed_after_the_password_has_changed() {
    let change = |server: &Server| server.run(&["CONFIG", "SET", "requirepass", "new"]);
    assert_renewed_after(change, None, &Server::builder().password("old").start());
}

#[test]
fn a_hold_that_waits_for_replicas_is_renewed_at_maxclients() {
    let master = Server::start();
    let replica = master.start_replica();
    assert_renewed_after(fill, Some(&replica), &master);
}

#[timed_test]
async fn a_lock_that_could_not_be_renewed_is_refused() {
    let server = Server::start();
    let client = patient(&server.url()).connect_lazy().unwrap();
    client.mutex("x").status().await.unwrap();
    fill(&server);

    assert_eq!(failure(client.mutex("x").try_lock().await), ErrorKind::Unavailable);
}
