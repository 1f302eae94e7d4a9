//! The servers, the authority and the clients together: checks, faults and the cases that are left.
//!
//! Nodes 0 and 1 are a master and its replica. Node 2 is another shard of a Cluster. A split needs no
//! step, since any client may talk to any master or stay silent, and a replica may lag for ever.

use crate::{
    client::{Client, View},
    scenario::{Deployment, Fault, Rule, Scenario, Step},
    server::{
        Check, Data, FRESH, LEASE, Loss, Marker, Mode, Process, Server, TRUST, are_compatible,
    },
};

#[derive(Clone, Default, Hash)]
pub struct World {
    pub servers: Vec<Server>,
    pub clients: [Client; 2],
    pub tokens: u8,
    pub has_lock_moved: bool,
    has_marker_moved: bool,
    snapshot: Option<Box<Data>>,
    named: u8,
    /// For how long a cache may still name the other node.
    cache: u8,
    /// For how long Sentinel leaves the other node a master.
    reprieve: u8,
    epoch: u8,
    era: u8,
    ids: u8,
    faults: u8,
    has_lost_data: bool,
}

impl World {
    pub fn new(scenario: &Scenario) -> Self {
        let server = |node| Server {
            process: Process { node, era: 0 },
            follows: (node == 1).then_some(0),
            ..Server::default()
        };
        let nodes = match scenario.deployment {
            Deployment::Single => 1,
            Deployment::Sentinel | Deployment::Dns => 2,
            Deployment::Cluster => 3,
        };
        Self { servers: (0..nodes).map(server).collect(), ..Self::default() }
    }

    pub fn has_two_holders(&self) -> bool {
        // An upgrade stands for its read as well.
        let holds = self.clients.iter().filter_map(|client| client.holds.last());
        !are_compatible(&holds.map(|hold| hold.holder.mode).collect::<Vec<Mode>>())
    }

    pub fn has_needless_pause(&self, scenario: &Scenario) -> bool {
        let mut markers = self.servers.iter().flat_map(|it| it.data.markers.iter().flatten());
        scenario.is_cluster() && !self.has_lost_data && markers.any(|marker| marker.pause > TRUST)
    }

    /// Gives `None` if the step cannot be taken.
    pub fn apply(&mut self, step: Step, scenario: &Scenario) -> Option<()> {
        match step {
            Step::Tick => self.tick(),
            Step::Replicate => self.replicate()?,
            Step::NextFault => {
                self.suffer(*scenario.faults.get(usize::from(self.faults))?, scenario)?;
                self.faults += 1;
            }
            Step::Check { client, node, is_acknowledged } => {
                self.check(usize::from(client), node, is_acknowledged, scenario)?;
            }
            Step::Act(client, action) => self.act(client, action, scenario)?,
        }
        Some(())
    }

    fn tick(&mut self) {
        for server in &mut self.servers {
            server.data.tick();
            server.youth = server.youth.saturating_sub(1);
        }
        self.snapshot.iter_mut().for_each(|data| data.tick());
        self.clients.iter_mut().for_each(Client::tick);
        self.cache = self.cache.saturating_sub(1);
        self.reprieve = self.reprieve.saturating_sub(1);
    }

    fn replicate(&mut self) -> Option<()> {
        let replica = self.servers.iter().position(|server| server.follows.is_some())?;
        self.servers[replica].data = self.servers[1 - replica].data.clone();
        Some(())
    }

    fn check(&mut self, index: usize, node: u8, is_acked: bool, scenario: &Scenario) -> Option<()> {
        let server = self.servers.get(usize::from(node)).filter(|it| it.follows.is_none())?;
        let client = &self.clients[index];
        let key = usize::from(self.has_marker_moved != (node == 2));
        let is_named = node == self.named || node == 2;
        let previous =
            client.view.filter(|it| !scenario.is_cluster() || it.marker.process.node == node);
        let check = Check {
            key,
            previous: previous.map(|view| view.marker),
            has_new_key: previous.is_some_and(|view| view.key != key),
            epoch: match previous {
                Some(view) if is_acked || !is_named => view.marker.epoch,
                _ => self.epoch,
            },
            is_confirmed: is_named,
            connected: self.servers.iter().any(|other| other.follows == Some(node)).into(),
            era: self.era,
            unused_id: self.ids + 1,
        };
        let marker = server.check(&check, scenario)?;
        if is_acked && check.connected == 0 {
            return None;
        }
        if self.is_left(server, &check, &marker, scenario) {
            return None;
        }

        let upsets = server.upsets;
        self.ids = self.ids.max(marker.generation);
        let data = &mut self.servers[usize::from(node)].data;
        data.markers[key] = Some(marker);
        data.unchecked_loss = None;
        if is_acked {
            self.replicate()?;
        }
        let is_replicated = is_acked || marker.replicas == 0;
        let is_proof = is_replicated || is_named || self.cache > 0;
        let client = &mut self.clients[index];
        let same = client.view.filter(|view| view.marker.generation == marker.generation);
        let is_other = client.view.is_some_and(|view| view.marker.process != marker.process);
        if same.is_none() && marker.pause > 0 && scenario.keeps(Rule::ReclaimMargin) {
            let cache =
                if is_other && scenario.keeps(Rule::CacheMargin) { scenario.cache() } else { 0 };
            client.holds.retain(|it| it.validity() >= FRESH && it.holder.lease >= FRESH + cache);
        }
        for hold in client.holds.iter_mut().filter(|_| is_proof) {
            if hold.generation == marker.generation || !scenario.keeps(Rule::SameGeneration) {
                hold.proof = TRUST;
                let is_firm = !hold.holder.is_offered || !scenario.keeps(Rule::OfferNotReplicated);
                if is_replicated && is_firm {
                    hold.replicated = hold.holder.lease;
                }
            }
        }
        let proof = if is_proof { TRUST } else { same.map_or(0, |view| view.proof) };
        let shows_pause = marker.pause > 0 || !is_proof && same.is_none_or(|it| it.shows_pause);
        client.view = Some(View { marker, key, proof, shows_pause, upsets });
        Some(())
    }

