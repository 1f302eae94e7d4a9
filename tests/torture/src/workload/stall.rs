//! Finds the times at which somebody waits for a lock that nobody holds.

use std::time::Duration;

use super::task::Witness;
use crate::{
    clock::{Span, Time, ms},
    history::Note,
};

/// How long a free lock may take to reach a waiter: some round trips, and for some kinds a pause between attempts.
pub fn patience(round_trip: Duration, name: &str) -> Duration {
    let retry = match name.split('-').next() {
        Some("simple" | "red" | "redisson") => ms(250),
        _ => Duration::ZERO,
    };
    ms(10) + retry + 16 * round_trip
}

impl Witness {
    /// Says that the lock may stay taken until then, though nobody holds it.
    pub(super) fn keeps_taken(&self, until: Time) {
        let kept_until = &mut self.state.lock().activity.kept_until;
        *kept_until = until.max(*kept_until);
    }

    /// Takes note of a wait for nothing, if it was too long.
    pub(super) fn waited(&self, span: Span) {
        if let Some(round_trip) = self.settings().round_trip
            && span.to.since(span.from) > patience(round_trip, &self.name)
        {
            self.note(Note::Stalled(span));
        }
    }
}

#[derive(Default)]
pub(super) struct Activity {
    /// By role.
    counts: [u32; 2],
    /// When the lock was last in use, or last began to be waited for.
    since: Option<Time>,
    /// When a task last came or went.
    changed: Time,
    kept_until: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Waiter,
    Holder,
}

/// Counts a task as a waiter or a holder for as long as it lives.
pub struct Presence {
    witness: Witness,
    role: Role,
    /// The time before it came for which nobody was there.
    calm: Span,
}

impl Presence {
    pub fn new(witness: &Witness, role: Role) -> Self {
        let now = witness.now();
        let activity = &mut witness.state.lock().activity;
        let from =
            if activity.counts == [0, 0] { activity.changed.max(activity.kept_until) } else { now };
        activity.count(witness, role, 1, now);
        Self { witness: witness.clone(), role, calm: Span { from, to: now } }
    }

    /// Its try found the lock busy. That is a stall if nobody else has been near.
    pub fn was_refused(&self) {
        if self.witness.state.lock().activity.changed == self.calm.to {
            self.witness.waited(self.calm);
        }
    }
}

impl Activity {
    fn count(&mut self, witness: &Witness, role: Role, change: i32, now: Time) {
        self.counts[role as usize] = self.counts[role as usize].wrapping_add_signed(change);
        self.changed = now;
        // A waiter that leaves may have had the lock on its way to it. One that arrives changes nothing.
        if (role == Role::Holder || change < 0)
            && let Some(since) = self.since.take()
        {
            witness.waited(Span { from: since.max(self.kept_until), to: now });
        }
        if let [(1..), 0] = self.counts {
            self.since.get_or_insert(now);
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let now = self.witness.now();
        self.witness.state.lock().activity.count(&self.witness, self.role, -1, now);
    }
}
