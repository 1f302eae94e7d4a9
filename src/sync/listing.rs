//! The stream of the synchronizers in use.

use std::{
    collections::{BTreeSet, HashSet},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};

use super::{describe::describe, named_record::NamedRecord};
use crate::{
    engine::Engine,
    redis::{
        keys::{Keys, ONCE},
        native::Native,
        pages::ScanCursor,
    },
    values::{Entry, ErrorKind, Glob, Result},
};

/// The synchronizers in use, in no order and each once. From [`Client::list`](crate::Client::list).
///
/// It reads a page of keys at a time, as you ask for entries, so it is not a snapshot: one that
/// comes, goes or moves to another shard meanwhile may be missed. It is also a `futures::Stream`.
///
/// An error does not end the listing, so one shard's outage does not hide the others. It does mean
/// that entries are missing.
#[derive(derive_more::Debug)]
#[must_use = "a listing does nothing until it is read"]
pub struct Listing(#[debug(skip)] BoxStream<'static, Result<Entry>>);

struct Walk {
    native: Arc<Native>,
    engine: Arc<Engine>,
    glob: Glob,
    /// What is left to read of each master, once they are known.
    cursors: Option<Vec<ScanCursor>>,
    /// `SCAN` may repeat a key.
    seen: HashSet<String>,
}

impl Listing {
    pub(crate) fn new(native: Arc<Native>, engine: Arc<Engine>, pattern: &str) -> Self {
        let glob = match Glob::parse(pattern) {
            Ok(glob) => glob,
            Err(error) => return Self(stream::iter([Err(error)]).boxed()),
        };
        let walk = Walk { native, engine, glob, cursors: None, seen: HashSet::new() };
        let pages = stream::unfold(walk, |mut walk| async move {
            let page = walk.next_page().await.unwrap_or_else(|error| Some(vec![Err(error)]))?;
            Some((stream::iter(page), walk))
        });
        Self(pages.flatten().fuse().boxed())
    }

    /// The next entry, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a malformed pattern,
    /// [`Unavailable`](ErrorKind::Unavailable) for a server that does not answer, and
    /// [`Denied`](ErrorKind::Denied) if an ACL refuses `SCAN` or a key.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no entry.
    pub async fn next(&mut self) -> Option<Result<Entry>> {
        self.0.next().await
    }
}

impl Walk {
    /// An error gives up on the master that was being read.
    async fn next_page(&mut self) -> Result<Option<Vec<Result<Entry>>>> {
        let Self { native, engine, glob, seen, .. } = self;
        let cursors = match &mut self.cursors {
            Some(cursors) => cursors,
            unknown => {
                let cursors = unknown.insert(Vec::new());
                *cursors = engine.call(None, || ScanCursor::starts(&native.server)).await?;
                cursors
            }
        };
        let Some(cursor) = cursors.pop() else { return Ok(None) };
        let prefix = &native.server.settings.prefix;
        let pattern = Keys::pattern(prefix, &glob.start);
        let page = engine.call(None, || cursor.scan(&pattern)).await;
        if page.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed) {
            cursors.clear();
        }
        let page = page?;
        cursors.extend(page.next);
        let mut names: Vec<_> =
            records(&page.keys).filter_map(|key| Keys::name_in(prefix, key)).collect();
        names.retain(|name| glob.matches(name) && seen.insert(name.clone()));
        let found = join_all(names.iter().map(|name| engine.call(None, || describe(native, name))));
        let (mut entries, errors): (Vec<_>, Vec<_>) =
            found.await.into_iter().filter_map(Result::transpose).partition(Result::is_ok);
        // An outage fails every key alike, and once is enough to say so.
        entries.extend(errors.into_iter().next());
        Ok(Some(entries))
    }
}

/// The prefixes under which the synchronizer has a key, in order.
pub(crate) async fn prefixes_of(record: NamedRecord) -> Result<Vec<String>> {
    let NamedRecord { engine, server, identity, .. } = &record;
    let mut cursors = engine.call(identity, || ScanCursor::starts(server)).await?;
    let pattern = Keys::pattern_of_prefixes(&identity.name);
    let unprefixed = Keys::new("", &identity.name);
    let mut prefixes = BTreeSet::new();
    while let Some(cursor) = cursors.pop() {
        let page = engine.call(identity, || cursor.scan(&pattern)).await?;
        let found = records(&page.keys).filter_map(|key| key.strip_suffix(unprefixed.record()));
        prefixes.extend(found.map(str::to_owned));
        cursors.extend(page.next);
    }
    Ok(prefixes.into_iter().collect())
}

/// A job that is done may have only its mark, which then stands for its record.
fn records(keys: &[String]) -> impl Iterator<Item = &str> {
    keys.iter().map(|key| key.strip_suffix(ONCE).unwrap_or(key))
}

impl Stream for Listing {
    type Item = Result<Entry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}
