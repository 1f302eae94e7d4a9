//! Asking whoever decides which server is the master: the sentinels, the Cluster's masters, or DNS.
//!
//! It is asked anew each time. What the client follows may be seconds old, and one sentinel's word.

use futures::{StreamExt, stream::FuturesUnordered};

use super::{Locator, Topology};
use crate::{env, transport::router::Node};

/// How far a server is backed as the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Endorsement {
    None,
    /// No other server can be confirmed as long as this lasts.
    Named,
    /// No other server can be named.
    Confirmed,
}

impl Topology {
    /// Whether the URL has one host's name, which may be moved to another server.
    pub fn is_behind_name(&self) -> bool {
        matches!(&self.locator, Locator::Standalone(host) if host.reachable.is_name())
    }

    /// Sentinel's count of failovers as last heard, or 0.
    pub fn epoch(&self) -> u64 {
        match &self.locator {
            Locator::Sentinel(sentinels) => sentinels.epoch(),
            _ => 0,
        }
    }

    /// How far `node` is backed as the master of `key`. It stops asking once it has `wanted`.
    pub async fn endorsement(&self, node: &Node, key: &[u8], wanted: Endorsement) -> Endorsement {
        let host = node.host();
        let is_backed = match &self.locator {
            Locator::Cluster(cluster) => return cluster.endorsement(host, key, wanted).await,
            Locator::Sentinel(sentinels) => sentinels.most_name(host).await,
            Locator::Standalone(_) => {
                let found = env::timeout(host.patience(), host.resolve()).await;
                let peers = found.ok().and_then(Result::ok).unwrap_or_default();
                host.peer().is_some_and(|peer| peers.contains(&peer))
            }
        };
        if is_backed { Endorsement::Confirmed } else { Endorsement::None }
    }
}

/// Counts the votes in favour, and stops at `enough`.
pub(super) async fn count_votes(
    votes: impl Iterator<Item = impl Future<Output = bool>>,
    enough: usize,
) -> usize {
    let votes: FuturesUnordered<_> = votes.collect();
    votes.filter(|is_for| std::future::ready(*is_for)).take(enough).count().await
}
