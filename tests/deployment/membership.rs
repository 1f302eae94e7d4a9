//! Cluster nodes and sentinels that come and go, and addresses that pass to strangers.

use std::{net::SocketAddr, time::Duration};

use redbaton::{Client, ErrorKind};

use crate::helpers::*;

#[mark::slow(flavor = "multi_thread")]
async fn a_node_of_another_cluster_at_a_known_address_is_not_used() {
    let (log, [stranger], cluster) = (Log::capture(), Cluster::lone_nodes(), Cluster::start());
    let old = cluster.owner(&key("job"));
    // It is the only seed, too.
    let address = old.proxy.addr().to_string();
    let a =
        patient(&format!("redis+cluster://{address}")).outage_limit(NEVER).connect().await.unwrap();
    a.mutex("job").lock().await.unwrap().unlock().await.unwrap();

    let replica = cluster.replica_of(old);
    replica.server.run(&["CONFIG", "SET", "cluster-replica-no-failover", "yes"]);
    old.server.kill();
    old.proxy.lead_to(&stranger);
    let waiter = tokio::spawn(a.mutex("job").lock());
    // Longer than it takes to accept a cluster that was rebuilt.
    eventually("the stranger is refused again and again", async || {
        waiter.is_finished() || log.count(&[&address, "another cluster"]) >= 40
    })
    .await;
    assert_fails(a.mutex("job").try_lock().await, ErrorKind::Unavailable, &["another cluster"]);

    replica.server.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    let _guard = within("the lock is granted", waiter).await.unwrap().unwrap();
    assert_eq!(replica.server.keys(), [key("job")]);
    assert!(stranger.keys().is_empty());
}

#[mark::slow]
async fn a_new_client_takes_the_cluster_behind_most_seeds() {
    let [ours, stranger] = Cluster::lone_nodes();
    let seeds = [Proxy::start(&ours), Proxy::start(&ours)];
    // The stranger answers first.
    seeds.iter().for_each(|seed| seed.delay(Direction::Replies, Duration::from_millis(5)));
    let url =
        format!("redis+cluster://{},{},{}", stranger.addr(), seeds[0].addr(), seeds[1].addr());
    for _ in 0..5 {
        connect(&url).await.mutex("job").lock().await.unwrap().unlock().await.unwrap();
    }
    assert!(stranger.keys().is_empty());
}

#[mark::slow]
async fn a_client_that_could_reach_only_a_stranger_at_first_joins_the_rest_later() {
    let [ours, stranger] = Cluster::lone_nodes();
    let seeds = [Proxy::start(&ours), Proxy::start(&ours)];
    seeds.iter().for_each(Proxy::refuse);
    let url =
        format!("redis+cluster://{},{},{}", stranger.addr(), seeds[0].addr(), seeds[1].addr());
    let a = connect(&url).await;
    let guard = a.mutex("job").lock().lease(NEVER).await.unwrap();

    seeds.iter().for_each(Proxy::heal);
    within("the hold is lost", guard.lost()).await;
    await_use_of(&a, &ours).await;
}

#[mark::slow]
async fn one_seed_of_two_does_not_lead_to_a_stranger_while_the_cluster_is_down() {
    let (log, [ours, stranger]) = (Log::capture(), Cluster::lone_nodes());
    let seeds = [Proxy::start(&ours), Proxy::start(&ours)];
    let reused = seeds[0].addr().to_string();
    let url = format!("redis+cluster://{reused},{}", seeds[1].addr());
    let a = patient(&url).outage_limit(NEVER).connect().await.unwrap();

    ours.kill();
    seeds[0].lead_to(&stranger);
    let waiter = tokio::spawn(a.mutex("job").lock());
    // Longer than it takes to accept a cluster that was rebuilt.
    eventually("the stranger is refused again and again", async || {
        waiter.is_finished() || log.count(&["connect", &reused, "another cluster"]) >= 35
    })
    .await;
    assert!(stranger.keys().is_empty());

    ours.restart();
    let _guard = within("the lock is granted", waiter).await.unwrap().unwrap();
    assert_eq!(ours.keys(), [key("job")]);
}

#[mark::slow]
async fn a_cluster_that_was_rebuilt_behind_the_seed_is_taken_up() {
    let [old, new] = Cluster::lone_nodes();
    let seed = Proxy::start(&old);
    let a = connect(&format!("redis+cluster://{}", seed.addr())).await;
    let guard = a.mutex("job").lock().lease(NEVER).await.unwrap();

    old.kill();
    seed.lead_to(&new);
    within("the hold is lost", guard.lost()).await;
    await_use_of(&a, &new).await;
}

