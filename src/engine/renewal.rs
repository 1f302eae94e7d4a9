//! Telling the server about a lease: more time, a new hold count, a downgrade.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{hold_table::HoldId, lease::Lease, lease_state::LeaseState, registry::Timed};
use crate::{
    env::{self, Instant, jitter},
    store::{Claim, Identity, Update, Validity, Watcher, valid_until},
    telemetry,
    values::{ErrorKind, Loss, Mode, Result, millis},
};

/// A renewal gives up on a silent connection early enough to try another, but not sooner than this.
const LEAST_TIMEOUT: Duration = Duration::from_millis(150);

/// A hold's wish that the lease last at least so long from now.
#[derive(Clone, Copy)]
pub(super) struct Extension {
    pub hold: HoldId,
    pub lease: Duration,
}

/// Its drop leaves to the background whatever a caller failed to tell the server.
pub(super) struct CatchUp<'a>(pub &'a Lease);

impl Drop for CatchUp<'_> {
    fn drop(&mut self) {
        if !self.0.background.has_forked() {
            self.0.change(|state, now| {
                if state.is_behind {
                    state.renewal_due = now;
                }
            });
        }
    }
}

impl Lease {
    /// One attempt at bringing the server up to date. It succeeds when there is nothing more to do,
    /// even if that is because the lease was lost.
    pub async fn update_server(&self, extension: Option<Extension>) -> Result<()> {
        let sent = env::now();
        let at_least = extension.map_or(Duration::ZERO, |asked| asked.lease);
        let update = self.change(|state, now| {
            if !state.is_live() {
                return None;
            }
            let update = self.update(state, at_least, now);
            // Noted before it is sent: the server may grant this though no answer comes.
            let asked = update.lease.max(update.min_hold.unwrap_or_default());
            let asked = u32::try_from(millis(asked)).unwrap_or(u32::MAX);
            state.longest_millis = state.longest_millis.max(asked);
            Some(update)
        });
        let Some(update) = update.value else { return Ok(()) };
        let validity = self.claim.renew(update).await?;
        if let Validity::Lost = validity {
            // If a release got there first no hold is left, so no false alarm is raised.
            self.lose(Loss::Revoked);
            return Ok(());
        }
        self.change(|state, now| {
            // A hold that may have been seen to lapse must not come back.
            if now >= state.valid_until {
                return;
            }
            state.confirm(validity, now);
            if let Some(asked) = extension {
                state.holds.update(asked.hold, |hold| hold.extend(valid_until(sent, at_least)));
            }
            state.is_behind &= update.revision < state.revision;
            if let Some(mode) =
                update.downgrade.filter(|mode| self.confirmed_mode(state).covers(*mode))
            {
                state.extras().downgraded = Some(mode);
            }
            let next = LeaseState::renewal_time(state.lease_end(), now);
            state.renewal_due = if state.is_behind { now } else { next };
        });
        Ok(())
    }

    /// The least mode that the server has confirmed.
    fn confirmed_mode(&self, state: &LeaseState) -> Mode {
        let downgraded = state.extras.as_ref().and_then(|extras| extras.downgraded);
        downgraded.unwrap_or(self.claim.terms().mode)
    }

    /// What the server should hear now.
    pub fn update(&self, state: &LeaseState, at_least: Duration, now: Instant) -> Update {
        let needs = state.holds.needs();
        let left = state.valid_until.saturating_duration_since(now);
        Update {
            token: self.token(),
            lease: needs.renewed_lease.unwrap_or_default().max(at_least),
            min_hold: state.min_hold().and_then(|kept| kept.left(now, |id| state.stands(id))),
            holds: needs.holds,
            tokens_used: state.run,
            revision: state.revision,
            downgrade: Some(state.mode).filter(|mode| *mode != self.confirmed_mode(state)),
            mode: Some(state.mode),
            valid_until: Some(state.valid_until),
            lease_end: Some(state.lease_end()),
            is_extension: !at_least.is_zero(),
            timeout: (left / 3).max(LEAST_TIMEOUT).min(self.background.settings.response_timeout),
        }
    }

    /// The timer's attempt. A failure sets the timer again, until the lease runs out.
    async fn renew_in_background(self: Arc<Self>) {
        let outcome = self.update_server(None).await;
        let is_live = self.change(|state, now| {
            state.is_renewing = false;
            if outcome.is_err() {
                // The tries come closer together as the lease runs out.
                let left = state.valid_until.saturating_duration_since(now);
                let delay = (left / 8).clamp(Duration::from_millis(10), Duration::from_secs(1));
                state.renewal_due = now + jitter(delay);
            }
            state.is_live()
        });
        if let Err(error) = outcome
            && is_live.value
            && error.kind() != ErrorKind::Closed
        {
            let Identity { name, place } = self.identity();
            if self.background.may_warn_of_renewal() {
                tracing::warn!(?name, server = &**place, %error, "a renewal failed");
            } else {
                tracing::debug!(?name, server = &**place, %error, "a renewal failed");
            }
            telemetry::renewal_failed(self.kind().label());
        }
    }
}

impl Timed for Lease {
    fn claim(&self) -> &dyn Claim {
        &*self.claim
    }

    fn granted(&self) -> Instant {
        self.granted
    }

    fn tick(self: Arc<Self>) {
        let due = self.change(|state, now| {
            let is_due = state.is_live() && state.wants_renewal() && state.renewal_due <= now;
            state.is_renewing |= is_due;
            is_due.then_some(state.valid_until)
        });
        if let Some(valid_until) = due.value {
            self.background.renewals.push(self.clone(), valid_until);
        }
    }

    fn renew(self: Arc<Self>) -> BoxFuture<'static, ()> {
        self.renew_in_background().boxed()
    }

    fn close(&self) {
        self.lose(Loss::Closed);
    }
}

impl Watcher for Lease {
    fn recheck(self: Arc<Self>) {
        self.change(|state, now| {
            state.revise();
            state.renewal_due = now;
        });
    }
}
