//! Weighs the sentinels' reports: which sentinels to ask, and which master to use.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::report::{MasterClaim, PeerSentinel, SentinelReport};
use crate::{
    Error, Result,
    env::Instant,
    transport::{
        address::Address,
        fault::{sum_up, unavailable},
    },
};

/// How long the first claim waits for others, since it may be the one that missed a failover.
pub(super) const START_WAIT: Duration = Duration::from_millis(250);
/// How long a claim outlasts its sentinel's last answer.
const EXPIRY: Duration = Duration::from_secs(7);
/// A discovered sentinel that has been silent for this long is no longer asked.
const FORGET: Duration = Duration::from_secs(30);
/// How long a master must have been failing to count as dead.
const DEAD: Duration = Duration::from_secs(2);
/// After this long an outage, a lone sentinel is believed whatever it says. Its address has been
/// tried anew all the while, so no better one is behind it.
const ABANDONED: Duration = Duration::from_secs(30);

pub(super) struct SentinelTally {
    sentinels: BTreeMap<Address, KnownSentinel>,
    /// How many the URL gives.
    configured: usize,
    group: SentinelGroup,
}

/// What is known of one group of sentinels, which count failovers together.
#[derive(Default)]
struct SentinelGroup {
    ids: BTreeSet<String>,
    first_claim: Option<Instant>,
    current: Option<MasterClaim>,
    /// The masters that were replaced in a failover.
    deposed: BTreeSet<Address>,
    /// The ids of the sentinels that have named the current master, and the epoch that each gave.
    witnesses: BTreeMap<String, u64>,
    had_several_voters: bool,
}

#[derive(Default)]
struct KnownSentinel {
    is_configured: bool,
    /// For one that was discovered, the id that it must have.
    id: Option<String>,
    /// Whether its address led to a sentinel with another id before.
    is_replacement: bool,
    peers: Vec<PeerSentinel>,
    claim: Option<MasterClaim>,
    /// When it last answered, or was discovered.
    seen: Option<Instant>,
    error: Option<Error>,
}

impl KnownSentinel {
    fn was_seen(&self, within: Duration, now: Instant) -> bool {
        self.seen.is_some_and(|seen| now < seen + within)
    }

    fn is_live(&self, now: Instant) -> bool {
        self.claim.is_some() && self.was_seen(EXPIRY, now)
    }

    fn ids(&self) -> impl Iterator<Item = &String> {
        self.id.iter().chain(self.peers.iter().map(|peer| &peer.id))
    }
}

impl SentinelGroup {
    fn knows(&self, sentinel: &KnownSentinel) -> bool {
        self.ids.is_empty() || sentinel.ids().any(|id| self.ids.contains(id))
    }

    /// A sentinel that lists no peers may be new, and is taken on trust.
    fn includes(&self, sentinel: &KnownSentinel) -> bool {
        sentinel.peers.is_empty() || self.knows(sentinel)
    }

    /// Whether a sentinel that names another master, with no greater epoch, cannot simply have missed
    /// a failover. It knows no peer, but may have some behind the same load balancer.
    fn is_up_to_date(
        &self,
        id: Option<&String>,
        claim: &MasterClaim,
        current: &MasterClaim,
    ) -> bool {
        match id.and_then(|id| self.witnesses.get(id)) {
            // It has changed its word: after a failover, or after a reset with no other to know better.
            Some(epoch) => claim.epoch >= *epoch || self.witnesses.len() == 1,
            // Missing a failover leaves a lower epoch, unless the client may not ask for epochs.
            None => {
                claim.epoch == current.epoch
                    && (id.is_none() || !self.deposed.contains(&claim.master))
            }
        }
    }

    fn adopt(&mut self, best: &MasterClaim, claims: &[MasterClaim]) {
        if self.current.as_ref().is_some_and(|current| current.master != best.master) {
            self.witnesses.clear();
        }
        let outdated = claims.iter().filter(|claim| claim.epoch < best.epoch);
        self.deposed.extend(outdated.chain(&self.current).map(|claim| claim.master.clone()));
        self.deposed.remove(&best.master);
        self.current = Some(best.clone());
    }
}