#[mark::slow(flavor = "multi_thread")]
async fn the_subscriber_leaves_a_node_that_was_removed() {
    let cluster = Cluster::start();
    let waiter = patient(&cluster.url()).waiter_timeout(NEVER).connect().await.unwrap();
    let subscribed = || cluster.nodes().iter().find(|node| node.proxy.subscribers() > 0);
    eventually("it subscribes", async || subscribed().is_some()).await;
    let removed: &Node = subscribed().unwrap();

    cluster.remove(removed);
    eventually("the subscriber has moved", async || {
        removed.proxy.subscribers() == 0 && subscribed().is_some()
    })
    .await;
    let seed = subscribed().unwrap().proxy.addr();
    hand_over(&connect(&format!("redis+cluster://{seed}")).await, &waiter, "job").await;
}

/// A client that is given these addresses of sentinels.
async fn behind(addresses: impl IntoIterator<Item = SocketAddr>) -> Client {
    let hosts: Vec<_> = addresses.into_iter().map(|address| address.to_string()).collect();
    connect(&format!("redis+sentinel://{}/{}", hosts.join(","), Sentinel::SERVICE)).await
}

#[mark::slow]
async fn the_claim_of_a_sentinel_that_has_gone_expires() {
    let (old, new) = (Server::start(), Server::start());
    let sentinels = [(&old, 5), (&new, 0), (&new, 0)]
        .map(|(master, epoch)| Sentinel::monitoring(master.addr(), epoch));
    let a = behind(sentinels.iter().map(Server::addr)).await;
    await_use_of(&a, &old).await;
    let guard = a.mutex("job").lock().lease(NEVER).await.unwrap();

    sentinels[0].kill();
    old.kill();
    eventually("the hold is put back", async || new.keys() == [key("job")]).await;
    assert!(guard.is_held());
}

#[mark::slow]
async fn a_stale_sentinel_that_outlives_the_rest_does_not_lead_back() {
    let (old, new) = (Server::start(), Server::start());
    let sentinels = [(&old, 0), (&new, 1), (&new, 1)]
        .map(|(master, epoch)| Sentinel::monitoring(master.addr(), epoch));
    let a = behind(sentinels.iter().map(Server::addr)).await;
    await_use_of(&a, &new).await;

    sentinels[1..].iter().for_each(Server::kill);
    // The claims of the dead expire within this lease.
    let guard = a.mutex("job").lock().lease(Duration::from_secs(9)).await.unwrap();
    await_renewal(&guard).await;
    assert!(old.keys().is_empty());
}

#[mark::slow]
async fn a_lone_sentinel_of_another_master_at_a_known_address_is_not_followed() {
    let (ours, theirs) = (Server::start(), Server::start());
    let sentinels = group::<2>(&ours).await;
    let front = Proxy::start(&sentinels[0]);
    let a = behind([front.addr(), sentinels[1].addr()]).await;
    let guard = a.mutex("job").lock().lease(Duration::from_secs(3)).await.unwrap();
    eventually("the first is heard", async || is_heard(&sentinels[0])).await;

    let stranger = Sentinel::monitoring(theirs.addr(), 9);
    front.lead_to(&stranger);
    eventually("the stranger is heard", async || is_heard(&stranger)).await;
    await_renewal(&guard).await;
    await_use_of(&a, &ours).await;
}

#[mark::slow]
async fn a_stale_minority_does_not_lead_back_though_it_is_most_of_the_url() {
    let (old, new) = (Server::start(), Server::start());
    let sentinels = group::<5>(&old).await;
    // The first two miss the failover.
    sentinels[2..].iter().for_each(Server::kill);
    let informed = Sentinel::monitoring(new.addr(), 1);
    let a = behind([&sentinels[0], &sentinels[1], &informed].map(Server::addr)).await;
    await_use_of(&a, &new).await;

    informed.kill();
    // Its claim expires within this lease.
    let guard = a.mutex("job").lock().lease(Duration::from_secs(13)).await.unwrap();
    await_renewal(&guard).await;
}

/// Has a load balancer lead to `sentinel`, until the client has weighed its word.
async fn balance_to(balancer: &Proxy, sentinel: &Server) {
    balancer.lead_to(sentinel);
    eventually("the client hears it", async || is_heard(sentinel)).await;
    let asked = balancer.commands()["SENTINEL"];
    eventually("it asks again", async || balancer.commands()["SENTINEL"] > asked).await;
}

