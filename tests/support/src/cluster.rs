//! A cluster of three masters, each with a replica.

use std::{ops::Range, ptr};

use crate::{Node, Server, ServerBuilder, await_some, eventually_blocking, server::field};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// Three masters, each with one replica, which takes over after three seconds of silence.
///
/// Take a master away with `owner(key).server.kill()` or `freeze()`; then call
/// [`await_new_owner`](Self::await_new_owner).
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
}

impl Cluster {
    /// Starts the cluster, and returns once it could fail over.
    pub fn start() -> Self {
        Self::start_with(Server::builder())
    }

    /// Starts the cluster with a password, TLS or other settings.
    pub fn start_with(settings: ServerBuilder) -> Self {
        let settings = settings
            .config("cluster-enabled yes")
            .config("cluster-node-timeout 3000")
            .config("cluster-require-full-coverage no")
            .config("cluster-replica-validity-factor 0")
            .config("cluster-allow-replica-migration no");
        let nodes: Vec<_> = (0..2 * SHARDS).map(|_| Node::start(settings.clone())).collect();
        let (masters, replicas) = nodes.split_at(SHARDS);

        for (shard, master) in masters.iter().enumerate() {
            add_slots(&master.server, shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS);
        }
        for (index, node) in nodes.iter().enumerate() {
            node.server.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (index, node) in nodes.iter().enumerate() {
            nodes[..index].iter().for_each(|other| meet(node, other));
        }
        masters.iter().zip(replicas).for_each(|(master, replica)| replicate(replica, master));
        eventually_blocking("the cluster has formed", || {
            nodes.iter().all(knows_everyone)
                && masters.iter().all(|m| m.server.is_acknowledged_by(1))
        });
        Self { nodes }
    }

    /// Starts a cluster in which no node counts as failed for a minute, however busy the machine is.
    pub fn start_steady() -> Self {
        let cluster = Self::start();
        for node in &cluster.nodes {
            node.server.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"]);
        }
        cluster
    }

    /// Unrelated clusters of one node each.
    pub fn lone_nodes<const N: usize>() -> [Server; N] {
        let settings = Server::builder().config("cluster-enabled yes");
        let settings = settings.config("cluster-announce-ip 127.0.0.1");
        let servers = [(); N].map(|()| settings.clone().start());
        servers.iter().for_each(|server| add_slots(server, 0..SLOTS));
        eventually_blocking("the clusters have formed", || servers.iter().all(is_ok));
        servers
    }

    /// A cluster of three masters with no replicas, and no proxies to slow them.
    pub fn bare_masters() -> [Server; SHARDS] {
        let settings = Server::builder().config("cluster-enabled yes");
        let servers = [(); SHARDS].map(|()| settings.clone().start());
        for (shard, server) in servers.iter().enumerate() {
            add_slots(server, shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS);
            for other in &servers[..shard] {
                server.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
            }
        }
        eventually_blocking("the cluster has formed", || servers.iter().all(is_ok));
        servers
    }

    /// `redis+cluster://<the first three nodes>`.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.nodes[..SHARDS].iter().map(|node| node.proxy.addr()).collect();
        self.nodes[0].server.settings.url("+cluster", &hosts)
    }

    /// All six nodes, starting with the first masters.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The masters that are up.
    pub fn masters(&self) -> Vec<&Node> {
        self.nodes.iter().filter(|node| node.is_master()).collect()
    }

    /// The replica of `master`, once it is in step.
    pub fn replica_of(&self, master: &Node) -> &Node {
        self.await_node("the master has a replica", |node| node.follows(master))
    }

    /// The slot of a key.
    pub fn slot(&self, key: &str) -> u16 {
        self.live().next().expect("no node is up").server.query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The master of a key, once the nodes that are up agree on it.
    pub fn owner(&self, key: &str) -> &Node {
        let slot = self.slot(key);
        self.await_node("the nodes agree on an owner", |node| self.owns(node, slot))
    }

    /// Waits until the nodes that are up agree on a master of `key` other than `old`.
    pub fn await_new_owner(&self, key: &str, old: &Node) -> &Node {
        let slot = self.slot(key);
        self.await_node("a replica takes over", |node| !ptr::eq(node, old) && self.owns(node, slot))
    }

    /// Makes the healthy master of `key` swap roles with its replica, and returns the new master.
    pub fn failover(&self, key: &str) -> &Node {
        let old = self.owner(key);
        let replica = self.replica_of(old);
        // A migration raises a master's epoch, and no one votes for a replica that gives the old one.
        let epochs = |node: &Node| {
            let info: String = node.server.query(&["CLUSTER", "INFO"]);
            info.lines().filter(|line| line.contains("_epoch:")).collect::<String>()
        };
        eventually_blocking("the replica knows the epochs", || epochs(replica) == epochs(old));
        replica.server.run(&["CLUSTER", "FAILOVER"]);
        self.await_new_owner(key, old)
    }

    /// Starts to move the slot of `key` to another master. No key has moved yet.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let source = self.owner(key);
        let target = self.other_master(source);
        let slot = self.slot(key).to_string();
        target.server.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.server.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        Migration { cluster: self, slot, source, target }
    }

