//! One client's own network.

use crate::{Cluster, Hosted, Node, Proxy, Sentinel, Server};

/// A proxy to each server of a deployment, so that a fault can strike one client and spare the
/// rest. Addresses in replies are rewritten, so discovery keeps the client on the route. Not for TLS.
#[derive(Debug)]
pub struct Route {
    urls: Vec<String>,
    proxies: Vec<Proxy>,
}

impl Route {
    /// A route to independent servers, with a URL for each.
    pub fn to_servers(servers: &[Server]) -> Self {
        Self::through(servers.iter().map(Proxy::start).collect())
    }

    /// A route with a URL for each proxy.
    pub fn through(proxies: Vec<Proxy>) -> Self {
        Self { urls: proxies.iter().map(Proxy::url).collect(), proxies }
    }

    /// A route to independent services, with a URL for each.
    pub fn to_hosted(services: &[Hosted]) -> Self {
        let proxies: Vec<_> =
            services.iter().map(|hosted| Proxy::start_to(hosted.addr())).collect();
        let urls = services.iter().zip(&proxies).map(|(hosted, proxy)| {
            proxy.redirect(hosted.addr().port(), proxy.port());
            hosted.url_at(proxy.addr())
        });
        Self { urls: urls.collect(), proxies }
    }

    /// A route to the sentinels and their data nodes, with one URL.
    pub fn to_sentinel(topology: &Sentinel) -> Self {
        let mut proxies: Vec<_> = topology.sentinels().iter().map(Proxy::start).collect();
        let hosts: Vec<_> = proxies.iter().map(Proxy::addr).collect();
        let url = topology.nodes()[0].server.settings.url("+sentinel", &hosts);
        for proxy in &proxies {
            for (sentinel, front) in topology.sentinels().iter().zip(&proxies) {
                proxy.redirect(sentinel.port(), front.port());
            }
        }
        add_nodes(&mut proxies, topology.nodes());
        Self { urls: vec![format!("{url}/{}", Sentinel::SERVICE)], proxies }
    }

    /// A route to every node of a cluster, with one URL.
    pub fn to_cluster(cluster: &Cluster) -> Self {
        let mut proxies = Vec::new();
        add_nodes(&mut proxies, cluster.nodes());
        let hosts: Vec<_> = proxies.iter().take(3).map(Proxy::addr).collect();
        Self { urls: vec![cluster.nodes()[0].server.settings.url("+cluster", &hosts)], proxies }
    }

    /// What a client connects to.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Every proxy on the route.
    pub fn proxies(&self) -> &[Proxy] {
        &self.proxies
    }

    /// On a route [to sentinels](Self::to_sentinel), the proxies in front of those.
    pub fn sentinel_proxies(&self) -> &[Proxy] {
        &self.proxies[..3]
    }

    /// Applies a fault to every proxy: `route.each(Proxy::refuse)`.
    pub fn each(&self, fault: impl Fn(&Proxy)) {
        self.proxies.iter().for_each(fault);
    }

    /// Adds up a count over every proxy: `route.total(Proxy::open_connections)`.
    pub fn total(&self, count: impl Fn(&Proxy) -> usize) -> usize {
        self.proxies.iter().map(count).sum()
    }
}

fn add_nodes(proxies: &mut Vec<Proxy>, nodes: &[Node]) {
    let first = proxies.len();
    proxies.extend(nodes.iter().map(|node| Proxy::start(&node.server)));
    for proxy in proxies.iter() {
        for (node, front) in nodes.iter().zip(&proxies[first..]) {
            proxy.redirect(node.proxy.port(), front.port());
        }
    }
}
