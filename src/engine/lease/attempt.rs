//! A claim that is not yet a lease.

use std::sync::Arc;

use crate::{
    engine::worker::{Background, EntryId, Release},
    env,
    store::{Answer, Claim, Doubt, Grant, ReleaseArgs},
    values::error::{Error, ErrorKind, Result},
};

/// Dropping it releases whatever the server may have of the claim.
pub(in crate::engine) struct Attempt {
    pub(super) background: Arc<Background>,
    pub claim: Arc<dyn Claim>,
    pub doubt: Doubt,
    pub(super) id: EntryId,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// No answer has said that the server has the claim.
    Unplaced,
    /// The server has it, queued or granted.
    Placed,
    /// The server has granted it from the queue, for one waiter timeout in place of its lease.
    Offered,
    /// Something else answers for it now.
    HandedOver,
}

impl Attempt {
    pub fn new(background: &Arc<Background>, claim: Arc<dyn Claim>) -> Result<Self> {
        let (id, background) = (background.registry.add(&claim)?, background.clone());
        Ok(Self { background, claim, doubt: Doubt::default(), id, stage: Stage::Unplaced })
    }

    /// Notes what an answer says that the server has.
    pub fn note(&mut self, answer: Answer) -> Answer {
        if !matches!(answer, Answer::Busy(_)) {
            self.stage = Stage::Placed;
        }
        answer
    }

    /// Notes that a grant came from the queue.
    pub fn note_offer(&mut self) {
        self.stage = Stage::Offered;
    }

    /// Refuses a grant that ran out before it got here.
    pub fn check(&self, grant: Grant) -> Result<Grant> {
        if grant.valid_until > env::now() {
            return Ok(grant);
        }
        let (identity, lease) = (self.claim.store().identity(), self.claim.terms().lease);
        let message =
            format!("the grant of {identity} took longer to arrive than its lease of {lease:?}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.stage == Stage::HandedOver || self.background.has_forked() {
            return;
        }
        let args = ReleaseArgs { in_doubt: self.doubt.is_raised(), ..ReleaseArgs::default() };
        let is_owed = self.stage != Stage::Unplaced || args.in_doubt;
        // Made while the registry has the claim, so that a close finds one or the other.
        let release = is_owed.then(|| Release::new(&self.background, self.claim.clone(), args));
        match (self.background.registry.remove(self.id), release) {
            (Err(_), Some(release)) => release.cancel(),
            (_, Some(mut release)) if self.stage == Stage::Unplaced => {
                release.only_in(self.doubt.clone())
            }
            _ => {}
        }
    }
}
