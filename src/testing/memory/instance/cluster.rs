//! Hash slots, and the redirections of a cluster's node. The caller moves slots and their keys.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{Address, Bytes, Instance, failure::Result};

/// What one node believes of its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterView {
    /// Which node it is.
    pub myself: Address,
    /// Who serves each slot.
    pub ranges: Vec<SlotRange>,
    /// The slots in migration, and the node that each is moving to.
    pub migrations: BTreeMap<u16, Address>,
}

/// One entry of `CLUSTER SLOTS`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct SlotRange {
    pub slots: RangeInclusive<u16>,
    pub master: Address,
    pub replicas: Vec<Address>,
}

/// A key's hash slot.
pub fn slot_of(key: &[u8]) -> u16 {
    let after_brace = key.splitn(2, |&byte| byte == b'{').nth(1).unwrap_or_default();
    let tag = match after_brace.iter().position(|&byte| byte == b'}') {
        Some(end @ 1..) => &after_brace[..end],
        _ => key,
    };
    crc16::State::<crc16::XMODEM>::calculate(tag) % 16384
}

impl ClusterView {
    fn range(&self, slot: u16) -> Option<&SlotRange> {
        self.ranges.iter().find(|range| range.slots.contains(&slot))
    }

    /// Fails unless this node is to run a command on `keys`.
    pub(super) fn route(
        &self,
        keys: &[Bytes],
        asking: bool,
        exists: impl Fn(&Bytes) -> bool,
    ) -> Result<()> {
        let Some(slot) = keys.first().map(|key| slot_of(key)) else { return Ok(()) };
        if keys[1..].iter().any(|key| slot_of(key) != slot) {
            return Err("CROSSSLOT Keys in request don't hash to the same slot".into());
        }
        let owner = &self.range(slot).ok_or("CLUSTERDOWN Hash slot not served")?.master;
        let try_again = || Err("TRYAGAIN Multiple keys request during rehashing of slot".into());
        match self.migrations.get(&slot) {
            Some(to) if *owner == self.myself => match keys.iter().filter(|k| exists(k)).count() {
                0 => Err(format!("ASK {slot} {to}").into()),
                present if present < keys.len() => try_again(),
                _ => Ok(()),
            },
            Some(to) if *to == self.myself && asking => {
                let several = keys.iter().any(|key| *key != keys[0]);
                if several && !keys.iter().all(exists) { try_again() } else { Ok(()) }
            }
            _ if *owner == self.myself => Ok(()),
            _ => Err(format!("MOVED {slot} {owner}").into()),
        }
    }
}

impl Instance {
    /// Makes it a node of a cluster, or changes its view. Sharded subscriptions to slots that it
    /// no longer serves end.
    pub fn set_cluster(&mut self, view: ClusterView) {
        self.end_sharded_subscriptions(|channel| {
            view.range(slot_of(channel)).is_none_or(|range| range.master != view.myself)
        });
        self.cluster = Some(view);
    }
}
