//! Handing a hold to another process: it moves to an id that nobody renews, and on from there.

use std::{sync::Arc, time::Duration};

use super::{Attempt, Changed, Hold, attempt::Stage};
use crate::{
    engine::{
        kind::Kind,
        worker::{Wait, Worker},
    },
    store::{Answer, Grant, MinHold, TakenOver, Update},
    values::{
        error::{Error, ErrorKind, Result},
        id::GrantId,
        loss::Loss,
        options::{LEASES, Renewal, Terms, check_duration},
        status::Mode,
    },
};

/// A hold that is waiting to be resumed.
pub(crate) struct Detached {
    pub grant_id: GrantId,
    pub mode: Mode,
}

/// A hold as it was when it stopped being one.
struct Leaving {
    mode: Mode,
    min_hold: MinHold,
    update: Update,
}

impl Hold {
    /// A refusal leaves the hold as it was. After any other failure the lock is released.
    pub async fn detach(&self, ttl: Duration) -> Result<Detached> {
        let lease = &self.lease;
        check_duration("a ticket's ttl", ttl, &LEASES)?;
        let (Some(source), Some(token)) = (lease.claim.transferable(), lease.token) else {
            return Err(Error::invalid(format!(
                "{} cannot be detached: {} locks have no tickets",
                self.identity(),
                lease.kind.label()
            )));
        };
        self.check()?;
        let _detaching = lease.background.registry.begin_detach();
        let Changed { value, release } = lease.change(|state, now| {
            if state.has_other_holds(self.id) {
                let message =
                    format!("{} cannot be detached while it is held twice", self.identity());
                return Err(Error::invalid(message));
            }
            let (min_hold, update) =
                (lease.min_hold(state, now), lease.update(state, Duration::ZERO, now));
            Ok(state.lose_all(Loss::Detached).then_some(Leaving {
                mode: state.mode,
                min_hold,
                update,
            }))
        });
        let Some(Leaving { mode, min_hold, update }) = value? else {
            return Err(self.check().err().unwrap_or_else(|| lease.error(Loss::Expired)));
        };
        // If the hold is gone, the take-over says so.
        if update.downgrade.is_some() {
            self.worker.call_about(self.identity(), || lease.claim.renew(update)).await?;
        }
        let terms = Terms {
            mode,
            lease: ttl,
            renewal: Renewal::Manual,
            max_hold: None,
            min_hold: None,
            label: lease.claim.terms().label.clone(),
        };
        let mut attempt = Attempt::new(&lease.background, source.unowned(terms.into()))?;
        let (from, claim) = (GrantId { id: source.id(), token }, attempt.claim.clone());
        let target = claim.transferable().ok_or_else(|| lease.error(Loss::Revoked))?;
        let TakenOver { answer, .. } = self
            .worker
            .call_about(self.identity(), || {
                target.take_over(from, min_hold, attempt.doubt.request())
            })
            .await?;
        let token = attempt.granted(answer)?.and_then(|grant| grant.token);
        let token = token.ok_or_else(|| lease.error(Loss::Revoked))?;
        release.into_iter().for_each(|release| release.cancel());
        lease.background.registry.remove(attempt.id)?;
        attempt.stage = Stage::HandedOver;
        Ok(Detached { grant_id: GrantId { id: target.id(), token }, mode })
    }
}

impl Attempt {
    /// Takes over a hold that was detached.
    pub async fn resume(mut self, worker: &Arc<Worker>, from: GrantId, wait: Wait) -> Result<Hold> {
        let claim = self.claim.clone();
        let identity = claim.store().identity();
        let spent = || {
            let message = format!("the ticket for {identity} has expired, or was used already");
            Error::new(ErrorKind::Lost, message)
        };
        let target = claim.transferable().ok_or_else(spent)?;
        let attempt = || target.take_over(from, MinHold::Honoured, self.doubt.request());
        let TakenOver { answer, kept_for } =
            wait.retry(&self.background, identity, attempt).await?;
        let grant = self.granted(answer)?.ok_or_else(spent).and_then(|grant| self.check(grant))?;
        let hold = self.into_hold(worker, Kind::Ticket, grant, None)?;
        if !kept_for.is_zero() {
            hold.lease.change(|state, now| {
                state.min_hold.get_or_insert_default().promise(now + kept_for)
            });
        }
        Ok(hold)
    }

    fn granted(&mut self, answer: Answer) -> Result<Option<Grant>> {
        match self.note(answer) {
            Answer::Granted(grant) => Ok(Some(grant)),
            Answer::Unusable(error) => Err(error),
            Answer::Queued(_) | Answer::Busy(_) => Ok(None),
        }
    }
}
