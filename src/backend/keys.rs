//! The keys behind a name.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

const QUEUE: &str = ":queue";

/// `<prefix>:{<name>}` and `<prefix>:{<name>}:queue`, which the braces keep in one cluster slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Keys {
    /// The longer key, of which the other is the start.
    queue: Arc<str>,
}

impl Keys {
    /// Braces in the name are escaped, so that they cannot end the slot's tag early. So is the
    /// escape character, which keeps distinct names distinct.
    pub fn new(prefix: &str, name: &str) -> Self {
        let mut key = String::with_capacity(prefix.len() + name.len() + 16);
        key.push_str(prefix);
        key.push_str(":{");
        for character in name.chars() {
            match character {
                '%' => key.push_str("%25"),
                '{' => key.push_str("%7B"),
                '}' => key.push_str("%7D"),
                other => key.push(other),
            }
        }
        key.push('}');
        key.push_str(QUEUE);
        Self { queue: key.into() }
    }

    /// The keys whose record is exactly `record`.
    pub fn around(record: &str) -> Self {
        Self { queue: format!("{record}{QUEUE}").into() }
    }

    /// The name whose record is `key`, if [`new`](Self::new) could have made that key.
    pub fn name_in(prefix: &str, key: &str) -> Option<String> {
        let escaped = key.strip_prefix(prefix)?.strip_prefix(":{")?.strip_suffix('}')?;
        let name = percent_decode_str(escaped).decode_utf8().ok()?;
        (!name.is_empty() && Self::new(prefix, &name).record() == key).then(|| name.into_owned())
    }

    /// A `SCAN` pattern for the records of the names that begin with `start`.
    pub fn pattern(prefix: &str, start: &str) -> String {
        let mut pattern = String::new();
        for character in Self::new(prefix, start).record().trim_end_matches('}').chars() {
            if matches!(character, '*' | '?' | '[' | ']' | '\\') {
                pattern.push('\\');
            }
            pattern.push(character);
        }
        pattern + "*}"
    }

    pub fn record(&self) -> &str {
        &self.queue[..self.queue.len() - QUEUE.len()]
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }
}