#[mark::slow]
async fn a_stale_sentinel_behind_a_load_balancer_does_not_lead_back_but_a_fail_back_does() {
    // The sentinels cannot find each other through these.
    let settings = Server::builder().config("user default on nopass ~* &* +@all -publish");
    let [first, second] = [(); 2].map(|()| settings.clone().start());
    let before = Sentinel::monitoring(first.addr(), 0);
    let failed_over = Sentinel::monitoring(second.addr(), 1);
    let failed_back = Sentinel::monitoring(first.addr(), 2);
    let balancer = Proxy::start(&failed_over);
    let a = behind([balancer.addr()]).await;
    let assert_uses = async |master: &Server, name| {
        let _guard = a.mutex(name).lock().await.unwrap();
        assert!(master.keys().contains(&key(name)), "{name}");
    };

    balance_to(&balancer, &before).await;
    assert_uses(&second, "after the failover").await;

    balance_to(&balancer, &failed_back).await;
    await_use_of(&a, &first).await;

    // The oldest is right again by chance, which must not make the next one look new.
    for (stale, name) in [(&before, "oldest"), (&failed_over, "older")] {
        balance_to(&balancer, stale).await;
        assert_uses(&first, name).await;
    }
}

#[mark::slow]
async fn a_client_does_not_stay_connected_to_a_stale_sentinel_behind_a_load_balancer() {
    let masters = [(); 3].map(|()| Server::start());
    let [stale, current, next] =
        [0, 1, 2].map(|at| Sentinel::monitoring(masters[at].addr(), at as u64));
    let balancer = Proxy::start(&current);
    let a = behind([balancer.addr()]).await;
    balance_to(&balancer, &stale).await;

    balancer.lead_new_connections_to(&next);

    await_use_of(&a, &masters[2]).await;
    assert!(masters[0].keys().is_empty());
}

#[mark::slow(flavor = "multi_thread")]
async fn a_client_survives_the_replacement_of_every_sentinel() {
    let topology = Sentinel::start();
    let (a, master) = (connect(&topology.url()).await, topology.master());
    let mut successors = Vec::new();
    for sentinel in topology.sentinels() {
        let successor = Sentinel::monitoring(master.proxy.addr(), 0);
        eventually("the client has found the new sentinel", async || is_heard(&successor)).await;
        sentinel.kill();
        successors.push(successor);
    }
    // Until then the dead still count, and the living are no majority.
    successors.iter().for_each(|it| it.run(&["SENTINEL", "RESET", Sentinel::SERVICE]));
    let count = |sentinel: &Server, group| {
        sentinel.query::<Vec<redis::Value>>(&["SENTINEL", group, Sentinel::SERVICE]).len()
    };
    eventually("they have met again", async || {
        successors.iter().all(|it| count(it, "SENTINELS") == 2 && count(it, "REPLICAS") == 2)
    })
    .await;

    let order = ["SENTINEL", "FAILOVER", Sentinel::SERVICE];
    eventually("the failover starts", async || successors[0].try_query::<()>(&order).is_ok()).await;
    let promoted = || topology.nodes()[1..].iter().find(|node| node.is_master());
    eventually("a replica is promoted", async || promoted().is_some()).await;
    await_use_of(&a, &promoted().unwrap().server).await;
}

#[tokio::test]
async fn the_documented_rights_let_a_client_discover_and_hear_sentinels() {
    let rows =
        include_str!("../../docs/deployment.md").lines().filter(|line| line.starts_with('|'));
    let rights =
        rows.filter(|row| row.contains("on the sentinels")).filter_map(|row| row.split('`').nth(1));
    let rights = rights.collect::<Vec<_>>().join(" ").replace('\\', "");
    let master = Server::start();
    let sentinel = Sentinel::monitoring(master.addr(), 0);
    sentinel.run_line(&format!("ACL SETUSER watcher on >eye resetchannels {rights}"));

    let login = "sentinel_username=watcher&sentinel_password=eye";
    let url = format!("redis+sentinel://{}/{}?{login}", sentinel.addr(), Sentinel::SERVICE);
    let _client = connect(&url).await;
    eventually("it has subscribed", async || is_heard(&sentinel)).await;
    assert_eq!(sentinel.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

fn is_heard(sentinel: &Server) -> bool {
    sentinel.query::<String>(&["CLIENT", "LIST"]).contains("flags=P")
}

/// Sentinels of one master that know each other.
async fn group<const N: usize>(master: &Server) -> [Server; N] {
    let sentinels = [(); N].map(|()| Sentinel::monitoring(master.addr(), 0));
    let peers = ["SENTINEL", "SENTINELS", Sentinel::SERVICE];
    let knows_all = |sentinel: &Server| sentinel.query::<Vec<redis::Value>>(&peers).len() == N - 1;
    eventually("the sentinels know each other", async || sentinels.iter().all(knows_all)).await;
    sentinels
}
