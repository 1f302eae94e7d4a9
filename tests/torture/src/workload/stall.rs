//! Finds the times at which somebody waits for a lock that nobody holds.

use std::time::Duration;

use super::{request::MIN_HOLD, task::Witness};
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
    MIN_HOLD + retry + 16 * round_trip
}

impl Witness {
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
}

impl Presence {
    pub fn new(witness: &Witness, role: Role) -> Self {
        let presence = Self { witness: witness.clone(), role };
        presence.count(1);
        presence
    }

    fn count(&self, change: i32) {
        let (witness, now) = (&self.witness, self.witness.now());
        let Activity { counts, since } = &mut witness.state.lock().activity;
        counts[self.role as usize] = counts[self.role as usize].wrapping_add_signed(change);
        // A waiter that leaves may have had the lock on its way to it. One that arrives changes nothing.
        if (self.role == Role::Holder || change < 0)
            && let Some(from) = since.take()
        {
            witness.waited(Span { from, to: now });
        }
        if let [(1..), 0] = counts {
            since.get_or_insert(now);
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.count(-1);
    }
}
