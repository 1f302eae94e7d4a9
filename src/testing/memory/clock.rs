//! A server's clocks, which follow tokio's.

use std::{
    collections::HashMap,
    time::{self, Duration},
};

use tokio::runtime;

use crate::env::{self, Instant, Spawner};

/// A monotonic clock that outlives runtimes.
///
/// A paused runtime can run hours ahead of the one that follows it. The later one then counts on
/// from there, or no lease would expire for those hours.
#[derive(Debug)]
pub(crate) struct Monotonic {
    latest: Instant,
    /// How far each runtime's clock is behind this one.
    lags: HashMap<Option<runtime::Id>, Duration>,
}

impl Monotonic {
    pub fn new() -> Self {
        Self { latest: env::now(), lags: HashMap::new() }
    }

    pub fn now(&mut self) -> Instant {
        let runtime = Spawner::current().map(|spawner| spawner.runtime_id().runtime);
        let reading = env::now() + self.lags.get(&runtime).copied().unwrap_or_default();
        if reading < self.latest {
            *self.lags.entry(runtime).or_default() += self.latest - reading;
        }
        self.latest = self.latest.max(reading);
        self.latest
    }
}

/// What `TIME` answers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WallClock {
    pub set_at: Instant,
    /// Since 1970.
    pub set_to: Duration,
    /// It shows this until it gets there. Unlike a step, that leaves no lasting skew.
    pub floor: Duration,
}

impl WallClock {
    pub fn read(&self, now: Instant) -> Duration {
        self.floor.max(self.set_to + (now - self.set_at))
    }
}

/// Whether the caller's runtime has its clock paused.
#[allow(clippy::disallowed_methods, reason = "it compares tokio's clock with the real one")]
pub(crate) fn is_paused() -> bool {
    let (before, real) = (env::now(), time::Instant::now());
    while time::Instant::now() == real {}
    env::now() == before
}
