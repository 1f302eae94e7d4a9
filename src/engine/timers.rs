//! The leases of a client, each under the time at which it next needs attention.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::FixedState;

use crate::env::Instant;

/// How many timers may wait to be put in order.
const MOST_UNSORTED: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId(pub u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Timer {
    pub due: Instant,
    pub id: EntryId,
}

/// Most leases end before anyone looks at the timers, so those are put in order only then.
pub(super) struct Timers<T> {
    sorted: BTreeMap<Timer, T>,
    unsorted: HashMap<Timer, T, FixedState>,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { sorted: BTreeMap::new(), unsorted: HashMap::default() }
    }
}

impl<T> Timers<T> {
    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty() && self.unsorted.is_empty()
    }

    pub fn insert(&mut self, timer: Timer, lease: T) {
        if self.unsorted.len() >= MOST_UNSORTED {
            self.in_order();
        }
        self.unsorted.insert(timer, lease);
    }

    pub fn remove(&mut self, timer: Timer) -> Option<T> {
        self.unsorted.remove(&timer).or_else(|| self.sorted.remove(&timer))
    }

    pub fn in_order(&mut self) -> &BTreeMap<Timer, T> {
        self.sorted.extend(self.unsorted.drain());
        &self.sorted
    }
}
