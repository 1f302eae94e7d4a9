//! Clocks that differ from the simulation's true time, which counts from zero.

use std::time::Duration;

use fastrand::Rng;
pub use redbaton_torture::clock::{ms, up_to};

/// Clients run once in each tick, which is also the resolution of tokio's timers.
pub const TICK: Duration = ms(1);

/// What a wall clock that is right shows at the start, since 1970.
pub const EPOCH: Duration = Duration::from_secs(2_000_000_000);

const MILLION: u128 = 1_000_000;

/// How many microseconds a clock counts in a true second.
#[derive(Clone, Copy, Debug)]
pub struct Rate(u128);

impl Rate {
    /// Any two are within the 1% that the guarantees allow. Half are at a limit.
    pub fn draw(rng: &mut Rng, drifts: bool) -> Self {
        const LIMIT: u128 = 4_900;
        Self(match rng.u8(..4) {
            _ if !drifts => MILLION,
            0 => MILLION - LIMIT,
            1 => MILLION + LIMIT,
            _ => u128::from(rng.u64(..2 * LIMIT as u64)) + MILLION - LIMIT,
        })
    }

    pub fn counted(self, true_time: Duration) -> Duration {
        Duration::from_micros((true_time.as_micros() * self.0 / MILLION) as u64)
    }

    pub fn true_time(self, counted: Duration) -> Duration {
        Duration::from_micros((counted.as_micros() * MILLION / self.0) as u64)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    /// What it would have shown at the start. A step changes this.
    pub origin: Duration,
    pub rate: Rate,
}

impl WallClock {
    pub fn read(self, true_time: Duration) -> Duration {
        self.origin + self.rate.counted(true_time)
    }
}
