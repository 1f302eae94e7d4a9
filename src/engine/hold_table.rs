//! The holds that share one lease, and what they need of it together.
//!
//! An owner may re-enter to any depth and drop its guards in any order, so no change may walk all
//! the holds. The slots form a binary tree, as in a heap, and each one with children keeps the sum of
//! its subtree. A lease with one hold, as nearly all are, has no such sums and allocates nothing.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::group::Group;
use crate::{
    env::Instant,
    store::valid_until,
    telemetry::Stopwatch,
    values::{Loss, Mode, Renewal, Terms},
};

#[derive(Default)]
pub(super) struct HoldTable {
    /// Each guard has a slot until it goes: a lost one stays, to say so.
    first: Option<HoldState>,
    tree: Option<Box<Tree>>,
}

#[derive(Default)]
struct Tree {
    /// The slots after the first.
    further: Vec<Option<HoldState>>,
    /// For each slot that has children.
    sums: Vec<Needs>,
    vacant: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HoldId {
    slot: u32,
    /// Tells apart the holds that have had this slot.
    serial: u32,
}

/// One hold's part of the state.
pub(super) struct HoldState {
    pub id: HoldId,
    pub mode: Mode,
    pub expiry: Expiry,
    pub stopwatch: Stopwatch,
    pub extras: Option<Box<HoldExtras>>,
}

/// What few holds have.
#[derive(Default)]
pub(super) struct HoldExtras {
    pub loss: Option<Loss>,
    /// When its maximum hold ends it.
    limit: Option<Instant>,
    /// Made when someone first waits for the loss.
    pub signal: Option<watch::Sender<bool>>,
    /// The multi-lock that it is a member of.
    pub group: Option<Arc<Group>>,
}

/// How long a hold needs its lease.
#[derive(Clone, Copy)]
pub(super) enum Expiry {
    /// It keeps a lease of this length renewed.
    Renewed(Duration),
    Fixed(Instant),
}

/// What some holds need together. Those that were lost need nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Needs {
    pub holds: u32,
    /// The longest lease that one of them keeps renewed.
    pub renewed_lease: Option<Duration>,
    /// The latest end of a fixed lease.
    pub fixed_end: Option<Instant>,
    /// The first to reach its maximum hold.
    pub limit: Option<Limit>,
    pub mode: Option<Mode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub at: Instant,
    pub hold: HoldId,
}

impl HoldState {
    /// Puts it on new terms, which count from now.
    pub fn set_terms(&mut self, terms: &Terms, now: Instant) {
        self.expiry = Expiry::of(terms, now);
        let limit = terms.max_hold.map(|span| now + span);
        if limit != self.limit() {
            self.extras().limit = limit;
        }
    }

    pub fn extras(&mut self) -> &mut HoldExtras {
        self.extras.get_or_insert_default()
    }

    pub fn loss(&self) -> Option<Loss> {
        self.extras.as_ref()?.loss
    }

    pub fn limit(&self) -> Option<Instant> {
        self.extras.as_ref()?.limit
    }

    /// The server has confirmed that the lease lasts until then.
    pub fn extend(&mut self, until: Instant) {
        if let Expiry::Fixed(end) = &mut self.expiry {
            *end = until.max(*end);
        }
    }

    fn needs(&self) -> Needs {
        if self.loss().is_some() {
            return Needs::default();
        }
        let limit = self.limit().map(|at| Limit { at, hold: self.id });
        let needs = Needs { holds: 1, limit, mode: Some(self.mode), ..Needs::default() };
        match self.expiry {
            Expiry::Renewed(lease) => Needs { renewed_lease: Some(lease), ..needs },
            Expiry::Fixed(end) => Needs { fixed_end: Some(end), ..needs },
        }
    }
}

impl Expiry {
    fn of(terms: &Terms, now: Instant) -> Self {
        match terms.renewal {
            Renewal::Automatic => Self::Renewed(terms.lease),
            Renewal::Manual => Self::Fixed(valid_until(now, terms.lease)),
        }
    }
}

impl Needs {
    fn and(self, other: Self) -> Self {
        let modes = self.mode.into_iter().chain(other.mode);
        Self {
            holds: self.holds + other.holds,
            renewed_lease: self.renewed_lease.max(other.renewed_lease),
            fixed_end: self.fixed_end.max(other.fixed_end),
            limit: self.limit.into_iter().chain(other.limit).min(),
            mode: modes.reduce(|most, mode| if most.covers(mode) { most } else { mode }),
        }
    }
}

