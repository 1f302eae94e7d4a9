//! A job that runs on one caller, once.
//!
//! It runs under the mutex of its name, and a mark beside that says what is done. A caller reads the
//! mark again once it has the lock, since the last holder may have done the job meanwhile.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

use super::{guard::Guard, lock::Lock, named_record::NamedRecord, request::Request};
use crate::{
    engine::{NamedLock, SCOPED_WORK, Wait, block_on},
    redis::{
        keys::{Keys, ONCE},
        reply::{Done, reply},
        script::script,
    },
    store::{Ask, ReleaseArgs},
    values::{
        ClaimId, Error, LEASES, Mode, Options, Result, check_duration, check_length, input::trim,
        millis,
    },
};

const DEFAULT_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);
/// Every key has an expiry, so for good is a century.
const FOR_GOOD: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// How long before its period a call may be the tick of a scheduler whose clock is fast.
const MOST_SKEW: Duration = Duration::from_secs(10);
const MAX_KEY_BYTES: usize = 256;

script! {
    pub(super) struct ReadMark<'a> { run: &'a str, period: Option<Duration>, span: Option<Duration> }
    runs "once/read" on Record -> DoneMark;
}

script! {
    struct Complete {
        id: ClaimId,
        spent: u32,
        doubt: bool,
        run: String,
        period: Option<Duration>,
        span: Option<Duration>,
        began: Duration,
    }
    runs "once/complete" on JobKeys and replicas -> Done;
}

script! {
    struct ForgetMark<'a> { id: ClaimId, run: &'a str, memory: Duration }
    runs "once/reset" on BothKeys and replicas -> Forgotten;
}

reply! {
    struct Forgotten = "reset" { marks: u32 }
}

reply! {
    /// Both times are the server's, since 1970.
    pub(super) struct DoneMark = "once" { done_until: Duration, server_time: Duration }
}

/// Runs a job on one of its callers, until it has succeeded. From [`Client::once`](crate::Client::once).
///
/// Only success marks the job as done. After an error, a panic or the death of its process, the
/// next caller runs it. So **the job can run twice**: when its process dies, or loses the server
/// for a whole lease, between finishing and reporting that. The job runs under the mutex of this name.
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
    /// Of its lock.
    record: NamedRecord,
    mark: NamedRecord,
    key: Option<Arc<str>>,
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
#[derive(derive_more::Debug, derive_more::Deref, derive_more::Into)]
#[must_use = "dropping it lets the next caller run the job"]
#[debug("Job({guard:?})")]
pub struct Job {
    #[deref]
    #[into]
    guard: Guard,
    once: Box<Once>,
    /// By the server's clock.
    began: Duration,
}

impl Once {
    pub(crate) fn new(lock: NamedLock, record: NamedRecord) -> Self {
        let mark = record.clone().suffixed(ONCE);
        let options = Options { timeout: Some(Duration::ZERO), ..Options::default() };
        Self { lock: Lock::new(lock), record, mark, key: None, period: None, memory: None, options }
    }

