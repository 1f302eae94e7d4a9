//! What an owner holds, so that it can enter again.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use super::{background::Engine, hold::Hold, lease::Lease};
use crate::{
    env::Mutex,
    store::Identity,
    values::{Error, ErrorKind, Loss, Result, Terms},
};

#[derive(Default)]
pub(crate) struct OwnedLeases(HashMap<Identity, OwnedLease>);

/// The lease that an owner has on one lock. It lasts while the owner has a guard for it, lost or not.
///
/// Its holds share it, so that a wait for a condition can carry it over to the next lease.
#[derive(Clone, Default)]
pub(crate) struct OwnedLease(Arc<Mutex<LeaseRef>>);

#[derive(Clone, Default)]
struct LeaseRef {
    engine: Weak<Engine>,
    lease: Weak<Lease>,
    /// A later run of the lease belongs to another task.
    run: u32,
}

impl OwnedLease {
    fn has_guard(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn move_to(self, hold: &mut Hold) {
        let engine = Arc::downgrade(&hold.engine);
        let lease = Arc::downgrade(&hold.lease);
        *self.0.lock() = LeaseRef { engine, lease, run: hold.run };
        hold.owned = Some(self);
    }
}

impl OwnedLeases {
    pub(super) fn record(&mut self, hold: &mut Hold) {
        // Pruning only when the map is about to grow keeps both the work and the size in proportion.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, owned| owned.has_guard());
            self.0.reserve(self.0.len());
        }
        self.0.entry(hold.identity().clone()).or_default().clone().move_to(hold);
    }

    pub(super) fn holds_any(&self) -> bool {
        let guarded = self.0.values().filter(|owned| owned.has_guard());
        let mut leases = guarded.filter_map(|owned| owned.0.lock().lease.upgrade());
        leases.any(|lease| !lease.background.has_forked() && lease.state.lock().is_live())
    }

    /// Its lease of this lock, if it has a guard for that, lost or not.
    pub(super) fn guarded(&self, identity: &Identity) -> Option<&OwnedLease> {
        self.0.get(identity).filter(|owned| owned.has_guard())
    }

    /// Adds a hold if the owner has this lock. The server has yet to hear of it.
    pub(super) fn reenter(&self, identity: &Identity, terms: &Terms) -> Result<Option<Hold>> {
        let Some(owned) = self.guarded(identity).map(|owned| owned.0.lock().clone()) else {
            return Ok(None);
        };
        let (Some(engine), Some(lease)) = (owned.engine.upgrade(), owned.lease.upgrade()) else {
            return Ok(None);
        };
        engine.check_process()?;
        let added = lease.change(|state, now| {
            // The owner has let go, and the lease may be another task's by now.
            if state.holds.is_empty() || state.run != owned.run {
                return Ok(None);
            }
            if !state.is_live() {
                let loss = state.holds.iter().find_map(|hold| hold.loss());
                return Err(lease.error(loss.unwrap_or(Loss::Expired)));
            }
            if !state.mode.covers(terms.mode) {
                let held = state.mode;
                let asked = terms.mode;
                let message =
                    format!("the owner holds {identity} as {held:?}, and asked for {asked:?}");
                return Err(Error::new(ErrorKind::WouldDeadlock, message));
            }
            let id = state.add_hold(terms, now);
            state.ask_min_hold(id, terms, now);
            Ok(Some(Hold::new(
                engine.clone(),
                lease.clone(),
                id,
                state.kind,
                terms.mode,
                owned.run,
            )))
        });
        added.value
    }
}
