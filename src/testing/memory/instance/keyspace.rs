//! The stored keys.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{failure::Result, resp::Bytes};

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

/// Every key and its value. A clone shares the values until one of the two changes them.
///
/// An expired key stays until something touches it, so [`remove_expired`](Self::remove_expired)
/// before comparing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keyspace {
    /// By key.
    pub entries: BTreeMap<Bytes, Entry>,
    /// The `maxmemory-policy`, if there is a `maxmemory`.
    pub eviction_policy: Option<&'static str>,
}

/// What one key holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Never an empty collection.
    pub value: Arc<Value>,
    /// The last millisecond of its life, since 1970.
    pub expires: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "these are Redis's own types")]
pub enum Value {
    String(Bytes),
    Hash(Hash),
    List(List),
    Set(Set),
    SortedSet(SortedSet),
}

pub(super) type Hash = BTreeMap<Bytes, Bytes>;
pub(super) type List = VecDeque<Bytes>;
pub(super) type Set = BTreeSet<Bytes>;
pub(super) type SortedSet = BTreeMap<Bytes, Score>;

/// The bits of a member's score, which unlike a float can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Score(u64);

impl Score {
    pub(super) fn new(score: f64) -> Self {
        Self(score.to_bits())
    }

    /// The score.
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl Entry {
    pub(super) fn is_live(&self, now_millis: i64) -> bool {
        self.expires.is_none_or(|expires| now_millis <= expires)
    }
}

impl Keyspace {
    /// Removes the keys whose time has passed.
    pub fn remove_expired(&mut self, now_millis: i64) {
        self.entries.retain(|_, entry| entry.is_live(now_millis));
    }

    /// Evicts those keys that the policy permits and that are chosen, as a full server does. Gives
    /// their number.
    pub fn evict(&mut self, mut is_chosen: impl FnMut(&[u8]) -> bool) -> usize {
        let policy = self.eviction_policy.unwrap_or_default();
        let is_evictable = |entry: &Entry| {
            policy.starts_with("allkeys")
                || (policy.starts_with("volatile") && entry.expires.is_some())
        };
        let before = self.entries.len();
        self.entries.retain(|key, entry| !(is_evictable(entry) && is_chosen(key)));
        before - self.entries.len()
    }

    pub(super) fn remove_if_expired(&mut self, key: &[u8], now_millis: i64) {
        if self.entries.get(key).is_some_and(|entry| !entry.is_live(now_millis)) {
            self.entries.remove(key);
        }
    }

    pub(super) fn string(&self, key: &[u8]) -> Result<Option<&Bytes>> {
        match self.entries.get(key).map(|entry| &*entry.value) {
            None => Ok(None),
            Some(Value::String(bytes)) => Ok(Some(bytes)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    /// A missing key reads as an empty collection.
    pub(super) fn read<T: Collection>(&self, key: &[u8]) -> Result<&T> {
        let Some(entry) = self.entries.get(key) else { return Ok(T::empty()) };
        T::of(&entry.value).ok_or_else(|| WRONG_TYPE.into())
    }

    /// Creates the key if it is missing, and removes it if `change` leaves it empty.
    pub(super) fn edit<T: Collection, R>(
        &mut self,
        key: &Bytes,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        let new = || Entry { value: Arc::new(T::new_value()), expires: None };
        let entry = self.entries.entry(key.clone()).or_insert_with(new);
        let collection = T::of_mut(Arc::make_mut(&mut entry.value)).ok_or(WRONG_TYPE)?;
        let outcome = change(collection);
        if collection.has_nothing() {
            self.entries.remove(key);
        }
        Ok(outcome)
    }
}

pub(super) trait Collection: 'static {
    fn empty() -> &'static Self;
    fn new_value() -> Value;
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
    fn has_nothing(&self) -> bool;
}

macro_rules! collections {
    ($($kind:ident)*) => {$(
        impl Collection for $kind {
            fn empty() -> &'static Self {
                static EMPTY: $kind = $kind::new();
                &EMPTY
            }
            fn new_value() -> Value {
                Value::$kind(Self::new())
            }
            fn of(value: &Value) -> Option<&Self> {
                if let Value::$kind(inner) = value { Some(inner) } else { None }
            }
            fn of_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$kind(inner) = value { Some(inner) } else { None }
            }
            fn has_nothing(&self) -> bool {
                self.is_empty()
            }
        }
    )*};
}
collections!(Hash List Set SortedSet);
