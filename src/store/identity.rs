//! What makes two handles the same synchronizer.

use std::hash::{Hash, Hasher};

use arcstr::{ArcStr, Substr};

/// Its order is the one in which a multi-lock takes members.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{name:?} on {place}")]
pub(crate) struct Identity {
    /// Mostly a part of its key, so that the two take one allocation.
    pub name: Substr,
    /// The server or servers, and the namespace there, in words. Every release must spell it alike, or
    /// their multi-locks could deadlock each other.
    pub place: ArcStr,
}

/// A name that has yet to be checked. One of 4 GiB would make `Substr` panic, and is cut to that.
pub(crate) fn unchecked_name(name: &str) -> Substr {
    let most = name.len().min(u32::MAX as usize);
    (0..=most).rev().find_map(|end| name.get(..end)).unwrap_or_default().into()
}

/// Nearly all of a client's locks are in one place, so hashing that would be wasted.
impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
