//! A red lock of one name.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{claim::RedClaim, nodes::Nodes, operation::Operation, tally::Tally};
use crate::{
    redis::keys::Keys,
    store::{Claim, Identity, LockStore},
    values::{
        error::{Error, ErrorKind, NodeCause, NodeFailure, Result},
        options::Terms,
        status::{Holder, Status},
    },
};

pub(crate) struct Red {
    nodes: Arc<Nodes>,
    identity: Identity,
    key: Arc<str>,
}

impl Red {
    pub fn new(nodes: &Arc<Nodes>, name: &str) -> Self {
        Self {
            identity: Identity { name: name.into(), place: nodes.place.clone() },
            key: Keys::new(&nodes.shared.settings.prefix, name).record().into(),
            nodes: nodes.clone(),
        }
    }
}

impl LockStore for Red {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, terms: &Terms) -> Result<()> {
        let longest = self.nodes.max_lease();
        for (what, span) in
            [("lease", terms.lease), ("min_hold", terms.min_hold.unwrap_or_default())]
        {
            if span > longest {
                return Err(Error::invalid(format!(
                    "a {what} of {span:?} exceeds the quorum's max_lease of {longest:?}, \
                     so a node that restarts could let in a second holder"
                )));
            }
        }
        Ok(())
    }

    fn poll_interval(&self) -> Option<Duration> {
        Some(self.nodes.shared.settings.heartbeat())
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        let (nodes, key) = (self.nodes.clone(), self.key.clone());
        Arc::new(RedClaim::new(self, nodes, key, terms))
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        Box::pin(async move {
            let request = self.nodes.send(&self.key, Operation::Status, None);
            let shared = &self.nodes.shared;
            // A round's request may queue behind one other call.
            let longest_round = 2 * shared.settings.response_timeout;
            let verdict = |tally: Tally| tally.holders(&shared.roster.lock(), longest_round);
            let holders = self.nodes.decide(&request, verdict).await?;
            self.nodes.check_distinct()?;
            holders.iter().for_each(|holder| self.nodes.see_token(holder.token));
            Ok(Status { holders, ..Status::default() })
        })
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let request =
                self.nodes.send(&self.key, Operation::Evict { id: holder.id.clone() }, None);
            let was_there = self.nodes.decide(&request, |tally| tally.eviction()).await?;
            self.nodes.check_distinct()?;
            Ok(was_there)
        })
    }

    /// A timeout can come before any node has failed, and is then no less a lack of a quorum.
    fn explain(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Unavailable {
            return error;
        }
        let silent = self.nodes.all.iter().filter(|node| node.is_silent() || node.is_calling());
        let silent: Vec<_> =
            silent.map(|node| NodeFailure::new(&node.target, NodeCause::NoAnswer)).collect();
        let message = format!("{error}{}", self.nodes.describe(&silent));
        error.restated(ErrorKind::NoQuorum, message).with_nodes(silent)
    }
}
