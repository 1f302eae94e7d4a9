//! What one round does.

use std::time::Duration;

use clap::ValueEnum;

use crate::checker::Rules;
pub use crate::{history::Regime, workload::Kind};

pub const WORKERS: usize = 5;

/// Short, so that faults of under a second outlast them.
pub const RULES: Rules = Rules {
    lease: Duration::from_millis(500),
    waiter_timeout: Duration::from_millis(500),
    permits: 3,
};
/// Longer than the time between a client's checks of its master.
pub const LONG_LEASE: Duration = Duration::from_secs(3);
pub const RETENTION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Topology {
    /// One server
    Standalone,
    /// A master, two replicas and three sentinels
    Sentinel,
    /// Three masters, each with a replica
    Cluster,
    /// Five independent masters, for RedLock
    Quorum,
}

impl Topology {
    pub fn runs(self, kind: Kind) -> bool {
        match kind {
            Kind::Red => self == Self::Quorum,
            // Their tasks must see those of every client, as only the simulation's do.
            Kind::Once | Kind::Schedule | Kind::Rate => false,
            Kind::ResetJob | Kind::ResetLimiter | Kind::Resize => false,
            _ if kind.is_homemade() => self == Self::Standalone,
            _ => self != Self::Quorum,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub duration: Duration,
    pub topology: Topology,
    pub regime: Regime,
    pub kinds: Vec<Kind>,
    pub rules: Rules,
    /// Off only to show that the checker then catches a failover.
    pub failover_protection: bool,
    pub cache: Option<crate::cache::Policy>,
}

impl Plan {
    /// A brief round on one server.
    pub fn new(kinds: Vec<Kind>, seed: u64) -> Self {
        Self {
            seed,
            duration: Duration::from_secs(2),
            topology: Topology::Standalone,
            regime: Regime::Safe,
            kinds,
            rules: RULES,
            failover_protection: true,
            cache: None,
        }
    }

    pub fn is_possible(&self) -> bool {
        !self.kinds.is_empty() && (self.regime != Regime::Acked || self.replicas() > 0)
    }

    /// How many replicas must acknowledge a hold.
    pub fn replicas(&self) -> u32 {
        match (self.regime, self.topology) {
            (Regime::Acked, Topology::Sentinel) => 2,
            (Regime::Acked, Topology::Cluster) => 1,
            _ => 0,
        }
    }

    pub fn title(&self) -> String {
        if let Some(policy) = self.cache {
            return format!("{} {}", spelling(self.topology), spelling(policy));
        }
        let kind = if self.kinds.len() == 1 { self.kind_list() } else { String::new() };
        format!(
            "{} {} {:?} {kind}",
            spelling(self.topology),
            spelling(self.regime),
            self.rules.lease
        )
    }

    pub fn kind_list(&self) -> String {
        self.kinds.iter().copied().map(spelling).collect::<Vec<_>>().join(",")
    }

    /// The command that makes the same choices again. The timing will differ.
    pub fn command(&self) -> String {
        format!(
            "scripts/torture --seed {} --duration {}ms --lease {}ms --topology {} --regime {} --kind {}",
            self.seed,
            self.duration.as_millis(),
            self.rules.lease.as_millis(),
            spelling(self.topology),
            spelling(self.regime),
            self.kind_list()
        ) + &self.cache.map(|policy| format!(" --policy {}", spelling(policy))).unwrap_or_default()
    }
}

/// A value as it is typed on the command line.
pub fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is skipped").get_name().to_owned()
}
