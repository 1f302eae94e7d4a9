//! Renewal when the server cannot keep up.

use std::time::Duration;

use futures::future::try_join_all;
use redbaton_testkit::{Direction, Proxy, Server, eventually};
use tokio::time::sleep_until;

use crate::common::*;

#[test]
fn a_short_lease_overtakes_a_backlog() {
    run(async {
        let server = Server::start();
        let proxy = Proxy::start(&server);
        let client = connect(&proxy.url()).await;
        let names = (0..8_000).map(|number| format!("long:{number}"));
        let _long = try_join_all(names.map(|name| client.mutex(name).lock())).await.unwrap();
        let short = client.mutex("short").lock().lease(SHORT).await.unwrap();

        // A new subscription has every lease checked, which at this pace outlasts the short one.
        proxy.delay(Direction::Replies, Duration::from_millis(100));
        eventually("the inbox is cut", async || proxy.cut_subscribers() > 0).await;
        sleep_until(short.valid_until().into()).await;
        sleep_until(short.valid_until().into()).await;

        assert!(short.is_held());
        proxy.heal();
    });
}
