//! Rounds whose servers are also caches.

use clap::ValueEnum;
use redbaton_testkit::Server;
use redis::Pipeline;

use crate::{
    deployment::Deployment,
    plan::{Kind, Plan, Regime, spelling},
};

const LIMIT: usize = 8 << 20;
const PAGE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Policy {
    Noeviction,
    VolatileLru,
    VolatileLfu,
    VolatileRandom,
    VolatileTtl,
    AllkeysLru,
    AllkeysLfu,
    AllkeysRandom,
}

impl Plan {
    /// `None` if other faults could excuse an overlap.
    pub fn on_a_cache(&self, policy: Policy) -> Option<Self> {
        let mut plan = Self { cache: Some(policy), ..self.clone() };
        // Their formats need a TTL, and the data that `Execute` writes has one.
        plan.kinds.retain(|kind| !matches!(kind, Kind::Simple | Kind::Redisson | Kind::Execute));
        plan.kinds.retain(|kind| !kind.is_homemade());
        (plan.regime == Regime::Safe && plan.is_possible()).then_some(plan)
    }
}

/// The setting outlasts a restart.
pub fn set_policy(deployment: &Deployment, policy: Policy) {
    for server in deployment.servers() {
        server.run(&["CONFIG", "SET", "maxmemory", &LIMIT.to_string()]);
        server.run(&["CONFIG", "SET", "maxmemory-policy", &spelling(policy)]);
        server.run(&["CONFIG", "REWRITE"]);
    }
}

/// Lets the workers, who have been refused every lock under `allkeys-*`, have their last turn.
pub fn heal(deployment: &Deployment, policy: Policy) {
    if spelling(policy).starts_with("allkeys") {
        set_policy(deployment, Policy::VolatileLru);
    }
}

/// Writes twice what the server has room for. Then it has no room at all `meanwhile`, so that it evicts all that it may.
pub fn fill(masters: &[&Server], meanwhile: impl FnOnce()) {
    let keys: Vec<_> = (0..2 * LIMIT / PAGE).map(|number| format!("cached:{number}")).collect();
    let run = |pipeline: &Pipeline| {
        for master in masters {
            // A server that evicts nothing refuses some, and a Cluster's node those of other slots.
            _ = pipeline.exec(&mut master.connection().expect("the master is up"));
        }
    };
    let (mut writes, mut deletions) = (Pipeline::new(), Pipeline::new());
    for key in &keys {
        // A busy server would take seconds to read whole pages.
        writes.setrange(key, PAGE as isize, "x").expire(key, 3600);
        deletions.del(key);
    }
    let limit = |bytes: usize| {
        masters
            .iter()
            .for_each(|master| master.run(&["CONFIG", "SET", "maxmemory", &bytes.to_string()]));
    };
    run(&writes);
    limit(1);
    meanwhile();
    limit(LIMIT);
    run(&deletions);
}
