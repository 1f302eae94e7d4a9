//! A Cluster, its resharding and its failures.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use redbaton::{Client, ErrorKind, Guard};
use test_case::test_case;

use crate::{acl::documented_rule, helpers::*, load::Load};

/// One name on each of the three shards.
const NAMES: [&str; 3] = ["b", "c", "a"];

#[mark::slow]
async fn locks_spread_over_the_shards_and_wake_ups_cross_them() {
    let is_sharded = Server::start().try_query::<()>(&["SPUBLISH", "channel", ""]).is_ok();
    let sharded = if is_sharded { " +spublish +ssubscribe +sunsubscribe" } else { "" };
    let rule = documented_rule() + " +cluster|slots +asking +wait" + sharded;
    let cluster = Cluster::start_with(Server::builder().config(rule));
    // One seed is enough, even a replica.
    let url = format!("redis+cluster://locks:secret@{}", cluster.nodes()[5].proxy.addr());
    let a = connect(&url).await;
    let b = patient(&url).waiter_timeout(NEVER).connect().await.unwrap();
    for (name, master) in NAMES.into_iter().zip(cluster.masters()) {
        hand_over(&a, &b, name).await;
        assert_eq!(master.server.keys(), [key(name)]);
    }
    for name in ["}", "{}", "}{a}", "a b\n"] {
        hand_over(&a, &b, name).await;
    }

    let all = a.multi_lock(NAMES).lock().await.unwrap();
    for name in NAMES {
        assert!(b.mutex(name).try_lock().await.unwrap().is_none());
    }
    all.unlock().await.unwrap();
    assert!(b.multi_lock(NAMES).try_lock().await.unwrap().is_some());
    for node in cluster.nodes() {
        assert_eq!(node.server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }
}

#[mark::slow(flavor = "multi_thread")]
async fn a_hold_and_a_wait_survive_each_step_of_a_migration() {
    let cluster = Cluster::start();
    let (a, b) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    for first in [key("job"), key("job") + ":queue"] {
        let guard = a.fair_lock("job").lock().lease(Duration::from_secs(2)).await.unwrap();
        let waiter = queue_for(&b.fair_lock("job")).await;

        let migration = cluster.begin_migration(&key("job"));
        migration.move_key(&first);
        await_renewal(&guard).await;
        assert!(!waiter.is_finished());
        let token = guard.token();
        let release = tokio::spawn(guard.unlock());
        migration.finish();

        release.await.unwrap().unwrap();
        let next = granted(waiter).await;
        assert!(next.token() > token);
        next.unlock().await.unwrap();
    }
}

#[mark::slow(flavor = "multi_thread")]
async fn resharding_under_load_fails_no_call() {
    let cluster = Cluster::start();
    let clients = [connect(&cluster.url()).await, connect(&cluster.url()).await];
    let load = Load::start(&clients, &NAMES[..2]);
    for name in NAMES[..2].iter().cycle().take(6) {
        load.await_progress().await;
        cluster.begin_migration(&key(name)).finish();
    }
    load.await_progress().await;
    load.assert_exclusive();
    assert_eq!(load.errors(), []);
}

/// Each client's first attempt goes to the frozen master, and its second races the refresh of its map.
#[mark::slow(flavor = "multi_thread")]
async fn clients_that_missed_a_failover_can_unlock() {
    let cluster = Cluster::start();
    let mut guards = Vec::new();
    // The second attempt has one response timeout, in which sixteen clients read the map and reconnect.
    let builder = || Client::builder(cluster.url()).response_timeout(Duration::from_secs(3));
    for _ in 0..16 {
        let client = builder().connect().await.unwrap();
        guards.push(client.read_write_lock(NAMES[0]).read().lease(NEVER).await.unwrap());
    }
    join_all(guards.iter().map(await_trust)).await;
    let old = cluster.owner(&key(NAMES[0]));
    let replica = cluster.replica_of(old);
    old.server.freeze();
    replica.server.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    cluster.await_new_owner(&key(NAMES[0]), old);

    try_join_all(guards.into_iter().map(Guard::unlock)).await.unwrap();
}

#[test_case(Server::kill; "a killed master")]
#[test_case(Server::freeze; "a frozen master")]
#[mark::slow(flavor = "multi_thread")]
async fn a_hold_and_a_wait_survive(strike: fn(&Server)) {
    let cluster = Cluster::start();
    let connect = || Client::builder(cluster.url()).outage_limit(NEVER).connect_lazy().unwrap();
    let (a, b) = (connect(), connect());
    let guard = a.fair_lock(NAMES[0]).lock().lease(NEVER).await.unwrap();
    let waiter = queue_for(&b.fair_lock(NAMES[0])).await;

    let old = cluster.owner(&key(NAMES[0]));
    await_trust(&guard).await;
    strike(&old.server);
    cluster.await_new_owner(&key(NAMES[0]), old);
    eventually("the shard answers", async || b.mutex(NAMES[0]).status().await.is_ok()).await;

    assert!(guard.is_held() && !waiter.is_finished());
    let token = guard.token();
    guard.unlock().await.unwrap();
    assert!(granted(waiter).await.token() > token);
}

#[mark::slow(flavor = "multi_thread")]
async fn with_acknowledgement_a_failover_under_load_lets_no_holders_overlap() {
    let cluster = Cluster::start();
    let builder = || Client::builder(cluster.url()).replicas(1, Duration::from_secs(1));
    let clients = [builder().connect_lazy().unwrap(), builder().connect_lazy().unwrap()];
    let load = Load::start(&clients, &NAMES[..2]);
    load.await_progress().await;

    let old = cluster.owner(&key(NAMES[0]));
    old.server.freeze();
    cluster.await_new_owner(&key(NAMES[0]), old);
    // It wakes believing that it is the master, and then becomes the replica that grants need.
    old.server.thaw();
    load.await_progress().await;
    load.assert_exclusive();
}

#[mark::slow(flavor = "multi_thread")]
async fn a_frozen_shard_stalls_no_other() {
    let cluster = Cluster::start_steady();
    // A call to the frozen shard outlasts the test, and so would anything queued behind it.
    let connect = || Client::builder(cluster.url()).response_timeout(NEVER).connect();
    let client = connect().await.unwrap();
    let lease = Duration::from_secs(2);
    let doomed = client.mutex(NAMES[0]).lock().lease(lease).await.unwrap();
    let safe = client.mutex(NAMES[1]).lock().lease(lease).await.unwrap();

    let master = cluster.owner(&key(NAMES[0]));
    cluster.replica_of(master).server.freeze();
    master.server.freeze();
    let stuck = tokio::spawn(client.fair_lock(NAMES[0]).lock());
    within("the frozen shard's hold is lost", doomed.lost()).await;
    await_renewal(&safe).await;

    let newcomer = within("a new client starts", connect()).await.unwrap();
    within("a lock changes hands", hand_over(&client, &newcomer, NAMES[2])).await;
    let hasty = newcomer.mutex(NAMES[0]).lock().timeout(Duration::from_millis(300)).await;
    assert_fails(hasty, ErrorKind::Unavailable, &[]);
    assert!(!stuck.is_finished());
    safe.unlock().await.unwrap();
    master.server.thaw();
}

#[mark::slow(flavor = "multi_thread")]
async fn a_backlog_of_renewals_on_a_frozen_shard_stalls_no_other() {
    let cluster = Cluster::start_steady();
    let client = Client::builder(cluster.url()).response_timeout(NEVER).connect().await.unwrap();
    let lease = Duration::from_secs(4);
    // More than are renewed at once, and each renewal waits for longer than the safe lease lasts.
    let crowd = (0..600).map(|number| client.simple_lock(format!("{{{}}}{number}", NAMES[0])));
    let crowd = try_join_all(crowd.map(|lock| lock.lock().lease(6 * lease))).await.unwrap();
    // Or they would all be lost before their first renewal.
    join_all(crowd.iter().map(await_trust)).await;
    // Only now, as a client's first subscription has all its holds renewed at once, which is no backlog.
    let safe = client.mutex(NAMES[1]).lock().lease(lease).await.unwrap();

    let master = cluster.owner(&key(NAMES[0]));
    cluster.replica_of(master).server.freeze();
    master.server.freeze();

    while crowd.iter().any(Guard::is_held) {
        await_renewal(&safe).await;
    }
    master.server.thaw();
}

#[mark::slow]
async fn nodes_that_should_announce_a_host_name_and_have_none_are_found() {
    let setting = ["CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"];
    let cluster = Cluster::start();
    for node in cluster.nodes() {
        // Redis 6.2 has no such setting, and always announces an address.
        let is_old = node.server.info("redis_version").unwrap().starts_with("6.");
        assert_eq!(node.server.try_query::<()>(&setting).is_err(), is_old);
    }
    let client = connect(&cluster.url()).await;
    let guard = client.mutex("job").lock().await.unwrap();

    let migration = cluster.begin_migration(&key("job"));
    migration.move_key(&key("job"));
    guard.extend(NEVER).await.unwrap();
    migration.finish();

    assert!(client.fair_lock("job").try_lock().await.unwrap().is_none());
    guard.unlock().await.unwrap();
}
