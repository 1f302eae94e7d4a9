//! The rate limiter: a sliding window or a token bucket on the server.

use std::{fmt, sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::{
    named_record::NamedRecord,
    rate_queue::{Forecast, PermitWaiter, RateQueues},
    waiting::Waiting,
};
use crate::{
    engine::Wait,
    env,
    redis::{
        argument::{Argument, ToArgument},
        reply::{Done, reply},
        script::script,
        server::Server,
    },
    store::Ask,
    values::{ClaimId, Error, ErrorKind, Result, SPANS, check_duration, check_permits},
};

/// A waiter may always be this late for its permits, as tasks on a busy machine are.
const USUAL_LATENESS: Duration = Duration::from_millis(100);

script! {
    pub(super) struct Take {
        slot: ClaimId,
        serial: u64,
        answered: u64,
        unused: u64,
        least: u64,
        most: u64,
        batch: u64,
        claim: u64,
        limit: Limit,
        memory: Duration,
    }
    runs "rate/take" on Record and replicas -> Taken;
}

script! {
    struct ReadLevel { limit: Limit }
    runs "rate/available" on Record -> Level;
}

script! {
    struct Refill { id: ClaimId, limit: Limit, memory: Duration }
    runs "rate/reset" on Record and replicas -> Done;
}

reply! {
    /// The times are in microseconds.
    pub(super) struct Taken = "permits" { permits: u64, remaining: u32, free_in: u64, due_in: u64, ask_in: u64 }

    fn is_refusal(&self) -> bool {
        self.permits == 0
    }
}

reply! {
    struct Level = "available" { permits: u32 }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Limit {
    permits: u32,
    period: Duration,
    /// Set for a token bucket.
    burst: Option<u32>,
}

impl Limit {
    /// The most permits that go at once.
    fn capacity(self) -> u32 {
        self.burst.unwrap_or(self.permits)
    }

    /// The least time that this many permits take to follow others.
    pub(super) fn time_for(self, count: u64) -> Duration {
        let periods = count as f64 / f64::from(self.permits);
        let periods = if self.burst.is_some() { periods } else { periods.floor() };
        Duration::try_from_secs_f64(self.period.as_secs_f64() * periods).unwrap_or(Duration::MAX)
    }

    /// For how long a permit that was taken can keep others waiting.
    fn span(self) -> Duration {
        self.time_for(self.capacity().into())
    }
}

impl ToArgument for Limit {
    fn to_argument(&self) -> Argument {
        let Self { permits, period, burst } = self;
        Argument::Text(arcstr::format!("{permits} {} {}", period.as_micros(), burst.unwrap_or(0)))
    }
}

impl Take {
    /// Asks for nothing so far. Its attempts are charged once if they span no more than `patience`.
    pub(super) fn new(server: &Server, slot: ClaimId, limit: Limit, patience: Duration) -> Self {
        let answered = server.client.next_id().serial;
        let memory = server.settings.repeat_window() + patience.min(limit.span());
        Self {
            slot,
            serial: 0,
            answered,
            unused: 0,
            least: 0,
            most: 0,
            batch: 0,
            claim: 0,
            limit,
            memory,
        }
    }
}

/// Keeps all processes to one rate. From [`Client::rate_limiter`](crate::Client::rate_limiter).
///
/// No window of one `period` admits more than `permits`, and all of them can go at once. A permit
/// counts for 1% longer than the period, which allows for the time from its grant to its use. With a
/// [`burst`](Self::burst) it is a token bucket instead.
///
/// Waiters go in order of arrival, whatever their size. Permits are taken only when they are there, so
/// a wait that is dropped costs nothing, and a process that dies delays the others by about a second
/// at most. A waiter that wakes long after its turn, as in a process that was frozen, waits again.
///
/// The rate is in the handle, so give every process the same one. A new rate applies from its first
/// use, and does not refill the limiter.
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
/// request of more than can go at once. It gives [`Conflict`](ErrorKind::Conflict) if the name is in use
/// by a lock or other data.
#[derive(Clone)]
pub struct RateLimiter {
    record: NamedRecord,
    queues: Arc<RateQueues>,
    limit: Limit,
}

/// The answer to [`RateLimiter::try_acquire`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the request may have been refused"]
pub struct Admission {
    retry_after: Option<Duration>,
    remaining: u32,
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

    /// How many permits were left after this request, as for a `RateLimit-Remaining` header.
    pub fn remaining(&self) -> u32 {
        self.remaining
    }
}

impl RateLimiter {
    pub(crate) fn new(
        record: NamedRecord,
        queues: Arc<RateQueues>,
        permits: u32,
        period: Duration,
    ) -> Self {
        Self { record: record.suffixed(""), queues, limit: Limit { permits, period, burst: None } }
    }

    /// Makes it a token bucket: permits come at an even pace, and this many can be saved up and taken
    /// at once. A window of time then admits the burst plus the rate times its length. With 1, permits
    /// are spaced evenly.
    #[must_use]
    pub fn burst(self, burst: u32) -> Self {
        Self { limit: Limit { burst: Some(burst), ..self.limit }, ..self }
    }

    /// Waits for one permit.
    pub fn acquire(&self) -> Waiting {
        self.acquire_many(1)
    }

    /// Waits for this many permits.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy), with nothing taken, if they do not come within the timeout. It comes
    /// without a wait if that is certain. [`Error::retry_after`] says when they are expected.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, its turn goes to the next waiter.
    pub fn acquire_many(&self, permits: u32) -> Waiting {
        let this = self.clone();
        Waiting::new(&self.record.identity.name, "rate", move |wait| async move {
            if wait.ask == Ask::Wait {
                return this.wait_for(permits, wait).await;
            }
            let retry_after = this.try_acquire_many(permits).await?.retry_after;
            retry_after.map_or(Ok(()), |delay| Err(this.not_due(delay)))
        })
    }

    /// Takes one permit if it is there now.
    pub async fn try_acquire(&self) -> Result<Admission> {
        self.try_acquire_many(1).await
    }

    /// Takes this many permits if all are there now and no waiter needs them, and otherwise none.
    pub async fn try_acquire_many(&self, permits: u32) -> Result<Admission> {
        self.check(permits)?;
        let NamedRecord { engine, server, identity, keys } = &self.record;
        let slot = server.client.request_slot();
        let first = Take::new(server, slot.id, self.limit, Duration::ZERO);
        let attempt = || async {
            let serial = server.client.next_id().serial;
            let take = Take { serial, least: permits.into(), most: permits.into(), ..first };
            server.call(keys, &take).await
        };
        let taken = engine.call_within(identity, Wait::new(Some(Duration::ZERO)), attempt).await?;
        let retry_after = (taken.permits == 0).then(|| Duration::from_micros(taken.due_in));
        Ok(Admission { retry_after, remaining: taken.remaining })
    }

    /// How many permits could be taken at once.
    pub async fn available(&self) -> Result<u32> {
        self.check(1)?;
        Ok(self.record.call(ReadLevel { limit: self.limit }).await?.permits)
    }

    /// Forgets the permits that were taken, for every process. Waiters find out within a second.
    pub async fn reset(&self) -> Result<()> {
        self.check(1)?;
        let server = &self.record.server;
        let memory = server.settings.repeat_window();
        let refill = Refill { id: server.client.next_id(), limit: self.limit, memory };
        self.record.call(refill).await.map(drop)
    }

    async fn wait_for(&self, count: u32, mut wait: Wait) -> Result<()> {
        self.check(count)?;
        let NamedRecord { engine, identity, .. } = &self.record;
        let mut lateness = USUAL_LATENESS.max(self.limit.span() / 100);
        let forecast = Arc::new(Forecast::default());
        loop {
            let (outcome, granted) = oneshot::channel();
            let (withdrawn, withdrawal) = oneshot::channel();
            let waiter = PermitWaiter {
                count,
                wait,
                forecast: forecast.clone(),
                outcome,
                has_place: false,
                withdrawn,
            };
            self.queues.join(&self.record, self.limit, waiter);
            let age = async { granted.await.map_err(|_| ErrorKind::Closed)?.map(env::since) };
            match engine.await_reply(identity, wait, &forecast.server, age).await {
                Ok(age) if age <= lateness => return Ok(()),
                // Going now could crowd later permits. It allows more each time, so that a task which is
                // always late gets through.
                Ok(_) => lateness *= 2,
                Err(error) if error.kind() == ErrorKind::Busy => {
                    engine.await_withdrawal(identity, wait, withdrawal).await?;
                    return Err(self.not_due(*forecast.due_in.lock()));
                }
                Err(error) => return Err(error),
            }
            wait = wait.answered();
        }
    }

    fn not_due(&self, delay: Duration) -> Error {
        let identity = &self.record.identity;
        let message = format!("the permits of {identity} are not due for {delay:?}");
        Error::new(ErrorKind::Busy, message).about(&identity.name).with_retry_after(delay)
    }

    fn check(&self, asked: u32) -> Result<()> {
        let Limit { permits, period, .. } = self.limit;
        let burst = self.limit.capacity();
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
        self.record.engine.admit(Some(&self.record.identity))
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimiter").field(&self.record).field(&self.limit).finish()
    }
}
