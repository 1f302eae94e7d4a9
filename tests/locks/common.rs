//! Clients and waits for the tests. `a`, `b` and `c` are separate clients throughout.

use std::{fmt::Debug, time::Duration};

use redbaton::{Client, ClientBuilder, Error, ErrorKind, Lock};
use redbaton_testkit::{Proxy, Server, eventually, within};
pub use timed_test::timed_test;

/// Longer than any test, so that whatever is set to it cannot be why a test ends.
pub const NEVER: Duration = Duration::from_secs(3600);

/// A lease or a wait that a test sits out, yet that a busy machine can keep up with.
pub const SHORT: Duration = Duration::from_secs(2);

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

/// A client that sends nothing unasked, so that a fault strikes the request that it is meant for.
pub async fn connect_through(proxy: &Proxy, other: &Client) -> Client {
    let client = connect(&proxy.url()).await;
    await_inbox(&client, other).await;
    client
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

pub async fn is_busy(lock: impl Into<Lock>) -> bool {
    match lock.into().try_lock().await.unwrap() {
        Some(guard) => guard.unlock().await.map(|()| false).unwrap(),
        None => true,
    }
}

pub async fn await_waiters(lock: impl Into<Lock>, count: usize) {
    let lock = lock.into();
    let queued = async || lock.status().await.unwrap().waiters().len() == count;
    eventually("the waiters have queued", queued).await;
}

#[track_caller]
pub fn failure<T: Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Checks for `InvalidInput`, with a message that names the cause.
#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    assert!(error.to_string().contains(cause), "{cause:?} is not in: {error}");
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

            #[test]
            #[ignore = "slow: run by scripts/test --all"]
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
        eventually("it waits", async || {
            let entry = other.list(name).next().await.unwrap().unwrap();
            !entry.status().waiters().is_empty()
        })
        .await;
        latch.count_down().await.unwrap();
        waiter.await.unwrap().unwrap();
    }
}
