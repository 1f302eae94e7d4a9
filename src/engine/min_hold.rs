//! How long a lease must outlast its release.
//!
//! The server must have a minimum hold before the caller gets its guard, and the caller may give up
//! in between. So the server can have more than is binding, and the release then says how much is.

use std::time::Duration;

use super::hold_table::HoldId;
use crate::{env::Instant, store::MinHold, values::Mode};

#[derive(Default)]
pub(super) struct MinHoldState {
    /// The latest that a caller was promised.
    promised: Option<Instant>,
    /// The same among writers. Until then readers stay out, even if the owner only reads.
    pub write_until: Option<Instant>,
    /// The latest that the server may have heard of.
    asked: Option<Instant>,
    /// An owner makes one request at a time, so there is one at most.
    pending: Option<UnconfirmedMinHold>,
}

#[derive(Clone, Copy)]
struct UnconfirmedMinHold {
    hold: HoldId,
    until: Instant,
}

impl MinHoldState {
    /// A hold that no caller has yet wants the lease kept until then.
    pub fn ask(&mut self, hold: HoldId, until: Instant) {
        self.pending = Some(UnconfirmedMinHold { hold, until });
        self.asked = self.asked.max(Some(until));
    }

    pub fn promise(&mut self, until: Instant, mode: Mode) {
        self.promised = self.promised.max(Some(until));
        if mode == Mode::Exclusive {
            self.write_until = self.write_until.max(Some(until));
        }
    }

    /// The caller is about to get the hold.
    pub fn confirm(&mut self, hold: HoldId, mode: Mode) {
        if let Some(pending) = self.pending.take_if(|pending| pending.hold == hold) {
            self.promise(pending.until, mode);
        }
    }

    pub fn waive(&mut self, now: Instant) {
        let write_until = self.write_until.map(|_| now);
        *self = Self { asked: self.asked.max(self.promised), write_until, ..Self::default() };
    }

    /// What a renewal should ask for.
    pub fn left(&self, now: Instant, is_live: impl Fn(HoldId) -> bool) -> Option<Duration> {
        let pending = self.pending.filter(|pending| is_live(pending.hold));
        self.promised.max(pending.map(|pending| pending.until))?.checked_duration_since(now)
    }

    pub fn binding(&self, granted: Instant, now: Instant) -> MinHold {
        if self.asked <= self.promised {
            return MinHold::Honoured;
        }
        // This clock may have run 1% faster than the server's.
        let until = self.promised.map_or(now, |until| until + (until - granted) / 100);
        MinHold::AtMost(until.saturating_duration_since(now))
    }
}
