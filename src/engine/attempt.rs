//! A claim that is not yet a lease.

use std::sync::Arc;

use super::{background::Background, registry::AttemptId, release::Release};
use crate::{
    store::{Claim, Doubt, ReleaseArgs},
    values::Result,
};

/// Dropping it releases whatever the server may have of the claim.
pub(super) struct Attempt<'a> {
    pub(super) background: &'a Arc<Background>,
    pub claim: Arc<dyn Claim>,
    pub doubt: Doubt,
    pub(super) id: AttemptId,
    pub(super) stage: AttemptStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttemptStage {
    /// No answer has said that the server has the claim.
    Unplaced,
    /// The server has it, queued or granted.
    Placed,
    /// The server has granted it from the queue, for one waiter timeout in place of its lease.
    Offered,
    /// Something else answers for it now.
    HandedOver,
}

impl<'a> Attempt<'a> {
    pub fn new(background: &'a Arc<Background>, claim: Arc<dyn Claim>) -> Result<Self> {
        let id = background.registry.add(&claim)?;
        Ok(Self { background, claim, doubt: Doubt::default(), id, stage: AttemptStage::Unplaced })
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.stage == AttemptStage::HandedOver || self.background.has_forked() {
            return;
        }
        let args = ReleaseArgs { in_doubt: self.doubt.is_raised(), ..ReleaseArgs::default() };
        let is_owed = self.stage != AttemptStage::Unplaced || args.in_doubt;
        // Made while the registry has the claim, so that a close finds one or the other.
        let release = is_owed.then(|| Release::new(self.background, self.claim.clone(), args));
        match (self.background.registry.remove(self.id), release) {
            // The close has released it.
            (Err(_), Some(release)) => release.cancel(),
            (_, Some(mut release)) if self.stage == AttemptStage::Unplaced => {
                release.only_in(self.doubt.clone())
            }
            _ => {}
        }
    }
}
