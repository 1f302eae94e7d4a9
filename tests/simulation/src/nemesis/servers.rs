//! Faults of servers.

use std::{collections::BTreeMap, time::Duration};

use redbaton::testing::unstable::{Refusal, slot_of};
use redbaton_torture::{history::Harm, workload::is_marker};

use super::{Nemesis, Scene, Strike};
use crate::{
    clock::{TICK, ms, up_to},
    plan::{FIRST_RECOVERY_SEED, FaultKind, Regime, Topology, pick},
    world::{FAILOVER_PAUSE, FRESH, Gap, LossKind, NodeId, World},
};

/// Time for the replicas to catch up between one change of a deployment and the next.
const SETTLING: Duration = ms(20);

/// What keeps faults within the guarantees' assumptions.
#[derive(Default)]
pub(super) struct Notes {
    /// Until then a failover, a migration or a restart is under way.
    changing_until: Duration,
    stepped_back: Duration,
    stepped_forward: Duration,
    /// Until when each node of a quorum counts as having just restarted.
    young_until: BTreeMap<NodeId, Duration>,
    /// Until then one of those nodes may have forgotten a hold.
    forgetful_until: Duration,
    has_refusing_node: bool,
    /// Until when each shard may lack a hold that is still valid.
    lacking_until: BTreeMap<usize, Duration>,
}

impl Nemesis {
    /// On a Cluster it is mostly one that has a lock.
    fn some_master(&mut self, world: &World) -> NodeId {
        let mut masters: Vec<_> = world.shards.iter().map(|shard| shard.master).collect();
        let is_busy = |node: &NodeId| {
            world.nodes[*node].instance.keyspace.entries.keys().any(|key| !is_marker(key))
        };
        if world.topology == Topology::Cluster
            && masters.iter().any(is_busy)
            && self.rng.u8(..4) > 0
        {
            masters.retain(is_busy);
        }
        pick(&mut self.rng, &masters)
    }

    /// The nodes that share one clock.
    fn some_clock(&mut self, world: &World) -> Vec<NodeId> {
        if world.topology.is_quorum() {
            vec![self.some_master(world)]
        } else {
            (0..world.nodes.len()).collect()
        }
    }

    fn begin_change(&mut self, until: Duration) -> Option<()> {
        (self.servers.changing_until < self.now)
            .then(|| self.servers.changing_until = until + SETTLING)
    }

    fn note_lack(&mut self, world: &World, node: NodeId, until: Duration) {
        let lacking_until =
            self.servers.lacking_until.entry(world.shard_of_node(node)).or_default();
        *lacking_until = (until + world.lease).max(*lacking_until);
    }

    pub(super) fn step_clock_back(&mut self, world: &mut World) -> Option<Strike> {
        let allowance = self.plan.retention / if world.topology.is_quorum() { 4 } else { 2 };
        let step = up_to(&mut self.rng, allowance);
        (self.servers.stepped_back + step <= allowance)
            .then(|| self.servers.stepped_back += step)?;
        let nodes = self.some_clock(world);
        nodes.iter().for_each(|node| world.nodes[*node].clock.origin -= step);
        // Whatever is to expire takes this much longer.
        Strike::harmless(format!("nodes {nodes:?} by {step:?}"), self.now + step)
    }

    pub(super) fn step_clock_forward(&mut self, world: &mut World) -> Option<Strike> {
        // A quorum's clocks must stay within the retention of each other.
        let allowance =
            if world.topology.is_quorum() { self.plan.retention / 4 } else { ms(100_000) };
        let step = up_to(&mut self.rng, allowance.min(2 * self.plan.longest_claim()));
        (self.servers.stepped_forward + step <= allowance)
            .then(|| self.servers.stepped_forward += step)?;
        let nodes = self.some_clock(world);
        if !world.topology.is_quorum() {
            for master in world.shards.iter().map(|shard| shard.master).collect::<Vec<_>>() {
                world.note_loss(master, LossKind::ClockStep);
                self.note_lack(world, master, self.now);
            }
        }
        nodes.iter().for_each(|node| world.nodes[*node].clock.origin += step);
        Some(Strike {
            what: format!("nodes {nodes:?} by {step:?}"),
            until: self.now,
            harm: Harm::Holds,
        })
    }

