//! The way in: checks a request, takes its locks, and records how that went.

use std::{
    mem,
    pin::{Pin, pin},
    slice,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{
    FutureExt,
    future::{BoxFuture, err},
};

use super::{
    hold::Hold,
    kind::Kind,
    local_queue::{LocalWake, Position},
    multi::take_all,
    named_lock::{LockSet, NamedLock},
    reentry::OwnedLeases,
    registry::Phase,
    release::WITHDRAWAL_GRACE,
    wait::Wait,
    wanted::Wanted,
};
use crate::{
    env,
    telemetry::{Traced, WaitMetrics},
    values::{Error, Options, Result, Terms},
};

/// What a guard owns.
pub(crate) enum Holds {
    One(Hold),
    /// Never empty, and in the order of their names.
    All(Box<[Hold]>),
}

impl Holds {
    #[inline]
    fn owned_by(mut self, owner: &mut Option<&mut OwnedLeases>) -> Self {
        if let Some(owner) = owner {
            self.as_mut_slice().iter_mut().for_each(|hold| owner.record(hold));
        }
        self
    }

    pub fn as_slice(&self) -> &[Hold] {
        match self {
            Self::One(hold) => slice::from_ref(hold),
            Self::All(holds) => holds,
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [Hold] {
        match self {
            Self::One(hold) => slice::from_mut(hold),
            Self::All(holds) => holds,
        }
    }
}

tokio::task_local! {
    /// Set while work runs that has its own lock and an end, and that a drain therefore waits for.
    pub(crate) static SCOPED_WORK: ();
}

/// The future of a request. Under contention most end in the local queue, and those allocate nothing.
pub(crate) struct Acquisition<'o> {
    stage: Stage<'o>,
    metrics: WaitMetrics,
    traced: Traced,
}

enum Stage<'o> {
    /// It is new, or waits in a local queue with no timer.
    Local(Entrant<'o>),
    /// Only for the moment between the other two.
    Starting,
    Running(BoxFuture<'o, Result<Holds>>),
}

/// A request for one lock that has been let through the door.
struct Entrant<'o> {
    position: Option<Position>,
    lock: NamedLock,
    terms: Arc<Terms>,
    wait: Wait,
    owner: Option<&'o mut OwnedLeases>,
}

#[inline]
pub(crate) fn acquire<'o>(
    locks: LockSet,
    options: &Options,
    mut wait: Wait,
    owner: Option<&'o mut OwnedLeases>,
) -> Result<Acquisition<'o>> {
    let first = locks.admit()?;
    let kind = if let LockSet::All(_) = locks { "multi" } else { first.kind.label() };
    let metrics = WaitMetrics::begin(kind);
    let traced = Traced::wait(&first.identity().name, kind);
    // A drain waits for a holder, whose work may need this lock to finish.
    if SCOPED_WORK.try_get().is_ok()
        || first.kind == Kind::Upgrade
        || owner.as_deref().is_some_and(OwnedLeases::holds_any)
    {
        wait.last_phase = Phase::Closed;
    }
    let stage = match locks {
        LockSet::One(lock) => match lock.terms(options) {
            Ok(terms) => Stage::Local(Entrant { position: None, lock, terms, wait, owner }),
            Err(error) => Stage::Running(err(error.about(&lock.identity().name)).boxed()),
        },
        LockSet::All(members) => Stage::Running(run_multi(members, options, wait, owner)),
    };
    Ok(Acquisition { stage, metrics, traced })
}

impl Future for Acquisition<'_> {
    type Output = Result<Holds>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Holds>> {
        let outcome = ready!(self.stage.poll(context));
        self.metrics.end(outcome.as_ref().err());
        if let Ok(Holds::One(hold)) = &outcome {
            self.traced.span.record("token", hold.token().map(u64::from));
        }
        self.traced.end_wait(&outcome);
        Poll::Ready(outcome)
    }
}

