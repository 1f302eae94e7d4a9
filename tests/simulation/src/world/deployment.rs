//! Which server is what, and how data reaches the replicas.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use redbaton::testing::unstable::{
    Address, ClusterView, Instance, Monitor, Role, SlotRange, Snapshot,
};

use super::{ClientId, Node, NodeId, World};
use crate::{
    clock::{EPOCH, Rate, WallClock, up_to},
    plan::{FaultKind, Plan, Topology},
};

const SERVICE: &str = "locks";
const SLOTS: usize = 16_384;
/// The servers have been up for so long that a quorum can tell one that has restarted.
const UPTIME: Duration = Duration::from_secs(24 * 3_600);

/// A master and its replicas.
pub struct Shard {
    pub master: NodeId,
    pub replicas: Vec<NodeId>,
    /// Rises with each failover.
    pub epoch: u64,
    /// A replica that gets nothing.
    pub lagging: Option<NodeId>,
    in_flight: VecDeque<Update>,
}

/// A client has known since then of a master of this epoch.
#[derive(Default)]
pub(super) struct Sighting {
    epoch: u64,
    since: Duration,
}

struct Update {
    due: Duration,
    snapshot: Snapshot,
}

impl World {
    pub fn new(plan: &Plan, mut rng: Rng) -> Self {
        let (masters, sentinels) = match plan.topology {
            Topology::Standalone => (1, 0),
            Topology::Sentinel => (1, 3),
            Topology::Cluster => (3, 0),
            Topology::Quorum(count) => (count, 0),
        };
        let size = 1 + plan.topology.replicas();
        let shard = |index| Shard {
            master: index * size,
            replicas: (index * size + 1..(index + 1) * size).collect(),
            epoch: 0,
            lagging: None,
            in_flight: VecDeque::new(),
        };
        // To data that moves between servers, a difference between their clocks would be a step.
        let common = WallClock { origin: EPOCH, rate: Rate::draw(&mut rng, plan.clocks_drift) };
        let node = |index| {
            let clock = match plan.topology {
                Topology::Quorum(_) => WallClock {
                    origin: EPOCH + up_to(&mut rng, plan.retention / 4),
                    // Drift must not take the clocks a whole retention apart.
                    rate: Rate::draw(&mut rng, plan.clocks_drift && plan.retention.as_secs() > 0),
                },
                _ => common,
            };
            let address = Address { host: "127.0.0.1".into(), port: 7000 + index as u16 };
            let instance = Instance::new(&address.to_string(), EPOCH - UPTIME);
            Node {
                address,
                instance,
                clock,
                is_up: true,
                has_lost_data: false,
                demoted: None,
                synced: Duration::ZERO,
                uncounted_until: Duration::ZERO,
                epochs: if index % size == 0 { vec![0] } else { Vec::new() },
                has_changed: true,
                sessions: BTreeMap::new(),
            }
        };
        let mut world = Self {
            topology: plan.topology,
            nodes: (0..masters * size + sentinels).map(node).collect(),
            shards: (0..masters).map(shard).collect(),
            sentinels: (masters * size..masters * size + sentinels).collect(),
            has_balancer: plan.faults.contains(&FaultKind::StaleSentinel),
            has_resets: plan.faults.contains(&FaultKind::Reset),
            lease: plan.lease.mul_f64(1.02),
            latency: plan.latency,
            rng,
            ..Self::default()
        };
        for node in 0..world.nodes.len() {
            world.inform(node);
        }
        for Shard { master, replicas, .. } in &world.shards {
            let snapshot = world.nodes[*master].instance.snapshot();
            for &replica in replicas {
                let address = world.nodes[replica].address.clone();
                world.nodes[replica].instance.load(&snapshot);
                world.nodes[*master].instance.acknowledge(&address, &snapshot);
            }
        }
        world
    }

    /// What a client is given: one URL, or one for each node of a quorum.
    pub fn urls(&self) -> Vec<String> {
        let address = |node: &NodeId| self.nodes[*node].address.to_string();
        let masters = self.shards.iter().map(|shard| address(&shard.master));
        match self.topology {
            Topology::Standalone | Topology::Quorum(_) => masters.collect(),
            Topology::Cluster => {
                vec![format!("redis+cluster://{}", masters.collect::<Vec<_>>().join(","))]
            }
            Topology::Sentinel => {
                let known = if self.has_balancer { &self.sentinels[..1] } else { &self.sentinels };
                let sentinels: Vec<_> = known.iter().map(address).collect();
                vec![format!("redis+sentinel://{}/{SERVICE}", sentinels.join(","))]
            }
        }
    }

