//! The list of a client's claims, and the timers of those that are leases.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout_at};

use super::{Engine, lease::Lease};
use crate::{
    backend::{Backend, Claim, Identity},
    error::{ErrorKind, Result},
};

/// How many timers fire before the renewals that they started get to run.
const BURST: usize = 256;

#[derive(Default)]
pub(super) struct Book {
    pages: Mutex<Pages>,
    hasher: RandomState,
    /// Rings when a timer is set before `Pages::alarm`.
    earlier: Notify,
    /// Written under `pages`, so that no claim is added after the close has listed them.
    is_closed: AtomicBool,
    closing: Notify,
}

/// A claim's number in the book.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Line(u64);

#[derive(Default)]
struct Pages {
    last: Line,
    entries: HashMap<Line, Entry>,
    /// How many leases each lock has, by the hash of its identity. It only serves a warning.
    leases: HashMap<u64, u32>,
    timers: BTreeMap<Timer, Arc<Lease>>,
    /// When the timekeeper wakes next by itself.
    alarm: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    due: Instant,
    line: Line,
}

#[derive(Clone)]
pub(super) enum Entry {
    Asking(Arc<dyn Backend>, Arc<Claim>),
    Held(Arc<Lease>),
}

impl Book {
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::SeqCst) { Err(ErrorKind::Closed.into()) } else { Ok(()) }
    }

    pub async fn closed(&self) {
        let closing = self.closing.notified();
        if self.check_open().is_ok() {
            closing.await;
        }
    }

    /// Refuses new claims, and gives those that are left to end.
    pub fn close(&self) -> Vec<Entry> {
        let pages = self.pages.lock();
        let was_closed = self.is_closed.swap(true, Ordering::SeqCst);
        let entries = pages.entries.values().filter(|_| !was_closed).cloned().collect();
        drop(pages);
        self.closing.notify_waiters();
        entries
    }

    pub fn add(&self, backend: &Arc<dyn Backend>, claim: &Arc<Claim>) -> Result<Line> {
        let mut pages = self.pages.lock();
        self.check_open()?;
        let line = Line(pages.last.0 + 1);
        pages.last = line;
        pages.entries.insert(line, Entry::Asking(backend.clone(), claim.clone()));
        Ok(line)
    }

    pub fn promote(&self, lease: &Arc<Lease>) -> Result<()> {
        let lock = self.hasher.hash_one(lease.backend.identity());
        let mut pages = self.pages.lock();
        self.check_open()?;
        pages.entries.insert(lease.line, Entry::Held(lease.clone()));
        *pages.leases.entry(lock).or_default() += 1;
        Ok(())
    }

    pub fn remove(&self, line: Line) {
        let mut pages = self.pages.lock();
        if let Some(Entry::Held(lease)) = pages.entries.remove(&line)
            && let hash_map::Entry::Occupied(mut count) =
                pages.leases.entry(self.hasher.hash_one(lease.backend.identity()))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn holds(&self, identity: &Identity) -> bool {
        self.pages.lock().leases.contains_key(&self.hasher.hash_one(identity))
    }

    /// Moves a lease's timer. The timekeeper is woken only if it would oversleep, so a short hold
    /// costs no switch of threads.
    pub fn set_timer(&self, lease: &Arc<Lease>, old: Option<Instant>, new: Option<Instant>) {
        let (mut pages, line) = (self.pages.lock(), lease.line);
        if let Some(due) = old {
            pages.timers.remove(&Timer { due, line });
        }
        if let Some(due) = new {
            pages.timers.insert(Timer { due, line }, lease.clone());
            if pages.alarm.is_none_or(|alarm| due < alarm) {
                pages.alarm = Some(due);
                drop(pages);
                self.earlier.notify_one();
            }
        }
    }

    /// Takes some leases that are due. When there are none, sets the alarm.
    fn take_due(&self) -> Due {
        let (mut pages, now) = (self.pages.lock(), Instant::now());
        let mut leases = Vec::new();
        while leases.len() < BURST
            && let Some(timer) = pages.timers.first_entry().filter(|timer| timer.key().due <= now)
        {
            leases.push(timer.remove());
        }
        if !leases.is_empty() {
            return Due::Now(leases);
        }
        // An alarm whose timer has gone is kept, or the next lock would ring again.
        let first = pages.timers.first_key_value().map(|(timer, _)| timer.due);
        pages.alarm = first.into_iter().chain(pages.alarm.filter(|alarm| *alarm > now)).min();
        Due::Later(pages.alarm)
    }
}

enum Due {
    Now(Vec<Arc<Lease>>),
    Later(Option<Instant>),
}

impl Engine {
    /// Fires the leases' timers, for as long as the client's thread runs.
    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            match self.book.take_due() {
                Due::Now(leases) => {
                    leases.iter().for_each(Lease::tick);
                    tokio::task::yield_now().await;
                }
                Due::Later(Some(alarm)) => {
                    let _ = timeout_at(alarm.into(), self.book.earlier.notified()).await;
                }
                Due::Later(None) => self.book.earlier.notified().await,
            }
        }
    }
}
