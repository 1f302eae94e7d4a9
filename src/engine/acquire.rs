//! The way in: checks a request, takes its locks, and records how that went.

use std::{
    mem,
    pin::{Pin, pin},
    slice,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use smallvec::SmallVec;

use super::{
    door::about,
    hold::Hold,
    kind::Kind,
    local_queue::{Call, Position},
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
    Running(BoxFuture<'o, Result<Holds>>),
    Ended,
}

/// A request that has been let through the door.
struct Entrant<'o> {
    position: Option<Position>,
    locks: LockSet,
    /// Those of each lock.
    terms: Result<SmallVec<[Arc<Terms>; 1]>>,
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
    let entrant = Entrant { position: None, terms: locks.terms(options), locks, wait, owner };
    Ok(Acquisition { stage: Stage::Local(entrant), metrics, traced })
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
                return Poll::Ready(Ok(entrant.own(Holds::One(hold))));
            }
            self.start();
        }
        match self {
            Self::Running(work) => work.poll_unpin(context),
            _ => Poll::Pending,
        }
    }

    fn start(&mut self) {
        if let Self::Local(entrant) = mem::replace(self, Self::Ended) {
            *self = Self::Running(entrant.run());
        }
    }
}

impl<'o> Entrant<'o> {
    /// Waits for a hold from another local task. Gives `None` once the request needs more than that.
    fn poll_local(&mut self, context: &mut Context<'_>) -> Poll<Option<Hold>> {
        let Some(Position::Behind(waiter)) = &mut self.position else {
            return if self.line_up(context) { Poll::Pending } else { Poll::Ready(None) };
        };
        match ready!(waiter.poll_call(context)) {
            Call::Hold(hold) => return Poll::Ready(Some(hold)),
            Call::Other => {}
            Call::Roused => self.wait.has_ticked = true,
        }
        Poll::Ready(None)
    }

    /// Says whether it is now behind another task, with nothing to do until it is called.
    fn line_up(&mut self, context: &Context<'_>) -> bool {
        let (LockSet::One(lock), Ok([terms])) = (&self.locks, self.terms.as_deref()) else {
            return false;
        };
        let may_reenter =
            self.owner.as_ref().is_some_and(|it| it.guarded(lock.identity()).is_some());
        if may_reenter || lock.on_hold.is_some() {
            return false;
        }
        self.position = Wanted { lock, terms, wait: &self.wait }.line_up(context.waker());
        // Read once it is in the queue, so either a drain rouses it or this sees the drain.
        matches!(self.position, Some(Position::Behind(_)))
            && !lock.background().registry.has_reached(Phase::Draining)
            && self.wait.may_await_tick()
    }

    fn own(&mut self, mut holds: Holds) -> Holds {
        if let Some(owner) = &mut self.owner {
            holds.as_mut_slice().iter_mut().for_each(|hold| owner.record(hold));
        }
        holds
    }

    /// An async fn would keep room for its argument twice, and be copied into the caller's box. The rarer
    /// steps have boxes of their own, since `malloc` is much slower from 1 KiB up.
    fn run(mut self) -> BoxFuture<'o, Result<Holds>> {
        Box::pin(async move {
            let outcome = {
                let Self { position, locks, terms, wait, owner } = &mut self;
                let locks = &*locks;
                let work = pin!(async move {
                    let terms = terms.as_deref().map_err(Error::clone)?;
                    let outcome = match locks {
                        LockSet::One(lock) => Wanted { lock, terms: &terms[0], wait }
                            .take(owner.as_deref(), position)
                            .await
                            .map(Holds::One),
                        LockSet::All(members) => {
                            let all = take_all(members, terms, *wait, owner.as_deref());
                            Box::pin(all).await.map(Holds::All)
                        }
                    };
                    // A server that answers gets the time to hear that the request has given up, so that
                    // the caller's next call does not meet it.
                    if outcome.as_ref().is_err_and(|error| !error.is_outage()) {
                        let withdrawal = flush(locks.as_slice());
                        let _ = Box::pin(env::timeout(WITHDRAWAL_GRACE, withdrawal)).await;
                    }
                    outcome
                });
                locks.first()?.engine.host(work).await
            };
            match (outcome, &self.locks) {
                (Ok(holds), _) => Ok(self.own(holds)),
                (Err(error), LockSet::One(lock)) => Err(about(error, Some(lock.identity()))),
                (Err(error), LockSet::All(_)) => Err(error),
            }
        })
    }
}

async fn flush(locks: &[NamedLock]) {
    for lock in locks {
        lock.background().releases.flush(lock.identity()).await;
    }
}
