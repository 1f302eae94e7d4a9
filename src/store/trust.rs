//! How far a hold can be relied on while a failover could still lose it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::valid_until;
use crate::env::Instant;

/// How long a hold that the replicas lack is trusted after its master was last known to be the master.
/// A new master is paused for as long, so such a hold has been put back or has ended by then.
pub(crate) const TRUST: Duration = Duration::from_secs(3);

/// What is known of one master, for as long as it shows no sign of loss. All its holds share it.
pub(crate) type SharedProofs = Arc<Mutex<Proofs>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Proofs {
    /// It was still the master then.
    pub proved_at: Instant,
    /// The replicas have all that it had confirmed before then.
    pub replicated_at: Option<Instant>,
}

/// Ties a hold to the master that last confirmed it. What another master proves does not prolong it.
#[derive(Clone, Debug)]
pub(crate) struct Trust {
    pub proofs: SharedProofs,
    pub confirmation: Confirmation,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Confirmation {
    /// It is only an offer, which a new master would not count as a hold.
    None,
    /// The master's reply came then.
    At(Instant),
    /// Every replica acknowledged that very request.
    Replicated,
}

impl Proofs {
    pub fn has_replicated(&self, confirmed_at: Instant) -> bool {
        self.replicated_at > Some(confirmed_at)
    }
}

impl Trust {
    /// Until when the hold can be relied on, or `None` once that is for its whole lease.
    pub fn limit(&self) -> Option<Instant> {
        let proofs = *self.proofs.lock();
        let is_replicated = match self.confirmation {
            Confirmation::None => false,
            Confirmation::At(time) => proofs.has_replicated(time),
            Confirmation::Replicated => true,
        };
        (!is_replicated).then(|| valid_until(proofs.proved_at, TRUST))
    }
}