impl Stage<'_> {
    #[inline]
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Holds>> {
        if let Self::Local(entrant) = self {
            if let Some(hold) = ready!(entrant.poll_local(context)) {
                return Poll::Ready(Ok(Holds::One(hold).owned_by(&mut entrant.owner)));
            }
            self.start();
        }
        match self {
            Self::Running(work) => work.as_mut().poll(context),
            _ => Poll::Pending,
        }
    }

    #[inline(never)]
    fn start(&mut self) {
        if let Self::Local(entrant) = mem::replace(self, Self::Starting) {
            *self = Self::Running(entrant.run());
        }
    }
}

impl<'o> Entrant<'o> {
    /// Waits for a hold from another local task. Gives `None` once the request needs more than that.
    #[inline]
    fn poll_local(&mut self, context: &mut Context<'_>) -> Poll<Option<Hold>> {
        let Some(Position::Behind(waiter)) = &mut self.position else {
            return if self.line_up(context) { Poll::Pending } else { Poll::Ready(None) };
        };
        match ready!(waiter.poll_wake(context)) {
            // A drain or a close sets its phase before it rouses anybody.
            LocalWake::Hold(_)
                if self.lock.background().registry.has_reached(self.wait.last_phase) => {}
            LocalWake::Hold(hold) => return Poll::Ready(Some(hold)),
            LocalWake::Other => {}
            LocalWake::Roused => self.wait.has_ticked = true,
        }
        Poll::Ready(None)
    }

    /// Says whether it is now behind another task, with nothing to do until it is woken.
    #[inline]
    fn line_up(&mut self, context: &Context<'_>) -> bool {
        let Self { lock, terms, .. } = &*self;
        let may_reenter =
            self.owner.as_ref().is_some_and(|it| it.guarded(lock.identity()).is_some());
        if may_reenter || lock.on_hold.is_some() {
            return false;
        }
        self.position = Wanted { lock, terms, wait: &self.wait }.line_up(context.waker());
        // Read once it is in the queue, so either a drain rouses it or this sees the drain.
        matches!(self.position, Some(Position::Behind(_)))
            && !self.lock.background().registry.has_reached(Phase::Draining)
            && self.wait.may_await_tick()
    }

    /// An async fn would keep room for its argument twice, and be copied into the caller's box. The rarer
    /// steps have boxes of their own, since `malloc` is much slower from 1 KiB up.
    fn run(mut self) -> BoxFuture<'o, Result<Holds>> {
        Box::pin(async move {
            let outcome = {
                let Self { position, lock, terms, wait, owner } = &mut self;
                let wanted = Wanted { lock, terms, wait };
                let work = pin!(async move {
                    let outcome = wanted.take(owner.as_deref(), position).await;
                    withdraw(slice::from_ref(wanted.lock), outcome.as_ref().err()).await;
                    outcome
                });
                wanted.lock.engine.host(work).await
            };
            let hold = outcome.map_err(|error| error.about(&self.lock.identity().name))?;
            Ok(Holds::One(hold).owned_by(&mut self.owner))
        })
    }
}

fn run_multi<'o>(
    members: Arc<[NamedLock]>,
    options: &Options,
    wait: Wait,
    mut owner: Option<&'o mut OwnedLeases>,
) -> BoxFuture<'o, Result<Holds>> {
    let terms: Result<Vec<_>> = members.iter().map(|member| member.terms(options)).collect();
    Box::pin(async move {
        let work = async {
            let outcome = take_all(&members, &terms?, wait, owner.as_deref()).await;
            withdraw(&members, outcome.as_ref().err()).await;
            outcome
        };
        // The door has refused an empty one.
        let holds = members[0].engine.host(pin!(work)).await?;
        Ok(Holds::All(holds).owned_by(&mut owner))
    })
}

/// A server that answers gets the time to hear that the request has given up, so that the caller's next
/// call does not meet it.
async fn withdraw(locks: &[NamedLock], failure: Option<&Error>) {
    if failure.is_some_and(|error| !error.is_outage()) {
        let flush = async {
            for lock in locks {
                lock.background().releases.flush(lock.identity()).await;
            }
        };
        let _ = Box::pin(env::timeout(WITHDRAWAL_GRACE, flush)).await;
    }
}
