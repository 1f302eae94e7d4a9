//! The keys behind a name.

use arcstr::{ArcStr, Substr};
use percent_encoding::percent_decode_str;

use crate::store::unchecked_name;

const QUEUE: &str = ":queue";
/// What follows a record's key in that of its job's mark.
pub(crate) const ONCE: &str = ":once";

/// The channel that scripts publish a client's messages on.
pub(super) fn inbox_channel(prefix: &str, client: &str) -> String {
    format!("{prefix}:inbox:{client}")
}

/// The `SCAN` pattern that matches only `text`.
fn literal(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

/// A record, and a second key in the same cluster slot whose name contains the record's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Keys {
    second: ArcStr,
    /// How many bytes of the second key come before the record's, and how many after.
    before: u32,
    after: u32,
}

impl Keys {
    /// `<prefix>:{<name>}` and `<prefix>:{<name>}:queue`.
    ///
    /// Braces in the name are escaped, so that they cannot end the slot's tag early. So is the
    /// escape character, which keeps distinct names distinct.
    pub fn new(prefix: &str, name: &str) -> Self {
        let escaped;
        let mut name = name;
        if name.bytes().any(|byte| matches!(byte, b'%' | b'{' | b'}')) {
            escaped = name.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
            name = &escaped;
        }
        let key = [prefix, ":{", name, "}", QUEUE].concat();
        Self { second: key.into(), before: 0, after: QUEUE.len() as u32 }
    }

    /// `record` and its queue.
    pub fn with_queue(record: &str) -> Self {
        Self::pair("", record, QUEUE)
    }

    /// The keys of the lock that has `key` as its record or as its queue.
    pub fn of_lock_with(key: &str) -> Self {
        Self::with_queue(key.strip_suffix(QUEUE).filter(|it| it.ends_with('}')).unwrap_or(key))
    }

    /// One key, which serves as both.
    pub fn single(key: &str) -> Self {
        Self::pair("", key, "")
    }

    /// `record` and `<before><record><after>`.
    pub fn pair(before: &str, record: &str, after: &str) -> Self {
        let length = |text: &str| u32::try_from(text.len()).unwrap_or(u32::MAX);
        let second = [before, record, after].concat().into();
        Self { second, before: length(before), after: length(after) }
    }

    /// The one key `<record><suffix>`.
    pub fn suffixed(&self, suffix: &str) -> Self {
        Self::single(&[self.record(), suffix].concat())
    }

    pub fn has_queue(&self) -> bool {
        self.after > 0 && self.second.ends_with(QUEUE)
    }

    /// The name whose record is `key`, if [`new`](Self::new) could have made that key.
    pub fn name_in(prefix: &str, key: &str) -> Option<String> {
        let escaped = key.strip_prefix(prefix)?.strip_prefix(":{")?.strip_suffix('}')?;
        let name = percent_decode_str(escaped).decode_utf8().ok()?;
        (!name.is_empty() && Self::new(prefix, &name).record() == key).then(|| name.into_owned())
    }

    /// A key for the user's own data, in the slot of the records of `name`.
    pub fn tagged(name: &str, suffix: &str) -> String {
        format!("{}:{suffix}", Self::new("", name).record().trim_start_matches(':'))
    }

    /// Whether a synchronizer under `prefix` could use this key.
    pub fn is_reserved(prefix: &str, key: &[u8]) -> bool {
        let rest = key.strip_prefix(prefix.as_bytes());
        rest.is_some_and(|rest| {
            rest.starts_with(b":{") || rest == b":roster" || rest.starts_with(b":master")
        })
    }

    /// A `SCAN` pattern for the keys of the names that begin with `start`.
    pub fn pattern(prefix: &str, start: &str) -> String {
        literal(Self::new(prefix, start).record().trim_end_matches('}')) + "*}*"
    }

    /// A `SCAN` pattern for the keys of this name under any prefix.
    pub fn pattern_of_prefixes(name: &str) -> String {
        format!("*{}*", literal(Self::new("", name).record()))
    }

    pub fn record(&self) -> &str {
        let end = self.second.len() - self.after as usize;
        self.second.get(self.before as usize..end).unwrap_or_default()
    }

    /// `name`, which shares the key's memory if the record is that or has it as its tag.
    pub fn share(&self, name: &str) -> Substr {
        let record = self.record();
        let untagged = record.strip_suffix('}').filter(|_| record != name).unwrap_or(record);
        match untagged.strip_suffix(name).filter(|_| u32::try_from(self.second.len()).is_ok()) {
            Some(start) => self.second.substr_from(&untagged[start.len()..]),
            None => unchecked_name(name),
        }
    }

    pub fn second(&self) -> &str {
        &self.second
    }
}
