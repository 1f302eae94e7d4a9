//! One synchronizer's state, and how it reads to a person.

use std::time::Duration;

use redbaton::{Entry, EntryKind, Holder, Mode, Status};

use crate::{duration::brief, table::Table};

pub const NONE: &str = "-";
/// The library stores "for good" as a century.
const FOREVER: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

pub struct Report {
    pub name: String,
    pub kind: Kind,
    pub status: Status,
    /// A latch's count, or a rate limiter's permits.
    pub count: Option<u64>,
    /// How much longer a job counts as done.
    pub done_for: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Lock,
    Semaphore,
    Latch,
    RedLock,
    Election,
    RateLimiter,
    Once,
    Simple,
    Redisson,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Semaphore => "semaphore",
            Self::Latch => "latch",
            Self::RedLock => "redlock",
            Self::Election => "election",
            Self::RateLimiter => "rate-limiter",
            Self::Once => "once",
            Self::Simple => "simple",
            Self::Redisson => "redisson",
        }
    }
}

impl From<Entry> for Report {
    fn from(entry: Entry) -> Self {
        let kind = match entry.kind() {
            EntryKind::Semaphore => Kind::Semaphore,
            EntryKind::Latch => Kind::Latch,
            EntryKind::RedLock => Kind::RedLock,
            EntryKind::Election => Kind::Election,
            EntryKind::RateLimiter => Kind::RateLimiter,
            EntryKind::Once => Kind::Once,
            _ => Kind::Lock,
        };
        let name = entry.name().into();
        let status = entry.status().clone();
        Self { name, kind, status, count: entry.count(), done_for: entry.done_for() }
    }
}

impl Report {
    pub fn new(name: &str, kind: Kind, status: Status) -> Self {
        Self { name: name.into(), kind, status, count: None, done_for: None }
    }

    pub fn is_idle(&self) -> bool {
        let Self { status, count, done_for, .. } = self;
        status.holders().is_empty()
            && status.waiters().is_empty()
            && count.is_none()
            && done_for.is_none()
    }

    /// What there is to say of it beside its holders and waiters.
    pub fn state(&self) -> Option<String> {
        match (self.count, self.done_for, self.status.permits()) {
            (Some(count), ..) => Some(format!("count={count}")),
            (_, Some(_), _) => Some("done".into()),
            (.., Some(size)) if self.status.holders().is_empty() => Some(format!("size={size}")),
            _ => None,
        }
    }
}

pub fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Shared => "shared",
        Mode::Upgradable => "upgradable",
        Mode::Permits(_) => "permits",
        _ => "exclusive",
    }
}

/// A row for each holder and each waiter.
pub fn table(reports: &[Report]) -> String {
    let mut table = Table::new([
        "NAME", "KIND", "STATE", "MODE", "HOST", "PID", "FOR", "LEFT", "TOKEN", "LABEL",
    ]);
    for report @ Report { name, kind, status, done_for, .. } in reports {
        let mode = |mode| match mode {
            Mode::Permits(permits) => format!("{permits}/{}", cell(status.permits())),
            other => mode_name(other).into(),
        };
        if let Some(state) = report.state() {
            let left = cell(
                done_for.map(|left| if left > FOREVER { "forever".into() } else { brief(left) }),
            );
            table.push([name, kind.name(), &state, NONE, NONE, NONE, NONE, &left, NONE, NONE]);
        }
        for holder in status.holders() {
            let state = match holder.hold_count() {
                0 => "min-hold".into(),
                1 => "held".into(),
                holds => format!("held*{holds}"),
            };
            table.push([
                name,
                kind.name(),
                &state,
                &mode(holder.mode()),
                holder.host().unwrap_or(NONE),
                &cell(holder.pid()),
                &cell(holder.held_for().map(brief)),
                &cell(holder.time_left().map(brief)),
                &cell(holder.token()),
                holder.label().unwrap_or(NONE),
            ]);
        }
        for waiter in status.waiters() {
            table.push([
                name,
                kind.name(),
                "waiting",
                &mode(waiter.mode()),
                waiter.host().unwrap_or(NONE),
                &cell(waiter.pid()),
                &brief(waiter.waited()),
                NONE,
                NONE,
                waiter.label().unwrap_or(NONE),
            ]);
        }
        for queue in status.local_queues() {
            // A client that does not say where it is does not say for how long either.
            let waited = queue.pid().map(|_| brief(queue.waited()));
            table.push([
                name,
                kind.name(),
                &format!("waiting*{}", queue.tasks()),
                &mode(queue.mode()),
                queue.host().unwrap_or(NONE),
                &cell(queue.pid()),
                &cell(waited),
                NONE,
                NONE,
                "(inside the client)",
            ]);
        }
    }
    table.render()
}

/// Such as `pid 812 on web-3 (backup), held for 4.2s`.
pub fn describe(holder: &Holder) -> String {
    let mut text = match holder.pid().zip(holder.host()) {
        Some((pid, host)) => format!("pid {pid} on {host}"),
        None => "a client of another library".into(),
    };
    text.extend(holder.label().map(|label| format!(" ({label})")));
    text.extend(holder.held_for().map(|time| format!(", held for {}", brief(time))));
    text
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NONE.into(), |value| value.to_string())
}
