//! Turns events into holds, each with the time for which it was valid.

use std::collections::{BTreeMap, HashMap};

use crate::{
    clock::Time,
    history::{Entry, Event, Grant, HoldId, Mode},
};

#[derive(Clone, Copy, Debug)]
pub struct Hold<'a> {
    pub grant: &'a Grant,
    /// When its last promise ran out or its worker gave it up, whichever came first. The hold of a killed or
    /// frozen worker therefore counts for as long as its guard had promised.
    pub end: Time,
}

impl Hold<'_> {
    /// False for a grant that had lapsed by the time that its worker saw it.
    pub fn was_valid(&self) -> bool {
        self.grant.at < self.end
    }

    pub fn conflicts_with(&self, other: &Self, permits: u32) -> bool {
        self.grant.owner != other.grant.owner
            && match (self.grant.mode, other.grant.mode) {
                (Mode::Shared, Mode::Shared) => false,
                (Mode::Permits(mine), Mode::Permits(theirs)) => mine + theirs > permits,
                _ => true,
            }
    }
}

pub struct Holds<'a> {
    /// Each name's holds, in order of grant.
    names: BTreeMap<&'a str, Vec<Hold<'a>>>,
    /// For a `MultiLock`, its first member.
    ids: HashMap<HoldId, Hold<'a>>,
}

impl<'a> Holds<'a> {
    pub fn collect(events: &'a [Event]) -> Self {
        let mut ids = HashMap::new();
        for event in events {
            match *event {
                Event::Granted(ref grant) => {
                    ids.entry(grant.id).or_insert(Hold { grant, end: grant.until });
                }
                Event::Renewed { id, until } => {
                    ids.entry(id).and_modify(|hold| hold.end = hold.end.max(until));
                }
                Event::Ended { id, at } => {
                    ids.entry(id).and_modify(|hold| hold.end = hold.end.min(at));
                }
                _ => {}
            }
        }
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for event in events {
            if let Event::Granted(grant) = event {
                names
                    .entry(grant.name.as_str())
                    .or_default()
                    .push(Hold { grant, end: ids[&grant.id].end });
            }
        }
        names.values_mut().for_each(|holds| holds.sort_by_key(|hold| hold.grant.at));
        Self { names, ids }
    }

    pub fn get(&self, id: HoldId) -> Option<&Hold<'a>> {
        self.ids.get(&id)
    }

    pub fn outermost(&self) -> impl Iterator<Item = &Hold<'a>> {
        self.ids
            .values()
            .filter(|hold| !matches!(hold.grant.entry, Entry::Nested | Entry::Reserved))
    }

    pub fn by_name(&self) -> impl Iterator<Item = &[Hold<'a>]> {
        self.names.values().map(Vec::as_slice)
    }

    pub fn of_name(&self, name: &str) -> &[Hold<'a>] {
        self.names.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether another owner was given the same token for the same name.
    pub fn has_twin(&self, id: HoldId) -> bool {
        self.get(id).is_some_and(|&Hold { grant, .. }| {
            let twin =
                |other: &Hold| other.grant.token == grant.token && other.grant.owner != grant.owner;
            self.of_name(&grant.name).iter().any(twin)
        })
    }
}
