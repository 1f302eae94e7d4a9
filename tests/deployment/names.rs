//! A name that comes to lead to another server.

use redbaton::{Client, ClientBuilder, Guard};
use test_case::test_case;

use crate::helpers::*;

/// Nothing is renewed while a test runs, so a loss can show only through a check.
fn builder(scheme: &str, dns: &Dns) -> ClientBuilder {
    patient(&format!("{scheme}{}", Dns::NAME)).resolver(dns.resolver()).lease(NEVER)
}

async fn client(scheme: &str, dns: &Dns) -> Client {
    builder(scheme, dns).connect().await.unwrap()
}

/// It puts nothing back, so its losses show which server it uses.
async fn unprotected(scheme: &str, dns: &Dns) -> Client {
    builder(scheme, dns).failover_protection(false).connect().await.unwrap()
}

async fn assert_held(guard: &Guard) {
    guard.extend(NEVER).await.unwrap();
    assert!(guard.is_held());
}

#[test_case("&*"; "with a subscription")]
#[test_case("resetchannels"; "without a subscription")]
#[tokio::test]
async fn a_client_follows_its_name_and_loses_only_what_the_new_server_lacks(channels: &str) {
    let settings = Server::builder().config(format!("user app on >pw ~* {channels} +@all"));
    let blue = settings.clone().start();
    let green = settings.config(format!("replicaof 127.0.0.1 {}", blue.port())).start();
    let front = Proxy::start(&blue);
    let dns = Dns::new(front.addr());
    let a = unprotected("redis://app:pw@", &dns).await;
    let copied = a.mutex("copied").lock().await.unwrap();
    eventually("the hold is copied", async || green.keys() == [key("copied")]).await;
    green.run(&["REPLICAOF", "NO", "ONE"]);
    let native = a.mutex("late").lock().await.unwrap();
    let foreign = a.simple_lock("late").lock().await.unwrap();

    dns.point_to(green.addr());
    within("what the new server lacks is lost", native.lost()).await;
    within("in any format", foreign.lost()).await;
    assert_held(&copied).await;
    eventually("the old server is left", async || front.open_connections() == 0).await;

    let b = unprotected("redis://app:pw@", &dns).await;
    let _guard = a.mutex("job").lock().await.unwrap();
    assert!(b.mutex("job").try_lock().await.unwrap().is_none());
}

#[tokio::test]
async fn partial_answers_and_a_failing_resolver_cost_no_lock() {
    let (server, other) = (Server::start(), Server::start());
    let front = Proxy::start(&server);
    let dns = Dns::new(front.addr());
    let a = client("redis://", &dns).await;
    let guard = a.mutex("job").lock().await.unwrap();

    let (here, there) = (front.addr(), other.addr());
    dns.answer([Some(vec![there]), None, Some(vec![]), Some(vec![there, here]), None]);
    eventually("every answer was given", async || dns.is_settled()).await;
    front.cut();
    assert_held(&guard).await;
    hand_over(&a, &a, "other").await;
    assert!(other.keys().is_empty());
}

#[tokio::test]
async fn a_name_that_rotates_among_one_servers_addresses_costs_no_lock() {
    let server = Server::start();
    let (first, second) = (Proxy::start(&server), Proxy::start(&server));
    let dns = Dns::new(first.addr());
    let a = client("redis://", &dns).await;
    let guard = a.mutex("job").lock().await.unwrap();

    dns.point_to(second.addr());
    eventually("the first address is left", async || {
        a.mutex("busy").try_lock().await.unwrap().unwrap().unlock().await.unwrap();
        first.open_connections() == 0
    })
    .await;
    assert_held(&guard).await;
    let b = patient(&server.url()).connect().await.unwrap();
    hand_over(&b, &a, "other").await;
}

#[tokio::test]
async fn a_name_that_leaves_a_dead_server_is_followed_by_the_next_call() {
    let (old, new) = (Server::start(), Server::start());
    let dns = Dns::new(old.addr());
    let a = unprotected("redis://", &dns).await;
    let guard = a.mutex("job").lock().await.unwrap();

    dns.point_to(new.addr());
    old.kill();
    let _next = a.mutex("next").try_lock().await.unwrap().unwrap();
    assert_eq!(new.keys(), [key("next")]);
    within("the hold is lost", guard.lost()).await;
}

#[mark::slow]
async fn a_client_follows_its_seeds_name_to_another_cluster_and_back() {
    let [blue, green] = Cluster::lone_nodes();
    let dns = Dns::new(blue.addr());
    let a = client("redis+cluster://", &dns).await;
    // Blue still has the first hold's record.
    for (cluster, free_name) in [(&green, "job"), (&blue, "other")] {
        let guard = a.mutex("job").lock().await.unwrap();
        dns.point_to(cluster.addr());
        within("the hold is lost", guard.lost()).await;
        await_use_of(&a, cluster).await;
        let b = connect(&format!("redis+cluster://{}", cluster.addr())).await;
        hand_over(&b, &a, free_name).await;
    }
}

#[mark::slow]
async fn one_seed_of_two_cannot_lead_away_from_a_cluster_that_the_other_leads_to() {
    let (log, [ours, stranger]) = (Log::capture(), Cluster::lone_nodes());
    let dns = Dns::new(ours.addr());
    let url = format!("redis+cluster://{}:{},{}", Dns::NAME, ours.port(), ours.addr());
    let a = patient(&url).resolver(dns.resolver()).lease(NEVER).connect().await.unwrap();
    let guard = a.mutex("job").lock().await.unwrap();

    dns.answer(vec![Some(vec![stranger.addr()]); 12]);
    eventually("every answer was given", async || dns.is_settled() || !guard.is_held()).await;
    assert_held(&guard).await;
    assert_eq!(log.count(&["WARN", "cannot follow", &format!(":{}", ours.port())]), 1);
}
