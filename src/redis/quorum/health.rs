//! Which nodes can vote, and why the others did not help to a majority.

use super::{
    node::QuorumNode,
    nodes::Nodes,
    operation::RedOperation,
    protocol::{Ballot, Vote},
    tally::VoteCount,
};
use crate::{
    Error, Result, env,
    redis::keys::Keys,
    values::{NodeCause, NodeFailure, QuorumHealth},
};

impl Nodes {
    /// Asks for real votes, since a node that answers may yet refuse to write.
    pub async fn health(&self) -> Result<QuorumHealth> {
        let keys = Keys::new(&self.settings.prefix, &format!("health-{}", self.client.word()));
        let round = self.new_round(None);
        let request = self.send(&keys.record().into(), RedOperation::probe(round), None);
        let verdict = |tally: VoteCount| (tally.pending() == 0).then(|| Ok(self.failures(tally)));
        let failures = self.decide(&request, verdict).await?;
        self.check_distinct()?;
        Ok(QuorumHealth::new(self.all.len(), &failures))
    }

    pub(super) fn no_quorum(&self, tally: VoteCount) -> Error {
        let addresses: Vec<_> =
            self.all.iter().map(|node| node.topology.target.to_string()).collect();
        Error::no_quorum(&addresses, self.failures(tally))
    }

    fn failures(&self, tally: VoteCount) -> Vec<NodeFailure> {
        self.all.iter().filter_map(|node| self.failure(node, tally)).collect()
    }

    fn failure(&self, node: &QuorumNode, tally: VoteCount) -> Option<NodeFailure> {
        let mut votes_in = None;
        let cause = match &tally.votes[node.index] {
            None => NodeCause::NoAnswer,
            Some(Err(error)) => NodeCause::Failed(error.clone()),
            Some(Ok(Ballot { vote, process })) => match (vote, process.as_ref()?) {
                (Vote::Granted(_) | Vote::Busy(_), process)
                    if !tally.can_vote(process, &self.roster.lock()) =>
                {
                    let matures_at = node.known_process.lock().as_ref()?.matures_at;
                    votes_in = matures_at.map(|at| at.saturating_duration_since(env::now()));
                    NodeCause::Restarted
                }
                (Vote::Renewed, process) if process.has_just_started => NodeCause::Restarted,
                (Vote::Duplicate, _) => NodeCause::Duplicate,
                (Vote::Busy(_), _) => NodeCause::Taken,
                (Vote::Absent | Vote::Forced, _) => NodeCause::NotHeld,
                _ => return None,
            },
        };
        Some(NodeFailure { votes_in, ..NodeFailure::new(&node.topology.target, cause) })
    }
}
