//! How long a request waits, and what it says when it stops.

use std::{future::pending, sync::Arc, time::Duration};

use super::{
    background::Background,
    door::about,
    local_queue::{LocalQueues, QueueId},
    registry::Phase,
};
use crate::{
    env::{self, Instant, Mutex},
    store::{Ask, Identity},
    values::{Error, ErrorKind, Result},
};

/// The least time that a timed request gives the server to answer at all. Without it, a timeout
/// shorter than a round trip would report a healthy server as unavailable.
const FIRST_ANSWER: Duration = Duration::from_millis(250);

/// A deadline further off than this needs no timer before the next tick, even if that is very late.
const FAR_OFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub ask: Ask,
    deadline: Option<Deadline>,
    /// Whether the server answered the request's previous step.
    was_answered: bool,
    /// Whether it has lasted until a tick already.
    pub(super) has_ticked: bool,
    /// What ends it when the client shuts down.
    pub(super) last_phase: Phase,
}

#[derive(Clone, Copy, Debug)]
struct Deadline {
    at: Instant,
    /// The end of [`FIRST_ANSWER`], which all the steps of a request share.
    first_answer_by: Instant,
}

/// What a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    Lock,
    /// Its text ends the sentence of a timeout, such as "reached zero".
    Change(&'static str),
    /// A drain ends the other two, but lets this go on.
    Reply,
}

/// What a request has heard from the server, which tells a busy lock from an unreachable one.
#[derive(Default)]
pub(crate) struct Reachability(Listener);

enum Listener {
    Own(Mutex<Heard>),
    /// The tasks of a local queue share what the first of them hears.
    Queue(Arc<LocalQueues>, QueueId),
}

#[derive(Default)]
pub(super) enum Heard {
    #[default]
    Nothing,
    Answer,
    Outage(Box<Outage>),
}

pub(super) struct Outage {
    since: Instant,
    error: Error,
}

impl Default for Listener {
    fn default() -> Self {
        Self::Own(Mutex::default())
    }
}

impl Reachability {
    pub(super) fn of_queue(queues: Arc<LocalQueues>, queue: QueueId) -> Self {
        Self(Listener::Queue(queues, queue))
    }

    fn with<T>(&self, action: impl FnOnce(&mut Heard) -> T) -> T {
        match &self.0 {
            Listener::Own(heard) => action(&mut heard.lock()),
            Listener::Queue(queues, queue) => queues.with_heard(*queue, action),
        }
    }

    pub fn answered(&self) {
        self.with(|heard| *heard = Heard::Answer);
    }

    /// The server answers, but grants nothing for now. An outage counts from the end of that.
    pub fn paused(&self, until: Instant, error: Error) {
        self.with(|heard| *heard = Heard::Outage(Box::new(Outage { since: until, error })));
    }

    /// Notes that an attempt begun at `began` failed, and gives the length of the outage.
    pub fn failed(&self, began: Instant, error: Error) -> Duration {
        self.with(|heard| {
            let since = if let Heard::Outage(outage) = heard { outage.since } else { began };
            *heard = Heard::Outage(Box::new(Outage { since, error }));
            env::since(since)
        })
    }
}

pub(super) fn busy(identity: &Identity) -> Error {
    Error::new(ErrorKind::Busy, format!("{identity} is busy")).about(&identity.name)
}

impl Wait {
    #[inline]
    pub fn new(timeout: Option<Duration>) -> Self {
        let ask = if timeout == Some(Duration::ZERO) { Ask::Try } else { Ask::Wait };
        // Anything beyond a century is for ever, and would overflow a timer.
        let timeout = timeout.filter(|timeout| timeout.as_secs() < 100 * 365 * 24 * 60 * 60);
        let deadline = timeout.filter(|_| ask == Ask::Wait).map(|timeout| {
            let now = env::now();
            Deadline { at: now + timeout, first_answer_by: now + FIRST_ANSWER }
        });
        Self { ask, deadline, was_answered: false, has_ticked: false, last_phase: Phase::Draining }
    }

    /// For the step after one that the server answered. If the deadline cuts it short, the time
    /// went on waiting for a lock, and the server is not to blame.
    pub fn answered(self) -> Self {
        Self { was_answered: true, ..self }
    }

    pub fn unanswered(self) -> Self {
        Self { was_answered: false, ..self }
    }

    /// One attempt, within the same deadline.
    pub fn probe(self) -> Self {
        Self { ask: Ask::Try, ..self }
    }

