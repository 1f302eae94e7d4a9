//! Asking whoever decides which server is the master: the sentinels, the Cluster's masters, or DNS.
//!
//! It is asked anew each time. What the client follows may be seconds old, and one sentinel's word.

use futures::{StreamExt, stream::FuturesUnordered};

use crate::transport::connection::Host;

/// How far a server is backed as the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Endorsement {
    None,
    /// No other server can be confirmed as long as this lasts.
    Named,
    /// No other server can be named.
    Confirmed,
}

/// Whether the name leads to the address in use. If it leads elsewhere, the client follows it at once:
/// the server has lost a replica too, and holds that the replica lacks have little time to move.
pub(super) async fn is_named(host: &Host) -> bool {
    let (Ok(peers), Some(peer)) = (host.resolve().await, host.peer()) else { return false };
    if peers.contains(&peer) {
        return true;
    }
    if !peers.is_empty() {
        let _ = host.move_from(&peer, peers).await;
    }
    false
}

/// Counts the votes in favour, and stops at `enough`.
pub(super) async fn count_votes(
    votes: impl Iterator<Item = impl Future<Output = bool>>,
    enough: usize,
) -> usize {
    let votes: FuturesUnordered<_> = votes.collect();
    votes.filter(|is_for| std::future::ready(*is_for)).take(enough).count().await
}
