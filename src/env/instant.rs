//! A moment on the library's clock.

use std::{
    num::NonZeroU64,
    ops::{Add, Sub},
    sync::LazyLock,
    time::{self, Duration},
};

/// Nanoseconds, in half the room of std's type and with no call to add or compare them. Each hold and
/// each request has many. A sum stops at either end of the range, which is centuries away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Instant(NonZeroU64);

/// One moment, both ways. It leaves room before it, since a paused clock may be behind.
const ORIGIN: Instant = Instant(NonZeroU64::new(1 << 62).unwrap());
static STD_ORIGIN: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);

impl Instant {
    #[inline]
    pub(super) fn from_std(time: time::Instant) -> Self {
        match time.checked_duration_since(*STD_ORIGIN) {
            Some(since) => ORIGIN + since,
            None => ORIGIN - (*STD_ORIGIN - time),
        }
    }

    pub(super) fn into_std(self) -> time::Instant {
        let later = *STD_ORIGIN + (self - ORIGIN);
        later.checked_sub(ORIGIN - self).unwrap_or(later)
    }

    #[inline]
    pub fn saturating_duration_since(self, earlier: Self) -> Duration {
        self - earlier
    }

    pub fn checked_duration_since(self, earlier: Self) -> Option<Duration> {
        (self >= earlier).then(|| self - earlier)
    }
}

#[inline]
fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(NonZeroU64::new(self.0.get().saturating_sub(nanos(span))).unwrap_or(NonZeroU64::MIN))
    }
}

/// It is zero if `earlier` is later.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_on_both_sides_of_the_origin_keep_their_distance() {
        let span = Duration::new(5, 7);
        let [before, after] = [*STD_ORIGIN - span, *STD_ORIGIN + span];
        let [early, late] = [before, after].map(Instant::from_std);
        assert_eq!([late - early, early - late], [2 * span, Duration::ZERO]);
        assert_eq!([early.into_std(), late.into_std()], [before, after]);
        assert!(late + Duration::MAX > late + Duration::from_secs(200 * 365 * 24 * 3600));
    }
}
