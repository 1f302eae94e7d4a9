//! What every task has, and the ways that it can wait and give up.

use std::{future::poll_fn, ops::RangeInclusive, pin::pin, sync::Arc, task::Poll, time::Duration};

use derive_more::Deref;
use fastrand::Rng;
use parking_lot::Mutex;
use redbaton::{ErrorKind, Result};
use tokio::{
    task::{spawn_blocking, yield_now},
    time::{Instant, sleep, timeout},
};

use super::{
    kind::Kind,
    process::{Board, Name, Process, Settings},
};
use crate::{
    clock::{Span, Time, ms, up_to},
    history::{Event, Note},
};

/// What a timed call gives a server that has not answered at all.
const FIRST_ANSWER: Duration = ms(250);
/// What a call that gives up may take to leave the queue.
const WITHDRAWAL: Duration = ms(200);
/// The timers' resolution, and a fast clock's skipped tick.
pub(super) const SLACK: Duration = ms(3);
/// How far past its timeout a call may run in real time.
const OVERRUN: Duration = ms(750);

#[derive(Deref)]
pub struct Task {
    pub rng: Rng,
    pub(super) habits: Habits,
    /// Whether this turn's hold is one of the long ones.
    pub(super) is_long_turn: bool,
    #[deref]
    pub(super) witness: Witness,
}

/// How a task spends its time.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// The longest usual hold, and the longest pause between two.
    pub hold: Duration,
    pub pause: Duration,
    /// One request in this many does each unusual thing, such as giving up or re-entering.
    pub rarity: u32,
    /// The longest of the holds that can outlast a lease, and how many times rarer than the unusual those are.
    pub long_hold: Duration,
    pub long_hold_rarity: u32,
}

/// Writes one task's lines of the history.
#[derive(Clone)]
pub struct Witness {
    pub process: Arc<Process>,
    pub kind: Kind,
    pub name: Arc<str>,
    pub(super) state: Arc<Mutex<Name>>,
    pub who: Arc<str>,
}

impl Witness {
    pub fn settings(&self) -> &Settings {
        &self.process.settings
    }

    /// Whether time is virtual, so that a timer is never late and the board shows every client's tasks.
    pub fn is_simulated(&self) -> bool {
        self.settings().round_trip.is_some()
    }

    /// Whether every call takes a known time, and so has run by a known time.
    pub fn is_calm(&self) -> bool {
        self.is_simulated() && !self.settings().has_faults
    }

    /// What a call takes at most while all is calm, with room for connecting.
    pub fn longest_call(&self) -> Duration {
        10 * (self.settings().round_trip.unwrap_or_default() + ms(1))
    }

    /// Tells apart the two forms of a kind that has two.
    pub fn is_of_even_group(&self) -> bool {
        self.name.ends_with(['0', '2', '4', '6', '8'])
    }

    pub fn is_finishing(&self) -> bool {
        self.process.env.is_finishing()
    }

    pub fn now(&self) -> Time {
        self.process.env.now()
    }

    pub fn note(&self, note: Note) {
        self.process.env.note(Some(self), note);
    }

    pub fn record(&self, event: Event) {
        self.note(Note::Event(event));
    }

    /// Records a number that must be `possible`, unless the server may have lost a write since `from`.
    pub fn counted(&self, from: Time, seen: u64, possible: RangeInclusive<u64>) {
        let (life, (least, most)) = (Span { from, to: self.now() }, possible.into_inner());
        self.record(Event::Counted { life, seen, least, most });
    }

    /// Records a broken promise, which stands unless the server may have lost a write since `from`.
    pub fn broken(&self, from: Time, what: String) {
        self.record(Event::Broken { life: Span { from, to: self.now() }, what });
    }

    pub fn anomaly(&self, text: String) {
        self.record(Event::Anomaly(text));
    }

    /// Gives a call's value, or takes note of its error, which the faults must account for.
    pub fn accept<T>(&self, result: Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let is_possible = match error.kind() {
            // A pause says when to come back.
            _ if error.pause().is_some() && error.retry_after().is_none() => false,
            ErrorKind::Busy | ErrorKind::Lost => true,
            ErrorKind::Closed => self.process.is_stopping(),
            _ => self.process.env.explains(&error),
        };
        let text = format!("{:?}: {error}", error.kind());
        if is_possible {
            self.note(Note::Remark(text))
        } else {
            self.anomaly(format!("an unexpected error, {text}"))
        }
        None
    }

    /// As `accept`, for a call on a hold that was promised `until` then. A drain must not refuse it, and its error
    /// must not have a caller do the work again.
    pub fn accept_as_holder<T>(&self, until: Time, result: Result<T>) -> Option<T> {
        if let Err(error) = &result
            && error.is_retryable()
        {
            self.anomaly(format!("a holder's error is retryable: {error}"));
        }
        if let Err(error) = &result
            && error.kind() == ErrorKind::Closed
            && self.now() < until
            && !self.process.is_closed()
            && !self.settings().may_lose_votes
        {
            self.broken(self.now(), format!("a drain refused a holder's call: {error}"));
        }
        self.accept(result)
    }

    /// Whether only the end of a wait's timeout can give this error.
    pub(super) fn needs_timeout(&self, kind: ErrorKind) -> bool {
        kind == ErrorKind::Busy
            || kind == ErrorKind::Unavailable && self.settings().outlasts_outages
    }

