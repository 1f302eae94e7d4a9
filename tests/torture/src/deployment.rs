//! The servers of a round. None fails over by itself: the checker must know of every failover, and a loaded machine
//! would cause some.

use std::{path::PathBuf, ptr};

use parking_lot::Mutex;
use redbaton_testkit::{Cluster, Node, Proxy, Sentinel, Server, ServerClock};
use tempfile::TempDir;

use crate::plan::{Topology, WORKERS};

pub struct Deployment {
    pub shape: Shape,
    /// One for each independent server. Servers that replicate share one: a failover between two different clocks
    /// would itself be a step.
    pub clocks: Vec<ServerClock>,
    /// Servers that no URL gives: a node of another cluster, or the sentinels that replaced the first ones.
    pub outsiders: Mutex<Vec<Server>>,
    dir: TempDir,
}

pub enum Shape {
    /// Each worker has its own proxy to each server, so it can be cut off alone.
    Independent {
        routes: Vec<Vec<Proxy>>,
        servers: Vec<Server>,
    },
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub fn start(topology: Topology) -> Self {
        let count = if topology == Topology::Quorum { 5 } else { 1 };
        let clocks: Vec<_> = (0..count).map(|_| ServerClock::new()).collect();
        let shape = match topology {
            Topology::Standalone | Topology::Quorum => {
                // The log is written before each reply, so it survives a killed process even without fsync.
                let durable = "appendonly yes\nappendfsync no\nauto-aof-rewrite-min-size 4mb";
                let servers: Vec<_> =
                    clocks.iter().map(|clock| clock.server().config(durable).start()).collect();
                let routes =
                    (0..WORKERS).map(|_| servers.iter().map(Proxy::start).collect()).collect();
                Shape::Independent { routes, servers }
            }
            Topology::Sentinel => {
                let topology = Sentinel::start_with(clocks[0].server(), Server::builder());
                topology.set("down-after-milliseconds", "600000");
                topology.set("failover-timeout", "600000");
                Shape::Sentinel(topology)
            }
            Topology::Cluster => {
                let cluster = Cluster::start_with(
                    clocks[0].server().config("cluster-replica-no-failover yes"),
                );
                for node in cluster.nodes() {
                    node.server.run(&["CONFIG", "SET", "cluster-node-timeout", "30000"]);
                    node.server.run(&["CONFIG", "REWRITE"]);
                }
                Shape::Cluster(cluster)
            }
        };
        let outsiders = if topology == Topology::Cluster {
            Cluster::lone_nodes::<1>().into()
        } else {
            Vec::new()
        };
        let dir = TempDir::with_prefix("redbaton-").expect("cannot make a temporary directory");
        Self { shape, clocks, outsiders: Mutex::new(outsiders), dir }
    }

    /// While this file exists, it holds the address that a lone server's name has moved to.
    pub fn name_file(&self) -> PathBuf {
        self.dir.path().join("name")
    }

    /// While this file exists, it holds the password of the user `rotated`, as whom the workers log in.
    pub fn secret_file(&self) -> PathBuf {
        self.dir.path().join("secret")
    }

    /// A cluster's seeds are its first replicas, so that its first masters are known only from its map.
    fn seeds(&self) -> &[Node] {
        &self.nodes()[3..]
    }

    pub fn is_seed(&self, server: &Server) -> bool {
        self.seeds().iter().any(|seed| ptr::eq(&seed.server, server))
    }

    pub fn urls(&self, worker: usize) -> Vec<String> {
        match &self.shape {
            Shape::Independent { routes, .. } => routes[worker].iter().map(Proxy::url).collect(),
            Shape::Sentinel(sentinel) => vec![sentinel.url()],
            Shape::Cluster(_) => {
                let seeds: Vec<_> =
                    self.seeds().iter().map(|seed| seed.proxy.addr().to_string()).collect();
                vec![format!("redis+cluster://{}", seeds.join(","))]
            }
        }
    }

    /// The proxies, in groups that a network fault strikes together: a worker's, or a node's.
    pub fn links(&self) -> Vec<&[Proxy]> {
        match &self.shape {
            Shape::Independent { routes, .. } => routes.iter().map(Vec::as_slice).collect(),
            _ => self.nodes().iter().map(|node| std::slice::from_ref(&node.proxy)).collect(),
        }
    }

    /// Every server that holds data.
    pub fn servers(&self) -> Vec<&Server> {
        match &self.shape {
            Shape::Independent { servers, .. } => servers.iter().collect(),
            _ => self.nodes().iter().map(|node| &node.server).collect(),
        }
    }

    pub fn masters(&self) -> Vec<&Server> {
        self.servers()
            .into_iter()
            .filter(|server| server.info("role").as_deref() == Some("master"))
            .collect()
    }

    /// The nodes of a replicated topology.
    pub fn nodes(&self) -> &[Node] {
        match &self.shape {
            Shape::Independent { .. } => &[],
            Shape::Sentinel(sentinel) => sentinel.nodes(),
            Shape::Cluster(cluster) => cluster.nodes(),
        }
    }
}