    pub(super) fn set_clock_a_year_ahead(
        &mut self,
        world: &mut World,
        until: Duration,
    ) -> Option<Strike> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3_600);
        self.begin_change(until)?;
        world.nodes.iter_mut().for_each(|node| node.clock.origin += YEAR);
        self.change_world_at(until, |world| {
            world.nodes.iter_mut().for_each(|node| node.clock.origin -= YEAR);
        });
        Some(Strike { what: "on every node".into(), until, harm: Harm::Holds })
    }

    pub(super) fn refuse_writes(&mut self, world: &mut World, until: Duration) -> Option<Strike> {
        use Refusal::*;
        let node = self.some_master(world);
        let refusal = pick(&mut self.rng, &[Misconfigured, OutOfMemory, NoReplicas, Loading]);
        world.nodes[node].instance.refusal = Some(refusal);
        self.change_world_at(until, move |world| world.nodes[node].instance.refusal = None);
        Strike::harmless(format!("n{node} {refusal:?}"), until)
    }

    pub(super) fn refuse_writes_for_good(&mut self, world: &mut World) -> Option<Strike> {
        if std::mem::replace(&mut self.servers.has_refusing_node, true) {
            return None;
        }
        let node = self.some_master(world);
        let refusal = pick(&mut self.rng, &[Refusal::Misconfigured, Refusal::NoReplicas]);
        world.nodes[node].instance.refusal = Some(refusal);
        Strike::harmless(format!("n{node} {refusal:?}"), self.now)
    }

    /// The clients' connections to the sentinels are reset too, so that the balancer leads them anew.
    pub(super) fn isolate_sentinel(
        &mut self,
        world: &mut World,
        until: Duration,
    ) -> Option<Strike> {
        let sentinels = world.sentinels.clone();
        world.reset_links(|link| sentinels.contains(&link.node));
        let node = pick(&mut self.rng, &sentinels);
        // It must outlast a failover.
        let until = until + 2 * self.plan.longest_fault;
        if world.isolated_sentinel.is_none() {
            world.isolated_sentinel = Some(node);
            self.change_world_at(until, move |world| {
                world.isolated_sentinel = None;
                world.inform(node);
            });
            return Strike::harmless(format!("n{node}"), until);
        }
        Strike::harmless("goes on".into(), self.now)
    }

    pub(super) fn flush_scripts(&mut self, world: &mut World) -> Option<Strike> {
        let node = self.some_master(world);
        world.nodes[node].instance.call(&[b"SCRIPT"[..].into(), b"FLUSH"[..].into()], self.now);
        Strike::harmless(format!("n{node}"), self.now)
    }

    pub(super) fn restart(
        &mut self,
        kind: FaultKind,
        world: &mut World,
        until: Duration,
    ) -> Option<Strike> {
        let node = self.some_master(world);
        let is_empty = kind == FaultKind::RestartEmpty;
        // No process restarts within the few microseconds by which tokens can be ahead of the clock.
        let until = until + TICK;
        let harm = if !world.nodes[node].is_up || self.servers.changing_until >= self.now {
            return None;
        } else if world.topology.is_quorum() {
            self.harm_to_quorum(world, node, is_empty, until)?
        } else {
            self.begin_change(until)?;
            if is_empty { Harm::Holds } else { Harm::Nothing }
        };
        world.crash(node);
        world.nodes[node].has_lost_data = is_empty;
        if is_empty && !world.topology.is_quorum() {
            world.note_loss(node, LossKind::Restart);
            self.note_lack(world, node, until);
        }
        self.change_world_at(until, move |world| world.restart(node));
        Some(Strike { what: format!("n{node}"), until, harm })
    }

    /// The snapshot is of now.
    pub(super) fn restart_from_snapshot(
        &mut self,
        world: &mut World,
        crashed: Duration,
    ) -> Option<Strike> {
        let until = self.later(crashed) + TICK;
        self.begin_change(until)?;
        let node = self.some_master(world);
        let snapshot = world.nodes[node].instance.keyspace.clone();
        self.note_lack(world, node, until);
        self.change_world_at(crashed, move |world| {
            world.crash(node);
            world.note_loss(node, LossKind::Restart);
            world.nodes[node].instance.keyspace = snapshot;
        });
        self.change_world_at(until, move |world| world.restart(node));
        Some(Strike { what: format!("n{node}, down at {crashed:?},"), until, harm: Harm::Holds })
    }

    pub(super) fn flush_all(&mut self, world: &mut World) -> Option<Strike> {
        self.begin_change(self.now)?;
        let node = self.some_master(world);
        world.note_loss(node, LossKind::Flush);
        self.note_lack(world, node, self.now);
        world.flush_all(node);
        Some(Strike { what: format!("n{node}"), until: self.now, harm: Harm::Holds })
    }

    /// Any number of nodes. No hold can overlap, as every client has met them and so can tell that they restarted.
    /// Each clock is put right again while its node is too young to vote.
    pub(super) fn reboot(&mut self, world: &mut World, latest: Duration) -> Option<Strike> {
        let until = self.later(latest + TICK);
        self.begin_change(until)?;
        let mut nodes = self.some_nodes(world);
        nodes.retain(|node| world.nodes[*node].is_up);
        for &node in &nodes {
            let step = ms(self.rng.u64(1_000..10_000));
            let started = self.later(self.now).min(latest) + TICK;
            let corrected = until.min(started + self.plan.lease * 9 / 10);
            world.crash(node);
            world.nodes[node].has_lost_data = true;
            self.change_world_at(started, move |world| {
                world.restart(node);
                world.nodes[node].clock.origin -= step;
            });
            self.change_world_at(corrected, move |world| world.nodes[node].clock.origin += step);
        }
        Strike::harmless(format!("nodes {nodes:?}"), until)
    }

    /// A node that has lost its data does no harm, unless most nodes have just restarted.
    fn harm_to_quorum(
        &mut self,
        world: &World,
        node: NodeId,
        is_empty: bool,
        until: Duration,
    ) -> Option<Harm> {
        let notes = &mut self.servers;
        let young =
            notes.young_until.iter().filter(|(other, until)| **other != node && **until > self.now);
        let is_majority = young.count() + 1 > world.nodes.len() / 2;
        let does_harm = is_majority && (is_empty || notes.forgetful_until > self.now);
        if does_harm && self.plan.regime != Regime::Lossy {
            return None;
        }
        // A server tells its uptime in whole seconds.
        notes.young_until.insert(node, until + self.plan.lease + ms(3_000));
        if is_empty {
            notes.forgetful_until = notes.forgetful_until.max(until + self.plan.lease);
        }
        Some(if does_harm { Harm::Holds } else { Harm::Nothing })
    }

    /// A replica lags until the master fails. It is promoted, the others hear of that one by one, and the old master
    /// comes back as a replica. One client may be left with only the old master, and the nodes that hear last.
    pub(super) fn fail_over(
        &mut self,
        kind: FaultKind,
        scene: &mut Scene,
        failed: Duration,
    ) -> Option<Strike> {
        // Long enough for the replica to miss much, and for the new master to grant while the old one serves.
        let is_long = self.plan.seed >= FIRST_RECOVERY_SEED
            && self.plan.longest_fault > ms(100)
            && self.rng.u8(..3) == 0;
        let began = self.now;
        let failed = failed + FRESH * 2 * u32::from(is_long);
        let promoted = self.later(failed);
        let ended = self.later(promoted) + 2 * FAILOVER_PAUSE * u32::from(is_long);
        // Sentinel leaves a master that it has replaced alone for longer than this.
        let until = if kind == FaultKind::FailBack { ended + FAILOVER_PAUSE } else { ended };
        self.begin_change(until)?;
        let stranded =
            self.rng.choice(&scene.hosts).map(|host| host.id).filter(|_| self.rng.u8(..4) > 0);
        let world = &mut *scene.world.lock();
        let master = self.some_master(world);
        let shard = world.shard_of_node(master);
        let (old, new) =
            (world.shards[shard].master, pick(&mut self.rng, &world.shards[shard].replicas));
        self.note_lack(world, old, until);
        world.shards[shard].lagging =
            Some(new).filter(|_| is_long || began.is_zero() || self.rng.bool());
        self.change_world_at(failed, move |world| {
            world.shards[shard].lagging = Some(new);
            if kind == FaultKind::Failover {
                world.crash(old);
            }
        });
        let mut unaware = vec![old];
        for node in (0..world.nodes.len()).filter(|node| ![old, new].contains(node)) {
            let is_late = is_long && self.rng.bool();
            unaware.extend(is_late.then_some(node));
            let told = if is_late { ended } else { self.later(promoted).min(ended) };
            self.change_world_at(told, move |world| {
                world.inform(node);
                world.disconnect(old, node);
            });
        }
        self.change_world_at(promoted, move |world| {
            world.promote(shard, new);
            world.disconnect(old, new);
            if let Some(client) = stranded {
                world.strand(client, &unaware, ended);
            }
        });
        if kind == FaultKind::FailBack {
            self.change_world_at(ended, move |world| {
                world.promote(shard, old);
                let others = (0..world.nodes.len()).filter(|node| *node != new);
                others.for_each(|node| world.inform(node));
            });
        }
        let loser = if kind == FaultKind::FailBack { new } else { old };
        let closes_connections = self.rng.bool();
        self.change_world_at(until, move |world| {
            if !world.nodes[loser].is_up {
                world.restart(loser);
            } else if closes_connections {
                world.close_sessions(loser);
            } else {
                world.nodes[loser].demoted = Some(world.now);
            }
            world.shards[shard].replicas.push(loser);
            (0..world.nodes.len()).for_each(|node| world.inform(node));

            let why = if world.nodes[old].uncounted_until > began {
                "a replica is promoted that was never counted"
            } else if world.has_balancer && kind != FaultKind::Failover {
                "the only sentinel that a client knows may still name the old master"
            } else {
                return;
            };
            world.losses.gaps.push(Gap { why, from: promoted, to: until + world.lease });
        });
        let harm = match (self.plan.regime, kind) {
            (Regime::Acked, _) => Harm::Unacknowledged,
            (_, FaultKind::Failover) => Harm::Holds,
            _ => Harm::TwoMasters,
        };
        Some(Strike {
            what: format!(
                "from n{old} to n{new}, promoted at {promoted:?}, stranding {stranded:?},"
            ),
            until,
            harm,
        })
    }

    /// Moves some keys of a slot halfway through, and the rest at the end.
    pub(super) fn migrate_slot(&mut self, world: &mut World, halfway: Duration) -> Option<Strike> {
        let moved = self.later(halfway);
        let until = self.later(moved);
        let slot = slot_of(&self.rng.choice(world.keys())?);
        self.begin_change(until)?;
        let from = world.shard_of(slot);
        let to = (from + self.rng.usize(1..world.shards.len())) % world.shards.len();
        let ends = [from, to].map(|shard| world.shards[shard].master);
        for node in ends {
            world.show_slots(node, [(slot, world.nodes[ends[1]].address.clone())].into());
        }
        if let Some(&to) = self.servers.lacking_until.get(&from).filter(|to| **to > self.now) {
            let why = "a slot leaves a master that may have lost a hold";
            world.losses.gaps.push(Gap { why, from: self.now, to });
        }
        let mut rng = self.rng.fork();
        self.change_world_at(halfway, move |world| move_keys(world, slot, ends, || rng.bool()));
        self.change_world_at(moved, move |world| {
            move_keys(world, slot, ends, || true);
            world.moved_slots.insert(slot, to);
            ends.into_iter().for_each(|node| world.show_slots(node, BTreeMap::new()));
        });
        self.change_world_at(until, |world| {
            (0..world.nodes.len()).for_each(|node| world.show_slots(node, BTreeMap::new()));
        });
        Strike::harmless(
            format!("{slot} from n{} to n{}, done at {moved:?},", ends[0], ends[1]),
            until,
        )
    }
}

fn move_keys(world: &mut World, slot: u16, ends: [NodeId; 2], mut is_chosen: impl FnMut() -> bool) {
    let [from, to] = world.nodes.get_disjoint_mut(ends).expect("they differ");
    (from.has_changed, to.has_changed) = (true, true);
    from.instance.keyspace.entries.retain(|key, entry| {
        let moves = slot_of(key) == slot && is_chosen();
        to.instance.keyspace.entries.extend(moves.then(|| (key.clone(), entry.clone())));
        !moves
    });
}
