//! A map whose keys are serial numbers, and so arrive nearly in order.

use std::{collections::VecDeque, ops::RangeInclusive};

/// It takes half the room of a hash table or a B-tree, and gives back the room of a burst.
pub(crate) struct SerialMap<T> {
    /// In order. Those that were removed stay until they are first, or half of all.
    entries: VecDeque<Entry<T>>,
    len: usize,
}

struct Entry<T> {
    serial: u64,
    value: Option<T>,
}

impl<T> Default for SerialMap<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), len: 0 }
    }
}

impl<T> SerialMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn range(&self, serials: &RangeInclusive<u64>) -> impl Iterator<Item = &T> {
        let start = self.entries.partition_point(|it| it.serial < *serials.start());
        let entries = self.entries.range(start..).take_while(|it| serials.contains(&it.serial));
        entries.filter_map(|entry| entry.value.as_ref())
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().filter_map(|entry| entry.value.as_ref())
    }

    /// `serial` must be new to it.
    #[inline]
    pub fn insert(&mut self, serial: u64, value: T) {
        let entry = Entry { serial, value: Some(value) };
        match self.entries.back() {
            Some(last) if last.serial > serial => {
                self.entries.insert(self.entries.partition_point(|it| it.serial < serial), entry);
            }
            _ => self.entries.push_back(entry),
        }
        self.len += 1;
    }

    pub fn get(&self, serial: u64) -> Option<&T> {
        self.entries[self.position(serial)?].value.as_ref()
    }

    pub fn get_mut(&mut self, serial: u64) -> Option<&mut T> {
        let position = self.position(serial)?;
        self.entries[position].value.as_mut()
    }

    pub fn remove(&mut self, serial: u64) -> Option<T> {
        let position = self.position(serial)?;
        let value = self.entries[position].value.take()?;
        self.note_removal();
        Some(value)
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<T> {
        let value = self.entries.pop_front()?.value?;
        self.note_removal();
        Some(value)
    }

    fn position(&self, serial: u64) -> Option<usize> {
        // Most leave in the order in which they came.
        if self.entries.front()?.serial == serial {
            return Some(0);
        }
        self.entries.binary_search_by_key(&serial, |entry| entry.serial).ok()
    }

    fn note_removal(&mut self) {
        const SMALL: usize = 64;
        self.len -= 1;
        while self.entries.front().is_some_and(|first| first.value.is_none()) {
            self.entries.pop_front();
        }
        if self.len < self.entries.len() / 2 {
            self.entries.retain(|entry| entry.value.is_some());
        }
        let room = 2 * self.entries.len().max(SMALL);
        if self.entries.capacity() > 2 * room {
            self.entries.shrink_to(room);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_does_what_a_b_tree_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut serials = Vec::from_iter(0..5000);
        serials.chunks_mut(7).for_each(|near| random.shuffle(near));
        let (mut map, mut tree) = (SerialMap::default(), BTreeMap::new());
        for serial in serials {
            map.insert(serial, serial);
            tree.insert(serial, serial);
            let other = serial.saturating_sub(random.u64(..20));
            match random.u8(..8) {
                0 => assert_eq!(map.pop_first(), tree.pop_first().map(|(_, value)| value)),
                1 => assert_eq!(map.get(other), tree.get(&other)),
                2 => {
                    let serials = other..=other + 5;
                    assert!(map.range(&serials).eq(tree.range(serials.clone()).map(|it| it.1)));
                }
                _ => assert_eq!(map.remove(other), tree.remove(&other)),
            }
            assert!(map.len() == tree.len() && map.values().eq(tree.values()));
        }
    }

    #[test]
    fn the_room_of_a_burst_is_given_back_however_it_leaves() {
        for leave in [SerialMap::remove, |map: &mut SerialMap<()>, _| map.pop_first()] {
            let mut map = SerialMap::default();
            (1..=10_000).for_each(|serial| map.insert(serial, ()));
            assert!((2..=10_000).all(|serial| leave(&mut map, serial).is_some()));
            assert!(map.entries.capacity() < 300);
        }
    }
}
