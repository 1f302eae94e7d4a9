//! Follows the clients' checks of their masters, to tell when no pause could have kept two holders apart.
//!
//! Holds may overlap only in the `Lossy` regime, and only by a grant that falls in one of these gaps, which are the
//! documented limits. The simulation finds them from the checks that reach its servers. None lasts more than a
//! second beyond one lease after its fault.
//!
//! | After | Gap |
//! |---|---|
//! | A restart that loses the marker | From the check of a client that remembers nothing, to a second after that of one that remembers |
//! | `FLUSHALL`, or a forward step of the clock | Until a second after the first check that can tell. None can tell a step of under a second |
//! | Any of those | From the promotion of a replica that has the loss, but not the check that saw it |
//! | A failover | If the replica was never counted, or was the master under a second ago and kept its connections, or the only sentinel that a client knows may still name the old master. Otherwise only a ticket or a minimum hold can be lost |
//! | A slot's move | If it leaves a master that may have lost a hold |
//! | `force_unlock`, or lost holds on most nodes of a quorum | For the whole lease |

use std::time::Duration;

use redbaton::testing::unstable::{Bytes, Instance, Value};
use redbaton_torture::{clock::Span, workload::is_marker};

use super::{ClientId, Direction, NodeId, Partition, World};
use crate::clock::{TICK, ms};
use crate::history::time;

/// How long a client goes on accepting grants after a check.
pub const FRESH: Duration = ms(1_000);
/// The pause after a failover.
pub const FAILOVER_PAUSE: Duration = ms(3_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    Restart,
    Flush,
    ClockStep,
}

/// A master has lost data in some way other than a failover.
pub struct Loss {
    kind: LossKind,
    shard: usize,
    at: Duration,
    /// What its clock showed just before, in ms.
    server_time: u64,
    /// When a client was first there that could not tell, or the loss came under open connections.
    unseen_since: Option<Duration>,
    /// When a client was first there that could.
    seen: Option<Duration>,
}

/// A time in which a grant can meet a forgotten hold, by one of the documented limits.
pub struct Gap {
    pub why: &'static str,
    pub from: Duration,
    pub to: Duration,
}

#[derive(Default)]
pub struct Losses {
    losses: Vec<Loss>,
    pub gaps: Vec<Gap>,
    pub pauses: Vec<Span>,
    /// Whether a marker was ever made while a replica was away.
    has_uncounted_replica: bool,
}

/// A call of the script that checks a master, and the marker as it was before.
pub(super) struct Check {
    key: Bytes,
    before: Option<Marker>,
    reports_step: bool,
    memory: Option<Memory>,
}

/// What a client says that it remembers.
struct Memory {
    is_same_key: bool,
    run_id: String,
    written: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Marker {
    serial: u64,
    paused_until: u64,
    replicas: u64,
}

impl Marker {
    fn read(instance: &Instance, key: &Bytes) -> Option<Self> {
        let Value::Hash(fields) = &*instance.keyspace.entries.get(key)?.value else { return None };
        let number = |name: &str| str::from_utf8(fields.get(name.as_bytes())?).ok()?.parse().ok();
        Some(Self {
            serial: number("serial")?,
            paused_until: number("paused_until")?,
            replicas: number("replicas")?,
        })
    }
}

impl Check {
    pub fn of(instance: &Instance, words: &[Bytes]) -> Option<Self> {
        let [_, _, _, key, .., stepped, last] = words else { return None };
        is_marker(key).then(|| Self {
            key: key.clone(),
            before: Marker::read(instance, key),
            reports_step: **stepped == *b"1",
            memory: Memory::parse(last),
        })
    }
}

impl Memory {
    fn parse(text: &[u8]) -> Option<Self> {
        let words: Vec<_> = str::from_utf8(text).ok()?.split(' ').collect();
        let [same_key, _, run_id, written, ..] = words[..] else { return None };
        Some(Self {
            is_same_key: same_key == "1",
            run_id: run_id.into(),
            written: written.parse().ok()?,
        })
    }
}

/// Until when a client accepts grants on a check that it had sent by `time`.
fn last_grant(time: Duration) -> Duration {
    time + FRESH.mul_f64(1.01) + TICK
}

impl World {
    pub fn shard_of_node(&self, node: NodeId) -> usize {
        node / (1 + self.topology.replicas())
    }

