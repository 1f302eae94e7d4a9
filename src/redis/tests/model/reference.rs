//! What the scripts mean, with none of their summaries, short cuts or lazy removal. Replies are
//! [patterns](super::pattern).

use std::collections::{BTreeMap, BTreeSet};

use super::{
    request::{Claim, INFO, Id, Request, Verb},
    rig::RECORD,
};
use crate::values::{Mode, RUN_HOLDS};

pub const RETENTION: u64 = 3000;
pub const WAITER_TIMEOUT: u64 = 500;
/// The start of 2100, in microseconds.
const START: u64 = 4_102_444_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Record,
    Queue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Handed off, and not yet claimed or renewed.
    Offered,
    Held,
    /// Released, and staying for its minimum hold.
    Kept,
}

#[derive(Clone, Copy)]
struct Holder {
    mode: Mode,
    token: u64,
    phase: Phase,
    since: u64,
    deadline: u64,
    min_hold: u64,
    holds: u32,
    revision: u64,
}

#[derive(Clone, Copy)]
struct Waiter {
    id: Id,
    mode: Mode,
    place: u64,
}

#[derive(Default)]
struct Heartbeat {
    deadline: u64,
    /// The greatest stamp that must have been stored since the client was last dead, and the
    /// greatest ever.
    recent_stamp: u64,
    greatest_stamp: u64,
}

struct Tombstone {
    until: u64,
    forced: bool,
}

/// When a handle with another size may replace the stored one.
#[derive(Clone, Copy)]
struct Dispute {
    lower_at: u64,
    raise_at: u64,
}

#[derive(Default)]
struct Record {
    permits: Option<u32>,
    dispute: Option<Dispute>,
    /// The latest deadline of any claim since the record was last idle.
    latest_deadline: u64,
    token: u64,
    holders: BTreeMap<Id, Holder>,
    queue: Vec<Waiter>,
    queue_is_lost: bool,
    last_place: u64,
    heartbeats: BTreeMap<u8, Heartbeat>,
    tombstones: BTreeMap<Id, Tombstone>,
}

#[derive(Default)]
pub struct Reference {
    pub micros: u64,
    record: Record,
    messages: Vec<String>,
    /// The last token of each id that was ever granted.
    pub tokens: BTreeMap<Id, u64>,
    /// The ids whose tombstones have outlived the retention.
    retired: BTreeSet<Id>,
    /// The ids that were taken out of the queue.
    cancelled: BTreeSet<Id>,
    /// The place of the last waiter that was granted or dropped.
    passed_place: u64,
}

fn weight(mode: Mode) -> u32 {
    if let Mode::Permits(permits) = mode { permits } else { 1 }
}

impl Reference {
    pub fn new() -> Self {
        Self { micros: START, ..Self::default() }
    }

    pub fn now(&self) -> u64 {
        self.micros / 1000
    }

    pub fn pass(&mut self, millis: u64) {
        self.micros += millis * 1000;
        let stale = self
            .record
            .tombstones
            .iter()
            .filter(|(_, tombstone)| tombstone.until <= self.micros / 1000);
        self.retired.extend(stale.map(|(id, _)| id));
    }

    /// Whether the protocol lets this request arrive now. None is later than the retention, and a
    /// client that cancels a waiter while an acquire is on its way asks for a tombstone.
    pub fn allows(&self, request: &Request) -> bool {
        let id = request.claim.id;
        let rejoins = matches!(request.verb, Verb::Acquire { .. })
            && self.cancelled.contains(&id)
            && !self.record.tombstones.contains_key(&id);
        !rejoins && !self.retired.contains(&id)
    }

    /// Whether the key holds nothing that anyone may still rely on.
    pub fn can_spare(&self, key: Key) -> bool {
        let record = &self.record;
        let no_waiters =
            record.queue_is_lost || !record.queue.iter().any(|waiter| self.is_alive(waiter));
        let no_holders =
            record.holders.values().all(|holder| holder.deadline + RETENTION <= self.now());
        let no_tombstones =
            record.tombstones.values().all(|tombstone| tombstone.until <= self.now());
        let token_is_old = record.token / 1000 + RETENTION <= self.now();
        no_waiters && (key == Key::Queue || (no_holders && no_tombstones && token_is_old))
    }

    pub fn lose(&mut self, key: Key) {
        match key {
            Key::Record => self.record = Record::default(),
            Key::Queue => self.record.queue_is_lost = true,
        }
    }

