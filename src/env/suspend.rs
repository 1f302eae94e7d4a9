//! How long the host has been suspended. The monotonic clock stands still meanwhile, and the
//! server's does not.

use std::{
    cell::Cell,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

/// A shorter suspend is noticed this much later at most, which the margin of every lease covers.
const RESOLUTION: Duration = Duration::from_millis(1);

thread_local! {
    /// Stands for the host's own total on a thread that runs a simulation.
    pub(crate) static SIMULATED_SUSPEND: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Two clocks that were read together: one that counts a suspend, and one that does not.
struct FirstReading {
    monotonic: Instant,
    boot: boot_time::Instant,
}

/// The order of the readings, here and below, keeps a delay between them from looking like a suspend.
static FIRST_READING: LazyLock<FirstReading> =
    LazyLock::new(|| FirstReading { monotonic: Instant::now(), boot: boot_time::Instant::now() });
static SUSPENDED_MICROS: AtomicU64 = AtomicU64::new(0);

/// What a thread found when it last compared the clocks. To do so at every call would cost a third reading.
#[derive(Clone, Copy)]
struct Comparison {
    suspended: Duration,
    stale_at: boot_time::Instant,
}

thread_local! {
    static LAST: Cell<Option<Comparison>> = const { Cell::new(None) };
}

/// The total since the library first read a clock.
pub(crate) fn suspended() -> Duration {
    if super::is_simulated() {
        return SIMULATED_SUSPEND.get();
    }
    let boot = boot_time::Instant::now();
    if let Some(last) = LAST.get().filter(|last| boot < last.stale_at) {
        return last.suspended;
    }
    let passed = boot.saturating_duration_since(FIRST_READING.boot);
    let asleep = passed.saturating_sub(FIRST_READING.monotonic.elapsed()).as_micros() as u64;
    let suspended = Duration::from_micros(SUSPENDED_MICROS.fetch_max(asleep, SeqCst).max(asleep));
    LAST.set(Some(Comparison { suspended, stale_at: boot + RESOLUTION }));
    suspended
}
