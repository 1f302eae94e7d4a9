//! A data node of a topology.

use crate::{Port, Proxy, Server, ServerBuilder};

/// A server that announces its proxy's address, so that clients which discover it, its replicas and
/// sentinels all pass through the proxy. The cluster bus does not.
#[derive(Debug)]
pub struct Node {
    /// The server itself, which can be queried directly whatever the proxy does.
    pub server: Server,
    /// Its front: `proxy.silence(Direction::Both)` cuts the node off and leaves it running.
    pub proxy: Proxy,
}

impl Node {
    pub(crate) fn start(settings: ServerBuilder) -> Self {
        let (front, back) = (Port::reserve(), Port::reserve());
        let tls = if settings.tls.is_some() { "tls-" } else { "" };
        let server = settings
            .config(format!("replica-announce-port {}", front.number()))
            .config(format!("cluster-announce-{tls}port {}", front.number()))
            .config(format!("cluster-announce-bus-port {}", back.bus()))
            .config("cluster-announce-ip 127.0.0.1")
            // A replica of an idle master counts as in step only after the next ping.
            .config("repl-ping-replica-period 1")
            .start_on(back);
        Self { proxy: Proxy::start_on(front, &server), server }
    }

    /// Whether the node is up and takes itself for a master.
    pub fn is_master(&self) -> bool {
        self.server.is_up() && self.server.info("role").as_deref() == Some("master")
    }

    /// Whether the node is up and in step with `master`.
    pub fn follows(&self, master: &Node) -> bool {
        self.server.is_up()
            && self.server.info("master_port") == Some(master.announced_port())
            && self.server.info("master_link_status").as_deref() == Some("up")
    }

    pub(crate) fn announced_port(&self) -> String {
        self.proxy.port().to_string()
    }
}
