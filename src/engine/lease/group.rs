//! The holds of one multi-lock, which are lost together.
//!
//! Without one of its members the guard protects nothing, so the others must not stay renewed.

use std::sync::{Arc, OnceLock, Weak};

use super::{Hold, Lease, hold_table::HoldId};
use crate::values::{
    error::{Error, Result},
    loss::Loss,
};

pub(in crate::engine) struct Group {
    members: Vec<GroupMember>,
    /// The error of the member that was lost first, which all of them then report.
    pub(super) cause: OnceLock<Error>,
}

struct GroupMember {
    lease: Weak<Lease>,
    hold: HoldId,
}

impl Group {
    /// Ties the holds together. It fails if one of them is lost already.
    pub fn tie(holds: &[Hold]) -> Result<()> {
        let member =
            |hold: &Hold| GroupMember { lease: Arc::downgrade(&hold.lease), hold: hold.id };
        let members = holds.iter().map(member).collect();
        let group = Arc::new(Self { members, cause: OnceLock::new() });
        for hold in holds {
            hold.lease.state.lock().holds.update(hold.id, |it| it.group = Some(group.clone()));
            hold.check()?;
        }
        Ok(())
    }

    /// A member on `lease` has been lost. The caller must hold no lease's mutex.
    pub(super) fn lose(&self, lease: &Lease, loss: Loss) {
        if self.cause.set(lease.error(loss)).is_err() {
            return;
        }
        for member in &self.members {
            if let Some(lease) = member.lease.upgrade() {
                lease.change(|state, now| state.lose_one(member.hold, loss, now));
            }
        }
    }
}
