//! A master and two replicas, watched by three sentinels.

use std::{collections::HashMap, net::SocketAddr};

use crate::{Node, Server, ServerBuilder, await_some, eventually_blocking, server::quote};

type Fields = HashMap<String, String>;

/// A master, two replicas and three sentinels, which fail over after two seconds of silence.
///
/// Take the master away with `master().server.kill()`, or leave it running but cut off with
/// `master().proxy.silence(Direction::Both)`; then call [`await_new_master`](Self::await_new_master).
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<Server>,
    nodes: Vec<Node>,
}

impl Sentinel {
    /// The name under which the master is monitored.
    pub const SERVICE: &str = "locks";

    /// Starts the topology, and returns once it could fail over.
    pub fn start() -> Self {
        Self::start_with(Server::builder(), Server::builder())
    }

    /// Starts the topology with a password, TLS or other settings for each role.
    pub fn start_with(data: ServerBuilder, mut sentinel: ServerBuilder) -> Self {
        let service = Self::SERVICE;
        let mut nodes = vec![Node::start(data.clone())];
        let port = nodes[0].announced_port();
        let replica = data.clone().config(format!("replicaof 127.0.0.1 {port}"));
        nodes.extend((0..2).map(|_| Node::start(replica.clone())));
        // A sentinel that misses a replica at its first look takes ten seconds to look again.
        eventually_blocking("the replicas are in step", || nodes[0].server.is_acknowledged_by(2));

        sentinel.sentinel = true;
        sentinel = sentinel
            .config(format!("sentinel monitor {service} 127.0.0.1 {port} 2"))
            .config(format!("sentinel down-after-milliseconds {service} 2000"))
            .config(format!("sentinel failover-timeout {service} 4000"))
            .config(format!("sentinel parallel-syncs {service} 2"));
        if let Some(password) = &data.password {
            sentinel = sentinel.config(format!("sentinel auth-pass {service} {}", quote(password)));
        }
        let topology =
            Self { sentinels: (0..3).map(|_| sentinel.clone().start()).collect(), nodes };
        eventually_blocking("the sentinels know each other and the replicas", || {
            topology.sentinels.iter().all(knows_everyone)
        });
        topology
    }

    /// One more sentinel, which takes `master` for the master as of `epoch`. It finds the others
    /// that monitor the same server, and never starts a failover by itself.
    pub fn monitoring(master: SocketAddr, epoch: u64) -> Server {
        let (service, mut settings) = (Self::SERVICE, Server::builder());
        settings.sentinel = true;
        settings
            .config(format!("sentinel monitor {service} {} {} 100", master.ip(), master.port()))
            .config(format!("sentinel config-epoch {service} {epoch}"))
            .start()
    }

    /// `redis+sentinel://<sentinels>/<service>`, with the data nodes' password if they have one.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.sentinels.iter().map(Server::addr).collect();
        format!("{}/{}", self.nodes[0].server.settings.url("+sentinel", &hosts), Self::SERVICE)
    }

    /// Changes a setting of the service on every sentinel.
    pub fn set(&self, setting: &str, value: &str) {
        self.sentinels
            .iter()
            .for_each(|it| it.run(&["SENTINEL", "SET", Self::SERVICE, setting, value]));
    }

    /// The three sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The three data nodes, starting with the first master.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The master, once the sentinels that are up agree on it.
    pub fn master(&self) -> &Node {
        self.await_master(|_| true)
    }

    /// The data nodes other than the master, whatever their state.
    pub fn replicas(&self) -> Vec<&Node> {
        let master = self.master();
        self.nodes.iter().filter(|node| !std::ptr::eq(*node, master)).collect()
    }

    /// Waits until the sentinels that are up agree on a master other than `old`.
    pub fn await_new_master(&self, old: &Node) -> &Node {
        self.await_master(|node| !std::ptr::eq(node, old))
    }

    /// Orders a failover from a healthy master, and returns the new one.
    pub fn failover(&self) -> &Node {
        let old = self.master();
        eventually_blocking("a sentinel accepts the order to fail over", || {
            let order = ["SENTINEL", "FAILOVER", Self::SERVICE];
            self.live_sentinels().take(1).any(|sentinel| sentinel.try_query::<()>(&order).is_ok())
        });
        self.await_new_master(old)
    }

    /// Waits until no sentinel is still failing over. One announces the new master before it has
    /// seen the replicas follow, and until it has, it refuses the next order.
    pub fn await_failover_end(&self) {
        eventually_blocking("the failover has ended", || {
            self.live_sentinels().all(|sentinel| {
                let master: Fields = sentinel.query(&["SENTINEL", "MASTER", Self::SERVICE]);
                !master["flags"].contains("failover_in_progress")
            })
        });
    }

    fn await_master(&self, wanted: impl Fn(&Node) -> bool) -> &Node {
        await_some("the sentinels agree on a master", || {
            let ports: Vec<_> = self.live_sentinels().map(master_port).collect();
            let agreed = |node: &Node| ports.iter().all(|port| *port == node.announced_port());
            assert!(!ports.is_empty(), "no sentinel is up");
            self.nodes.iter().find(|node| agreed(node) && wanted(node))
        })
    }

    fn live_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_up())
    }
}

fn master_port(sentinel: &Server) -> String {
    let (_host, port): (String, String) =
        sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE]);
    port
}

fn knows_everyone(sentinel: &Server) -> bool {
    let count = |group, field: &str, value: &str| {
        let members: Vec<Fields> = sentinel.query(&["SENTINEL", group, Sentinel::SERVICE]);
        members.iter().filter(|member| member[field] == value).count()
    };
    count("SENTINELS", "flags", "sentinel") == 2
        && count("REPLICAS", "master-link-status", "ok") == 2
}