impl HoldTable {
    pub fn needs(&self) -> Needs {
        self.subtree_needs(0)
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.tree.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &HoldState> {
        let further = self.tree.iter().flat_map(|tree| &tree.further);
        self.first.iter().chain(further.flatten())
    }

    pub fn get(&self, id: HoldId) -> Option<&HoldState> {
        self.slot(id.slot as usize).filter(|hold| hold.id == id)
    }

    /// `serial` must differ from those of the holds before it.
    #[inline]
    pub fn add(&mut self, serial: u32, terms: &Terms, now: Instant) -> HoldId {
        let id = HoldId { slot: self.vacant_slot(), serial };
        let hold = HoldState {
            id,
            mode: terms.mode,
            expiry: Expiry::of(terms, now),
            stopwatch: Stopwatch::start(now),
            extras: terms.max_hold.map(|span| {
                Box::new(HoldExtras { limit: Some(now + span), ..HoldExtras::default() })
            }),
        };
        if let Some(slot) = self.slot_mut(id.slot as usize) {
            *slot = Some(hold);
        }
        self.sum_up_from(id.slot as usize);
        id
    }

    pub fn update<T>(&mut self, id: HoldId, action: impl FnOnce(&mut HoldState) -> T) -> Option<T> {
        let hold = self.slot_mut(id.slot as usize)?.as_mut().filter(|hold| hold.id == id)?;
        let outcome = action(hold);
        self.sum_up_from(id.slot as usize);
        Some(outcome)
    }

    #[inline]
    pub fn remove(&mut self, id: HoldId) -> Option<HoldState> {
        let hold = self.slot_mut(id.slot as usize)?.take_if(|hold| hold.id == id)?;
        match &mut self.tree {
            Some(tree) if tree.vacant.len() < tree.further.len() => {
                tree.vacant.push(id.slot);
                self.sum_up_from(id.slot as usize);
            }
            _ => self.tree = None,
        }
        Some(hold)
    }

    fn slot(&self, slot: usize) -> Option<&HoldState> {
        match slot.checked_sub(1) {
            None => self.first.as_ref(),
            Some(index) => self.tree.as_ref()?.further.get(index)?.as_ref(),
        }
    }

    fn slot_mut(&mut self, slot: usize) -> Option<&mut Option<HoldState>> {
        match slot.checked_sub(1) {
            None => Some(&mut self.first),
            Some(index) => self.tree.as_mut()?.further.get_mut(index),
        }
    }

    fn vacant_slot(&mut self) -> u32 {
        if self.is_empty() {
            return 0;
        }
        let Tree { further, vacant, .. } = &mut **self.tree.get_or_insert_default();
        vacant.pop().unwrap_or_else(|| {
            further.push(None);
            further.len() as u32
        })
    }

    fn own_needs(&self, slot: usize) -> Needs {
        self.slot(slot).map(HoldState::needs).unwrap_or_default()
    }

    fn subtree_needs(&self, slot: usize) -> Needs {
        let sum = self.tree.as_ref().and_then(|tree| tree.sums.get(slot));
        sum.copied().unwrap_or_else(|| self.own_needs(slot))
    }

    /// Brings the sums up to date, from a slot that has changed to the root.
    #[inline]
    fn sum_up_from(&mut self, changed: usize) {
        if let Some(tree) = &self.tree {
            self.sum_up_parents(changed, tree.further.len().div_ceil(2));
        }
    }

    fn sum_up_parents(&mut self, changed: usize, parents: usize) {
        let path = std::iter::successors(Some(changed), |slot| Some(slot.checked_sub(1)? / 2));
        for slot in path.filter(|slot| *slot < parents) {
            let children = self.subtree_needs(2 * slot + 1).and(self.subtree_needs(2 * slot + 2));
            let sum = self.own_needs(slot).and(children);
            let sums = &mut self.tree.get_or_insert_default().sums;
            sums.resize(parents, Needs::default());
            sums[slot] = sum;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env;

    #[test]
    fn the_sums_equal_a_walk_over_every_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut table = HoldTable::default();
        let mut ids = Vec::new();
        for step in 0..20_000 {
            let span = Duration::from_millis(random.u64(100..1000));
            let is_growing = step / 500 % 2 == 0;
            if ids.is_empty() || random.u8(..10) < if is_growing { 6 } else { 2 } {
                let terms = Terms {
                    mode: Mode::Permits(random.u32(1..50)),
                    renewal: if random.bool() { Renewal::Automatic } else { Renewal::Manual },
                    max_hold: Some(span).filter(|_| random.bool()),
                    ..Terms::usual(span)
                };
                ids.push(table.add(step, &terms, env::now()));
            } else if random.u8(..4) == 0 {
                let id = ids[random.usize(..ids.len())];
                table.update(id, |hold| hold.extras().loss = Some(Loss::MaxHold)).unwrap();
            } else {
                let id = ids.swap_remove(random.usize(..ids.len()));
                assert!(table.remove(id).is_some() && table.remove(id).is_none());
            }
            let walked = table.iter().map(HoldState::needs).fold(Needs::default(), Needs::and);
            assert_eq!(table.needs(), walked);
            assert_eq!(table.is_empty(), ids.is_empty());
        }
    }
}
