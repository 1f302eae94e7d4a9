//! What a client has seen of one server's clock, which its leases and tokens depend on.

use std::{collections::BTreeMap, fmt::Display, mem, time::Duration};

use crate::env::Instant;
use parking_lot::Mutex;

/// A smaller difference passes for noise.
pub(super) const LEAST_STEP: Duration = Duration::from_secs(1);
/// How much the rates of two clocks may differ.
const DRIFT: f64 = 0.01;
/// Behind a proxy, servers that disagree look like one that steps all the time.
const WARNING_GAP: Duration = Duration::from_secs(1);
/// Behind a proxy, the tokens of at least this many of the latest names are remembered.
const NAMES: usize = 1024;

#[derive(Default)]
pub(super) struct ServerClock(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    last: Option<ClockReading>,
    warned: Option<Instant>,
    greatest_token: u64,
    /// The greatest token of each record. Once it is full, it takes the place of `older_tokens`.
    recent_tokens: BTreeMap<String, u64>,
    older_tokens: BTreeMap<String, u64>,
}

/// Which of the client's earlier tokens a new one must exceed.
#[derive(Clone, Copy)]
pub(super) enum TokenScope<'a> {
    Server,
    /// Those of this record alone. Behind a proxy any other may be on a shard whose clock is ahead.
    /// Its token would rule here only until the record expired, and the next would be lower.
    Record(&'a str),
}

impl Seen {
    fn greatest_token(&self, scope: TokenScope<'_>) -> u64 {
        let TokenScope::Record(key) = scope else { return self.greatest_token };
        self.recent_tokens.get(key).or(self.older_tokens.get(key)).copied().unwrap_or(0)
    }
}

/// The server's time at some moment between two of the client's.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    pub time: Duration,
    pub sent: Instant,
    pub received: Instant,
}

impl ServerClock {
    /// Takes the server's time from the reply to a request made at `sent`, and warns if it stepped.
    pub fn observe(&self, server: impl Display, reading: ClockReading) {
        let mut seen = self.0.lock();
        let step = seen.last.replace(reading).and_then(|last| reading.step_since(last));
        let is_due = seen.warned.is_none_or(|warned| warned + WARNING_GAP <= reading.received);
        let Some(seconds) = step.filter(|_| is_due) else { return };
        seen.warned = Some(reading.received);
        drop(seen);
        let what = if seconds < 0.0 {
            "back: leases there end late, and other clients may get lower tokens"
        } else {
            "forward: leases there end early"
        };
        tracing::warn!(%server, seconds = seconds.abs().round(), "the server's clock stepped {what}");
    }

    pub fn note_token(&self, scope: TokenScope<'_>, token: u64) {
        let mut seen = self.0.lock();
        let greatest = seen.greatest_token(scope).max(token);
        let TokenScope::Record(key) = scope else {
            seen.greatest_token = greatest;
            return;
        };
        seen.recent_tokens.insert(key.to_owned(), greatest);
        if seen.recent_tokens.len() >= NAMES {
            seen.older_tokens = mem::take(&mut seen.recent_tokens);
        }
    }

    /// What the next token must exceed. It is 0 before the first.
    pub fn greatest_token(&self, scope: TokenScope<'_>) -> u64 {
        self.0.lock().greatest_token(scope)
    }
}

impl ClockReading {
    /// The most that the server's clock can show `now`, unless it has stepped.
    pub fn latest_at(self, now: Instant) -> Duration {
        self.time + (now - self.sent) + LEAST_STEP
    }

    /// In seconds, and negative for a step back. Replies may be read out of order.
    pub fn step_since(self, last: Self) -> Option<f64> {
        let between = |from: Instant, to: Instant| {
            to.saturating_duration_since(from).as_secs_f64()
                - from.saturating_duration_since(to).as_secs_f64()
        };
        let least = between(last.received, self.sent);
        let most = between(last.sent, self.received);
        let passed = self.time.as_secs_f64() - last.time.as_secs_f64();
        let step = passed - passed.max(least).min(most);
        (step.abs() > LEAST_STEP.as_secs_f64() + DRIFT * most.abs()).then_some(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env;

    #[test]
    fn only_the_latest_records_tokens_are_remembered() {
        let clock = ServerClock::default();
        for number in 1..=3 * NAMES {
            clock.note_token(TokenScope::Record(&number.to_string()), number as u64);
        }
        let token_of =
            |number: usize| clock.greatest_token(TokenScope::Record(&number.to_string()));
        assert_eq!(token_of(1), 0);
        assert_eq!(token_of(2 * NAMES + 1), 2 * NAMES as u64 + 1);
    }

    #[test]
    fn only_a_change_that_delay_and_drift_cannot_explain_is_a_step() {
        let start = env::now();
        let reading = |time, sent, received| ClockReading {
            time: Duration::from_secs(time),
            sent: start + Duration::from_secs(sent),
            received: start + Duration::from_secs(received),
        };
        let first = reading(5000, 0, 0);
        assert_eq!(reading(1410, 10, 10).step_since(first), Some(-3600.0));
        assert_eq!(reading(5015, 10, 10).step_since(first), Some(5.0));
        assert_eq!(reading(5030, 10, 30).step_since(first), None, "a slow request");
        assert_eq!(reading(5010, 10, 30).step_since(first), None, "a slow reply");
        assert_eq!(reading(6005, 1000, 1000).step_since(first), None, "drift");
        assert_eq!(first.step_since(reading(5010, 10, 10)), None, "out of order");
    }
}
