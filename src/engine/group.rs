//! The holds of one multi-lock, which are lost together.
//!
//! Without one of its members the guard protects nothing, so the others must not stay renewed.

use std::sync::{Arc, OnceLock};

use super::{hold::Hold, lease::Lease};
use crate::values::{Error, Loss, Result};

pub(super) struct Group {
    /// A closure, since the leases by their type would make the proof that a guard is `Send` too deep
    /// for users' crates.
    lose_members: Box<dyn Fn(Loss) + Send + Sync>,
    /// The error of the member that was lost first, which all of them then report.
    pub(super) cause: OnceLock<Error>,
}

impl Group {
    /// Ties the holds together. It fails if one of them is lost already.
    pub fn tie(holds: &[Hold]) -> Result<()> {
        let members: Vec<_> =
            holds.iter().map(|hold| (Arc::downgrade(&hold.lease), hold.id)).collect();
        let lose_members = Box::new(move |loss| {
            for (lease, hold) in &members {
                if let Some(lease) = lease.upgrade() {
                    lease.change(|state, now| state.lose_one(*hold, loss, now));
                }
            }
        });
        let group = Arc::new(Self { lose_members, cause: OnceLock::new() });
        for hold in holds {
            hold.lease
                .state
                .lock()
                .holds
                .update(hold.id, |it| it.extras().group = Some(group.clone()));
            // Checked after the tie, since a loss from before it has told no other member.
            hold.check()?;
        }
        Ok(())
    }

    /// A member on `lease` has been lost. The caller must hold no lease's mutex.
    pub(super) fn lose(&self, lease: &Lease, loss: Loss) {
        // Losing the others calls this again for each, so only the first loss goes on.
        if self.cause.set(lease.error(loss)).is_ok() {
            (self.lose_members)(loss);
        }
    }
}