    /// Runs the job once in each period of the server's clock. 100 ms to 30 days.
    ///
    /// Periods count from 1970, so an hour starts on the hour and a day at midnight UTC. A run counts
    /// for the period that it began in. Nothing runs by itself: call [`run`](Self::run) at least once
    /// in a period, and more often to have a failure tried again.
    ///
    /// A call in the last 10 s of a period, or the last third of a short one, sleeps until the next
    /// period begins and counts for that. So hosts whose clocks are a little fast or slow agree on
    /// which tick it is. For local days or months, use [`key`](Self::key).
    #[must_use]
    pub fn every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }

    /// Names the run, such as by the local date or a migration's version. Each key succeeds once, in
    /// whatever order they come, and all runs of the job exclude each other.
    ///
    /// It has up to 256 bytes, and spaces around it do not count. It stays done for good, unless you
    /// set [`remember`](Self::remember).
    #[must_use]
    pub fn key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some(trim(key.as_ref()).into()), ..self }
    }

    /// How long a job without a period stays done after its success: 100 ms or more, and
    /// [`Duration::MAX`] is for good. Unless set it is a day, or for good with a [`key`](Self::key).
    #[must_use]
    pub fn remember(self, span: Duration) -> Self {
        Self { memory: Some(span), ..self }
    }

    /// Makes a caller wait this long for a run that is under way, in place of getting
    /// [`Running`](Outcome::Running) at once. If that run fails, a waiter runs the job.
    ///
    /// It also waits this long for a server that is out of reach, up to the client's
    /// [`outage_limit`](crate::ClientBuilder::outage_limit). A sleep until a period begins comes on top.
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
        let result = job.poll_while_held(SCOPED_WORK.scope((), work.into_future())).await?;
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
                let result = job.run_to_end(|| SCOPED_WORK.sync_scope((), || work(&job)));
                block_on("Once::run_blocking", job.end(result))
            }
            Turn::Running => Ok(Outcome::Running),
            Turn::Done => Ok(Outcome::Done),
        }
    }

    /// The first half of [`run`](Self::run), for work that needs the guard or its token.
    pub async fn begin(&self) -> Result<Turn> {
        self.check()?;
        let mut wait = Wait::new(self.options.timeout);
        let mut asked = self.read(wait).await?;
        if let Some(start) = self.imminent_period(asked.server_time) {
            // Only the server's clock says that the period has begun.
            while asked.server_time < start && self.imminent_period(asked.server_time).is_some() {
                self.record.engine.sleep(&self.record.identity, start - asked.server_time).await?;
                wait = Wait::new(self.options.timeout);
                asked = self.read(wait).await?;
            }
        }
        if asked.done_until > asked.server_time {
            return Ok(Turn::Done);
        }
        let request: Request<'_, Option<Guard>> = self.lock.try_lock();
        let request = request.with(|options| *options = self.options.clone());
        let guard = request.timeout(wait.time_left()).await?;
        // Whatever has succeeded since the caller asked has done its job, even in an earlier period.
        let is_done = |mark: &DoneMark| mark.done_until > asked.server_time;
        Ok(match (self.read(wait).await, guard) {
            (Ok(mark), Some(guard)) if is_done(&mark) => {
                release(guard).await;
                Turn::Done
            }
            (Ok(mark), None) if is_done(&mark) => Turn::Done,
            (mark, Some(guard)) => {
                let began = mark?.server_time.max(asked.server_time);
                Turn::Yours(Job { guard, once: self.clone().into(), began })
            }
            (_, None) => Turn::Running,
        })
    }

    /// Forgets that the job is done, so that the next caller runs it. With a [`key`](Self::key) it
    /// forgets that key alone, and without one all of them. Says whether there was anything to forget.
    ///
    /// A run that is under way goes on, and its success counts.
    pub async fn reset(&self) -> Result<bool> {
        self.check()?;
        let server = &self.record.server;
        let memory = server.settings.repeat_window();
        let forget = ForgetMark { id: server.client.next_id(), run: self.run_key(), memory };
        let keys = Keys::pair("", self.mark.keys.record(), ":resets");
        Ok(NamedRecord { keys, ..self.mark.clone() }.call_durably(forget).await?.marks > 0)
    }

    /// When the next period begins, if a call at `time` is early for that one.
    fn imminent_period(&self, time: Duration) -> Option<Duration> {
        let period = self.period?;
        let left = millis(period) - millis(time) % millis(period);
        let left = Duration::from_millis(left);
        (left <= MOST_SKEW.min(period / 3)).then(|| time + left)
    }

    fn run_key(&self) -> &str {
        self.key.as_deref().unwrap_or_default()
    }

    /// For how long a success is remembered, unless there is a period.
    fn span(&self) -> Option<Duration> {
        let usual = if self.key.is_some() { FOR_GOOD } else { DEFAULT_MEMORY };
        self.period.is_none().then(|| self.memory.unwrap_or(usual).min(FOR_GOOD))
    }

    fn check(&self) -> Result<()> {
        self.options.terms(Mode::Exclusive, self.record.engine.settings().lease)?;
        check_length("the key", self.run_key(), MAX_KEY_BYTES)?;
        match (self.period, self.memory, self.key.as_deref()) {
            (.., Some("")) => Err(Error::invalid("the key of the run is empty")),
            (Some(_), Some(_), _) => Err(Error::invalid("set every or remember, not both")),
            (Some(_), _, Some(_)) => Err(Error::invalid("set every or key, not both")),
            (Some(period), ..) => check_duration("a period", period, &LEASES),
            (_, Some(span), _) if span < *LEASES.start() => {
                Err(Error::invalid(format!("a time to remember of {span:?} is under 100ms")))
            }
            _ => Ok(()),
        }
    }

    async fn read(&self, wait: Wait) -> Result<DoneMark> {
        let read = ReadMark { run: self.run_key(), period: self.period, span: self.span() };
        if wait.ask == Ask::Try {
            return self.mark.call(read).await;
        }
        // A wait of its own gives the server time to answer, even if the lock has used up the caller's.
        let time_left = wait.time_left().max(Duration::from_millis(1));
        self.mark.call_within(Wait::new(Some(time_left)), read).await
    }
}

impl Job {
    /// Marks the job as done and releases its lock, in one step. In an outage it tries for as long as
    /// the lease.
    ///
    /// # Errors
    ///
    /// After [`Unavailable`](crate::ErrorKind::Unavailable) it may not be marked, and may run again.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped once it has been polled, the step goes on in the background.
    pub async fn complete(self) -> Result<()> {
        let hold = self.guard.sole_hold("be a job")?;
        let id = hold.grant_id().ok_or_else(|| Error::invalid("a job needs a mutex"))?.id;
        let NamedRecord { server, keys, .. } = self.once.record.clone();
        let period = self.once.period;
        let span = self.once.span();
        let run = self.once.run_key().to_owned();
        let began = self.began;
        let call = move |ReleaseArgs { tokens_used: spent, in_doubt: doubt, .. }| {
            let server = server.clone();
            let keys = keys.clone();
            let complete = Complete { id, spent, doubt, run: run.clone(), period, span, began };
            async move { server.call(&keys, &complete).await.map(drop) }.boxed()
        };
        hold.unlock_with(Box::new(call)).await.map_err(Error::after_work)?;
        self.once.mark.await_replicas().await;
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

inspection!(Once);
