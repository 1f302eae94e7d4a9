//! Credentials that come from a provider, and rotate.

use std::{
    error::Error as _,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use redbaton::{Client, ClientBuilder, Credentials, Error, ErrorKind, Quorum};

use crate::helpers::*;

const LEASE: Duration = Duration::from_secs(3);
const LIFETIME: Duration = Duration::from_secs(2);
/// Every secret starts with this.
const SECRET: &str = "hunter2-";

/// A store of secrets, whose answer a test chooses.
#[derive(Clone)]
struct Vault {
    answer: Arc<Mutex<Answer>>,
    calls: Arc<AtomicUsize>,
}

#[derive(Clone)]
enum Answer {
    Give(Credentials),
    Fail,
    Panic,
    Hang,
    Block,
}

impl Vault {
    fn new(answer: Answer) -> Self {
        Self { answer: Arc::new(Mutex::new(answer)), calls: Arc::default() }
    }

    fn set(&self, answer: Answer) {
        *self.answer.lock() = answer;
    }

    fn builder(&self, url: &str) -> ClientBuilder {
        let vault = self.clone();
        patient(url).waiter_timeout(NEVER).credentials(async move || vault.ask().await)
    }

    async fn connect(&self, url: &str) -> Client {
        self.builder(url).connect().await.unwrap()
    }

    async fn ask(&self) -> io::Result<Credentials> {
        let answer = self.answer.lock().clone();
        self.calls.fetch_add(1, SeqCst);
        match answer {
            Answer::Give(credentials) => return Ok(credentials),
            Answer::Fail => {}
            Answer::Panic => panic!("the provider has a bug"),
            Answer::Hang => std::future::pending().await,
            Answer::Block => {
                while matches!(*self.answer.lock(), Answer::Block) {
                    thread::sleep(Duration::from_millis(10));
                }
            }
        }
        Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("cannot sign {SECRET}")))
    }

    async fn await_calls(&self, more: usize) {
        let wanted = self.calls.load(SeqCst) + more;
        eventually("the provider is asked", async || self.calls.load(SeqCst) >= wanted).await;
    }
}

/// The user `app<n>`. Each has a name of its own, so that the server shows who has logged in again.
fn user(n: usize) -> Credentials {
    Credentials::new(format!("app{n}"), format!("{SECRET}{n}"))
}

fn token(n: usize) -> Answer {
    Answer::Give(user(n).expires_in(LIFETIME))
}

fn allow(server: &Server, n: usize) {
    let (user, password) = (format!("app{n}"), format!(">{SECRET}{n}"));
    server.run(&["ACL", "SETUSER", &user, "on", &password, "~*", "&*", "+@all"]);
}

/// This closes the user's connections too.
fn revoke(server: &Server, n: usize) {
    server.run(&["ACL", "DELUSER", &format!("app{n}")]);
}

fn connections(server: &Server, n: usize) -> Vec<String> {
    let (list, user) = (server.query::<String>(&["CLIENT", "LIST"]), format!(" user=app{n} "));
    list.lines().filter(|line| line.contains(&user)).map(Into::into).collect()
}

/// A server with the user `app0`, and its URL, which has no login.
fn server() -> (Server, String) {
    let server = Server::builder().password("admin").start();
    allow(&server, 0);
    let url = format!("redis://{}", server.addr());
    (server, url)
}

/// Replaces user `n - 1` with `n`, once no connection is left that the server would have to cut.
async fn rotate(vault: &Vault, servers: &[&Server], n: usize) {
    servers.iter().for_each(|server| allow(server, n));
    vault.set(token(n));
    let have_moved = async || servers.iter().all(|server| connections(server, n - 1).is_empty());
    eventually("every connection has the new login", have_moved).await;
    servers.iter().for_each(|server| revoke(server, n - 1));
}

async fn assert_rotation_costs_nothing(url: &str, servers: &[&Server]) {
    let vault = Vault::new(token(0));
    let (a, b) = (vault.connect(url).await, vault.connect(url).await);
    let guard = a.fair_lock("job").lock().lease(LEASE).await.unwrap();
    let waiter = queue_for(&b.fair_lock("job")).await;
    for n in 1..=2 {
        rotate(&vault, servers, n).await;
    }
    await_renewal(&guard).await;
    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();
    hand_over(&a, &b, "job").await;
}

