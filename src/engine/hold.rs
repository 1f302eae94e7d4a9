//! A hold: one guard's share of a lease.

use std::{pin::pin, sync::Arc, task::Waker, time::Duration};

use tokio::task::yield_now;

use super::{
    background::Engine,
    hold_table::{Expiry, HoldId, HoldState},
    kind::Kind,
    lease::{Changed, HAND_OFF_TIME, Lease},
    lease_state::LeaseState,
    local_queue::{Handoff, QueueId},
    reentry::OwnedLease,
    release::{LastCall, Release},
    renewal::{CatchUp, Extension},
    wait::Wait,
};
use crate::{
    env::{self, Instant},
    store::{Claim, Identity, LockStore, Released},
    values::{Error, GrantId, LEASES, Loss, Mode, RUN_HOLDS, Result, Terms, Token, check_duration},
};

pub(crate) struct Hold {
    pub(super) lease: Arc<Lease>,
    pub(super) id: HoldId,
    pub kind: Kind,
    pub mode: Mode,
    /// Which local hand-off of the lease this is.
    pub(super) run: u32,
    /// How its owner, if it has one, finds it again.
    pub owned: Option<OwnedLease>,
    /// Whether dropping it has nothing left to do.
    is_done: bool,
    pub engine: Arc<Engine>,
}

/// What became of a hold that left.
enum Departure {
    Lost(Error),
    /// The lease is unchanged, and the next local task has it.
    HandedOn(Waker),
    /// The server must hear of it: by a release, or by an update if other holds stay.
    Left,
}

/// Who tells the server that a hold has left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Messenger {
    Caller,
    Background,
    /// It frees the lock on the server, so that cannot also pass to a local task.
    LastCall,
}

impl Hold {
    pub(super) fn new(
        engine: Arc<Engine>,
        lease: Arc<Lease>,
        id: HoldId,
        kind: Kind,
        mode: Mode,
        run: u32,
    ) -> Self {
        Self { lease, id, kind, mode, run, owned: None, is_done: false, engine }
    }

    pub fn identity(&self) -> &Identity {
        self.lease.identity()
    }

    pub fn claim(&self) -> &dyn Claim {
        &*self.lease.claim
    }

    /// What the server knows it by, on a lock whose holds can move.
    pub fn grant_id(&self) -> Option<GrantId> {
        Some(GrantId { id: self.lease.claim.transferable()?.id(), token: self.lease.token()? })
    }

    /// The server has said that it no longer has the hold. Gives the error for that.
    pub fn revoke(&self) -> Error {
        self.lease.lose(Loss::Revoked);
        self.check().err().unwrap_or_else(|| self.lease.error(Loss::Revoked))
    }

    pub fn token(&self) -> Option<Token> {
        self.lease
            .token()
            .filter(|_| self.mode == Mode::Exclusive)
            .map(|token| token.plus(self.run))
    }

    /// Until when the hold stands, or why it does not.
    fn validity(&self) -> Result<Instant, Loss> {
        self.validity_within(|state| state.valid_until)
    }

    fn validity_within(&self, bound: fn(&LeaseState) -> Instant) -> Result<Instant, Loss> {
        if self.lease.background.has_forked() {
            return Err(Loss::Closed);
        }
        let mut state = self.lease.state.lock();
        let now = self.now();
        state.settle(now);
        let valid_until = state.end_within(bound(&state));
        let hold = state.holds.get(self.id).ok_or(Loss::Expired)?;
        // Another hold may keep a fixed one past its end, but can go at any moment.
        let promised = match hold.expiry {
            Expiry::Fixed(end) => end.max(now).min(valid_until),
            Expiry::Renewed(_) => valid_until,
        };
        match (hold.loss(), hold.limit()) {
            (Some(loss), _) => Err(loss),
            _ if state.end() <= now => Err(Loss::Expired),
            (_, Some(limit)) if limit <= now => Err(Loss::MaxHold),
            (_, limit) => Ok(limit.map_or(promised, |limit| limit.min(promised))),
        }
    }

    /// The time that it goes by, from any thread.
    pub fn now(&self) -> Instant {
        self.lease.background.now()
    }

    pub fn is_held(&self) -> bool {
        self.validity().is_ok()
    }

    pub fn loss(&self) -> Option<Loss> {
        self.validity().err()
    }

