//! Tells the client's cluster from any other, by the ids of its nodes.
//!
//! An address proves nothing: it can be handed to a node of another cluster, which may even serve
//! the same slots there.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use redis::Value;

use crate::{
    Result,
    env::{self, Instant},
    transport::{
        address::Address,
        fault::{malformed, unavailable},
        replies::{reply_error, text_of},
        topology::slots::SlotRange,
    },
};

/// For how long the sight of another cluster says what is behind an address.
const RECENT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct ClusterIdentity(Mutex<KnownIds>);

#[derive(Default)]
struct KnownIds {
    /// Those in the last map that was taken up.
    ids: BTreeSet<String>,
    foreign: BTreeMap<Address, Sighting>,
}

struct Sighting {
    ranges: Vec<SlotRange>,
    at: Instant,
}

impl ClusterIdentity {
    /// Reads a reply to `CLUSTER SLOTS`, and refuses a map that shares no node with the last.
    pub fn check(&self, address: &Address, reply: &Value) -> Result<Vec<SlotRange>> {
        if let Value::ServerError(reply) = reply {
            return Err(reply_error(address, &text_of(reply)));
        }
        let parse = |entry| SlotRange::parse(entry, address);
        let ranges: Option<Vec<_>> =
            reply.as_sequence().and_then(|entries| entries.iter().map(parse).collect());
        let ranges = ranges.ok_or_else(|| malformed(address, "CLUSTER SLOTS"))?;
        if ranges.is_empty() {
            return Err(unavailable(address, "it knows of no slots"));
        }
        let mut state = self.0.lock();
        if are_related(&state.ids, &ids(&ranges)) {
            return Ok(ranges);
        }
        state.foreign.retain(|_, sighting| env::since(sighting.at) < RECENT);
        state.foreign.insert(address.clone(), Sighting { ranges, at: env::now() });
        Err(unavailable(address, "it belongs to another cluster"))
    }

    /// Makes this the client's cluster.
    pub fn adopt(&self, ranges: &[SlotRange]) {
        let ids = ids(ranges);
        let mut state = self.0.lock();
        if !are_related(&state.ids, &ids) {
            state.foreign.clear();
        }
        state.ids = ids;
    }

    /// The map of another cluster to which some of `seeds` have just led, and how many have.
    pub fn behind(&self, seeds: &[Address]) -> Option<(Vec<SlotRange>, usize)> {
        let state = self.0.lock();
        let recent = |seed| state.foreign.get(seed).filter(|seen| env::since(seen.at) < RECENT);
        let maps: Vec<_> =
            seeds.iter().filter_map(recent).map(|seen| seen.ranges.clone()).collect();
        most_common(&maps).map(|(map, count)| (map.to_vec(), count))
    }
}

/// A map of the cluster that most of `maps` are from, and how many are.
pub(super) fn most_common(maps: &[Vec<SlotRange>]) -> Option<(&[SlotRange], usize)> {
    let all: Vec<_> = maps.iter().map(|map| ids(map)).collect();
    let counts = all.iter().map(|one| all.iter().filter(|other| are_related(one, other)).count());
    maps.iter().map(Vec::as_slice).zip(counts).max_by_key(|(_, count)| *count)
}

fn ids(ranges: &[SlotRange]) -> BTreeSet<String> {
    ranges.iter().flat_map(SlotRange::nodes).filter_map(|node| node.id.clone()).collect()
}

/// A proxy that poses as a cluster may give no ids, and is taken on trust.
fn are_related(one: &BTreeSet<String>, other: &BTreeSet<String>) -> bool {
    one.is_empty() || other.is_empty() || !one.is_disjoint(other)
}