    /// Whether this check begins one of the cases that are left.
    fn is_left(&self, server: &Server, check: &Check, new: &Marker, scenario: &Scenario) -> bool {
        let is_paired = server.process.node < 2 && self.servers.len() > 1;
        if is_paired && new.replicas == 0 && scenario.keeps(Rule::DisconnectedReplicas) {
            return scenario.keeps(Rule::NoUncountedReplica);
        }
        let found = server.data.markers[check.key];
        let shows_restart = found.is_some_and(|marker| {
            server.process.era > marker.written_era && server.owns(&marker, scenario)
        });
        let moved = self.servers.get(2).and_then(|other| other.data.markers[0]);
        let is_pause_gone = is_paired && moved.is_some_and(|marker| marker.pause > new.pause);
        let has_met_process = check.previous.is_some_and(|it| it.process == server.process);
        let is_loss_hidden = server.data.unchecked_loss.is_some_and(|loss| match loss.is_restart {
            true => !shows_restart && check.previous.is_none(),
            false => !has_met_process || check.has_new_key,
        });
        let remembers_pause = check.previous.is_some_and(|it| it.pause > 0);
        scenario.keeps(Rule::NoStrangerFirst)
            && (is_loss_hidden || (is_pause_gone && !remembers_pause))
    }

    fn suffer(&mut self, fault: Fault, scenario: &Scenario) -> Option<()> {
        let master = usize::from(self.named);
        let other = 1 - master;
        match fault {
            Fault::Promote => {
                let server = self.servers.get_mut(other)?;
                server.follows.take()?;
                let has_copied_loss =
                    server.data.unchecked_loss.is_some_and(|it| it.node == self.named);
                if has_copied_loss && scenario.keeps(Rule::NoCopiedLoss) {
                    return None;
                }
                server.replication_id = self.faults + 1;
                server.upsets += 1;
            }
            Fault::Name => {
                let server = self.servers.get(other).filter(|it| it.follows.is_none())?;
                let was_promoted = server.replication_id > self.servers[master].replication_id;
                let is_sentinel = scenario.deployment == Deployment::Sentinel;
                if !was_promoted && !is_sentinel {
                    return None;
                }
                self.reprieve = if was_promoted { 0 } else { TRUST };
                self.epoch += u8::from(is_sentinel);
                self.named = 1 - self.named;
                self.cache = scenario.cache();
            }
            Fault::Failover => {
                self.suffer(Fault::Promote, scenario)?;
                self.suffer(Fault::Name, scenario)?;
            }
            Fault::Rejoin => {
                let server = self.servers.get_mut(other).filter(|_| self.reprieve == 0)?;
                server.follows = Some(self.named);
            }
            Fault::Save => self.snapshot = Some(self.servers[master].data.clone().into()),
            Fault::Restart | Fault::RestartReplica => {
                let server =
                    self.servers.get_mut(if fault == Fault::Restart { master } else { other })?;
                self.era += 1;
                server.process.era = self.era;
                server.replication_id = 0;
                server.youth = LEASE;
                server.data = *self.snapshot.take().unwrap_or_default();
                server.data.unchecked_loss =
                    Some(Loss { node: server.process.node, is_restart: true });
                self.has_lost_data = true;
            }
            Fault::Flush | Fault::StepClock => {
                let server = &mut self.servers[master];
                if fault == Fault::Flush {
                    server.data = Data::default();
                } else {
                    (0..2 * LEASE).for_each(|_| server.data.tick());
                    server.youth = 0;
                    server.steps += 1;
                }
                server.data.unchecked_loss = Some(Loss { node: self.named, is_restart: false });
                server.upsets += 1;
                self.has_lost_data = true;
            }
            Fault::AddShard => {
                self.era += 1;
                self.servers[2].process.era = self.era;
                self.servers[2].youth = LEASE;
            }
            Fault::MoveLock if self.has_lock_moved || !scenario.is_cluster() => return None,
            Fault::MoveMarker if self.has_marker_moved || !scenario.is_cluster() => return None,
            Fault::MoveLock => {
                let source = &mut self.servers[master].data;
                let mut holds = self.clients.iter().flat_map(|client| &client.holds);
                let is_short = holds.any(|hold| {
                    source.holder(hold.holder.token).is_none_or(|it| it.lease < hold.holder.lease)
                });
                if is_short && scenario.keeps(Rule::NoMoveOfLostHold) {
                    return None;
                }
                self.servers[2].data.holders = std::mem::take(&mut source.holders);
                self.has_lock_moved = true;
            }
            Fault::MoveMarker => {
                // The shards swap the slots of their markers.
                self.servers[2].data.markers[0] = self.servers[master].data.markers[0].take();
                self.servers[master].data.markers[1] = self.servers[2].data.markers[1].take();
                self.has_marker_moved = true;
            }
        }
        Some(())
    }
}
