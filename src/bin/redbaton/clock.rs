//! A clock that runs on while the host is suspended, as a lease does. `Instant` stands still.

use std::{io, time::Duration};

use nix::time::ClockId;

#[cfg(any(target_os = "linux", target_os = "android", target_os = "openbsd"))]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
/// On macOS, this one counts the time asleep.
#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "openbsd")))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// The time since the host started, which is the same in every process.
pub fn uptime() -> io::Result<Duration> {
    Ok(CLOCK.now()?.into())
}
