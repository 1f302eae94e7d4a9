//! The way in: checks a request, then takes each lock by re-entry, local hand-off or the server.

use std::{pin::pin, slice, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use super::{
    contend::Contest,
    door::about,
    hold::Hold,
    kind::Kind,
    local_queue::{Handoff, Position},
    multi::take_all,
    named_lock::{LockSet, NamedLock, OnHold},
    reentry::OwnedLeases,
    registry::Phase,
    release::WITHDRAWAL_GRACE,
    wait::{Awaited, Reachability, Wait},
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

/// An async fn would keep room for its arguments twice, and be copied into the caller's box. The rarer
/// steps have boxes of their own, since `malloc` is much slower from 1 KiB up.
pub(crate) fn acquire<'o>(
    locks: LockSet,
    options: &Options,
    mut wait: Wait,
    owner: Option<&'o mut OwnedLeases>,
) -> BoxFuture<'o, Result<Holds>> {
    let is_scoped = SCOPED_WORK.try_get().is_ok();
    let terms = locks.terms(options);
    Box::pin(async move {
        let first = locks.admit()?;
        let is_multi = matches!(locks, LockSet::All(_));
        let kind = if is_multi { "multi" } else { first.kind.label() };
        let metrics = WaitMetrics::begin(kind);
        let traced = Traced::wait(&first.identity().name, kind);
        let owned = owner.as_deref();
        // A drain waits for a holder, whose work may need this lock to finish.
        if is_scoped || first.kind == Kind::Upgrade || owned.is_some_and(OwnedLeases::holds_any) {
            wait.last_phase = Phase::Closed;
        }
        let outcome = {
            let work = pin!(async {
                let terms = terms.as_deref().map_err(Error::clone)?;
                let outcome = match &locks {
                    LockSet::One(lock) => Wanted { lock, terms: &terms[0], wait: &wait }
                        .take(owned)
                        .await
                        .map(Holds::One),
                    LockSet::All(members) => {
                        Box::pin(take_all(members, terms, wait, owned)).await.map(Holds::All)
                    }
                };
                // A server that answers gets the time to hear that the request has given up, so that the
                // caller's next call does not meet it.
                if outcome.as_ref().is_err_and(|error| !error.is_outage()) {
                    let _ = Box::pin(env::timeout(WITHDRAWAL_GRACE, flush(locks.as_slice()))).await;
                }
                outcome
            });
            first.engine.host(work).await
        };
        metrics.end(outcome.as_ref().err());
        if let Ok(Holds::One(hold)) = &outcome {
            traced.span.record("token", hold.token().map(u64::from));
        }
        traced.end_wait(&outcome);
        let mut holds =
            outcome.map_err(|error| about(error, (!is_multi).then(|| first.identity())))?;
        if let Some(owner) = owner {
            for hold in holds.as_mut_slice() {
                owner.record(hold);
            }
        }
        Ok(holds)
    })
}

async fn flush(locks: &[NamedLock]) {
    for lock in locks {
        lock.background().releases.flush(lock.identity()).await;
    }
}

/// A request for one lock.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub lock: &'a NamedLock,
    pub terms: &'a Arc<Terms>,
    pub wait: &'a Wait,
}

impl Wanted<'_> {
    pub async fn take(&self, owner: Option<&OwnedLeases>) -> Result<Hold> {
        let hold = if let Some(reentry) = reenter(self.lock, self.terms, *self.wait, owner)? {
            reentry.await
        } else {
            loop {
                match self.take_anew().await {
                    // The task ahead in the local queue has given up, and this one has longer.
                    Err(error)
                        if error.is_outage()
                            && self.wait.outlasts_outages(self.lock.background())
                            && !self.wait.time_left().is_zero() => {}
                    outcome => break outcome,
                }
            }
        };
        let mut hold = hold.map_err(|error| self.lock.store.explain(error))?;
        if let Some(on_hold) = &self.lock.on_hold {
            hold = Box::pin(prepare(hold, &**on_hold, *self.wait)).await?;
        }
        hold.confirm(self.terms);
        Ok(hold)
    }

    /// Takes it from the server, or from another task of this client.
    ///
    /// What outlives an await is reached through `self`, as a local would take room in [`acquire`]'s box.
    async fn take_anew(&self) -> Result<Hold> {
        let Self { lock, terms, wait } = *self;
        let background = lock.background();
        background.registry.check_before(wait.last_phase)?;
        let enter = |sharing| background.queues.enter(&lock.store, sharing, wait.ask, background);
        let position = lock.sharing(terms).and_then(enter);
        let server = position.as_ref().and_then(|it| it.reachability(&background.queues));
        let server = &server.unwrap_or_default();
        // An async fn keeps room for its argument twice, so it is given a pointer.
        let work = pin!(async move {
            let turn = match position {
                None => None,
                Some(Position::First(turn)) => Some(turn),
                Some(Position::Behind(waiter)) => match waiter.await {
                    Handoff::Turn(turn) => Some(turn),
                    Handoff::Hold(hold) => return Ok(hold),
                    Handoff::EarlyHold(hold) => return Ok(Box::pin(hold.with_its_token()).await),
                    Handoff::Failed(error) => return Err(error),
                },
            };
            self.lock.background().releases.flush(self.lock.identity()).await;
            let mut contest = Contest::new(self, server, turn)?;
            contest.run().await
        });
        let hold =
            wait.bound(background, Awaited::Lock, Some(lock.identity()), server, work).await?;
        // Checked once the lease is listed, so either a drain waits for it or this sees the drain.
        self.lock.background().registry.check_before(self.wait.last_phase)?;
        Ok(hold)
    }
}

/// If the owner has the lock: a further hold, once the server has heard of it.
fn reenter(
    lock: &NamedLock,
    terms: &Terms,
    wait: Wait,
    owner: Option<&OwnedLeases>,
) -> Result<Option<BoxFuture<'static, Result<Hold>>>> {
    let hold = match owner {
        Some(_) if lock.kind == Kind::Upgrade => {
            return Err(Error::invalid("an upgrade takes no owner: it belongs to its read"));
        }
        // A ticket stands for one grant, whatever else its owner holds.
        Some(owner) if lock.kind != Kind::Ticket => owner.reenter(lock.identity(), terms)?,
        _ => None,
    };
    let lease = terms.lease;
    Ok(hold.map(|hold| async move { hold.register(lease, wait).await.map(|()| hold) }.boxed()))
}

async fn prepare(hold: Hold, on_hold: &OnHold, wait: Wait) -> Result<Hold> {
    // It may have to put the hold back on a new master, which gets no further time.
    let step = on_hold(&hold, wait.answered());
    let server = Reachability::default();
    hold.engine.await_reply(hold.identity(), wait.answered(), &server, step).await?;
    Ok(hold)
}
