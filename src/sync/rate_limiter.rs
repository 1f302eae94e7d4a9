//! The rate limiter: a token bucket on the server, whose level is below zero while waiters have
//! reserved permits that are yet to come.

use std::time::Duration;

use super::{named_record::NamedRecord, waiting::Waiting};
use crate::{
    engine::Wait,
    redis::{reply::reply, script::script},
    values::{ClaimId, Error, ErrorKind, Result, SPANS, check_duration, check_permits},
};

script! {
    /// `longest` and `period` are in microseconds.
    struct Reserve {
        slot: ClaimId,
        serial: u64,
        count: u32,
        longest: u128,
        permits: u32,
        period: u128,
        burst: u32,
        memory: Duration,
    }
    runs "rate/reserve" on Record and replicas -> Reservation;
}

script! {
    struct ReadLevel { permits: u32, period: u128, burst: u32 }
    runs "rate/available" on Record -> Level;
}

reply! {
    /// Each says in how many microseconds the permits are there.
    enum Reservation {
        "reserved" => Made { due_in: u64 },
        "refused" => Refused { due_in: u64 },
    }
}

reply! {
    struct Level = "available" { permits: u32 }
}

/// Spreads permits over time, across processes. From [`Client::rate_limiter`](crate::Client::rate_limiter).
///
/// Permits come at an even pace, and up to the [`burst`](Self::burst) are saved while nobody takes
/// them. So any window of time admits at most the burst plus the rate times its length: by default,
/// twice `permits` in one `period`.
///
/// A waiter reserves its permits and sleeps until they are due. So waiters go in order of arrival,
/// whatever their size, and nobody polls. Permits that were reserved are not given back if the wait
/// is dropped.
///
/// The rate is in the handle, so give every process the same one. A new rate applies from its first
/// use, and neither refills the limiter nor moves the turns that were reserved.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let limiter = client.rate_limiter("mail", 100, Duration::from_secs(60));
/// limiter.acquire().timeout(Duration::from_secs(5)).await?;
/// if let Some(delay) = limiter.try_acquire_many(100).await?.retry_after() {
///     println!("Retry-After: {}", delay.as_secs() + 1);
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Any call gives [`InvalidInput`](ErrorKind::InvalidInput) for a period outside 1 ms to 30 days,
/// for a number outside 1 to 1,000,000,000, for a burst that takes over 30 days to save, and for a
/// request of more than the burst. It gives [`Conflict`](ErrorKind::Conflict) if the name is in use
/// by a lock or other data.
#[derive(Clone, Debug)]
pub struct RateLimiter {
    record: NamedRecord,
    permits: u32,
    period: Duration,
    burst: u32,
}

/// The answer to [`RateLimiter::try_acquire`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the request may have been refused"]
pub struct Admission {
    retry_after: Option<Duration>,
}

impl Admission {
    /// Whether the permits were taken.
    pub fn is_admitted(&self) -> bool {
        self.retry_after.is_none()
    }

    /// For a refusal, how long until the permits are there, if nobody else takes them first.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl RateLimiter {
    pub(crate) fn new(record: NamedRecord, permits: u32, period: Duration) -> Self {
        Self { record: record.suffixed(""), permits, period, burst: permits }
    }

    /// How many permits can be saved up and taken at once: one period's, unless set. With 1, they
    /// are spaced evenly.
    #[must_use]
    pub fn burst(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    /// Waits for one permit.
    pub fn acquire(&self) -> Waiting {
        self.acquire_many(1)
    }

    /// Waits for this many permits.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy), at once and with nothing taken, if they are not due within the
    /// timeout or within 30 days. [`Error::retry_after`] then says when they are.
    pub fn acquire_many(&self, permits: u32) -> Waiting {
        let this = self.clone();
        Waiting::new(move |wait| async move {
            let NamedRecord { engine, identity, .. } = &this.record;
            match this.reserve(permits, wait).await? {
                Reservation::Made { due_in } => {
                    engine.sleep(identity, Duration::from_micros(due_in)).await
                }
                Reservation::Refused { due_in } => {
                    let delay = Duration::from_micros(due_in);
                    let message = format!("the permits of {identity} are not due for {delay:?}");
                    Err(Error::new(ErrorKind::Busy, message)
                        .about(&identity.name)
                        .with_retry_after(delay))
                }
            }
        })
    }

    /// Takes one permit if it is there now.
    pub async fn try_acquire(&self) -> Result<Admission> {
        self.try_acquire_many(1).await
    }

    /// Takes this many permits if all are there now, and otherwise none.
    pub async fn try_acquire_many(&self, permits: u32) -> Result<Admission> {
        let retry_after = match self.reserve(permits, Wait::new(Some(Duration::ZERO))).await? {
            Reservation::Made { .. } => None,
            Reservation::Refused { due_in } => Some(Duration::from_micros(due_in)),
        };
        Ok(Admission { retry_after })
    }

    /// How many permits could be taken at once.
    pub async fn available(&self) -> Result<u32> {
        self.check(1)?;
        let Self { permits, period, burst, .. } = *self;
        Ok(self
            .record
            .call(ReadLevel { permits, period: period.as_micros(), burst })
            .await?
            .permits)
    }

    async fn reserve(&self, count: u32, wait: Wait) -> Result<Reservation> {
        self.check(count)?;
        let NamedRecord { engine, server, identity, keys } = &self.record;
        engine.check_process()?;
        // Every attempt has the same slot and serial, so the permits are charged once.
        let slot = server.client.request_slot();
        let serial = server.client.next_id().serial;
        let attempt = || async {
            let reserve = Reserve {
                slot: slot.id,
                serial,
                count,
                longest: wait.time_left().min(*SPANS.end()).as_micros(),
                permits: self.permits,
                period: self.period.as_micros(),
                burst: self.burst,
                memory: server.settings.repeat_window(),
            };
            server.call(keys, &reserve).await
        };
        engine.call_within(identity, wait, attempt).await
    }

    fn check(&self, asked: u32) -> Result<()> {
        let Self { permits, period, burst, .. } = *self;
        check_duration("a period", period, &SPANS)?;
        [permits, burst, asked].into_iter().try_for_each(check_permits)?;
        if period * burst / permits > *SPANS.end() {
            return Err(Error::invalid(format!(
                "a burst of {burst} takes over 30 days to save at {permits} in {period:?}"
            )));
        }
        if asked > burst {
            return Err(Error::invalid(format!(
                "{asked} permits are more than the burst of {burst}"
            )));
        }
        Ok(())
    }
}
