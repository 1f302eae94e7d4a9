//! Which nodes can vote, and the error that says why too few did.

use super::{
    node::Node,
    nodes::Nodes,
    operation::Operation,
    protocol::{Ballot, Vote},
    round::Round,
    tally::Tally,
};
use crate::{
    env,
    redis::keys::Keys,
    values::{
        error::{Error, ErrorKind, NodeCause, NodeFailure, Result},
        quorum_health::QuorumHealth,
    },
};

impl Nodes {
    /// Asks for real votes, since a node that answers may yet refuse to write.
    pub async fn health(&self) -> Result<QuorumHealth> {
        let keys =
            Keys::new(&self.shared.settings.prefix, &format!("health-{}", self.client.word()));
        let round = self.new_round(None);
        let request = self.send(&keys.record().into(), Operation::probe(round), None);
        let verdict = |tally: Tally| (tally.pending() == 0).then(|| Ok(self.failures(&tally)));
        let failures = self.decide(&request, verdict).await?;
        self.check_distinct()?;
        Ok(QuorumHealth::new(self.all.len(), &failures))
    }

    pub(super) fn new_round(&self, label: Option<&str>) -> Round {
        let roster = self.shared.roster.lock().summary().clone();
        let info = self.client.info(label).to_string();
        Round::new(self.client.next_id(), info, roster, self.all.len())
    }

    /// When one cause, such as a refused password, is enough to leave no majority, the error has
    /// that cause's kind.
    pub(super) fn no_quorum(&self, tally: &Tally) -> Error {
        let errors = || tally.votes.iter().flatten().filter_map(|vote| vote.as_ref().err());
        let cause = errors().filter(|error| error.kind() != ErrorKind::Unavailable).find(|cause| {
            errors().filter(|error| error.kind() == cause.kind()).count() >= tally.blocking()
        });
        let failures = self.failures(tally);
        let nodes = self.all.len();
        let details = self.describe(&failures);
        let message = format!("no majority of {} among {nodes} nodes{details}", tally.majority());
        let mut error = Error::new(cause.map_or(ErrorKind::NoQuorum, Error::kind), message);
        if let Some(wait) = QuorumHealth::new(nodes, &failures).retry_after() {
            error = error.with_retry_after(wait);
        }
        let error = error.with_source_of(errors()).with_nodes(failures);
        match cause {
            Some(cause) if cause.is_outage() => error.passing(),
            None if errors().any(Error::is_stale_connection) => error.on_stale_connection(),
            _ => error,
        }
    }

    /// Names every node, each after a semicolon.
    pub(super) fn describe(&self, failures: &[NodeFailure]) -> String {
        let addresses = self.all.iter().map(|node| node.target.to_string());
        let describe = |address| match failures.iter().find(|it| it.address == address) {
            Some(failure) => format!("; {failure}"),
            None => format!("; {address}: answered"),
        };
        addresses.map(describe).collect()
    }

    fn failures(&self, tally: &Tally) -> Vec<NodeFailure> {
        let nodes = self.all.iter().zip(tally.votes);
        nodes.filter_map(|(node, vote)| self.failure(node, vote.as_ref(), tally)).collect()
    }

    fn failure(
        &self,
        node: &Node,
        vote: Option<&Result<Ballot>>,
        tally: &Tally,
    ) -> Option<NodeFailure> {
        let mut votes_in = None;
        let cause = match vote {
            None => NodeCause::NoAnswer,
            Some(Err(error)) => NodeCause::Failed(error.clone()),
            Some(Ok(Ballot { vote, process })) => match (vote, process.as_ref()?) {
                (Vote::Granted(_) | Vote::Busy(_), process)
                    if !tally.can_vote(process, &self.shared.roster.lock()) =>
                {
                    votes_in = node.matures_at().map(|at| at.saturating_duration_since(env::now()));
                    NodeCause::Restarted
                }
                (Vote::Renewed, process) if process.has_just_started => NodeCause::Restarted,
                (Vote::Duplicate, _) => NodeCause::Duplicate,
                (Vote::Busy(_), _) => NodeCause::Taken,
                (Vote::Absent | Vote::Forced, _) => NodeCause::NotHeld,
                _ => return None,
            },
        };
        Some(NodeFailure { votes_in, ..NodeFailure::new(&node.target, cause) })
    }
}