    /// Tells a node how things stand. Until then it goes by what it was told last.
    pub fn inform(&mut self, node: NodeId) {
        if self.isolated_sentinel == Some(node) {
            return;
        }
        let address = |node: &NodeId| self.nodes[*node].address.clone();
        let role = if self.sentinels.contains(&node) {
            let others =
                self.sentinels.iter().filter(|other| **other != node && !self.has_balancer);
            Role::Sentinel(Monitor {
                service: SERVICE.into(),
                master: address(&self.shards[0].master),
                epoch: self.shards[0].epoch,
                others: others.map(address).collect(),
            })
        } else if self.shards.iter().any(|shard| shard.master == node) {
            Role::Master
        } else {
            Role::Replica
        };
        self.nodes[node].instance.set_role(role);
        self.nodes[node].has_changed = true;
        self.show_slots(node, BTreeMap::new());
    }

    /// A client that has used one master must not connect to an earlier one, whatever a sentinel says.
    pub(super) fn check_master(&mut self, client: ClientId, node: NodeId, connected: Duration) {
        let epochs = &self.nodes[node].epochs;
        let (Some(&first), Some(&last)) = (epochs.first(), epochs.last()) else { return };
        let newest = self.newest_masters.entry(client).or_default();
        if first > newest.epoch {
            *newest = Sighting { epoch: first, since: self.now };
        } else if last < newest.epoch && connected > newest.since {
            self.anomalies.push(format!("c{client} went back to the replaced master n{node}"));
        }
    }

    /// Tells a node of a cluster who serves each slot, and which are in migration.
    pub fn show_slots(&mut self, node: NodeId, migrations: BTreeMap<u16, Address>) {
        if self.topology != Topology::Cluster {
            return;
        }
        let address = |node: &NodeId| self.nodes[*node].address.clone();
        let mut starts: Vec<_> =
            self.moved_slots.keys().flat_map(|&slot| [slot, slot + 1]).collect();
        starts.extend(
            (0..=self.shards.len()).map(|shard| (shard * SLOTS).div_ceil(self.shards.len()) as u16),
        );
        starts.sort_unstable();
        starts.dedup();
        let range = |ends: &[u16]| {
            let Shard { master, replicas, .. } = &self.shards[self.shard_of(ends[0])];
            SlotRange {
                slots: ends[0]..=ends[1] - 1,
                master: address(master),
                replicas: replicas.iter().map(address).collect(),
            }
        };
        let view = ClusterView {
            myself: address(&node),
            ranges: starts.windows(2).map(range).collect(),
            migrations,
        };
        self.nodes[node].instance.set_cluster(view);
    }

    pub fn shard_of(&self, slot: u16) -> usize {
        self.moved_slots
            .get(&slot)
            .copied()
            .unwrap_or(usize::from(slot) * self.shards.len() / SLOTS)
    }

    /// Makes a replica the master, with what it has. The old master belongs to no shard until it is added again.
    pub fn promote(&mut self, shard: usize, replica: NodeId) {
        self.note_promotion(replica);
        let shard = &mut self.shards[shard];
        shard.replicas.retain(|other| *other != replica);
        shard.in_flight.clear();
        (shard.master, shard.lagging) = (replica, None);
        shard.epoch += 1;
        self.nodes[replica].epochs.push(shard.epoch);
        self.inform(replica);
    }

    /// Has a master see its link to a replica close.
    pub fn disconnect(&mut self, master: NodeId, replica: NodeId) {
        let address = self.nodes[replica].address.clone();
        self.nodes[master].instance.forget_replica(&address);
    }

    pub(super) fn replicate(&mut self) {
        for shard in self.shards.iter_mut().filter(|shard| !shard.replicas.is_empty()) {
            let master = &mut self.nodes[shard.master];
            if master.is_up && std::mem::take(&mut master.has_changed) {
                let update =
                    Update { due: self.now + self.latency, snapshot: master.instance.snapshot() };
                shard.in_flight.push_back(update);
            }
            let due = shard.in_flight.partition_point(|update| update.due <= self.now);
            let Some(Update { snapshot, due }) = shard.in_flight.drain(..due).next_back() else {
                continue;
            };
            for &replica in shard.replicas.iter().filter(|replica| shard.lagging != Some(**replica))
            {
                let [master, replica] =
                    self.nodes.get_disjoint_mut([shard.master, replica]).expect("they differ");
                replica.instance.load(&snapshot);
                replica.synced = due - self.latency;
                master.instance.acknowledge(&replica.address, &snapshot);
            }
        }
    }
}
