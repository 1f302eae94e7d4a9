//! A job that runs on one caller, once.
//!
//! It runs under the mutex of its name, and a record beside that says until when it is done. A caller
//! reads that again once it has the lock, since the last holder may have done the job meanwhile.

use std::{fmt, ops::Deref, time::Duration};

use super::{guard::Guard, lock::Lock, named_record::NamedRecord, request::Request};
use crate::{
    engine::{NamedLock, Wait, block_on},
    redis::{
        keys::ONCE,
        reply::{Done, reply},
        script::script,
    },
    values::{Error, LEASES, Mode, Options, Result, check_duration},
};

const DEFAULT_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

script! {
    pub(super) struct ReadMark {}
    runs "once/read" on Record -> DoneMark;
}

script! {
    struct MarkDone { deadline: Option<Duration>, span: Option<Duration> }
    runs "once/mark" on Record and replicas -> Done;
}

reply! {
    /// Both times are the server's, since 1970.
    pub(super) struct DoneMark = "once" { done_until: Duration, server_time: Duration }
}

/// Runs a job on one of its callers, until it has succeeded. From [`Client::once`](crate::Client::once).
///
/// Only success marks the job as done. After an error, a panic or the death of its process, the
/// next caller runs it. So **the job can run twice**: when its process dies, or loses the server,
/// between finishing and reporting that. The job runs under the mutex of this name.
///
/// ```
/// # use std::time::Duration;
/// # use redbaton::Outcome;
/// # async fn send_digest() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let digest = client.once("digest").every(Duration::from_secs(3600));
/// if let Outcome::Failed(error) = digest.run(send_digest()).await? {
///     eprintln!("the next caller will try again: {error}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Once {
    lock: Lock,
    record: NamedRecord,
    period: Option<Duration>,
    memory: Option<Duration>,
    /// Of the request for its lock.
    options: Options,
}

/// What came of a call to [`Once::run`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the job may have failed"]
pub enum Outcome<T, E> {
    /// This caller ran the job, which succeeded and is now done.
    Ran(T),
    /// This caller ran the job, which failed. The next caller will run it.
    Failed(E),
    /// Another caller is running it.
    Running,
    /// It had been done already.
    Done,
}

/// What came of a call to [`Once::begin`].
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "it may be this caller's turn"]
pub enum Turn {
    /// This caller is to run the job.
    Yours(Job),
    /// Another caller is running it.
    Running,
    /// It had been done already.
    Done,
}

/// The right to run a [`Once`]. It derefs to [`Guard`]. Unless it is
/// [`complete`](Self::complete)d, the next caller runs the job.
#[must_use = "dropping it lets the next caller run the job"]
pub struct Job {
    guard: Guard,
    record: NamedRecord,
    mark: MarkDone,
}

impl Once {
    pub(crate) fn new(lock: NamedLock, record: NamedRecord) -> Self {
        let record = record.suffixed(ONCE);
        let options = Options { timeout: Some(Duration::ZERO), ..Options::default() };
        Self { lock: Lock::new(lock), record, period: None, memory: None, options }
    }