impl SentinelTally {
    pub fn new(addresses: &[Address]) -> Self {
        let entry = |address: &Address| {
            (address.clone(), KnownSentinel { is_configured: true, ..KnownSentinel::default() })
        };
        let sentinels = addresses.iter().map(entry).collect();
        Self { sentinels, configured: addresses.len(), group: SentinelGroup::default() }
    }

    /// Those to ask.
    pub fn sentinels(&self) -> Vec<Address> {
        self.sentinels.keys().cloned().collect()
    }

    pub fn record(&mut self, address: &Address, report: Result<SentinelReport>, now: Instant) {
        let Some(sentinel) = self.sentinels.get_mut(address) else { return };
        match report {
            Ok(SentinelReport { claim, id, peers })
                if sentinel.is_configured || id == sentinel.id =>
            {
                sentinel.is_replacement |= sentinel.id.is_some() && id != sentinel.id;
                sentinel.claim = Some(claim);
                sentinel.id = id;
                sentinel.seen = Some(now);
                sentinel.error = None;
                sentinel.peers = peers.unwrap_or(std::mem::take(&mut sentinel.peers));
            }
            Ok(_) => sentinel.error = Some(unavailable(address, "it is another sentinel now")),
            Err(error) => sentinel.error = Some(error),
        }
    }

    /// The master to use, once enough has been heard. The last one has been failing for `outage`.
    pub fn decide(&mut self, now: Instant, outage: Duration) -> Option<Address> {
        if self.has_another_group(now, outage >= DEAD) {
            for sentinel in self.sentinels.values_mut().filter(|each| self.group.includes(each)) {
                sentinel.claim = None;
            }
            self.sentinels.retain(|_, sentinel| sentinel.is_configured);
            self.group = SentinelGroup::default();
        }
        self.discover(now);
        self.elect(now, outage);
        self.note_witnesses();
        self.group.current.as_ref().map(|claim| claim.master.clone())
    }

    pub fn is_outdated(&self, report: &SentinelReport) -> bool {
        let MasterClaim { epoch, master } = &report.claim;
        self.group.current.as_ref().is_some_and(|now| *epoch < now.epoch && *master != now.master)
    }

    pub fn epoch(&self) -> u64 {
        self.group.current.as_ref().map_or(0, |claim| claim.epoch)
    }

    /// The sentinels whose word counts, each once, and how many of them are a majority of the group.
    pub fn electorate(&self, now: Instant) -> (Vec<Address>, usize) {
        let voters = self.voters(now, true);
        let is_voter = |sentinel| voters.iter().any(|voter| std::ptr::eq(*voter, sentinel));
        let addresses = self.sentinels.iter().filter(|(_, sentinel)| is_voter(*sentinel));
        (addresses.map(|(address, _)| address.clone()).collect(), self.size(&voters) / 2 + 1)
    }

    /// The URL may give only some of the group.
    fn size(&self, voters: &[&KnownSentinel]) -> usize {
        voters.iter().map(|each| 1 + each.peers.len()).fold(self.configured, usize::max)
    }

    pub fn all_failed(&self) -> bool {
        self.sentinels.values().all(|sentinel| sentinel.error.is_some())
    }

    /// Why no master is known.
    pub fn failure(&self, service: &str) -> Error {
        let error = |(address, sentinel): (_, &KnownSentinel)| {
            sentinel
                .error
                .clone()
                .unwrap_or_else(|| unavailable(address, "it did not answer in time"))
        };
        let errors: Vec<_> = self.sentinels.iter().map(error).collect();
        sum_up(&format!("no sentinel named the master of {service:?}"), &errors)
    }

    fn members(&self, now: Instant) -> impl Iterator<Item = &KnownSentinel> {
        self.sentinels.values().filter(move |each| each.is_live(now) && self.group.includes(each))
    }

    /// Whether the URL leads to sentinels that know none of ours: most of it, or all that is left.
    fn has_another_group(&self, now: Instant, is_dead: bool) -> bool {
        let is_stranger = |each: &&KnownSentinel| each.is_live(now) && !self.group.includes(each);
        let strangers = self.sentinels.values().filter(is_stranger).count();
        2 * strangers > self.configured
            || (strangers > 0 && is_dead && self.members(now).next().is_none())
    }

