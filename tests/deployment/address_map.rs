//! Servers that are not reachable at the addresses that they announce.

use redbaton::{ClientBuilder, ErrorKind};

use crate::helpers::*;

/// A second way to each node, and a builder that is told of them.
fn gateways(url: &str, nodes: &[Node]) -> (Vec<Proxy>, ClientBuilder) {
    let gateways: Vec<_> = nodes.iter().map(|node| Proxy::start(&node.server)).collect();
    let builder = nodes.iter().zip(&gateways).fold(patient(url), |builder, (node, gateway)| {
        builder.map_address(node.proxy.addr().to_string(), gateway.addr().to_string())
    });
    (gateways, builder.waiter_timeout(NEVER))
}

#[tokio::test]
async fn a_host_stands_for_all_its_ports_unless_one_has_its_own_entry() {
    let (server, closed) = (Server::start(), Port::reserve());
    let announced = format!("cache.test:{}", server.port());
    let by_host = patient(&announced).map_address(" CACHE.test ", "127.0.0.1");
    by_host.clone().connect().await.unwrap();

    let elsewhere = closed.addr().to_string();
    let by_port = by_host.map_address(&announced, &elsewhere);
    assert_fails(by_port.connect().await, ErrorKind::Unavailable, &[&elsewhere]);
}

#[test]
fn a_bad_address_is_refused_and_not_quoted() {
    let port = Port::reserve();
    for bad in ["", "a:0", "a:b", "::1", "redis://:hunter2@a"] {
        for (announced, reachable) in [(bad, "a"), ("a", bad)] {
            let builder = patient(&port.addr().to_string()).map_address(announced, reachable);
            let error = assert_fails(builder.connect_lazy(), ErrorKind::InvalidInput, &["to map"]);
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}

#[mark::slow]
async fn cluster_nodes_and_redirects_are_mapped() {
    let cluster = Cluster::start();
    let (gateways, builder) = gateways(&cluster.url(), cluster.nodes());
    let client = builder.connect().await.unwrap();
    hand_over(&client, &client, "job").await;
    cluster.begin_migration("job").finish();
    hand_over(&client, &client, "job").await;

    let scripts = |proxy: &Proxy| proxy.commands().contains_key("EVALSHA");
    assert_eq!(gateways.iter().filter(|gateway| scripts(gateway)).count(), 2);
    assert!(cluster.nodes().iter().all(|node| !node.proxy.commands().contains_key("HELLO")));
}

#[mark::slow]
async fn the_master_that_sentinels_name_is_mapped() {
    let sentinel = Sentinel::start();
    let (gateways, builder) = gateways(&sentinel.url(), sentinel.nodes());
    let client = builder.connect().await.unwrap();
    hand_over(&client, &client, "job").await;
    assert!(gateways.iter().any(|gateway| gateway.commands().contains_key("EVALSHA")));
    assert!(!sentinel.master().proxy.commands().contains_key("EVALSHA"));
}