    /// Runs the job once in each period of the server's clock. 100 ms to 30 days.
    ///
    /// Periods count from 1970, so an hour starts on the hour and a day at midnight UTC. A run counts
    /// for the period that it began in. Nothing runs by itself: call [`run`](Self::run) at least once
    /// in a period, and more often to have a failure tried again.
    #[must_use]
    pub fn every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }

    /// How long a job without a period stays done after its success: a day unless set. 100 ms to 30 days.
    #[must_use]
    pub fn remember(self, span: Duration) -> Self {
        Self { memory: Some(span), ..self }
    }

    /// Makes a caller wait this long for a run that is under way, in place of getting
    /// [`Running`](Outcome::Running) at once. If that run fails, a waiter runs the job.
    #[must_use]
    pub fn wait_up_to(self, timeout: Duration) -> Self {
        Self { options: Options { timeout: Some(timeout), ..self.options }, ..self }
    }

    /// How long a run outlives a crash of its process, as [`Request::lease`] describes.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { options: Options { lease: Some(lease), ..self.options }, ..self }
    }

    /// Ends a run that hangs, as [`Request::max_hold`] describes. The next caller then runs the job.
    #[must_use]
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { options: Options { max_hold: Some(max_hold), ..self.options }, ..self }
    }

    /// Says what the job is, to whoever reads its status. Up to 256 bytes.
    #[must_use]
    pub fn label(self, label: impl AsRef<str>) -> Self {
        Self { options: Options { label: Some(label.as_ref().into()), ..self.options }, ..self }
    }

    /// Runs `work`, unless the job is done or running elsewhere. Then `work` is never polled.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock was lost during the work, which is then dropped.
    /// After [`Unavailable`](crate::ErrorKind::Unavailable) the work may have succeeded without being
    /// marked as done.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, so is the work, and the next caller runs the job.
    pub async fn run<T, E>(
        &self,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<Outcome<T, E>> {
        let job = match self.begin().await? {
            Turn::Yours(job) => job,
            Turn::Running => return Ok(Outcome::Running),
            Turn::Done => return Ok(Outcome::Done),
        };
        let result = job.poll_while_held(work).await?;
        job.end(result).await
    }

    /// [`run`](Self::run) for code that is not async. Such work cannot be stopped from outside, so
    /// it gets the guard to check. Work that succeeds marks the job as done even after a loss.
    ///
    /// # Errors
    ///
    /// As for `run` and for [`block_on`](crate::block_on).
    pub fn run_blocking<T, E>(
        &self,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Outcome<T, E>> {
        match block_on("Once::run_blocking", self.begin())? {
            Turn::Yours(job) => {
                let result = work(&job);
                block_on("Once::run_blocking", job.end(result))
            }
            Turn::Running => Ok(Outcome::Running),
            Turn::Done => Ok(Outcome::Done),
        }
    }

    /// The first half of [`run`](Self::run), for work that needs the guard or its token.
    pub async fn begin(&self) -> Result<Turn> {
        self.check()?;
        if self.read().await?.is_none() {
            return Ok(Turn::Done);
        }
        let request: Request<'_, Option<Guard>> = self.lock.try_lock();
        let guard = request.with(|options| *options = self.options.clone()).await?;
        Ok(match (self.read().await?, guard) {
            (Some(state), Some(guard)) => {
                Turn::Yours(Job { guard, record: self.record.clone(), mark: self.success(state) })
            }
            (Some(_), None) => Turn::Running,
            (None, Some(guard)) => {
                release(guard).await;
                Turn::Done
            }
            (None, None) => Turn::Done,
        })
    }

    /// What the success of a run that begins at `state` means.
    fn success(&self, state: DoneMark) -> MarkDone {
        let Some(period) = self.period.map(|period| period.as_millis() as u64) else {
            return MarkDone { deadline: None, span: Some(self.memory.unwrap_or(DEFAULT_MEMORY)) };
        };
        let period_end = (state.server_time.as_millis() as u64 / period + 1) * period;
        MarkDone { deadline: Some(Duration::from_millis(period_end)), span: None }
    }

    fn check(&self) -> Result<()> {
        self.options.terms(Mode::Exclusive, self.record.engine.settings().lease)?;
        match (self.period, self.memory) {
            (Some(_), Some(_)) => Err(Error::invalid("set every or remember, not both")),
            (Some(period), None) => check_duration("a period", period, &LEASES),
            (None, Some(span)) => check_duration("a time to remember", span, &LEASES),
            (None, None) => Ok(()),
        }
    }

    /// The server's state, unless the job is done.
    async fn read(&self) -> Result<Option<DoneMark>> {
        let state = self.record.call(ReadMark {}).await?;
        Ok((state.done_until <= state.server_time).then_some(state))
    }
}

impl Job {
    /// Marks the job as done, and releases its lock.
    ///
    /// # Errors
    ///
    /// After [`Unavailable`](crate::ErrorKind::Unavailable) it may not be marked, and may run again.
    pub async fn complete(self) -> Result<()> {
        self.record.call_within(Wait::new(None), self.mark).await.map_err(Error::after_work)?;
        release(self.guard).await;
        Ok(())
    }

    async fn end<T, E>(self, result: Result<T, E>) -> Result<Outcome<T, E>> {
        match result {
            Ok(value) => self.complete().await.map(|()| Outcome::Ran(value)),
            Err(error) => {
                release(self.guard).await;
                Ok(Outcome::Failed(error))
            }
        }
    }
}

/// The outcome stands whatever becomes of the release, which goes on in the background.
async fn release(guard: Guard) {
    let _ = guard.unlock().await;
}

impl Deref for Job {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}

impl From<Job> for Guard {
    fn from(job: Job) -> Self {
        job.guard
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.guard).finish()
    }
}

inspection!(Once);
