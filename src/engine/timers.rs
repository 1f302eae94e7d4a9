//! The leases of a client, each under the time at which it next needs attention.
//!
//! Most leases end before their timers are due, so the timers are never put in order. Only blocks of them
//! are, by a time that is not after their first timer, and that is made exact when someone looks.

use std::{collections::BTreeSet, ops::Range};

use slab::Slab;

use crate::env::Instant;

const BLOCK: usize = 32;
/// Room for more timers than this is given back, as a walk over the leases visits all of it.
const KEPT: usize = 4096;

#[derive(Clone, Copy, Default)]
pub(super) struct TimerId(u32);

struct Timer<T> {
    due: Instant,
    lease: T,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    earliest: Instant,
    index: usize,
}

pub(super) struct Timers<T> {
    timers: Slab<Timer<T>>,
    /// For each block, the time under which it is in `order`.
    earliest: Vec<Option<Instant>>,
    order: BTreeSet<Block>,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { timers: Slab::new(), earliest: Vec::new(), order: BTreeSet::new() }
    }
}

fn slots_of(block: usize) -> Range<usize> {
    block * BLOCK..(block + 1) * BLOCK
}

impl<T> Timers<T> {
    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub fn leases(&self) -> impl Iterator<Item = &T> {
        self.timers.iter().map(|(_, timer)| &timer.lease)
    }

    pub fn insert(&mut self, due: Instant, lease: T) -> TimerId {
        let slot = self.timers.insert(Timer { due, lease });
        let index = slot / BLOCK;
        if index == self.earliest.len() {
            self.earliest.push(None);
        }
        if self.earliest[index].is_none_or(|earliest| due < earliest) {
            self.place(index, Some(due));
        }
        TimerId(slot as u32)
    }

    pub fn remove(&mut self, id: TimerId) -> Option<T> {
        let timer = self.timers.try_remove(id.0 as usize)?;
        if self.timers.is_empty() && self.timers.capacity() > KEPT {
            *self = Self::default();
        }
        Some(timer.lease)
    }

    /// When the first timer is due.
    pub fn first(&mut self) -> Option<Instant> {
        loop {
            let Block { earliest, index } = *self.order.first()?;
            let exact = self.in_block(index).map(|timer| timer.due).min();
            if exact == Some(earliest) {
                return exact;
            }
            self.place(index, exact);
        }
    }

    /// The leases that are due at `now`, roughly from the earliest on.
    pub fn due(&self, now: Instant) -> impl Iterator<Item = &T> {
        let blocks = self.order.iter().take_while(move |block| block.earliest <= now);
        let timers = blocks.flat_map(|block| self.in_block(block.index));
        timers.filter(move |timer| timer.due <= now).map(|timer| &timer.lease)
    }

    fn in_block(&self, index: usize) -> impl Iterator<Item = &Timer<T>> {
        slots_of(index).filter_map(|slot| self.timers.get(slot))
    }

    fn place(&mut self, index: usize, earliest: Option<Instant>) {
        if let Some(earliest) = std::mem::replace(&mut self.earliest[index], earliest) {
            self.order.remove(&Block { earliest, index });
        }
        self.order.extend(earliest.map(|earliest| Block { earliest, index }));
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::Duration};

    use super::*;
    use crate::env;

    #[test]
    fn they_give_what_a_walk_over_every_timer_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let start = env::now();
        let mut timers = Timers::default();
        let mut all = BTreeMap::new();
        for step in 0..20_000 {
            let time = start + Duration::from_millis(random.u64(..1000));
            let is_growing = step / 1000 % 2 == 0;
            let picked = all.keys().nth(random.usize(..=all.len())).copied();
            match picked.filter(|_| random.u8(..10) < if is_growing { 3 } else { 9 }) {
                None => drop(all.insert(step, (timers.insert(time, step), time))),
                Some(lease) => {
                    let (id, _) = all.remove(&lease).unwrap();
                    assert_eq!(timers.remove(id), Some(lease));
                }
            }
            if random.u8(..20) == 0 {
                let due = all.iter().filter(|(_, (_, due))| *due <= time).map(|(lease, _)| lease);
                assert_eq!(BTreeSet::from_iter(timers.due(time)), due.collect());
                assert_eq!(timers.first(), all.values().map(|(_, due)| *due).min());
            }
        }
    }
}