#[track_caller]
fn assert_caused_by_the_provider(error: &Error) {
    let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::PermissionDenied), "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET));
}

#[tokio::test]
async fn every_connection_takes_up_new_credentials_before_the_old_expire() {
    let (server, url) = server();
    assert_rotation_costs_nothing(&url, &[&server]).await;
}

#[mark::slow]
async fn credentials_rotate_on_a_cluster() {
    let cluster = Cluster::start_with(Server::builder().password("admin"));
    let servers: Vec<_> = cluster.nodes().iter().map(|node| &node.server).collect();
    servers.iter().for_each(|server| allow(server, 0));
    let url = cluster.url().replace(":admin@", "");
    assert_rotation_costs_nothing(&url, &servers).await;

    let failed = Vault::new(Answer::Fail).builder(&url).connect_lazy().unwrap();
    assert_caused_by_the_provider(&failed.mutex("job").try_lock().await.unwrap_err());
}

#[mark::slow]
async fn sentinels_keep_their_own_login() {
    let sentinel = Sentinel::start_with(Server::builder().password("admin"), Server::builder());
    let servers: Vec<_> = sentinel.nodes().iter().map(|node| &node.server).collect();
    servers.iter().for_each(|server| allow(server, 0));
    assert_rotation_costs_nothing(&sentinel.url(), &servers).await;
}

#[tokio::test]
async fn a_quorum_keeps_the_providers_of_clients_that_are_gone() {
    let (nodes, vault) = ([(); 3].map(|()| server()), Vault::new(token(0)));
    let quorum = || {
        Quorum::new(nodes.iter().map(|(_, url)| vault.builder(url).connect_lazy().unwrap()))
            .unwrap()
    };
    let guard = quorum().red_lock("job").lock().lease(LEASE).await.unwrap();
    rotate(&vault, &nodes.each_ref().map(|(server, _)| server), 1).await;
    await_renewal(&guard).await;
    guard.unlock().await.unwrap();

    vault.set(Answer::Fail);
    let failed = quorum().red_lock("job").try_lock().await;
    assert_caused_by_the_provider(&assert_fails(failed, ErrorKind::NoQuorum, &["provider"]));
}

#[tokio::test]
async fn valid_credentials_are_cached_and_refused_ones_are_asked_for_again() {
    let ((server, url), vault) = (server(), Vault::new(Answer::Give(user(0).expires_in(NEVER))));
    let client = vault.connect(&url).await;
    let guard = client.mutex("first").lock().lease(LEASE).await.unwrap();
    await_renewal(&guard).await;
    assert!(connections(&server, 0).len() > 1);
    assert_eq!(vault.calls.load(SeqCst), 1);

    allow(&server, 1);
    vault.set(Answer::Give(user(1).expires_in(Duration::MAX)));
    revoke(&server, 0);
    await_renewal(&guard).await;
    hand_over(&client, &client, "job").await;
    assert_eq!(vault.calls.load(SeqCst), 2);
}

#[tokio::test]
async fn a_password_that_changes_before_the_first_renewal_loses_no_lock() {
    let server = Server::builder().config("user app on >old ~* &* +@all").start();
    let vault = Vault::new(Answer::Give(Credentials::new("", "old")));
    let client = vault.connect(&format!("redis://app:ignored@{}", server.addr())).await;
    server.run(&["ACL", "SETUSER", "app", "resetpass", ">new"]);
    vault.set(Answer::Give(Credentials::new("", "new")));
    await_renewal(&client.mutex("job").lock().lease(LEASE).await.unwrap()).await;
}

