//! Finding the records on a server, and reading one whose kind is not known.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use futures::future::{BoxFuture, join};
use redis::{FromRedisValue, Value};

use crate::{
    env,
    redis::{
        args::args,
        keys::{self, Keys},
        native::Native,
        once::RedisOnce,
        pages::read_pages,
        procedure::{Procedure, procedure},
        quorum::node_status,
        reply::{Words, malformed},
        server::Server,
    },
    store::{Catalog, Cursor, LockStore, OnceStore, Page, Search},
    transport::Node,
    values::{
        entry::{Entry, EntryKind},
        error::{ErrorKind, Result},
        status::{Mode, Status, Waiter},
    },
};

static DESCRIBE: Procedure = procedure!("describe", Record);

/// How many keys one `SCAN` looks at: few round trips, and under a millisecond of the server's time.
const PAGE: u32 = 500;

pub(in crate::redis) struct RedisCatalog(pub Arc<Native>);

/// A place in the keys of one master.
struct ScanCursor {
    server: Arc<Server>,
    node: Node,
    position: u64,
}

impl Catalog for RedisCatalog {
    fn cursors(&self) -> BoxFuture<'_, Result<Vec<Box<dyn Cursor>>>> {
        Box::pin(async {
            let server = &self.0.server;
            let deadline = env::now() + server.settings.response_timeout;
            let masters = server.batcher()?.transport.masters(deadline).await?;
            let start =
                |node| Box::new(ScanCursor { server: server.clone(), node, position: 0 }) as _;
            Ok(masters.into_iter().map(start).collect())
        })
    }

    fn describe<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Entry>>> {
        Box::pin(async {
            let job = RedisOnce::new(&self.0.server, name);
            let (entry, job) = join(self.entry(name), job.read()).await;
            let done_for = match job {
                Err(error) if error.kind() == ErrorKind::Conflict => None,
                job => job.map(|job| job.done_until.checked_sub(job.time))?,
            };
            Ok(match (entry?, done_for.filter(|left| !left.is_zero())) {
                (entry, None) => entry,
                (entry, done_for) => {
                    let status = entry.map(|entry| entry.status).unwrap_or_default();
                    Some(Entry { done_for, ..new_entry(name, EntryKind::Once, status) })
                }
            })
        })
    }
}

impl Cursor for ScanCursor {
    fn scan<'a>(&'a self, search: Search<'a>) -> BoxFuture<'a, Result<Page>> {
        Box::pin(async move {
            let Self { server, node, .. } = self;
            let prefix = &server.settings.prefix;
            let pattern = match search {
                Search::Names(start) => Keys::pattern(prefix, start),
                Search::Prefixes(name) => Keys::pattern_of_prefixes(name),
            };
            let mut scan = redis::cmd("SCAN");
            scan.arg(self.position).arg("MATCH").arg(pattern);
            scan.arg("COUNT").arg(PAGE);
            let deadline = env::now() + server.settings.response_timeout;
            let reply = server.batcher()?.transport.command_on(node, &scan, deadline).await?;
            let (position, keys) = <(u64, Vec<Vec<u8>>)>::from_redis_value_ref(&reply)
                .map_err(|_| malformed(&reply))?;
            let part_of = |key: &Vec<u8>| {
                let key = str::from_utf8(key).ok()?;
                let record = key.strip_suffix(keys::ONCE).unwrap_or(key);
                match search {
                    Search::Names(_) => Keys::name_in(prefix, record),
                    Search::Prefixes(name) => {
                        record.strip_suffix(Keys::new("", name).record()).map(Into::into)
                    }
                }
            };
            let next = Self { server: server.clone(), node: node.clone(), position };
            Ok(Page {
                found: keys.iter().filter_map(part_of).collect(),
                next: (position != 0).then(|| Box::new(next) as _),
            })
        })
    }
}

impl RedisCatalog {
    async fn entry(&self, name: &str) -> Result<Option<Entry>> {
        let native = &self.0;
        let server = &native.server;
        let keys = Keys::new(&server.settings.prefix, name);
        let lines = read_pages(server, &DESCRIBE, &keys, args![]).await?;
        let [head, waiters @ ..] = &lines[..] else { return Err(malformed(&lines)) };
        let mut words = Words::of(head)?;
        let mut count = None;
        let (kind, status) = match words.word() {
            "lock" => (EntryKind::Lock, native.lock(name, None).status().await),
            "election" => (EntryKind::Election, native.lock(name, None).status().await),
            "rate" => {
                let entry = new_entry(name, EntryKind::RateLimiter, Status::default());
                return Ok(Some(Entry { count: words.count()?, ..entry }));
            }
            "semaphore" => (EntryKind::Semaphore, native.lock(name, Some(1)).status().await),
            "red" => (EntryKind::RedLock, node_status(server, &keys).await),
            "latch" => {
                count = words.count()?;
                (EntryKind::Latch, latch_status(waiters))
            }
            "other" => return Ok(None),
            _ => return Err(words.unexpected()),
        };
        let status = match status {
            // The name changed hands between the two reads.
            Err(error) if error.kind() == ErrorKind::Conflict => return Ok(None),
            status => status?,
        };
        let in_use = !status.holders.is_empty() || !status.waiters.is_empty() || count > Some(0);
        let is_pinned = words.word() == "pinned";
        Ok((in_use || is_pinned).then(|| Entry { count, ..new_entry(name, kind, status) }))
    }
}

fn new_entry(name: &str, kind: EntryKind, status: Status) -> Entry {
    Entry { name: name.to_owned(), kind, status, count: None, done_for: None }
}

/// Each page begins with the key's kind again, and may repeat a waiting client.
fn latch_status(lines: &[Value]) -> Result<Status> {
    let mut by_client = BTreeMap::new();
    for line in lines {
        let mut words = Words::of(line)?;
        if words.word() == "waiter" {
            let client = words.word();
            let waited = words.millis()?;
            by_client
                .insert(client, Waiter { mode: Mode::Shared, waited, origin: words.origin()? });
        }
    }
    let mut waiters: Vec<_> = by_client.into_values().collect();
    waiters.sort_by_key(|waiter| Reverse(waiter.waited));
    Ok(Status { waiters, ..Status::default() })
}
