//! What an owner holds, so that it can enter again.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use super::{Hold, Runtime, lease::Lease};
use crate::{
    backend::Identity,
    error::{Error, ErrorKind, Result},
    options::Terms,
};

#[derive(Default)]
pub(crate) struct Tenures(HashMap<Identity, Tenure>);

/// One owner's time on a lease. It lasts while the owner has a guard for it, lost or not.
struct Tenure {
    runtime: Weak<Runtime>,
    lease: Weak<Lease>,
    /// A later run of the lease belongs to another task.
    run: u32,
}

impl Tenures {
    pub(super) fn record(&mut self, hold: &Hold) {
        // Pruning only when the map is about to grow keeps both the work and the size in proportion.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, tenure| tenure.lease.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let (runtime, lease) = (Arc::downgrade(&hold.runtime), Arc::downgrade(&hold.lease));
        self.0.insert(hold.identity().clone(), Tenure { runtime, lease, run: hold.run });
    }

    /// Adds a hold if the owner has this lock. The server has yet to hear of it.
    pub(super) fn reenter(&self, identity: &Identity, terms: &Terms) -> Result<Option<Hold>> {
        let Some(tenure) = self.0.get(identity) else { return Ok(None) };
        let (Some(runtime), Some(lease)) = (tenure.runtime.upgrade(), tenure.lease.upgrade())
        else {
            return Ok(None);
        };
        let share = lease.change(|state, now| {
            let Some(any) = state.shares.first().filter(|_| state.run == tenure.run) else {
                return Ok(None);
            };
            if let (None, Some(loss)) = (state.live().next(), any.loss) {
                return Err(lease.error(loss));
            }
            if !state.mode.covers(terms.mode) {
                let (held, asked) = (state.mode, terms.mode);
                let message =
                    format!("the owner holds {identity} as {held:?}, and asked for {asked:?}");
                return Err(Error::new(ErrorKind::WouldDeadlock, message));
            }
            state.sync.revision += 1;
            terms.min_hold.inspect(|span| state.keep_for(*span, now));
            Ok(Some(state.add_share(terms, now)))
        });
        Ok(share.value?.map(|share| Hold::new(runtime, lease, share, terms.mode, tenure.run)))
    }
}
