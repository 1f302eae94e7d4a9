//! The key of the metadata that `lua/foreign/lib/metadata.lua` keeps beside a bare key.

use std::borrow::Cow;

use crate::{
    redis::{keys::Keys, server::Server},
    transport::hash_tag,
};

/// `key` and `<prefix>:{<tag>}:notes:<key>`, with a tag that puts it in the cluster slot of `key`.
pub(super) fn keys(server: &Server, key: &str) -> Keys {
    let hashed = hash_tag(key.as_bytes()).map_or(Cow::Borrowed(key), String::from_utf8_lossy);
    let tag = if hashed.contains('}') { stand_in(server, key).into() } else { hashed };
    Keys::pair(&format!("{}:{{{tag}}}:notes:", server.settings.prefix), key, "")
}

/// A tag cannot contain `}`, so for such a key this finds a number with the same slot.
fn stand_in(server: &Server, key: &str) -> String {
    let slot = |text: &str| server.target.slot(text.as_bytes());
    let wanted = slot(key);
    (0..u32::MAX)
        .map(|number| number.to_string())
        .find(|tag| slot(tag) == wanted)
        .unwrap_or_default()
}
