//! Clients and waits for the tests. `a`, `b` and `c` are separate clients throughout.

use std::time::Duration;

pub use mark::timed_test;
use redbaton::{Client, ClientBuilder};
pub use redbaton_testkit::*;

pub use crate::shared::*;

/// A client whose leases, heartbeats and timeouts play no part in a test.
pub fn patient(url: &str) -> ClientBuilder {
    Client::builder(url)
        .lease(NEVER)
        .waiter_timeout(NEVER)
        .retention(NEVER)
        .response_timeout(Duration::from_secs(30))
}

pub async fn connect(url: &str) -> Client {
    patient(url).connect().await.unwrap()
}

/// A server and two of its clients.
pub struct Pair {
    pub a: Client,
    pub b: Client,
    pub server: Server,
}

pub async fn pair() -> Pair {
    let server = Server::start();
    Pair { a: connect(&server.url()).await, b: connect(&server.url()).await, server }
}

/// A server, a client `a` that reaches it through a proxy, and a client `b` that no fault strikes.
pub struct Proxied {
    pub server: Server,
    pub proxy: Proxy,
    pub a: Client,
    pub b: Client,
}

pub async fn proxied() -> Proxied {
    proxied_with(|builder| builder).await
}

/// With other settings for `a`.
pub async fn proxied_with(adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Proxied {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let a = adjust(patient(&proxy.url())).connect().await.unwrap();
    Proxied { a, b: connect(&server.url()).await, proxy, server }
}

/// `a` sends nothing unasked, so that a fault strikes the request that it is meant for.
pub async fn proxied_and_quiet() -> Proxied {
    let proxied = proxied().await;
    await_inbox(&proxied.a, &proxied.b).await;
    proxied
}

/// Runs a test's body on a runtime of one thread, and fails it rather than hang.
pub fn run(body: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(within("the test ends", body));
}

/// Makes two tests of a scenario that takes a URL: one on the first topology, and a slow one on the rest.
macro_rules! on_topologies {
    ($scenario:ident: $quick:ident; $($slow:ident),+) => {
        mod $scenario {
            #[test]
            fn on_a_simple_topology() {
                super::run(super::$scenario(&super::$quick::start().url()));
            }

            #[mark::slow]
            fn on_replicated_topologies() {
                $(super::run(super::$scenario(&super::$slow::start().url()));)+
            }
        }
    };
}

pub(crate) use on_topologies;

/// Waits until `client` has finished subscribing, which it does in the background after `connect`.
///
/// That the server shows the subscription is not enough: when the client hears of it, it checks
/// every lock that it holds just then. Only the inbox can end these waits, and since it handles one
/// event at a time, the second ends after that check.
pub async fn await_inbox(client: &Client, other: &Client) {
    for name in ["inbox:1", "inbox:2"] {
        let latch = other.count_down_latch(name);
        latch.try_set_count(1).await.unwrap();
        let waiter = tokio::spawn(client.count_down_latch(name).wait());
        await_watchers(other, name, 1).await;
        latch.count_down().await.unwrap();
        waiter.await.unwrap().unwrap();
    }
}

/// Waits until this many clients have told the server that they wait for the latch.
pub async fn await_watchers(client: &Client, name: &str, count: usize) {
    eventually("the clients wait", async || {
        let entry = client.list(name).next().await.transpose().unwrap();
        entry.is_some_and(|entry| entry.status().waiters().len() == count)
    })
    .await;
}
