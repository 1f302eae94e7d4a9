//! Counting the holders inside a critical section.

use std::sync::Arc;

use parking_lot::Mutex;

/// How many holders are inside, and the most there have been. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Occupancy(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    inside: u32,
    peak: u32,
    entries: usize,
}

/// A holder's stay, which ends on drop. Drop it before the lock's guard.
#[derive(Debug)]
#[must_use]
pub struct Inside {
    room: Occupancy,
    weight: u32,
}

impl Occupancy {
    /// Counts one holder in.
    pub fn enter(&self) -> Inside {
        self.enter_many(1)
    }

    /// Counts in a holder of several permits.
    pub fn enter_many(&self, weight: u32) -> Inside {
        let mut counts = self.0.lock();
        counts.inside += weight;
        counts.peak = counts.peak.max(counts.inside);
        counts.entries += 1;
        Inside { room: self.clone(), weight }
    }

    /// How many are inside now.
    pub fn inside(&self) -> u32 {
        self.0.lock().inside
    }

    /// The most that were ever inside at once.
    pub fn peak(&self) -> u32 {
        self.0.lock().peak
    }

    /// How many stays have begun.
    pub fn entries(&self) -> usize {
        self.0.lock().entries
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.room.0.lock().inside -= self.weight;
    }
}