    pub fn take_messages(&mut self) -> Vec<String> {
        std::mem::take(&mut self.messages)
    }

    pub fn apply(&mut self, request: Request) -> String {
        let reply = self.reply_to(request);
        let record = &mut self.record;
        let deadlines = record.holders.values().map(|holder| holder.deadline);
        let is_idle = record.holders.is_empty() && record.queue.is_empty();
        record.latest_deadline =
            if is_idle { 0 } else { deadlines.fold(record.latest_deadline, u64::max) };
        reply
    }

    fn reply_to(&mut self, Request { claim, verb }: Request) -> String {
        match verb {
            Verb::Acquire { permits, stamp } => self.acquire(claim, permits, stamp),
            Verb::Release { spent, honour_min_hold, doubt } => {
                let reply = self.release(claim.id, spent, honour_min_hold);
                if doubt {
                    self.add_tombstone(claim.id, false);
                }
                self.catch_up();
                reply.into()
            }
            Verb::Renew { token, holds, revision } => {
                self.renew(claim, token, holds, revision).into()
            }
            Verb::Downgrade { token } => {
                let Some(holder) = self.live_holder(claim.id, token) else { return "lost".into() };
                holder.mode = Mode::Shared;
                self.catch_up();
                "renewed".into()
            }
            Verb::Heartbeat { stamp } => self.heartbeat(claim.id.client, stamp),
            Verb::Evict => {
                if self.record.holders.contains_key(&claim.id) {
                    self.remove(claim.id, RUN_HOLDS.into());
                    self.add_tombstone(claim.id, true);
                    self.notify(claim.id, format!("revoked {}", claim.id));
                    self.catch_up();
                    return "forced".into();
                }
                self.absence(claim.id).into()
            }
            Verb::TakeOver { from, token } => self.take_over(from, token, claim),
            Verb::Resize { permits } => {
                if !self.record.tombstones.contains_key(&claim.id) {
                    self.record.permits = Some(permits);
                    self.record.dispute = None;
                    self.add_tombstone(claim.id, false);
                    self.catch_up();
                }
                "resized".into()
            }
        }
    }

    /// The lines of a status, sorted.
    pub fn status(&self) -> Vec<String> {
        let (record, now) = (&self.record, self.now());
        let mut lines: Vec<_> =
            record.permits.iter().map(|permits| format!("permits {permits}")).collect();
        for (id, holder) in record.holders.iter().filter(|(_, holder)| holder.deadline > now) {
            let Holder { mode, holds, token, since, deadline, .. } = *holder;
            lines.push(format!(
                "holder {id} {} {holds} {token} {} {} {INFO}",
                mode.word(),
                now - since,
                deadline - now
            ));
        }
        for Waiter { place, mode, .. } in record.queue.iter().filter(|waiter| self.is_alive(waiter))
        {
            let waited = now.saturating_sub(place / 1000);
            lines.push(format!(
                "waiter {place} {} {}..={waited} {INFO}",
                mode.word(),
                waited.saturating_sub(1)
            ));
        }
        lines.sort();
        lines
    }

    fn note_size(&mut self, size: u32) {
        let now = self.now();
        let record = &mut self.record;
        let stored = *record.permits.get_or_insert(size);
        let lower_at = now + RETENTION;
        let raise_at = lower_at.max(record.latest_deadline);
        let dispute = *record.dispute.get_or_insert(Dispute { lower_at, raise_at });
        let due = if size < stored { dispute.lower_at } else { dispute.raise_at };
        if size == stored || due <= now {
            record.permits = Some(size);
            record.dispute = None;
        }
    }