#[tokio::test]
async fn a_wait_rides_out_a_provider_that_lags_behind_the_server() {
    let ((server, url), vault) = (server(), Vault::new(Answer::Give(user(0))));
    let client = vault.builder(&url).outage_limit(NEVER).connect().await.unwrap();
    allow(&server, 1);
    revoke(&server, 0);
    let waiter = tokio::spawn(client.mutex("job").lock());
    vault.await_calls(3).await;
    assert_fails(client.mutex("other").try_lock().await, ErrorKind::Denied, &["password"]);
    vault.set(Answer::Give(user(1)));
    granted(waiter).await.unlock().await.unwrap();
}

#[tokio::test]
async fn connections_keep_the_old_login_while_the_server_lags_behind_the_provider() {
    let (log, (server, url), vault) = (Log::capture(), server(), Vault::new(token(0)));
    let (a, b) = (vault.connect(&url).await, vault.connect(&url).await);
    let subscribers = || connections(&server, 0).iter().filter(|it| it.contains("sub=1")).count();
    eventually("both have subscribed", async || subscribers() == 2).await;
    vault.set(token(1));
    let warning = ["WARN", "new credentials were refused", &server.addr().to_string()];
    // Each client has a connection for its caller, and one for its renewals.
    eventually("every connection has tried", async || log.count(&warning) == 4).await;
    vault.await_calls(4).await;
    assert_eq!(subscribers(), 2);
    hand_over(&a, &b, "job").await;

    rotate(&vault, &[&server], 1).await;
    assert_eq!(log.count(&[SECRET]), 0);
}

#[tokio::test]
async fn a_provider_that_fails_is_an_outage_with_its_error_as_the_source() {
    let (log, (_server, url), vault) = (Log::capture(), server(), Vault::new(Answer::Fail));
    let client = vault.builder(&url).outage_limit(NEVER).connect_lazy().unwrap();
    let failed = client.mutex("job").try_lock().await;
    assert_caused_by_the_provider(&assert_fails(failed, ErrorKind::Unavailable, &["provider"]));

    let waiter = tokio::spawn(client.mutex("job").lock());
    vault.set(Answer::Panic);
    vault.await_calls(2).await;
    vault.set(token(0));
    granted(waiter).await.unlock().await.unwrap();
    assert_eq!(log.count(&[SECRET]), 0);
}

#[tokio::test]
async fn a_provider_that_hangs_is_an_outage_and_is_asked_again() {
    let ((_server, url), vault) = (server(), Vault::new(Answer::Hang));
    let builder = vault.builder(&url).response_timeout(LIFETIME).outage_limit(NEVER);
    let lock = builder.connect_lazy().unwrap().mutex("job");
    assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &["provider has not answered"]);
    vault.set(token(0));
    within("the provider is asked again", lock.lock()).await.unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_provider_that_blocks_its_thread_holds_up_no_renewal() {
    let ((_server, url), vault) = (server(), Vault::new(token(0)));
    let guard = vault.connect(&url).await.mutex("job").lock().lease(LEASE).await.unwrap();
    await_renewal(&guard).await;
    vault.set(Answer::Block);
    await_renewal(&guard).await;
    await_renewal(&guard).await;
    vault.set(token(0));
}

#[tokio::test]
async fn wrong_credentials_are_denied_and_never_shown() {
    let ((_server, url), vault) = (server(), Vault::new(token(1)));
    let builder = vault.builder(&url);
    let shown = format!("{builder:?} {:?}", user(1));
    let error = assert_fails(builder.connect().await, ErrorKind::Denied, &["wrong user"]);
    assert!(!format!("{shown} {error} {error:?}").contains(SECRET));
}

#[tokio::test]
async fn the_provider_is_dropped_with_the_client() {
    let ((_server, url), vault) = (server(), Vault::new(token(0)));
    let client = vault.connect(&url).await;
    hand_over(&client, &client, "job").await;
    drop(client);
    eventually("its thread has ended", async || Arc::strong_count(&vault.calls) == 1).await;
}

#[cfg(feature = "testing")]
#[tokio::test(start_paused = true)]
async fn an_in_process_server_needs_no_provider() {
    let client = Vault::new(Answer::Fail).connect("memory://credentials").await;
    assert!(client.mutex("job").try_lock().await.unwrap().is_some());
}
