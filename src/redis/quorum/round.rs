//! A round: one request for votes under an id of its own, and what each node may have of it since.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::roster::Summary;
use crate::values::ClaimId;

pub(in crate::redis) struct VoteRound {
    pub serial: u64,
    pub id: String,
    /// Who is asking, as the scripts store it.
    pub info: String,
    /// What the client knew before it asked any node.
    pub roster: Summary,
    pub progress: Mutex<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::redis) struct Progress {
    pub nodes: Box<[NodeState]>,
    /// Once it is set, nothing that can grant is sent.
    pub has_ended: bool,
}

/// What one node may have of a round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::redis) struct NodeState {
    pub stage: HoldStage,
    /// Whether a request that can grant went unanswered, and so may run after any later one.
    pub in_doubt: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::redis) enum HoldStage {
    /// Nothing, unless in doubt.
    #[default]
    Clear,
    /// A request that can grant is on its way.
    Asked,
    Held,
    /// A release went unanswered, so a node that no longer has the hold has not lost it.
    Releasing,
    /// It had the hold and has lost it: by expiry, eviction or a restart.
    Lost,
}

impl VoteRound {
    pub fn new(id: ClaimId, info: String, roster: Summary, nodes: usize) -> Self {
        let progress =
            Progress { nodes: vec![NodeState::default(); nodes].into(), has_ended: false };
        Self { serial: id.serial, id: id.to_string(), info, roster, progress: progress.into() }
    }

    /// The round cannot end while this is held, so a release never misses a grant on its way.
    pub fn unless_ended(&self, node: usize) -> Option<MappedMutexGuard<'_, NodeState>> {
        MutexGuard::try_map(self.progress.lock(), |progress| {
            progress.nodes.get_mut(node).filter(|_| !progress.has_ended)
        })
        .ok()
    }
}

impl Progress {
    pub fn lost(&self) -> usize {
        self.nodes.iter().filter(|node| node.stage == HoldStage::Lost).count()
    }

    /// A majority has renewed the hold, so the next renewal may bring it back to the rest.
    pub fn clear_lost(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.stage == HoldStage::Lost) {
            node.stage = HoldStage::Clear;
        }
    }
}

impl NodeState {
    pub fn needs_release(self) -> bool {
        self.in_doubt
            || matches!(self.stage, HoldStage::Asked | HoldStage::Held | HoldStage::Releasing)
    }
}
