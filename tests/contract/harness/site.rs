//! The servers of a scenario, and its clients.

use std::sync::{Arc, Weak};

use derive_more::Deref;
use parking_lot::Mutex;
use redbaton::{Client, Guard, Lock, Token};
use redbaton_testkit::{Cluster, Hosted, Proxy, Route, Rules, Sentinel, Server, Twemproxy};

use super::memory::Memory;
use super::{Kind, SHORT, Timing, locks::Locks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Standalone,
    /// Three independent masters.
    Quorum,
    Sentinel,
    Cluster,
    /// A real twemproxy over two servers. It has no pub/sub, so waiters wake by their heartbeat.
    Twemproxy,
    /// The in-process server, or three for a red lock, behind the same proxies as a real one.
    Memory,
    /// The same with nothing in between, on a paused clock. No fault can strike it.
    Paused,
}

enum Deployment {
    Own(Vec<Server>),
    /// In place of `Own`, when `REDBATON_TEST_SERVICE` names the rules of a service.
    Hosted(Vec<Hosted>),
    Sentinel(Arc<Sentinel>),
    Cluster(Arc<Cluster>),
    Twemproxy(Box<Twemproxy>),
    Memory(Memory),
}

pub struct Site {
    pub kind: Kind,
    /// The test's path, which is also its lock's name: tests may share a deployment.
    pub name: &'static str,
    deployment: Deployment,
}

/// A client with a network of its own.
#[derive(Deref)]
pub struct Peer {
    /// The scenario's lock.
    pub lock: Lock,
    name: &'static str,
    #[deref]
    locks: Locks,
    pub route: Route,
}

impl Site {
    pub fn is_in_process(&self) -> bool {
        matches!(self.deployment, Deployment::Memory(_))
    }

    pub(super) fn start(test: &'static str, kind: Kind, topology: Topology) -> Self {
        static SENTINEL: Mutex<Weak<Sentinel>> = Mutex::new(Weak::new());
        static CLUSTER: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let deployment = match topology {
            Topology::Standalone => own_servers(1),
            Topology::Quorum => own_servers(3),
            Topology::Sentinel => Deployment::Sentinel(share(&SENTINEL, steady_sentinel)),
            Topology::Cluster => Deployment::Cluster(share(&CLUSTER, Cluster::start_steady)),
            Topology::Twemproxy => Deployment::Twemproxy(Twemproxy::start().into()),
            Topology::Memory | Topology::Paused => {
                Deployment::Memory(Memory::start(kind, topology))
            }
        };
        let (_crate, name) = test.split_once("::").unwrap();
        Self { kind, name, deployment }
    }

    pub async fn peer(&self, mut timing: Timing) -> Peer {
        // Outside a Cluster, a `RedissonLock` hears of releases only by pattern.
        let lacks_patterns = self.kind.subscriptions() > 1
            && Rules::chosen().is_some_and(|rules| !rules.has("PSUBSCRIBE") && !rules.is_cluster);
        if lacks_patterns || matches!(self.deployment, Deployment::Twemproxy(_)) {
            timing.waiter_timeout = timing.waiter_timeout.min(SHORT);
        }
        let route = self.route();
        let builders = match &self.deployment {
            Deployment::Memory(memory) if route.urls().is_empty() => memory.builders(),
            _ => route.urls().iter().map(Client::builder).collect(),
        };
        let locks = Locks::connect(self.kind, builders, timing).await;
        Peer { lock: locks.get(self.name), name: self.name, locks, route }
    }

    pub(super) fn route(&self) -> Route {
        match &self.deployment {
            Deployment::Own(servers) => Route::to_servers(servers),
            Deployment::Hosted(services) => Route::to_hosted(services),
            Deployment::Sentinel(topology) => Route::to_sentinel(topology),
            Deployment::Cluster(cluster) => Route::to_cluster(cluster),
            Deployment::Twemproxy(it) => Route::through(vec![Proxy::start_to(it.addr())]),
            Deployment::Memory(memory) => memory.route(),
        }
    }

    pub fn masters(&self) -> Vec<&Server> {
        match &self.deployment {
            Deployment::Own(servers) => servers.iter().collect(),
            Deployment::Hosted(services) => services.iter().map(|it| &it.server).collect(),
            Deployment::Sentinel(topology) => vec![&topology.master().server],
            Deployment::Cluster(cluster) => cluster.masters().iter().map(|n| &n.server).collect(),
            Deployment::Twemproxy(twemproxy) => twemproxy.shards().iter().collect(),
            Deployment::Memory(_) => panic!("this scenario needs a real server"),
        }
    }

    /// The keys that this scenario has on the masters.
    pub fn keys(&self) -> Vec<String> {
        if let Deployment::Memory(memory) = &self.deployment {
            return memory.keys();
        }
        let mut keys: Vec<_> = self.masters().into_iter().flat_map(Server::keys).collect();
        let is_shared = !matches!(self.deployment, Deployment::Own(_) | Deployment::Hosted(_));
        keys.retain(|key| !is_shared || key.contains(self.name));
        keys
    }

    /// The fencing token of a hold on the scenario's lock.
    pub fn token(&self, guard: &Guard) -> Option<Token> {
        self.kind.token(self.name, guard)
    }
}

impl Peer {
    /// Another lock of the same kind.
    pub fn numbered(&self, number: usize) -> Lock {
        self.locks.get(&format!("{}#{number}", self.name))
    }

    /// Opens connections and loads scripts, so that a fault strikes the request that it is meant for.
    pub async fn warm_up(&self) {
        self.lock.lock().await.unwrap().unlock().await.unwrap();
    }
}

fn own_servers(count: usize) -> Deployment {
    match Rules::chosen() {
        Some(rules) => Deployment::Hosted((0..count).map(|_| Hosted::start(rules)).collect()),
        None => Deployment::Own((0..count).map(|_| Server::start()).collect()),
    }
}

/// Starts a deployment for the tests that run at the same time. It stops with the last of them.
fn share<T>(slot: &Mutex<Weak<T>>, start: fn() -> T) -> Arc<T> {
    let mut slot = slot.lock();
    let deployment = slot.upgrade().unwrap_or_else(|| Arc::new(start()));
    *slot = Arc::downgrade(&deployment);
    deployment
}

/// The guarantees assume no lossy failover, so a busy machine must not set one off.
fn steady_sentinel() -> Sentinel {
    let topology = Sentinel::start();
    topology.set("down-after-milliseconds", "60000");
    topology
}
