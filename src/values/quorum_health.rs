//! The verdict on a quorum, and the error that says why too few of its nodes voted.

use std::{fmt, time::Duration};

use fieldwork::Fieldwork;

use super::{
    error::{Error, ErrorKind, NodeCause, NodeFailure},
    finding::{Finding, Severity, Verdict},
};

/// How many of a quorum's nodes can vote, and why the others cannot. From
/// [`Quorum::health`](crate::Quorum::health).
///
/// It displays as a verdict for people, such as `2 of 5 can vote; the next in 41 s`.
#[derive(Clone, Debug, Fieldwork)]
#[fieldwork(get(doc_template = "{}"))]
pub struct QuorumHealth {
    /// How many nodes the quorum has.
    nodes: usize,
    /// The nodes that cannot vote.
    failures: Vec<NodeFailure>,
}

impl QuorumHealth {
    pub(crate) fn new(nodes: usize, failures: &[NodeFailure]) -> Self {
        // A node that has voted for someone else can vote.
        let failures = failures.iter().filter(|node| !matches!(node.cause, NodeCause::Taken));
        Self { nodes, failures: failures.cloned().collect() }
    }

    /// How many of them can vote now.
    pub fn voters(&self) -> usize {
        self.nodes - self.failures.len()
    }

    /// Whether a majority can vote, so that a free lock can be taken.
    pub fn has_majority(&self) -> bool {
        self.voters() > self.nodes / 2
    }

    /// How long until enough restarted nodes vote again. It is `None` if a majority can vote now,
    /// and if waiting will not make one.
    pub fn retry_after(&self) -> Option<Duration> {
        self.waits().get((self.nodes / 2).checked_sub(self.voters())?).copied()
    }

    /// The verdict as the check `quorum`, to go with those of
    /// [`Client::diagnose`](crate::Client::diagnose). It is a problem if no majority can vote, and
    /// a warning if only some nodes cannot.
    pub fn finding(&self) -> Finding {
        let severity = match self.has_majority() {
            true if self.failures.is_empty() => Severity::Ok,
            true => Severity::Warning,
            false => Severity::Problem,
        };
        let causes: Vec<_> = self.failures.iter().map(NodeFailure::to_string).collect();
        let advice = (!causes.is_empty()).then(|| {
            format!("wait for a node that restarted, and repair any other ({})", causes.join("; "))
        });
        Finding {
            server: format!("quorum of {}", self.nodes),
            check: "quorum",
            verdict: Verdict { severity, found: self.to_string(), advice },
        }
    }

    /// Until each restarted node votes, with the shortest first.
    fn waits(&self) -> Vec<Duration> {
        let mut waits: Vec<_> = self.failures.iter().filter_map(|node| node.votes_in).collect();
        waits.sort();
        waits
    }
}

impl fmt::Display for QuorumHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} can vote", self.voters(), self.nodes)?;
        match self.waits().first() {
            Some(wait) => write!(f, "; the next in {} s", wait.as_secs_f64().ceil()),
            None => Ok(()),
        }
    }
}

impl Error {
    /// Names every node. When one cause, such as a refused password, is enough to leave no majority,
    /// the error has that cause's kind.
    pub(crate) fn no_quorum(addresses: &[String], failures: Vec<NodeFailure>) -> Self {
        let nodes = addresses.len();
        let errors = failures.iter().filter_map(|node| match &node.cause {
            NodeCause::Failed(error) => Some(error.clone()),
            _ => None,
        });
        let errors: Vec<_> = errors.collect();
        let is_enough = |kind| 2 * errors.iter().filter(|it| it.kind() == kind).count() >= nodes;
        let cause =
            errors.iter().find(|it| it.kind() != ErrorKind::Unavailable && is_enough(it.kind()));
        let mut message = format!("no majority of {} among {nodes} nodes", nodes / 2 + 1);
        for address in addresses {
            message += &match failures.iter().find(|node| node.address == *address) {
                Some(failure) => format!("; {failure}"),
                None => format!("; {address}: answered"),
            };
        }
        let mut error = Self::new(cause.map_or(ErrorKind::NoQuorum, Self::kind), message);
        if let Some(wait) = QuorumHealth::new(nodes, &failures).retry_after() {
            error = error.with_retry_after(wait);
        }
        let error = error.with_source_of(&errors).with_nodes(failures);
        match cause {
            Some(cause) if cause.is_outage() => error.passing(),
            None if errors.iter().any(Self::is_stale_connection) => error.on_stale_connection(),
            _ => error,
        }
    }
}

impl NodeFailure {
    pub(crate) fn new(address: impl fmt::Display, cause: NodeCause) -> Self {
        Self { address: address.to_string(), cause, votes_in: None }
    }
}

impl fmt::Display for NodeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.address)?;
        match (&self.cause, self.votes_in) {
            (NodeCause::Failed(error), _) => error.fmt(f),
            (NodeCause::NoAnswer, _) => f.write_str("no answer yet"),
            (NodeCause::Restarted, Some(wait)) => {
                write!(f, "may have restarted, and votes in {} s", wait.as_secs_f64().ceil())
            }
            (NodeCause::Restarted, None) => {
                f.write_str("may have restarted, as it has just started or refuses INFO")
            }
            (NodeCause::Taken, _) => f.write_str("taken by another"),
            (NodeCause::NotHeld, _) => f.write_str("has no such hold"),
            (NodeCause::Duplicate, _) => f.write_str("the same server as another node"),
        }
    }
}