    /// Moves the slot of `key` to another master: atomically where the servers can, else key by key.
    pub fn move_slot(&self, key: &str) {
        let source = self.owner(key);
        let target = self.other_master(source);
        let slot = self.slot(key).to_string();
        let help = source.server.query::<Vec<String>>(&["CLUSTER", "HELP"]).concat();
        if help.contains("MIGRATESLOTS") {
            let order =
                format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}", id(target));
            source.server.run_line(&order);
        } else if help.contains("MIGRATION") {
            target.server.run(&["CLUSTER", "MIGRATION", "IMPORT", &slot, &slot]);
        } else {
            self.begin_migration(key).finish();
        }
        self.await_new_owner(key, source);
    }

    fn other_master(&self, master: &Node) -> &Node {
        let other = self.masters().into_iter().find(|node| !ptr::eq(*node, master));
        other.expect("no other master is up")
    }

    /// Takes a node out of the cluster, as `redis-cli --cluster del-node` does. A master first
    /// gives its slots to its replica. It goes on running.
    pub fn remove(&self, node: &Node) {
        if node.is_master() {
            let replica = self.replica_of(node);
            replica.server.run(&["CLUSTER", "FAILOVER"]);
            eventually_blocking("the two have swapped roles", || node.follows(replica));
        }
        let removed = id(node);
        node.server.run(&["CLUSTER", "RESET", "SOFT"]);
        for other in self.live().filter(|other| !ptr::eq(*other, node)) {
            other.server.run(&["CLUSTER", "FORGET", &removed]);
        }
    }

    /// Brings a node that was removed back under a new id, as the replica of `master`.
    pub fn add_replica(&self, node: &Node, master: &Node) {
        node.server.run(&["CLUSTER", "RESET", "HARD"]);
        meet(node, master);
        replicate(node, master);
        // Gossip would take seconds to tell the rest.
        self.live().filter(|other| !ptr::eq(*other, node)).for_each(|other| meet(node, other));
        eventually_blocking("the node has joined", || self.live().all(knows_everyone));
    }

    fn live(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.server.is_up())
    }

    fn await_node(&self, what: &str, wanted: impl Fn(&Node) -> bool) -> &Node {
        await_some(what, || self.nodes.iter().find(|node| wanted(node)))
    }

    fn owns(&self, node: &Node, slot: u16) -> bool {
        self.live().all(|witness| owner_port(witness, slot) == Some(node.proxy.port()))
    }
}

/// A slot on its way from one master to another.
#[derive(Debug)]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    /// The master that the slot leaves.
    pub source: &'a Node,
    /// The master that it goes to.
    pub target: &'a Node,
}

impl Migration<'_> {
    /// The slot's keys that are still on the source.
    pub fn remaining_keys(&self) -> Vec<String> {
        self.source.server.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000"])
    }

    /// Moves one key, if it exists.
    pub fn move_key(&self, key: &str) {
        let port = self.target.server.port().to_string();
        let mut command = vec!["MIGRATE", "127.0.0.1", &port, key, "0", "30000"];
        if let Some(password) = &self.target.server.settings.password {
            command.extend(["AUTH", password]);
        }
        self.source.server.run(&command);
    }

    /// Moves the remaining keys, and returns once every node knows the slot's new master.
    pub fn finish(self) {
        while let Some(key) = self.remaining_keys().first() {
            self.move_key(key);
        }
        let target = id(self.target);
        // The target goes first, so that the slot is never without an owner.
        for master in [self.target].into_iter().chain(self.cluster.masters()) {
            master.server.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &target]);
        }
        let slot = self.slot.parse().expect("a slot is a number");
        eventually_blocking("the slot has moved", || self.cluster.owns(self.target, slot));
    }
}

impl Server {
    /// Makes a cluster node into a whole cluster.
    pub fn serve_every_slot(&self) {
        add_slots(self, 0..SLOTS);
        eventually_blocking("the cluster has formed", || is_ok(self));
    }
}

fn add_slots(server: &Server, slots: Range<usize>) {
    let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
    let mut command = vec!["CLUSTER", "ADDSLOTS"];
    command.extend(slots.iter().map(String::as_str));
    server.run(&command);
}

fn is_ok(server: &Server) -> bool {
    server.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok")
}

fn meet(node: &Node, other: &Node) {
    let (port, bus) = (other.announced_port(), other.server.bus_port().to_string());
    node.server.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
}

fn replicate(replica: &Node, master: &Node) {
    eventually_blocking("a replica knows its master", || {
        replica.server.try_query::<()>(&["CLUSTER", "REPLICATE", &id(master)]).is_ok()
    });
}

fn id(node: &Node) -> String {
    node.server.query(&["CLUSTER", "MYID"])
}

fn knows_everyone(node: &Node) -> bool {
    let info: String = node.server.query(&["CLUSTER", "INFO"]);
    let members: String = node.server.query(&["CLUSTER", "NODES"]);
    field(&info, "cluster_state").as_deref() == Some("ok")
        && field(&info, "cluster_slots_ok") == Some(SLOTS.to_string())
        && members.matches("slave").count() == SHARDS
}

/// The announced port of the master that `witness` takes to own `slot`.
fn owner_port(witness: &Node, slot: u16) -> Option<u16> {
    let members: String = witness.server.query(&["CLUSTER", "NODES"]);
    let covers = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
    };
    // A line is `<id> <ip>:<port>@<bus> <six more fields> <slot ranges>`.
    let owner = members.lines().find(|line| line.split(' ').skip(8).any(covers))?;
    owner.split([':', '@']).nth(1)?.parse().ok()
}