    /// How long a simulated call with this timeout may take.
    pub(super) fn time_allowed(
        &self,
        limit: Duration,
        failure: Option<ErrorKind>,
        round_trip: Duration,
    ) -> Duration {
        let withdrawal = match failure {
            None | Some(ErrorKind::Unavailable | ErrorKind::NoQuorum) => Duration::ZERO,
            Some(_) if self.settings().has_faults => WITHDRAWAL,
            Some(_) => 4 * (round_trip + ms(1)),
        };
        limit.max(FIRST_ANSWER) + withdrawal + SLACK
    }

    /// Awaits a call that was given `limit` as its timeout, if any. It must neither overrun that, nor give up any sooner.
    pub async fn on_time<T>(
        &self,
        limit: Option<Duration>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(limit) = limit else { return call.await };
        let start = Instant::now();
        let pauses = self.process.env.pauses();
        let mut call = pin!(call);
        let Some(round_trip) = self.settings().round_trip else {
            if let Some(result) = patiently(limit + OVERRUN, &mut call).await {
                return result;
            }
            self.anomaly(format!("a call on {} overran its timeout of {limit:?}", self.name));
            return call.await;
        };
        let result = call.await;
        let took = start.elapsed();
        let failure = result.as_ref().err().map(|error| error.kind());
        let is_early = took < limit && failure.is_some_and(|kind| self.needs_timeout(kind));
        let is_late = took > self.time_allowed(limit, failure, round_trip);
        if (is_early || is_late) && self.process.env.pauses() == pauses {
            self.anomaly(format!("a call with a timeout of {limit:?} took {took:?}"));
        }
        result
    }
}

impl Task {
    /// Tasks of one kind and group use one name.
    pub fn new(
        who: String,
        kind: Kind,
        group: usize,
        habits: Habits,
        process: &Arc<Process>,
        board: &Board,
        rng: Rng,
    ) -> Self {
        let name = format!("{kind:?}-{group}").to_lowercase().into();
        let witness = Witness {
            process: process.clone(),
            kind,
            state: board.name(&name),
            name,
            who: who.into(),
        };
        Self { rng, habits, is_long_turn: false, witness }
    }

    /// Whether to do an unusual thing. Never once the faults have healed, so that the last turn is a plain one.
    pub fn rarely(&mut self) -> bool {
        self.rng.u32(..self.habits.rarity) == 0 && !self.is_finishing()
    }

    /// Whether to make a call in its blocking form, for which virtual time has no thread.
    pub fn may_block(&mut self) -> bool {
        !self.is_simulated() && self.rarely()
    }

    /// Whether to do something that takes long.
    pub fn very_rarely(&mut self) -> bool {
        self.rarely() && self.rng.u32(..self.habits.long_hold_rarity) == 0
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        up_to(&mut self.rng, most)
    }

    /// How long this turn's hold lasts.
    pub fn hold_time(&mut self) -> Duration {
        if self.is_long_turn {
            self.habits.long_hold.mul_f64(self.rng.f64())
        } else if self.habits.hold.is_zero() || self.rng.bool() {
            Duration::ZERO
        } else {
            self.up_to(self.habits.hold)
        }
    }

    /// Unless it `must_sleep`, it may only let other tasks go first.
    pub async fn pause(&mut self, most: Duration, must_sleep: bool) {
        if must_sleep || !most.is_zero() && self.rng.u8(..4) > 0 {
            return sleep(self.up_to(most.max(ms(if must_sleep { 20 } else { 0 })))).await;
        }
        for _ in 0..self.rng.u8(..3) {
            yield_now().await;
        }
    }

    /// Now and then, resets a job or a rate limiter, and says whether it did. A fault would leave in doubt when,
    /// which only the tasks of `operator.rs` allow for.
    pub async fn maybe_reset<T>(&mut self, reset: impl Future<Output = Result<T>>) -> bool {
        if !self.is_calm() || !self.very_rarely() {
            return false;
        }
        self.state.lock().reset_until = Some(self.now() + self.longest_call());
        self.accept(reset.await).is_some()
    }

    /// Gives a call's value, unless the call fails or is dropped.
    pub async fn call<T>(&mut self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let result = self.maybe_cancel(call).await?;
        self.accept(result)
    }

    /// Now and then, drops `future` at one of its await points: while it sleeps, or once it has been woken.
    pub fn maybe_cancel<F: Future>(
        &mut self,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let limits = self.rarely().then(|| (self.rng.u8(..6), self.up_to(ms(200))));
        let witness = self.witness.clone();
        async move {
            let Some((mut polls, patience)) = limits else { return Some(future.await) };
            let mut future = pin!(future);
            let counted = poll_fn(|context| match polls.checked_sub(1) {
                Some(left) => {
                    polls = left;
                    future.as_mut().poll(context).map(Some)
                }
                None => Poll::Ready(None),
            });
            let output = timeout(patience, counted).await.ok().flatten();
            if output.is_none() {
                witness.note(Note::Remark("drops its future".into()));
            }
            output
        }
    }
}

/// Makes a blocking call, which goes on if the future is dropped.
pub async fn on_a_thread<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(call).await.expect("a blocking call has panicked")
}

/// A timeout that counts ticks of this task rather than time, so that a frozen or starved worker does not use it up.
pub async fn patiently<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    let tick = limit.min(ms(50));
    let mut future = pin!(future);
    for _ in 0..=limit.as_millis() / tick.as_millis() {
        if let Ok(output) = timeout(tick, &mut future).await {
            return Some(output);
        }
    }
    None
}