    fn acquire(&mut self, claim: Claim, permits: Option<u32>, stamp: Option<u64>) -> String {
        if let Some(size) = permits {
            self.note_size(size);
        }
        self.catch_up();
        let (id, now) = (claim.id, self.now());
        if let Some(holder) = self.record.holders.get_mut(&id) {
            if holder.phase == Phase::Offered {
                let deadline = now + claim.lease.max(claim.min_hold);
                *holder = Holder {
                    phase: Phase::Held,
                    since: now,
                    deadline,
                    min_hold: claim.min_hold,
                    ..*holder
                };
            }
            return if holder.phase == Phase::Kept { "busy".into() } else { self.granted(id) };
        }
        if self.record.tombstones.contains_key(&id) {
            return "busy".into();
        }
        if let Some(size) = self.record.permits.filter(|&size| weight(claim.mode) > size) {
            self.cancel(id);
            return format!("oversized {size}");
        }
        if self.record.queue.is_empty() && self.admits(claim.mode) {
            self.grant(claim, Phase::Held);
            return self.granted(id);
        }
        let Some(stamp) = stamp else { return "busy".into() };
        let record = &mut self.record;
        let place = record.queue.iter().find(|waiter| waiter.id == id).map(|waiter| waiter.place);
        let is_joining = place.is_none();
        let place = place.unwrap_or_else(|| {
            record.last_place = self.micros.max(record.last_place + 1);
            record.queue.push(Waiter { id, mode: claim.mode, place: record.last_place });
            record.last_place
        });
        self.keep_alive(id.client, stamp, is_joining);
        format!("queued {place} {}", self.expiry_hint())
    }

