//! Taking one lock: by re-entry, by local hand-off or from the server.

use std::{pin::pin, sync::Arc, task::Waker};

use futures::{FutureExt, future::BoxFuture};

use super::{
    contend::Contest,
    hold::Hold,
    kind::Kind,
    local_queue::{Handoff, Position},
    named_lock::{NamedLock, OnHold},
    reentry::OwnedLeases,
    wait::{Awaited, Reachability, Wait},
};
use crate::values::{Error, Result, Terms};

/// A request for one lock.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub lock: &'a NamedLock,
    pub terms: &'a Arc<Terms>,
    pub wait: &'a Wait,
}

impl Wanted<'_> {
    /// Joins the lock's local queue, if it can use one.
    pub fn line_up(&self, waker: &Waker) -> Option<Position> {
        let Self { lock, terms, wait } = *self;
        let background = lock.background();
        background.queues.enter(&lock.store, lock.sharing(terms)?, wait.ask, background, waker)
    }

    /// `position` is the one that it has, if it has lined up already.
    pub async fn take(
        &self,
        owner: Option<&OwnedLeases>,
        position: &mut Option<Position>,
    ) -> Result<Hold> {
        let hold = if let Some(reentry) = reenter(self.lock, self.terms, *self.wait, owner)? {
            reentry.await
        } else {
            loop {
                match self.take_anew(position).await {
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
    /// What outlives an await is reached through `self`, as a local would take room in the request's box.
    async fn take_anew(&self, position: &mut Option<Position>) -> Result<Hold> {
        let Self { lock, wait, .. } = *self;
        let background = lock.background();
        let position = position.take();
        background.registry.check_before(wait.last_phase)?;
        let position = position.or_else(|| self.line_up(Waker::noop()));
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
