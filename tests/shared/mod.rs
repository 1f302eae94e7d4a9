//! What several suites need of the library. The test kit has what needs only a server.

#![allow(dead_code, reason = "each suite uses a part")]

use std::time::Duration;

use redbaton::{Client, ClientBuilder, Error, ErrorKind, Lock};
use redbaton_testkit::{Server, eventually};
use tokio::task::JoinHandle;

/// Longer than any test, so that whatever is set to it cannot be why a test ends.
pub const NEVER: Duration = Duration::from_secs(3600);

/// A lease, heartbeat timeout or wait that a test sits out, yet that a busy machine can keep up with.
pub const SHORT: Duration = Duration::from_secs(2);

/// A new server, and a client that is set up from its URL.
pub async fn solo(builder: impl FnOnce(&str) -> ClientBuilder) -> (Server, Client) {
    let server = Server::start();
    let client = builder(&server.url()).connect().await.unwrap();
    (server, client)
}

pub async fn await_free(lock: impl Into<Lock>) {
    let lock = lock.into();
    eventually("nobody holds it", async || lock.status().await.unwrap().holders().is_empty()).await;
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

/// Starts a request, and returns once it waits behind those who wait for `lock` already. None of them may leave
/// meanwhile.
pub async fn queue<T: Send + 'static>(
    lock: impl Into<Lock>,
    request: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let lock = lock.into();
    let waiting = lock.status().await.unwrap().waiters().len();
    let waiter = tokio::spawn(request);
    await_waiters(lock, waiting + 1).await;
    waiter
}

#[track_caller]
pub fn failure<T>(result: Result<T, Error>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but it succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
    error
}

/// Checks for `InvalidInput`, with a message that names the cause.
#[track_caller]
pub fn assert_invalid<T>(result: Result<T, Error>, cause: &str) {
    assert_fails(result, ErrorKind::InvalidInput, &[cause]);
}
