//! A server's data, and the scripts that run on it.

use crate::scenario::{Rule, Scenario};

/// Times are ticks that are left. A proof is fresh in its own tick and the next.
pub const FRESH: u8 = 2;
pub const TRUST: u8 = 3;
pub const LEASE: u8 = 4;
const PERMITS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Mode {
    Write,
    Read,
    Upgradable,
    Permits(u8),
}

/// Whether holds in these modes may all stand at once.
pub fn are_compatible(modes: &[Mode]) -> bool {
    let permits = modes.iter().map(|mode| if let Mode::Permits(count) = mode { *count } else { 0 });
    permits.sum::<u8>() <= PERMITS
        && (modes.len() == 1 || !modes.contains(&Mode::Write))
        && modes.iter().filter(|mode| **mode == Mode::Upgradable).count() <= 1
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Holder {
    /// Also its id.
    pub token: u8,
    /// `None` for a ticket.
    pub client: Option<u8>,
    pub mode: Mode,
    pub lease: u8,
    pub is_offered: bool,
    /// The generation in which it was asked for, if the reply was lost.
    pub unanswered: Option<u8>,
}

/// A run id. Clock readings are compared only with starts, so an era counts the restarts so far.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct Process {
    pub node: u8,
    pub era: u8,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Creation {
    pub id: u8,
    pub era: u8,
}

#[derive(Clone, Copy, Hash)]
pub struct Marker {
    pub created: Creation,
    /// Until one lease after its creation.
    pub youth: u8,
    pub generation: u8,
    pub process: Process,
    pub replication_id: u8,
    pub epoch: u8,
    pub written_era: u8,
    pub pause: u8,
    pub replicas: u8,
    /// The steps of the clock that are accounted for.
    pub steps: u8,
}

#[derive(Clone, Default, Hash)]
pub struct Data {
    pub markers: [Option<Marker>; 2],
    pub holders: Vec<Holder>,
    /// For the exclusions alone: what this data has been through since its last check.
    pub unchecked_loss: Option<Loss>,
}

#[derive(Clone, Copy, Hash)]
pub struct Loss {
    pub node: u8,
    pub is_restart: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Server {
    pub process: Process,
    pub follows: Option<u8>,
    /// 0 unless this process was promoted.
    pub replication_id: u8,
    /// Until it has been up for one lease.
    pub youth: u8,
    pub steps: u8,
    /// For the exclusions alone: counts the losses and promotions that close no connection.
    pub upsets: u8,
    pub data: Data,
}

/// The arguments of a check, and what `INFO` adds.
pub struct Check {
    pub key: usize,
    pub previous: Option<Marker>,
    pub has_new_key: bool,
    pub epoch: u8,
    pub is_confirmed: bool,
    pub connected: u8,
    pub era: u8,
    pub unused_id: u8,
}

impl Server {
    /// The marker as the check would leave it, or `None` if the authority must confirm a change.
    pub fn check(&self, check: &Check, scenario: &Scenario) -> Option<Marker> {
        let found = self.data.markers[check.key];
        let mut marker = found.unwrap_or(Marker {
            created: Creation { id: check.unused_id, era: check.era },
            youth: if scenario.times_youth() { LEASE } else { 0 },
            generation: check.unused_id,
            process: self.process,
            replication_id: 0,
            epoch: check.epoch,
            written_era: check.era,
            pause: 0,
            replicas: 0,
            steps: 0,
        });
        let is_promoted = self.replication_id != 0;
        let is_changed = marker.process != self.process
            || (marker.replication_id != self.replication_id
                && (found.is_some() || scenario.keeps(Rule::PauseWithoutMarker)))
            || (marker.epoch != check.epoch && scenario.keeps(Rule::Epoch));
        let mut pause = 0;
        if is_changed {
            if !check.is_confirmed && scenario.keeps(Rule::ConfirmedPause) {
                return None;
            }
            pause = TRUST + scenario.cache();
            if !scenario.keeps(Rule::InheritedPause) {
                marker.pause = 0;
            }
        }
        let is_same = check.previous.is_some_and(|it| it.process == self.process);
        let has_restarted = check.previous.is_some_and(|it| self.process.era > it.written_era);
        if self.process.era > marker.written_era
            && (self.owns(&marker, scenario) || has_restarted)
            && scenario.keeps(Rule::RestartPause)
        {
            pause = pause.max(self.youth);
        }
        let remembered = check.previous.map(|it| it.created).filter(|_| !check.has_new_key);
        let lost = remembered.filter(|created| *created != marker.created);
        if let Some(previous) = check.previous.filter(|_| lost.is_some() || check.has_new_key)
            && scenario.keeps(Rule::CarriedMarker)
        {
            marker.replicas = marker.replicas.max(previous.replicas);
            pause = pause.max(previous.pause).max(if has_restarted { self.youth } else { 0 });
        }
        if let Some(created) = lost.filter(|_| !has_restarted) {
            let never_had_it = is_promoted && !is_same && self.process.era <= created.era;
            if !never_had_it && scenario.keeps(Rule::RememberedMarker) {
                pause = pause.max(marker.youth);
            }
        }
        let sees_step = is_same && check.previous.is_some_and(|it| it.steps < self.steps);
        if sees_step && marker.steps < self.steps && scenario.keeps(Rule::ClockStepPause) {
            pause = pause.max(LEASE);
        }
        if is_changed || pause > marker.pause {
            marker.generation = check.unused_id;
        }
        if !scenario.keeps(Rule::DisconnectedReplicas) {
            marker.replicas = 0;
        }
        Some(Marker {
            process: self.process,
            replication_id: self.replication_id,
            epoch: check.epoch,
            written_era: check.era,
            pause: pause.max(marker.pause),
            replicas: marker.replicas.max(check.connected),
            steps: self.steps,
            ..marker
        })
    }

    /// Whether the marker was written by this node or the one it replaced, and came with no slot.
    pub fn owns(&self, marker: &Marker, scenario: &Scenario) -> bool {
        let is_predecessor = self.replication_id != 0 && marker.process.node < 2;
        !scenario.is_cluster() || marker.process.node == self.process.node || is_predecessor
    }
}

impl Data {
    pub fn holder(&mut self, token: u8) -> Option<&mut Holder> {
        self.holders.iter_mut().find(|holder| holder.token == token)
    }

    pub fn remove(&mut self, token: u8) {
        self.holders.retain(|holder| holder.token != token);
    }

    pub fn modes(&self) -> Vec<Mode> {
        self.holders.iter().map(|holder| holder.mode).collect()
    }

    pub fn admits(&self, mode: Mode) -> bool {
        are_compatible(&[self.modes(), vec![mode]].concat())
    }

    /// Puts a missing hold back, unless a later one stands in its way.
    pub fn restore(&mut self, hold: Holder, scenario: &Scenario) {
        if !self.admits(hold.mode) && scenario.keeps(Rule::OffersWithdrawn) {
            self.holders.retain(|holder| !holder.is_offered);
        }
        let is_rival = |other: &Holder| {
            let modes = [other.mode, hold.mode];
            let is_upgrade = other.client == hold.client && modes.contains(&Mode::Upgradable);
            !is_upgrade && !other.is_offered && !are_compatible(&modes)
        };
        if let Mode::Permits(_) = hold.mode {
            while !scenario.keeps(Rule::SemaphoreRemovesNobody) && !self.admits(hold.mode) {
                self.holders.remove(0);
            }
        } else if self.holders.iter().any(|other| is_rival(other) && other.token > hold.token) {
            return;
        } else if hold.mode == Mode::Write || !scenario.keeps(Rule::ReaderRemovesNobody) {
            self.holders.retain(|other| !is_rival(other));
        } else {
            for other in self.holders.iter_mut().filter(|other| is_rival(other)) {
                other.mode = Mode::Read;
            }
        }
        self.holders.push(hold);
        self.holders.sort_by_key(|holder| holder.token);
    }

    pub fn tick(&mut self) {
        self.markers.iter_mut().flatten().for_each(Marker::tick);
        self.holders.iter_mut().for_each(|holder| holder.lease -= 1);
        self.holders.retain(|holder| holder.lease > 0);
    }
}

impl Marker {
    pub fn tick(&mut self) {
        self.pause = self.pause.saturating_sub(1);
        self.youth = self.youth.saturating_sub(1);
    }
}
