//! Everything outside the clients: servers, and the network that leads to them.
//!
//! It runs between the clients' ticks, by the microsecond, and needs no runtime.

mod deployment;
mod losses;
mod network;
mod stream;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use redbaton::testing::unstable::{Address, Bytes, Instance, Keyspace, SessionId};

pub use self::{
    deployment::Shard,
    losses::{FAILOVER_PAUSE, FRESH, Gap, LossKind, Losses},
    network::{Direction, Link, Misroute, Partition},
    stream::connect,
};
use self::{
    deployment::Sighting,
    network::{Arrival, LinkId, Packet},
};
use crate::{clock::WallClock, plan::Topology};

pub type SharedWorld = Arc<Mutex<World>>;

/// Counts the clients that were ever started.
pub type ClientId = usize;

/// An index into [`World::nodes`].
pub type NodeId = usize;

#[derive(Default)]
pub struct World {
    pub now: Duration,
    pub topology: Topology,
    pub nodes: Vec<Node>,
    pub shards: Vec<Shard>,
    pub sentinels: Vec<NodeId>,
    /// Slots that have left the shard where they began, and the shard that has each now.
    pub moved_slots: BTreeMap<u16, usize>,
    pub links: BTreeMap<LinkId, Link>,
    pub partitions: Vec<Partition>,
    pub misroutes: Vec<Misroute>,
    /// Whether one address leads to any of the sentinels.
    pub has_balancer: bool,
    has_resets: bool,
    /// It goes on saying what it said.
    pub isolated_sentinel: Option<NodeId>,
    /// What clients did that they must not.
    pub anomalies: Vec<String>,
    /// What the first node was sent, if that is wanted.
    pub capture: Option<Vec<Command>>,
    pub commands: u64,
    pub losses: Losses,
    /// Until then, the next client that sees a pause gets no further request through to that master.
    pub ambush_until: Duration,
    /// The longest that a hold outlasts its last confirmation.
    pub lease: Duration,
    /// When a script was last called.
    pub last_script: Duration,
    newest_masters: BTreeMap<ClientId, Sighting>,
    in_flight: BTreeMap<Arrival, Packet>,
    /// Counts links and packets.
    serial: u64,
    latency: Duration,
    rng: Rng,
}

pub struct Node {
    pub address: Address,
    pub instance: Instance,
    pub clock: WallClock,
    pub is_up: bool,
    /// Whether its next start is without its data.
    pub has_lost_data: bool,
    /// When its master had the data that it last got as a replica.
    synced: Duration,
    /// Until then its clients may not know of all its replicas.
    pub uncounted_until: Duration,
    /// When it last became a replica, and kept its connections.
    pub demoted: Option<Duration>,
    /// Those in which it has been its shard's master.
    pub epochs: Vec<u64>,
    /// Whether its replicas have yet to be sent its data.
    pub has_changed: bool,
    sessions: BTreeMap<SessionId, LinkId>,
}

/// Something that a client sent, and the time on the server's clock when it ran.
pub struct Command {
    pub time: Duration,
    pub words: Vec<Bytes>,
}

impl World {
    /// Lets the servers and the network run up to `time`.
    pub fn run_until(&mut self, time: Duration) {
        self.deliver_until(time);
        self.now = time;
        self.partitions.retain(|partition| partition.until > time);
        self.replicate();
        (0..self.nodes.len()).for_each(|node| self.flush(node));
    }

    /// Stops a server. What it has sent already still arrives.
    pub fn crash(&mut self, node: NodeId) {
        self.nodes[node].is_up = false;
        self.close_sessions(node);
    }

    pub fn restart(&mut self, node: NodeId) {
        let node = &mut self.nodes[node];
        if std::mem::take(&mut node.has_lost_data) {
            node.instance.keyspace = Keyspace::default();
        }
        node.instance.restart(node.clock.read(self.now));
        (node.is_up, node.has_changed) = (true, true);
    }

    /// The in-process server has no `FLUSHALL`, so a capture gets a `DEL` of every key.
    pub fn flush_all(&mut self, node: NodeId) {
        let Node { instance, clock, has_changed, .. } = &mut self.nodes[node];
        let keys = std::mem::take(&mut instance.keyspace).entries.into_keys();
        *has_changed = true;
        if let (Some(capture), 0) = (&mut self.capture, node) {
            let time = clock.read(self.now);
            capture.extend(keys.map(|key| Command { time, words: vec![b"DEL"[..].into(), key] }));
        }
    }

    /// The keys that the masters have.
    pub fn keys(&mut self) -> Vec<Bytes> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            let Node { instance, clock, .. } = &mut self.nodes[shard.master];
            instance.keyspace.remove_expired(clock.read(self.now).as_millis() as i64);
            keys.extend(instance.keyspace.entries.keys().cloned());
        }
        keys
    }
}
