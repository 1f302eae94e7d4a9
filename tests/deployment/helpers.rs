//! What the deployment tests share.

use std::{
    io,
    sync::{Mutex, Once},
    time::Duration,
};

use redbaton::{Client, ClientBuilder, Error, ErrorKind, FairLock, Guard};
use redbaton_testkit::{PATIENCE, Server, eventually, within};
use tokio::task::JoinHandle;
use tracing::Level;

/// Longer than any test: what happens under this lease or waiter timeout did not come from expiry
/// or from a heartbeat.
pub const LONG: Duration = Duration::from_secs(3600);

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

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but it succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
    error
}

/// Starts to wait for a lock that nobody else waits for, and returns once the server knows.
pub async fn queue_for(lock: &FairLock) -> JoinHandle<Result<Guard, Error>> {
    let waiter = tokio::spawn(lock.lock());
    eventually("the waiter has queued", async || lock.status().await.unwrap().waiters().len() == 1)
        .await;
    waiter
}

pub async fn granted(waiter: JoinHandle<Result<Guard, Error>>) -> Guard {
    within("the waiter is granted", waiter).await.unwrap().unwrap()
}

/// Passes a lock from one client to another.
pub async fn hand_over(from: &Client, to: &Client, name: &str) {
    let first = from.fair_lock(name).lock().lease(LONG).await.unwrap();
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

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Every test's events, those of the clients' own threads included.
pub struct Log;

impl Log {
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_writer(|| Log).init();
        });
        Self
    }

    /// How many lines have all of `phrases`.
    pub fn count(&self, phrases: &[&str]) -> usize {
        let log = LOG.lock().unwrap();
        let matches = |line: &&str| phrases.iter().all(|phrase| line.contains(phrase));
        String::from_utf8_lossy(&log).lines().filter(matches).count()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
