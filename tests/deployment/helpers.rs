//! What the deployment tests share.

use std::time::Duration;

use redbaton::{Client, ClientBuilder, Error, FairLock, Guard};
pub use redbaton_testkit::*;
use tokio::task::JoinHandle;

pub use crate::{log::Log, shared::*};

/// A builder whose calls do not time out on a busy machine.
pub fn patient(url: &str) -> ClientBuilder {
    Client::builder(url).response_timeout(PATIENCE / 4)
}

pub async fn connect(url: &str) -> Client {
    patient(url).connect().await.unwrap_or_else(|error| panic!("{url}: {error}"))
}

/// The key of a name's record.
pub fn key(name: &str) -> String {
    format!("redbaton:{{{name}}}")
}

/// Starts to wait for a lock, and returns once the server knows.
pub async fn queue_for(lock: &FairLock) -> JoinHandle<Result<Guard, Error>> {
    queue(lock, lock.lock()).await
}

pub async fn granted(waiter: JoinHandle<Result<Guard, Error>>) -> Guard {
    within("the waiter is granted", waiter).await.unwrap().unwrap()
}

/// Passes a lock from one client to another.
pub async fn hand_over(from: &Client, to: &Client, name: &str) {
    let first = from.fair_lock(name).lock().lease(NEVER).await.unwrap();
    let token = first.token();
    let waiter = queue_for(&to.fair_lock(name)).await;
    first.unlock().await.unwrap();
    let second = granted(waiter).await;
    assert!(second.token() > token);
    second.unlock().await.unwrap();
}

/// Waits until what `client` locks is written to `server`.
pub async fn await_use_of(client: &Client, server: &Server) {
    let mut names = (0..).map(|number| format!("probe {number}"));
    eventually("the client uses the server", async || {
        let name = names.next().unwrap();
        let probe = client.mutex(&name).try_lock().await;
        matches!(probe, Ok(Some(_))) && server.keys().contains(&key(&name))
    })
    .await;
}

/// Waits until the client knows that the replicas have the hold, so that it would outlast a crash.
pub async fn await_trust(guard: &Guard) {
    let is_trusted = || guard.valid_until() + Duration::from_secs(1) > guard.lease_end();
    eventually("the replicas have the hold", async || is_trusted()).await;
}

/// Waits until the hold has outlived the validity that it has now.
pub async fn await_renewal(guard: &Guard) {
    let lapse = guard.valid_until();
    tokio::time::sleep_until(lapse.into()).await;
    assert!(guard.is_held() && guard.valid_until() > lapse, "the hold was not renewed");
}
