//! Holds that count only once replicas have them.

use std::time::Duration;

use redbaton::{Client, ErrorKind};

use crate::{acl::documented_rule, helpers::*};

const TIMEOUT: Duration = Duration::from_secs(1);

struct Replicated {
    master: Server,
    replicas: [Server; 2],
}

impl Replicated {
    fn start() -> Self {
        let master = Server::builder().config(documented_rule() + " +wait").start();
        let replica = Server::builder().config(format!("replicaof 127.0.0.1 {}", master.port()));
        let replicas = [replica.clone().start(), replica.start()];
        eventually_blocking("both replicas acknowledge", || master.is_acknowledged_by(2));
        Self { master, replicas }
    }

    async fn await_free(&self, name: &str) {
        await_free(connect(&self.master.url()).await.mutex(name)).await;
    }

    async fn client(&self, count: u32, timeout: Duration) -> Client {
        let url = format!("redis://locks:secret@{}", self.master.addr());
        patient(&url).replicas(count, timeout).connect().await.unwrap()
    }
}

#[tokio::test]
async fn a_lagging_replica_fails_the_grant_and_leaves_nothing_held() {
    let servers = Replicated::start();
    servers.replicas[0].freeze();
    let lock = servers.client(2, TIMEOUT).await.mutex("job");
    assert_fails(lock.try_lock().lease(NEVER).await, ErrorKind::NotReplicated, &["of 2"]);
    servers.await_free("job").await;
    assert_fails(lock.lock().lease(NEVER).await, ErrorKind::NotReplicated, &["of 2"]);
    servers.await_free("job").await;

    assert!(servers.client(1, NEVER).await.mutex("job").try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_handed_off_grant_needs_acknowledgement_too() {
    let servers = Replicated::start();
    let holder = connect(&servers.master.url()).await.fair_lock("job");
    let lock = servers.client(2, TIMEOUT).await.fair_lock("job");

    let guard = holder.lock().await.unwrap();
    let waiter = queue_for(&lock).await;
    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();

    let guard = holder.lock().await.unwrap();
    let waiter = queue_for(&lock).await;
    servers.replicas[0].freeze();
    guard.unlock().await.unwrap();
    assert_fails(within("the wait ends", waiter).await.unwrap(), ErrorKind::NotReplicated, &[]);
    servers.await_free("job").await;
}

#[tokio::test]
async fn an_unacknowledged_renewal_does_not_count() {
    let servers = Replicated::start();
    let client = servers.client(2, TIMEOUT).await;
    let guard = client.mutex("job").lock().lease(Duration::from_secs(3)).await.unwrap();
    await_renewal(&guard).await;
    servers.replicas[0].freeze();
    within("the hold is lost", guard.lost()).await;
}

#[tokio::test]
async fn waiting_for_a_replica_stalls_no_other_lock() {
    let servers = Replicated::start();
    let client = servers.client(2, NEVER).await;
    let other = client.mutex("other").lock().lease(NEVER).await.unwrap();
    servers.replicas[0].freeze();
    let stuck = tokio::spawn(client.mutex("stuck").lock().lease(NEVER));
    eventually("WAIT blocks", async || servers.master.info("blocked_clients").unwrap() != "0")
        .await;

    within("another lock is released", other.unlock()).await.unwrap();
    let next = tokio::spawn(client.mutex("next").lock().lease(NEVER));
    eventually("another lock reaches the master", async || {
        servers.master.keys().contains(&key("next"))
    })
    .await;
    assert!(!stuck.is_finished() && !next.is_finished());

    servers.replicas[0].thaw();
    assert!(granted(stuck).await.is_held() && granted(next).await.is_held());
    assert_eq!(servers.master.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn the_connections_that_a_lagging_replica_needed_are_closed_again() {
    const WAITS: usize = 8;
    let servers = Replicated::start();
    let client = servers.client(2, NEVER).await;
    // Not all connections: the client's own thread may open its shared one at any time.
    let waited = || servers.master.query::<String>(&["CLIENT", "LIST"]).matches("cmd=wait").count();
    client.mutex("first").lock().await.unwrap().unlock().await.unwrap();
    servers.replicas[0].freeze();
    let mut requests = Vec::new();
    for index in 0..WAITS {
        requests.push(tokio::spawn(client.mutex(index.to_string()).lock().lease(NEVER)));
        eventually("WAIT blocks", async || waited() > index).await;
    }

    servers.replicas[0].thaw();
    for request in requests {
        granted(request).await.unlock().await.unwrap();
    }
    eventually("one for each runtime is left", async || waited() == 2).await;
}

#[tokio::test]
async fn a_notification_needs_acknowledgement() {
    let servers = Replicated::start();
    let condition = servers.client(2, TIMEOUT).await.mutex("queue").condition("filled");
    servers.client(2, NEVER).await.mutex("queue").condition("filled").notify_all().await.unwrap();
    servers.replicas[0].freeze();

    assert_fails(condition.notify_all().await, ErrorKind::NotReplicated, &["of 2"]);
}

#[tokio::test]
async fn a_change_to_a_latch_needs_acknowledgement() {
    let servers = Replicated::start();
    let latch = servers.client(2, TIMEOUT).await.count_down_latch("import");
    assert!(
        servers.client(2, NEVER).await.count_down_latch("import").try_set_count(2).await.unwrap()
    );
    servers.replicas[0].freeze();

    let error = assert_fails(latch.count_down().await, ErrorKind::NotReplicated, &["of 2"]);

    assert!(!error.is_retryable());
    assert_eq!(latch.count().await.unwrap(), Some(1));
    assert_fails(latch.delete().await, ErrorKind::NotReplicated, &["of 2"]);
}
