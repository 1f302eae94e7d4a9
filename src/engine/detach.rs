//! Handing a hold to another process. It moves to an id that nobody renews, which a ticket names.

use std::time::Duration;

use super::{
    attempt::{Attempt, AttemptStage},
    hold::Hold,
    lease::Changed,
};
use crate::{
    env,
    store::{Answer, Ask, MinHold, Update},
    values::{
        Error, ErrorKind, GrantId, LEASES, Loss, Mode, Renewal, Result, Terms, Ticket,
        check_duration,
    },
};

/// A hold as it was when it stopped being one.
struct Leaving {
    mode: Mode,
    min_hold: MinHold,
    update: Update,
}

impl Hold {
    /// A refusal leaves the hold as it was. After any other failure the lock is released.
    pub async fn detach(&self, ttl: Duration) -> Result<Ticket> {
        let lease = &self.lease;
        check_duration("a ticket's ttl", ttl, &LEASES)?;
        let Some(source) = lease.claim.transferable() else {
            return Err(Error::invalid(format!(
                "{} cannot be detached: {} locks have no tickets",
                self.identity(),
                self.kind.label()
            )));
        };
        self.check()?;
        // The lease ends in the next step, and a drain that saw none would close the client under us.
        let _detaching = lease.background.registry.begin_detach();
        let Changed { value, release, .. } = lease.change(|state, now| {
            if state.has_other_holds(self.id) {
                let message =
                    format!("{} cannot be detached while it is held twice", self.identity());
                return Err(Error::invalid(message));
            }
            let min_hold = lease.min_hold(state, now);
            let update = lease.update(state, Duration::ZERO, now);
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
            self.engine.call(self.identity(), || lease.claim.renew(update)).await?;
        }
        let terms = Terms {
            mode,
            lease: ttl,
            renewal: Renewal::Manual,
            max_hold: None,
            min_hold: None,
            label: lease.claim.terms().label.clone(),
        };
        // Under our own id, a late renewal or release of this client could still reach the ticket's hold.
        let claim = source.unowned_successor(terms.into(), min_hold);
        let mut attempt = Attempt::new(&lease.background, claim.clone())?;
        let take_over = || claim.clone().acquire(Ask::Try, attempt.doubt.request(), env::now());
        let grant = match self.engine.call(self.identity(), take_over).await {
            Ok(Answer::Granted(grant)) => grant,
            Err(error) if error.kind() != ErrorKind::Lost => return Err(error),
            _ => return Err(lease.error(Loss::Revoked)),
        };
        attempt.stage = AttemptStage::Placed;
        let (Some(successor), Some(token)) = (claim.transferable(), grant.token) else {
            return Err(lease.error(Loss::Revoked));
        };
        // Until here, a failure or a drop would have released both claims.
        if let Some(release) = release {
            release.cancel();
        }
        lease.background.registry.remove(attempt.id)?;
        attempt.stage = AttemptStage::HandedOver;
        let name = self.identity().name.to_string();
        Ok(Ticket { name, mode, grant_id: GrantId { id: successor.id(), token } })
    }
}