    fn release(&mut self, id: Id, spent: u64, honour_min_hold: bool) -> &'static str {
        let now = self.now();
        let Some(holder) = self.record.holders.get_mut(&id) else {
            self.cancel(id);
            return self.absence(id);
        };
        if holder.phase == Phase::Kept {
            return "released";
        }
        // An expired holder's client knows of its loss already.
        let reply = if holder.deadline > now { "released" } else { "released|absent" };
        if honour_min_hold && holder.since + holder.min_hold > now {
            *holder = Holder {
                phase: Phase::Kept,
                deadline: holder.since + holder.min_hold,
                holds: 0,
                ..*holder
            };
        } else {
            self.remove(id, spent);
        }
        reply
    }

    fn renew(&mut self, claim: Claim, token: u64, holds: u32, revision: u64) -> &'static str {
        let now = self.now();
        let Some(holder) = self.live_holder(claim.id, token) else { return "lost" };
        holder.phase = Phase::Held;
        if claim.min_hold > 0 {
            holder.min_hold = holder.min_hold.max(now - holder.since + claim.min_hold);
        }
        holder.deadline =
            holder.deadline.max(now + claim.lease).max(holder.since + holder.min_hold);
        if revision > holder.revision {
            (holder.holds, holder.revision) = (holds, revision);
        }
        "renewed"
    }

    fn heartbeat(&mut self, client: u8, stamp: u64) -> String {
        if !self.record.queue.is_empty() {
            self.keep_alive(client, stamp, false);
            self.catch_up();
        }
        let Some(head) = self.record.queue.first() else { return "waiting 0 0 0".into() };
        // The range holds every waiter, and none that was granted or dropped.
        let first = self.passed_place.min(head.place - 1) + 1;
        format!(
            "waiting {first}..={} {} {}",
            head.place,
            self.record.last_place,
            self.expiry_hint()
        )
    }

    fn take_over(&mut self, from: Id, token: u64, claim: Claim) -> String {
        let now = self.now();
        if self.record.tombstones.contains_key(&claim.id) {
            return "lost".into();
        }
        if let Some(holder) = self.record.holders.get(&claim.id) {
            let stands = holder.phase != Phase::Kept && holder.deadline > now;
            return if stands { self.taken_over(claim.id) } else { "lost".into() };
        }
        let Some(&mut old) = self.live_holder(from, token).filter(|old| old.mode == claim.mode)
        else {
            return "lost".into();
        };
        self.remove(from, RUN_HOLDS.into());
        self.add_tombstone(from, false);
        let min_hold = claim.min_hold.max((old.since + old.min_hold).saturating_sub(now));
        self.grant(Claim { min_hold, ..claim }, Phase::Held);
        self.taken_over(claim.id)
    }

    fn taken_over(&mut self, id: Id) -> String {
        let holder = self.record.holders[&id];
        let kept_for = (holder.since + holder.min_hold).saturating_sub(self.now());
        format!("{} {kept_for}", self.granted(id))
    }

    /// Expires holders, then serves the queue from its head.
    fn catch_up(&mut self) {
        let now = self.now();
        let expired = self.record.holders.iter().filter(|(_, holder)| holder.deadline <= now);
        for id in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove(id, RUN_HOLDS.into());
        }
        if std::mem::take(&mut self.record.queue_is_lost) {
            self.record.queue.clear();
        }
        while let Some(&waiter @ Waiter { id, mode, place }) = self.record.queue.first()
            && !self.record.holders.values().any(|holder| holder.mode == Mode::Exclusive)
        {
            if self.is_alive(&waiter) && weight(mode) <= self.record.permits.unwrap_or(1) {
                if !self.admits(mode) {
                    return;
                }
                let Heartbeat { deadline, recent_stamp, greatest_stamp } =
                    self.record.heartbeats[&id.client];
                let token = self
                    .grant(Claim { id, mode, lease: deadline - now, min_hold: 0 }, Phase::Offered);
                let mode = mode.word();
                self.notify(
                    id,
                    format!(
                        "granted {id} {token} {recent_stamp}..={greatest_stamp} {mode} {RECORD}"
                    ),
                );
            }
            self.record.queue.remove(0);
            self.passed_place = place;
        }
    }

    fn admits(&self, mode: Mode) -> bool {
        let mut held = self.record.holders.values().map(|holder| holder.mode);
        match self.record.permits {
            Some(size) => held.map(weight).sum::<u32>() + weight(mode) <= size,
            None => held.all(|other| other == Mode::Shared && mode == Mode::Shared),
        }
    }

    fn grant(&mut self, Claim { id, mode, lease, min_hold }: Claim, phase: Phase) -> u64 {
        let (token, since) = (self.micros.max(self.record.token + 1), self.now());
        let deadline = since + lease.max(min_hold);
        self.record.token = token;
        self.record.holders.insert(
            id,
            Holder { mode, token, phase, since, deadline, min_hold, holds: 1, revision: 0 },
        );
        self.tokens.insert(id, token);
        token
    }

    fn granted(&self, id: Id) -> String {
        let holder = &self.record.holders[&id];
        format!("granted {} {}", holder.token, holder.deadline - self.now())
    }

    fn cancel(&mut self, id: Id) {
        let cancelled = self.record.queue.extract_if(.., |waiter| waiter.id == id);
        self.cancelled.extend(cancelled.map(|waiter| waiter.id));
    }

    fn remove(&mut self, id: Id, spent: u64) {
        let holder = self.record.holders.remove(&id).expect("it holds");
        self.record.token = self.record.token.max(holder.token + spent);
    }

    fn live_holder(&mut self, id: Id, token: u64) -> Option<&mut Holder> {
        let now = self.now();
        let stands = |holder: &&mut Holder| {
            holder.token == token && holder.phase != Phase::Kept && holder.deadline > now
        };
        self.record.holders.get_mut(&id).filter(stands)
    }

    /// A claim that is joining the queue may rely on a heartbeat that has just been written.
    fn keep_alive(&mut self, client: u8, stamp: u64, is_joining: bool) {
        self.record.latest_deadline = self.record.latest_deadline.max(self.now() + WAITER_TIMEOUT);
        let now = self.now();
        let heartbeat = self.record.heartbeats.entry(client).or_default();
        if heartbeat.deadline <= now {
            heartbeat.recent_stamp = stamp;
        } else if !(is_joining && heartbeat.deadline == now + WAITER_TIMEOUT) {
            heartbeat.recent_stamp = heartbeat.recent_stamp.max(stamp);
        }
        heartbeat.greatest_stamp = heartbeat.greatest_stamp.max(stamp);
        heartbeat.deadline = now + WAITER_TIMEOUT;
    }

    fn is_alive(&self, waiter: &Waiter) -> bool {
        self.record.heartbeats[&waiter.id.client].deadline > self.now()
    }

    fn add_tombstone(&mut self, id: Id, forced: bool) {
        let until = self.now() + RETENTION;
        self.record.tombstones.entry(id).or_insert(Tombstone { until, forced });
    }

    fn absence(&self, id: Id) -> &'static str {
        if self.record.tombstones.get(&id).is_some_and(|tombstone| tombstone.forced) {
            "forced"
        } else {
            "absent"
        }
    }

    /// A waiter may be told to look too early, but never too late, and never at once.
    fn expiry_hint(&self) -> String {
        let first = self.record.holders.values().map(|holder| holder.deadline).min();
        format!("1..={}", first.expect("someone holds, or the queue would have moved") - self.now())
    }

    /// The only `expires` message that would be true now.
    pub fn reminder(&self) -> Option<String> {
        let head = self.record.queue.iter().find(|waiter| self.is_alive(waiter))?;
        Some(format!("app:inbox:{:x} expires {} {}", head.id.client, head.id, self.expiry_hint()))
    }

    fn notify(&mut self, id: Id, message: String) {
        self.messages.push(format!("app:inbox:{:x} {message}", id.client));
    }
}
