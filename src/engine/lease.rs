//! A lease: one grant from the server, and the holds that share it.
//!
//! All changes go through [`Lease::change`], which first applies the passing of time and afterwards
//! sets the timer or ends the lease. The clock is read under the mutex, so a hold that was once
//! seen to have lapsed can never be extended.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use super::{
    attempt::{Attempt, AttemptStage},
    background::Background,
    hold::Hold,
    hold_table::HoldState,
    kind::Kind,
    lease_state::LeaseState,
    local_queue::LocalTurn,
    named_lock::NamedLock,
    release::Release,
};
use crate::{
    env::{Instant, Mutex},
    store::{Claim, Grant, Identity, MinHold, ReleaseArgs},
    telemetry,
    values::{Error, ErrorKind, Loss, Result, Token},
};

/// How long a hand-off goes without a call to the server, so that a short hold costs no round trip.
///
/// A grant from the queue is confirmed after this long, which gives it its whole lease. A client's
/// tasks may pass a grant among themselves for this long, and the server then hears who has it.
pub(super) const HAND_OFF_TIME: Duration = Duration::from_millis(10);

pub(super) struct Lease {
    pub background: Arc<Background>,
    pub claim: Arc<dyn Claim>,
    /// One more than the token, which lets `None` take no room.
    token: Option<NonZeroU64>,
    /// When the grant reached this client.
    pub granted: Instant,
    pub state: Mutex<LeaseState>,
}

/// The result of a change, and the release that it calls for. Dropping that sends it.
pub(super) struct Changed<T> {
    pub value: T,
    pub release: Option<Release>,
    /// When it was made.
    pub now: Instant,
}

impl Attempt<'_> {
    /// Turns a granted attempt into a lease with one hold.
    pub fn begin_lease(
        &mut self,
        lock: &NamedLock,
        grant: Grant,
        mut turn: Option<LocalTurn>,
        now: Instant,
    ) -> Result<Hold> {
        let terms = self.claim.terms();
        let mut state = LeaseState::new(lock.kind, terms, &grant, now);
        state.in_doubt = self.doubt.is_raised();
        if self.stage == AttemptStage::Offered {
            state.renewal_due = state.renewal_due.min(now + HAND_OFF_TIME);
        }
        let id = state.holds.add(0, terms, now);
        let timer = state.next_event();
        state.timer = Some(timer);
        if let Some(span) = terms.min_hold.max(grant.min_hold_left) {
            state.extras().min_hold.get_or_insert_default().promise(now + span, terms.mode);
        }
        let lease = Arc::new(Lease {
            background: self.background.clone(),
            claim: self.claim.clone(),
            token: grant.token.map(|token| NonZeroU64::MIN.saturating_add(token.into())),
            granted: now,
            state: Mutex::new(state),
        });
        // Locked first, since its timer can fire as soon as it is listed.
        let mut state = lease.state.lock();
        state.timer_id = self.background.registry.promote(self.id, lease.clone(), timer)?;
        state.turn = turn.take_if(|_| lock.hands_off(terms)).and_then(LocalTurn::into_queue);
        drop(state);
        self.stage = AttemptStage::HandedOver;
        let hold = Hold::new(lock.engine.clone(), lease, id, lock.kind, terms.mode, 0);
        // Last, since a suspicion that came with the grant has the lease checked at once.
        self.claim.watch(Arc::downgrade(&hold.lease) as _);
        tracing::debug!(name = ?hold.identity().name, token = ?grant.token, "granted");
        Ok(hold)
    }
}

impl Lease {
    pub fn identity(&self) -> &Identity {
        self.claim.store().identity()
    }

    pub fn token(&self) -> Option<Token> {
        self.token.map(|token| Token::new(token.get() - 1))
    }

    pub fn kind(&self) -> Kind {
        self.state.lock().kind
    }

    /// From when the token of this local hand-off may be used.
    pub fn token_time(&self, run: u32) -> Instant {
        self.granted + Duration::from_micros(run.into())
    }

    pub fn change<T>(&self, action: impl FnOnce(&mut LeaseState, Instant) -> T) -> Changed<T> {
        let mut state = self.state.lock();
        let now = self.background.now();
        let losses = state.expire(now);
        let value = action(&mut state, now);
        let was_live = state.timer.is_some();
        let mut release = None;
        let mut turn = None;
        // A lease that has ended has no timer, and stays so.
        if let Some(old) = state.timer {
            state.timer = state.is_live().then(|| state.next_event());
            if state.timer.is_none() {
                // Made while the registry has the lease, so that a close finds one or the other.
                release = self.release(&state, now);
                turn = state.turn.take().map(|queue| self.background.queues.turn_at(queue));
            }
            let new = state.timer;
            if new != Some(old) {
                self.background.registry.set_timer(&mut state.timer_id, new);
            }
        }
        let notices = match &mut state.extras {
            Some(extras) => std::mem::take(&mut extras.notices),
            None => Vec::new(),
        };
        let has_ended = was_live && state.timer.is_none();
        // A waker can run any code, even the drop of a guard, so none is woken under the mutex.
        drop(state);
        for notice in notices {
            if let Some(group) = notice.group {
                group.lose(self, notice.loss);
            }
            if let Some(signal) = notice.signal {
                signal.send_replace(true);
            }
        }
        for loss in losses {
            self.report(loss);
        }
        if has_ended {
            self.background.registry.lease_ended();
        }
        // Passed on after the release, so that the next task does not queue behind this claim.
        if let Some((release, turn)) = release.as_mut().zip(turn) {
            release.attach(turn);
        }
        Changed { value, release, now }
    }

    fn release(&self, state: &LeaseState, now: Instant) -> Option<Release> {
        // The server is about to expire it, and a release would cut a fixed lease short.
        if now >= state.lease_end() && state.longest_millis == 0 && !state.in_doubt {
            return None;
        }
        let min_hold = self.min_hold(state, now);
        let args = ReleaseArgs {
            tokens_used: state.run,
            min_hold,
            in_doubt: self.claim.stop_restoring() || state.in_doubt,
            ..ReleaseArgs::default()
        };
        let mut release = Release::new(&self.background, self.claim.clone(), args);
        release.outlast(Duration::from_millis(state.longest_millis.into()));
        Some(release)
    }

    pub fn min_hold(&self, state: &LeaseState, now: Instant) -> MinHold {
        state.min_hold().map_or(MinHold::Waived, |kept| kept.binding(self.granted, now))
    }

    /// Ends every hold.
    pub fn lose(&self, loss: Loss) {
        if self.change(|state, _| state.lose_all(loss)).value {
            self.report(loss);
        }
    }

    fn report(&self, loss: Loss) {
        let name = &self.identity().name;
        let cause = loss.to_string();
        if loss == Loss::Closed {
            return tracing::debug!(?name, cause, "a hold ended");
        }
        tracing::warn!(?name, cause, "a hold was lost");
        telemetry::lost(self.kind().label(), loss.label());
    }

    /// The error for a lost hold. In a multi-lock it names the member that was lost first.
    pub fn error_of(&self, hold: Option<&HoldState>, loss: Loss) -> Error {
        let cause = hold.and_then(|hold| hold.extras.as_ref()?.group.as_ref()?.cause.get());
        cause.cloned().unwrap_or_else(|| self.error(loss))
    }

    pub fn error(&self, loss: Loss) -> Error {
        let kind = if loss == Loss::Closed { ErrorKind::Closed } else { ErrorKind::Lost };
        let identity = self.identity();
        Error::new(kind, format!("the hold on {identity} was lost: {loss}"))
            .about(&identity.name)
            .with_loss(loss)
    }
}
