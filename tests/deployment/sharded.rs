//! Hand-offs on a Cluster, through channels in the lock's slot.

use std::time::Duration;

use redbaton::{Client, Lock};

use crate::helpers::*;

/// No heartbeat can stand in for a message.
async fn connect(url: &str) -> Client {
    patient(url).lease(NEVER).waiter_timeout(NEVER).connect().await.unwrap()
}

/// As on a service that lets no script broadcast. `None` for a server without shard channels.
fn cluster_without_publish() -> Option<Cluster> {
    Server::start().try_query::<()>(&["SPUBLISH", "channel", ""]).ok()?;
    let user = "user locks on >secret ~* &* +@all -publish";
    Some(Cluster::start_with(Server::builder().config(user)))
}

fn url(cluster: &Cluster) -> String {
    cluster.url().replace("://", "://locks:secret@")
}

async fn await_channels(node: &Node, count: usize) {
    let channels = || node.server.query::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"]);
    eventually(&format!("there are {count} channels"), async || channels().len() == count).await;
}

#[mark::slow(flavor = "multi_thread")]
async fn waiters_of_every_kind_wake_without_a_broadcast() {
    let Some(cluster) = cluster_without_publish() else { return };
    let (a, b) = (connect(&url(&cluster)).await, connect(&url(&cluster)).await);
    let kinds: &[fn(&Client) -> Lock] = &[
        |client| client.fair_lock("b").into(),
        |client| client.semaphore("c", 1).into(),
        #[cfg(feature = "redisson")]
        |client| client.redisson_lock("a").into(),
    ];
    for (lock, master) in kinds.iter().zip(cluster.masters()) {
        let guard = lock(&a).lock().await.unwrap();
        let waiter = tokio::spawn(lock(&b).lock());
        await_channels(master, 1).await;
        guard.unlock().await.unwrap();
        granted(waiter).await.unlock().await.unwrap();
    }

    let latch = a.count_down_latch("latch");
    latch.try_set_count(1).await.unwrap();
    let waiter = tokio::spawn(b.count_down_latch("latch").wait());
    let pattern = ["PUBSUB", "SHARDCHANNELS", "*latch*"];
    let channels = || cluster.owner(&key("latch")).server.query::<Vec<String>>(&pattern);
    eventually("the waiter has subscribed", async || channels().len() == 1).await;
    latch.count_down().await.unwrap();
    within("the latch opens", waiter).await.unwrap().unwrap();

    // A release may also come before the subscription.
    for name in 0..20 {
        hand_over(&a, &b, &name.to_string()).await;
    }
}

#[mark::slow(flavor = "multi_thread")]
async fn a_subscription_follows_its_slot_and_outlives_its_connection() {
    let Some(cluster) = cluster_without_publish() else { return };
    let (a, b) = (connect(&url(&cluster)).await, connect(&url(&cluster)).await);
    let guard = a.fair_lock("job").lock().await.unwrap();
    let waiter = queue_for(&b.fair_lock("job")).await;
    await_channels(cluster.owner(&key("job")), 1).await;

    cluster.begin_migration(&key("job")).finish();
    await_channels(cluster.owner(&key("job")), 1).await;
    let master = cluster.failover(&key("job"));
    await_channels(master, 1).await;
    master.server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    await_channels(master, 1).await;

    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();
}

#[mark::slow(flavor = "multi_thread")]
async fn subscriptions_share_a_connection_and_end_with_the_waits() {
    const NAMES: usize = 30;
    let Some(cluster) = cluster_without_publish() else { return };
    let second = Duration::from_secs(1);
    let b = Client::builder(url(&cluster)).response_timeout(second).connect().await.unwrap();
    let (a, master) = (connect(&url(&cluster)).await, cluster.masters()[0]);
    let names = (0..).map(|name: u32| name.to_string());
    let names = names.filter(|name| cluster.slot(&key(name)) < 5000).take(NAMES);
    let mut waits = Vec::new();
    for name in names {
        let guard = a.fair_lock(&name).lock().await.unwrap();
        waits.push((guard, tokio::spawn(b.fair_lock(name).lock())));
    }
    await_channels(master, NAMES).await;
    let clients: String = master.server.query(&["CLIENT", "LIST"]);
    assert_eq!(clients.lines().filter(|line| !line.contains(" ssub=0 ")).count(), 1, "{clients}");

    waits.drain(1..).for_each(|(_, waiter)| waiter.abort());
    await_channels(master, 1).await;
    waits.clear();
    await_channels(master, 0).await;
}
