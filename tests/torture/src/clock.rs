//! The machine's monotonic clock, which every process of a round reads alike.

use std::{
    ops::{Add, Sub},
    time::{Duration, Instant},
};

use derive_more::Display;
use fastrand::Rng;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A whole number of milliseconds from 1 up to `most`, with each order of magnitude as likely as the next.
pub fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    let most = (most.as_millis() as u64).max(1);
    let ceiling = (2 << rng.u32(..=most.ilog2())).min(most);
    ms(rng.u64(ceiling.div_ceil(2)..=ceiling))
}

/// A reading of `CLOCK_MONOTONIC`, in nanoseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        let reading =
            clock_gettime(ClockId::CLOCK_MONOTONIC).expect("the monotonic clock is readable");
        Self(0) + Duration::from(reading)
    }

    /// The time of `instant`, or slightly earlier, so that a hold never seems valid for longer than it was.
    pub fn no_later_than(instant: Instant) -> Self {
        let (time, reference) = (Self::now(), Instant::now());
        time + instant.saturating_duration_since(reference)
            - reference.saturating_duration_since(instant)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span.as_nanos() as u64)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_nanos() as u64))
    }
}

/// A stretch of time, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

impl Span {
    pub fn at(time: Time) -> Self {
        Self { from: time, to: time }
    }

    pub fn contains(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}