    fn discover(&mut self, now: Instant) {
        for sentinel in self.sentinels.values().filter(|each| !each.peers.is_empty()) {
            if sentinel.is_live(now) && self.group.includes(sentinel) {
                self.group.ids.extend(sentinel.ids().cloned());
            }
        }
        // The URL may give a sentinel by a name, and its peers by an IP address.
        let configured = self.members(now).filter(|each| each.is_configured);
        let asked: BTreeSet<_> = configured.filter_map(|each| each.id.clone()).collect();
        let is_asked = |id: &String| asked.contains(id);
        let any_answers = self.members(now).next().is_some();
        let peers: Vec<_> = self.members(now).flat_map(|each| each.peers.clone()).collect();

        self.sentinels.retain(|_, each| {
            let is_gone = any_answers && !each.was_seen(FORGET, now);
            each.is_configured || !(is_gone || each.id.as_ref().is_some_and(is_asked))
        });
        for peer in peers.into_iter().filter(|peer| !peer.is_down && !is_asked(&peer.id)) {
            let new = || KnownSentinel { seen: Some(now), ..KnownSentinel::default() };
            let sentinel = self.sentinels.entry(peer.address).or_insert_with(new);
            if !sentinel.is_configured && !sentinel.is_live(now) {
                sentinel.id = Some(peer.id);
            }
        }
    }

    /// The members whose claims count, each once. A lone sentinel that has taken over an address may
    /// be a stranger, so it counts only when there is no other and the master is dead.
    fn voters(&self, now: Instant, is_dead: bool) -> Vec<&KnownSentinel> {
        let mut distinct: Vec<&KnownSentinel> = Vec::new();
        for member in self.members(now) {
            if member.id.is_none() || distinct.iter().all(|other| other.id != member.id) {
                distinct.push(member);
            }
        }
        let is_trusted = |each: &&KnownSentinel| !each.is_replacement || self.group.knows(each);
        if !is_dead || distinct.iter().any(is_trusted) {
            distinct.retain(is_trusted);
        }
        distinct
    }

    fn elect(&mut self, now: Instant, outage: Duration) {
        let voters = self.voters(now, outage >= DEAD);
        let claims: Vec<_> = voters.iter().filter_map(|each| each.claim.clone()).collect();
        let size = self.size(&voters);
        let lone_id = voters.first().and_then(|voter| voter.id.clone());
        let votes =
            |claim: &MasterClaim| claims.iter().filter(|each| each.master == claim.master).count();
        let group = &mut self.group;
        let is_current =
            |claim: &MasterClaim| group.current.iter().any(|now| now.master == claim.master);
        let rank = |claim: &&MasterClaim| (claim.epoch, votes(claim), is_current(claim));
        let Some(best) = claims.iter().max_by_key(rank) else { return };

        group.had_several_voters |= claims.len() > 1;
        let is_accepted = match &group.current {
            None => {
                let is_heard = |each: &KnownSentinel| each.claim.is_some() || each.error.is_some();
                self.sentinels.values().all(is_heard)
                    || 2 * claims.len() > self.sentinels.len()
                    || now >= *group.first_claim.get_or_insert(now) + START_WAIT
            }
            Some(current) if best.epoch > current.epoch => true,
            // Sentinels that were set up afresh count from zero again. One is never a majority.
            Some(_) if votes(best) > size.max(2) / 2 => true,
            // To take a lower epoch from fewer would make the claims in between look new.
            Some(current) if best.master == current.master => false,
            // Fewer may only have missed a failover, so they lead away from a dead master, not back.
            Some(_) if outage >= DEAD && !group.deposed.contains(&best.master) => true,
            Some(_) if size > 1 || group.had_several_voters => false,
            Some(current) => {
                outage >= ABANDONED || group.is_up_to_date(lone_id.as_ref(), best, current)
            }
        };
        if is_accepted {
            group.adopt(best, &claims);
        }
    }

    fn note_witnesses(&mut self) {
        let Some(current) = &self.group.current else { return };
        for sentinel in self.sentinels.values() {
            if let (Some(id), Some(claim)) = (&sentinel.id, &sentinel.claim)
                && claim.master == current.master
            {
                self.group.witnesses.insert(id.clone(), claim.epoch);
            }
        }
    }
}

#[cfg(test)]
mod tests;
