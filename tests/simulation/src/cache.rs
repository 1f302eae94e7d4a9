//! The seeds whose servers are also caches.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use redbaton_torture::workload::{Kind, is_kept_by_a_cache};

use crate::{
    plan::{FIRST_RECOVERY_SEED, FaultKind, Plan, Regime, Topology},
    world::World,
};

pub const CACHE_SEEDS: Range<u64> = 900_000_000..FIRST_RECOVERY_SEED;

/// How long a record may wait for the sweep: its rest, and the turn of a client that has died.
const SWEEP_DELAY: Duration = Duration::from_secs(15);

/// The in-process server evicts any of the keys that a policy permits, so one stands for its family.
const VOLATILE: &str = "volatile-lru";
const ALL_KEYS: &str = "allkeys-lru";

impl Plan {
    fn eviction_policy(&self) -> Option<&'static str> {
        CACHE_SEEDS.contains(&self.seed).then_some(match self.seed % 8 {
            6 => "noeviction",
            7 => ALL_KEYS,
            _ => VOLATILE,
        })
    }

    /// Whether every lock is refused until the faults have healed.
    pub fn refuses_locks(&self) -> bool {
        self.eviction_policy() == Some(ALL_KEYS)
    }

    /// Leaves the plan of any other seed as it is.
    pub(crate) fn on_a_cache(mut self) -> Self {
        use FaultKind::*;
        if self.eviction_policy().is_none() {
            return self;
        }
        // Their formats need a TTL.
        self.kinds.retain(|kind| !matches!(kind, Kind::Simple | Kind::Redisson));
        self.kinds.extend(self.kinds.is_empty().then_some(Kind::Mutex));
        // No other fault may excuse an overlap. An idle record is evicted with its last token, so the clock must not
        // step back. A server that loses its data would lose its policy too.
        if self.regime == Regime::Lossy {
            self.regime = Regime::Safe;
        }
        self.faults.retain(|fault| {
            fault.fits(self.topology, self.regime, &self.kinds)
                && !matches!(fault, StepServerClockBack | RestartEmpty | Reboot)
        });
        self.faults.extend(vec![FillCache; 1 + self.faults.len() / 3]);
        self
    }

    pub(crate) fn sweep_delay(&self) -> Option<Duration> {
        self.eviction_policy().filter(|policy| *policy != "noeviction").map(|_| SWEEP_DELAY)
    }

    /// Only a client that has used a master sweeps it, and a Cluster may be left with none.
    pub(crate) fn may_leave(&self, key: &[u8]) -> bool {
        let may_go_unswept = self.topology == Topology::Cluster
            || self.faults.contains(&FaultKind::RefuseWritesForGood);
        self.sweep_delay().is_some() && (may_go_unswept || is_kept_by_a_cache(key))
    }
}

impl World {
    pub fn set_eviction_policy(&mut self, plan: &Plan, has_healed: bool) {
        let policy = if plan.refuses_locks() && has_healed {
            Some(VOLATILE)
        } else {
            plan.eviction_policy()
        };
        for node in &mut self.nodes {
            node.instance.keyspace.eviction_policy = policy;
            node.has_changed |= policy.is_some();
        }
    }

    /// Has each master evict all that it may, or half of that, but for the tasks' own data. Gives the number of keys.
    pub fn fill_caches(&mut self, rng: &mut Rng) -> usize {
        let takes_all = rng.bool();
        let mut count = 0;
        for shard in &self.shards {
            let node = &mut self.nodes[shard.master];
            count += node
                .instance
                .keyspace
                .evict(|key| key.starts_with(b"redbaton:") && (takes_all || rng.bool()));
            node.has_changed = true;
        }
        count
    }
}