    /// Call it just before the loss.
    pub fn note_loss(&mut self, node: NodeId, kind: LossKind) {
        self.losses.losses.push(Loss {
            kind,
            shard: self.shard_of_node(node),
            at: self.now,
            server_time: self.nodes[node].clock.read(self.now).as_millis() as u64,
            unseen_since: (kind != LossKind::Restart).then_some(self.now),
            seen: None,
        });
    }

    /// Call it once the script has run.
    pub(super) fn note_check(&mut self, client: ClientId, node: NodeId, check: &Check) {
        let after = Marker::read(&self.nodes[node].instance, &check.key);
        let Some(after) = after.filter(|after| Some(*after) != check.before) else { return };
        let (now, shard) = (self.now, self.shard_of_node(node));
        let is_master = self.shards[shard].master == node;
        let left = ms(after.paused_until).saturating_sub(self.nodes[node].clock.read(now));
        if !left.is_zero() && now < self.ambush_until {
            let until = std::mem::take(&mut self.ambush_until);
            self.partitions.push(Partition {
                client: Some(client),
                nodes: vec![node],
                direction: Direction::Requests,
                until,
            });
        }
        let node = &mut self.nodes[node];
        if !left.is_zero() && check.before.is_none_or(|it| it.paused_until != after.paused_until) {
            self.losses.pauses.push(Span { from: time(now), to: time(now + left) });
        }

        let is_short = after.replicas < self.topology.replicas() as u64;
        self.losses.has_uncounted_replica |= is_short && check.before.is_none();
        node.uncounted_until = match is_short && self.losses.has_uncounted_replica {
            true => Duration::MAX,
            false => node.uncounted_until.min(now + FRESH),
        };

        let open =
            self.losses.losses.iter_mut().filter(|it| it.shard == shard && it.seen.is_none());
        for loss in open.filter(|_| is_master) {
            let memory = check.memory.as_ref().filter(|it| it.written <= loss.server_time);
            let can_tell = match loss.kind {
                LossKind::Restart => {
                    memory.is_some() || check.before.is_some() && loss.unseen_since.is_none()
                }
                LossKind::Flush => {
                    memory.is_some_and(|it| it.is_same_key && it.run_id == node.instance.run_id())
                }
                LossKind::ClockStep => memory.is_some() && check.reports_step,
            };
            if can_tell {
                loss.seen = Some(now);
            } else {
                loss.unseen_since.get_or_insert(now);
            }
        }
    }

    /// Notes what no check of `replica` will show in time, such as a loss that it has without its pause.
    pub(super) fn note_promotion(&mut self, replica: NodeId) {
        if let Some(to) = self.nodes[replica].demoted.map(last_grant).filter(|to| self.now < *to) {
            let why = "a process is the master again within a second, under open connections";
            self.losses.gaps.push(Gap { why, from: self.now, to });
        }
        let (shard, synced) = (self.shard_of_node(replica), self.nodes[replica].synced);
        for loss in self.losses.losses.iter().filter(|loss| loss.shard == shard) {
            let has_loss = loss.kind == LossKind::ClockStep || loss.at < synced;
            let to = loss.at + self.lease;
            if has_loss && loss.seen.is_none_or(|seen| synced < seen) && self.now < to {
                let why = "a replica has a loss, and is promoted before any check has reached it";
                self.losses.gaps.push(Gap { why, from: self.now, to });
            }
        }
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        let unseen = self.losses.losses.iter().filter_map(|loss| {
            let why = match loss.kind {
                LossKind::Restart => "a client that remembers nothing is first after a restart",
                LossKind::Flush => "no client has yet seen FLUSHALL",
                LossKind::ClockStep => "no client has yet seen the clock's step",
            };
            let expired = loss.at + self.lease;
            let seen = loss.seen.filter(|seen| *seen < expired);
            let gap = Gap { why, from: loss.unseen_since?, to: seen.map_or(expired, last_grant) };
            (gap.from < gap.to).then_some(gap)
        });
        unseen.chain(self.losses.gaps.drain(..)).collect()
    }
}