    /// For a hold that has ended, a time in the past.
    pub fn valid_until(&self) -> Instant {
        self.validity().unwrap_or(self.lease.granted)
    }

    /// As `valid_until`, if no failover comes.
    pub fn lease_end(&self) -> Instant {
        self.validity_within(LeaseState::lease_end).unwrap_or(self.lease.granted)
    }

    pub fn check(&self) -> Result<()> {
        self.engine.check_process()?;
        let Err(loss) = self.validity() else { return Ok(()) };
        Err(self.lease.error_of(self.lease.state.lock().holds.get(self.id), loss))
    }

    /// Resolves when the hold is lost, and never if it is released first.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let subscribe = |state: &mut LeaseState, _| {
            if !state.stands(self.id) {
                return None;
            }
            state
                .holds
                .update(self.id, |hold| hold.extras().signal.get_or_insert_default().subscribe())
        };
        let signal =
            self.engine.check_process().ok().and_then(|()| self.lease.change(subscribe).value);
        async move {
            if let Some(mut signal) = signal
                && signal.wait_for(|is_lost| *is_lost).await.is_err()
            {
                std::future::pending().await
            }
        }
    }

    /// Refuses a lease that this kind of lock could not have been given at the start.
    pub fn check_extension(&self, lease: Duration) -> Result<()> {
        check_duration("an extension", lease, &LEASES)?;
        self.lease.claim.store().check(&Terms { lease, ..self.lease.claim.terms().clone() })
    }

    pub async fn extend(&self, lease: Duration) -> Result<()> {
        self.check()?;
        let extension = Some(Extension { hold: self.id, lease });
        let outcome =
            self.engine.call(self.identity(), || self.lease.update_server(extension)).await;
        self.check().and(outcome)
    }

    /// Keeps only what `mode` needs. The server follows once no other hold needs more.
    pub async fn downgrade(&mut self, mode: Mode) -> Result<()> {
        self.engine.check_process()?;
        self.mode = mode;
        self.lease.change(|state, _| {
            state.holds.update(self.id, |hold| hold.mode = mode);
            if let Some(min_hold) = state.min_hold_mut() {
                min_hold.write_until = None;
            }
            state.recount();
        });
        let _catch_up = CatchUp(&self.lease);
        self.extend(Duration::ZERO).await
    }

    /// For an upgradable read, the lock that grants writes beside it.
    pub fn upgrades(&self) -> Option<Arc<dyn LockStore>> {
        self.lease.claim.upgrades()
    }

    /// Puts the hold on new terms, which count from now. [`register`](Self::register) follows.
    pub(super) fn adopt(&self, terms: &Terms) {
        self.lease.change(|state, now| {
            state.holds.update(self.id, |hold| hold.set_terms(terms, now));
            state.ask_min_hold(self.id, terms, now);
        });
    }

    /// Has the server confirm the hold, with any local changes, for at least `lease`.
    pub async fn register(&self, lease: Duration, wait: Wait) -> Result<()> {
        let attempt = || self.lease.update_server(Some(Extension { hold: self.id, lease }));
        let outcome = self.engine.call_within(self.identity(), wait, attempt).await;
        self.check().and(outcome)
    }

    /// The caller is about to get the hold, so its minimum hold now binds.
    pub(super) fn confirm(&self, terms: &Terms) {
        if terms.min_hold.is_some()
            && let Some(kept) = self.lease.state.lock().min_hold_mut()
        {
            kept.confirm(self.id, terms.mode);
        }
    }

    /// Has the release free the lock at once.
    pub fn waive_min_hold(&self) {
        if !self.lease.background.has_forked() {
            self.lease.change(|state, now| {
                if let Some(min_hold) = state.min_hold_mut() {
                    min_hold.waive(now);
                }
            });
        }
    }

    pub async fn unlock(mut self) -> Result<()> {
        self.engine.check_process()?;
        let Changed { value: departure, release, now } = self.leave(Messenger::Caller);
        // While other holds stay, a drop of this future must still have the server told.
        self.is_done = release.is_some() || !matches!(departure, Departure::Left);
        match (departure, release) {
            (Departure::Lost(error), _) => Err(error),
            (Departure::HandedOn(heir), _) => {
                heir.wake();
                Ok(())
            }
            (Departure::Left, Some(mut release)) => {
                let released = self.engine.host(pin!(release.send(now))).await;
                match released.map_err(|error| error.about(&self.identity().name))? {
                    Released::Yes => Ok(()),
                    Released::Absent | Released::Forced => Err(self.lease.error(Loss::Revoked)),
                }
            }
            (Departure::Left, None) => {
                Box::pin(self.engine.call(self.identity(), || self.lease.update_server(None)))
                    .await?;
                let state = self.lease.state.lock();
                let is_revoked = !state.is_live()
                    && state.holds.iter().any(|hold| hold.loss() == Some(Loss::Revoked));
                if is_revoked { Err(self.lease.error(Loss::Revoked)) } else { Ok(()) }
            }
        }
    }

    /// Ends the only hold of a lease by `call` in place of a release, even if the hold was lost.
    pub async fn unlock_with(&self, call: LastCall) -> Result<()> {
        self.engine.admit(Some(self.identity()))?;
        let Lease { background, claim, .. } = &*self.lease;
        let Changed { release, now, .. } = self.leave(Messenger::LastCall);
        let mut release =
            release.unwrap_or_else(|| Release::new(background, claim.clone(), Default::default()));
        release.replace_with(call);
        let released = self.engine.host(Box::pin(release.send(now))).await;
        released.map(drop).map_err(|error| error.about(&self.identity().name))
    }

    fn leave(&self, sender: Messenger) -> Changed<Departure> {
        // Dropping it wakes whoever waits for its loss, which must not happen under the mutex.
        let mut removed: Option<HoldState> = None;
        let queues = &self.lease.background.queues;
        self.lease.change(|state, now| {
            removed = state.holds.remove(self.id);
            if let Some(hold) = &removed {
                hold.stopwatch.stop(self.kind.label(), now);
                if let Some(loss) = hold.loss() {
                    return Departure::Lost(self.lease.error_of(Some(hold), loss));
                }
                if sender != Messenger::LastCall
                    && let Some(queue) = self.queue_of_heirs(state, now)
                    && let Some(heir) = queues.serve(queue, || self.hand_on(state, now))
                {
                    return Departure::HandedOn(heir);
                }
                state.recount();
            }
            if sender == Messenger::Background && state.is_behind {
                state.renewal_due = now;
            }
            Departure::Left
        })
    }

    /// The local queue whose next task gets this lease, if the run may go on.
    fn queue_of_heirs(&self, state: &LeaseState, now: Instant) -> Option<QueueId> {
        let may_go_on = state.holds.is_empty()
            && state.run < RUN_HOLDS
            && now - self.lease.granted < HAND_OFF_TIME
            && state.mode == Mode::Exclusive
            && !state.is_bound_to_holder();
        state.turn.filter(|_| may_go_on)
    }

    fn hand_on(&self, state: &mut LeaseState, now: Instant) -> Handoff {
        state.run += 1;
        // Once the run is over the server hears who has the lock, for `status` and `evict`.
        state.renewal_due = state.renewal_due.min(self.lease.granted + HAND_OFF_TIME);
        let id = state.add_hold(self.lease.claim.terms(), now);
        let lease = self.lease.clone();
        let hold = Self::new(self.engine.clone(), lease, id, self.kind, Mode::Exclusive, state.run);
        // Tokens count microseconds, and must not outrun the server's clock in case it loses its data.
        let is_early = now < self.lease.token_time(state.run);
        if is_early { Handoff::EarlyHold(hold) } else { Handoff::Hold(hold) }
    }

    /// The last hold was not early, so this is a microsecond at most: far less than a timer's tick.
    pub(super) async fn with_its_token(self) -> Self {
        let due = self.lease.token_time(self.run);
        if env::now() < due {
            yield_now().await;
            if env::now() < due {
                env::sleep_until(due).await;
            }
        }
        self
    }

    /// Whether its owner holds the lock more than once.
    pub fn is_reentered(&self) -> bool {
        self.lease.state.lock().has_other_holds(self.id)
    }

    /// The terms on which its lease was granted.
    pub fn terms(&self) -> &Terms {
        self.lease.claim.terms()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.lease.background.has_forked() {
            // The end of its claim would take a mutex.
            std::mem::forget(self.lease.clone());
        } else if !self.is_done
            && let Departure::HandedOn(heir) = self.leave(Messenger::Background).value
        {
            heir.wake();
        }
    }
}