    /// How long to keep trying through an outage.
    pub(super) fn outage_limit(self, background: &Background) -> Duration {
        match self.ask {
            Ask::Try => Duration::ZERO,
            Ask::Wait if self.outlasts_outages(background) => Duration::MAX,
            Ask::Wait => background.settings.outage_limit,
        }
    }

    /// Whether only its own timeout ends it in an outage.
    pub(super) fn outlasts_outages(self, background: &Background) -> bool {
        self.ask == Ask::Wait && self.deadline.is_some() && !background.settings.is_outage_limit_set
    }

    /// Until the deadline. A try has none.
    pub fn time_left(self) -> Duration {
        match self.deadline {
            _ if self.ask == Ask::Try => Duration::ZERO,
            Some(deadline) => deadline.at.saturating_duration_since(env::now()),
            None => Duration::MAX,
        }
    }

    /// Whether it needs no timer before the next tick.
    pub(super) fn may_await_tick(&self) -> bool {
        !self.has_ticked && self.deadline.is_none_or(|deadline| deadline.at > env::now() + FAR_OFF)
    }

    /// Runs `work` until the deadline passes or the client shuts down.
    pub(super) async fn bound<T>(
        &self,
        background: &Background,
        awaited: Awaited,
        subject: Option<&Identity>,
        server: &Reachability,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let last_phase = if awaited == Awaited::Reply { Phase::Closed } else { self.last_phase };
        let interruption = async {
            if self.may_await_tick() {
                let tick = background.registry.ticker.next_tick();
                if !background.registry.has_reached(last_phase) {
                    tick.await;
                }
            }
            Box::pin(self.interruption(background, last_phase, awaited, subject, server)).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            error = interruption => Err(error),
        };
        outcome.map_err(|error| about(error, subject))
    }

    async fn interruption(
        self,
        background: &Background,
        last_phase: Phase,
        awaited: Awaited,
        subject: Option<&Identity>,
        server: &Reachability,
    ) -> Error {
        let expiry = async {
            let Some(identity) = subject else { return pending().await };
            let start = env::now();
            if awaited == Awaited::Lock {
                self.warn_of_deadlock(background, identity, start).await;
            }
            self.expire(awaited, identity, server, start).await
        };
        tokio::select! {
            biased;
            error = background.registry.reached(last_phase) => error,
            error = expiry => error,
        }
    }

    async fn warn_of_deadlock(self, background: &Background, identity: &Identity, start: Instant) {
        let waited = background.settings.waiter_timeout;
        if self.deadline.is_some_and(|deadline| deadline.at <= start + waited) {
            return;
        }
        env::sleep_until(start + waited).await;
        // A queue that moves is only long.
        if background.registry.report_long_lease(identity, start, start + waited / 2) {
            tracing::warn!(
                name = ?identity.name,
                ?waited,
                "possible deadlock: one hold of this same client has lasted through the wait; \
                 if it is this very task's, that needs an Owner to re-enter"
            );
        }
    }

    /// Waits for the deadline, and gives the error that says why it was reached.
    async fn expire(
        self,
        awaited: Awaited,
        identity: &Identity,
        server: &Reachability,
        start: Instant,
    ) -> Error {
        let Some(deadline) = self.deadline else { return pending().await };
        env::sleep_until(deadline.at).await;
        loop {
            let is_patient = env::now() < deadline.first_answer_by;
            // The time went on earlier steps, and this one was given too little to blame the server.
            let was_cut_short = self.was_answered && env::since(start) < FIRST_ANSWER / 2;
            let verdict = server.with(|heard| match heard {
                Heard::Outage(outage) => Some(outage.error.clone()),
                Heard::Answer => Some(awaited.timed_out(identity)),
                Heard::Nothing if is_patient => None,
                Heard::Nothing if was_cut_short => Some(awaited.timed_out(identity)),
                Heard::Nothing => {
                    let message = format!("no answer about {identity} before the timeout");
                    Some(Error::new(ErrorKind::Unavailable, message))
                }
            });
            if let Some(error) = verdict {
                return error;
            }
            env::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Awaited {
    pub fn timed_out(self, identity: &Identity) -> Error {
        let Self::Change(change) = self else { return busy(identity) };
        let message = format!("the timeout ran out before {identity} {change}");
        Error::new(ErrorKind::Busy, message).about(&identity.name)
    }
}
