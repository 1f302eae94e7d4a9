//! Reading a name whose kind is not known.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join;

use super::once::ReadMark;
use crate::{
    redis::{
        keys::{Keys, ONCE},
        native::Native,
        pages::{Page, read_pages},
        quorum::node_status,
        reply::reply,
        script::script,
    },
    store::LockStore,
    values::{Entry, EntryKind, ErrorKind, Mode, Origin, Result, Status, Waiter},
};

script! {
    struct Describe { cursor: String }
    runs "admin/describe" on Record -> Page<Description>;
}

reply! {
    enum Description {
        "lock" => Lock,
        "election" => Election,
        "semaphore" => Semaphore,
        "pinned" => PinnedSemaphore,
        "red" => RedLock,
        "rate" => RateLimiter { available: u64 },
        "latch" => Latch { count: Option<u64> },
        /// It follows a latch.
        "waiter" => Waiter { client: String, waited: Duration, origin: Origin },
        "other" => Other,
    }
}

/// The synchronizer of this name, if there is one in use. It is one attempt.
pub(crate) async fn describe(native: &Arc<Native>, name: &str) -> Result<Option<Entry>> {
    let keys = Keys::new(&native.server.settings.prefix, name);
    let mark_keys = keys.suffixed(ONCE);
    let any_mark = ReadMark { run: "", period: None, span: None };
    let reading_mark = native.server.call(&mark_keys, &any_mark);
    let (entry, mark) = join(describe_record(native, name, &keys), reading_mark).await;
    let done_for = match mark {
        Err(error) if error.kind() == ErrorKind::Conflict => None,
        mark => mark.map(|mark| mark.done_until.checked_sub(mark.server_time))?,
    };
    Ok(match (entry?, done_for.filter(|left| !left.is_zero())) {
        (entry, None) => entry,
        (entry, done_for) => {
            let status = entry.map(|entry| entry.status).unwrap_or_default();
            Some(Entry { done_for, ..new_entry(name, EntryKind::Once, status) })
        }
    })
}

async fn describe_record(native: &Arc<Native>, name: &str, keys: &Keys) -> Result<Option<Entry>> {
    let lines = read_pages(&native.server, keys, |cursor| Describe { cursor }).await?;
    let status_of = async |permits| native.lock(name, permits).status().await;
    let (kind, status) = match lines.first() {
        Some(Description::Lock) => (EntryKind::Lock, status_of(None).await),
        Some(Description::Election) => (EntryKind::Election, status_of(None).await),
        Some(Description::Semaphore | Description::PinnedSemaphore) => {
            (EntryKind::Semaphore, status_of(Some(1)).await)
        }
        Some(Description::RedLock) => (EntryKind::RedLock, node_status(&native.server, keys).await),
        Some(&Description::RateLimiter { available }) => {
            let entry = new_entry(name, EntryKind::RateLimiter, Status::default());
            return Ok(Some(Entry { count: Some(available), ..entry }));
        }
        Some(Description::Latch { .. }) => (EntryKind::Latch, Ok(latch_status(&lines))),
        Some(Description::Other | Description::Waiter { .. }) | None => return Ok(None),
    };
    let count = if let Some(&Description::Latch { count }) = lines.first() { count } else { None };
    let status = match status {
        // The name changed hands between the two reads.
        Err(error) if error.kind() == ErrorKind::Conflict => return Ok(None),
        status => status?,
    };
    let in_use = !status.holders.is_empty() || !status.waiters.is_empty() || count > Some(0);
    let is_pinned = matches!(lines.first(), Some(Description::PinnedSemaphore));
    Ok((in_use || is_pinned).then(|| Entry { count, ..new_entry(name, kind, status) }))
}

fn new_entry(name: &str, kind: EntryKind, status: Status) -> Entry {
    Entry { name: name.to_owned(), kind, status, count: None, done_for: None }
}

/// Each page begins with the key's kind again, and may repeat a waiting client.
fn latch_status(lines: &[Description]) -> Status {
    let mut by_client = BTreeMap::new();
    for line in lines {
        if let Description::Waiter { client, waited, origin } = line {
            let waiter =
                Waiter { mode: Mode::Shared, waited: *waited, origin: origin.clone(), tasks: 1 };
            by_client.insert(client, waiter);
        }
    }
    let mut waiters: Vec<_> = by_client.into_values().collect();
    waiters.sort_by_key(|waiter| Reverse(waiter.waited));
    Status { waiters, ..Status::default() }
}
