//! A red lock of one name.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::BoxFuture;

use super::{claim::RedClaim, nodes::Nodes, operation::RedOperation, tally::VoteCount};
use crate::{
    redis::keys::Keys,
    store::{Claim, Identity, LockStore, unchecked_name},
    values::{Error, ErrorKind, Holder, NodeCause, NodeFailure, Result, Status, Terms},
};

pub(crate) struct Red {
    pub(super) nodes: Arc<Nodes>,
    identity: Identity,
    pub(super) key: Arc<str>,
}

impl Red {
    pub fn new(nodes: &Arc<Nodes>, name: &str) -> Self {
        Self {
            identity: Identity { name: unchecked_name(name), place: nodes.place.clone() },
            key: Keys::new(&nodes.settings.prefix, name).record().into(),
            nodes: nodes.clone(),
        }
    }
}

impl LockStore for Red {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, terms: &Terms) -> Result<()> {
        let longest = self.nodes.max_lease;
        let span = terms.lease.max(terms.min_hold.unwrap_or_default());
        if span <= longest {
            return Ok(());
        }
        let what = if span == terms.lease { "lease" } else { "min_hold" };
        Err(Error::invalid(format!(
            "a {what} of {span:?} exceeds the quorum's max_lease of {longest:?}, \
             so a node that restarts could let in a second holder"
        )))
    }

    fn poll_interval(&self) -> Option<Duration> {
        Some(self.nodes.settings.heartbeat())
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        Arc::new(RedClaim::new(self, terms))
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        Box::pin(async move {
            let request = self.nodes.send(&self.key, RedOperation::Status, None);
            // A round's request may queue behind one other call.
            let longest_round = 2 * self.nodes.settings.response_timeout;
            let verdict =
                |tally: VoteCount| tally.holders(&self.nodes.roster.lock(), longest_round);
            let holders = self.nodes.decide(&request, verdict).await?;
            self.nodes.check_distinct()?;
            for token in holders.iter().filter_map(|holder| holder.token) {
                self.nodes.last_token.fetch_max(token.into(), Ordering::SeqCst);
            }
            Ok(Status { holders, ..Status::default() })
        })
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let request =
                self.nodes.send(&self.key, RedOperation::Evict { id: holder.id.clone() }, None);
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
        let mut silent = Vec::new();
        let mut message = error.to_string();
        for node in &self.nodes.all {
            if node.is_silent() || node.outbox.lock().calling_since.is_some() {
                let failure = NodeFailure::new(&node.topology.target, NodeCause::NoAnswer);
                message += &format!("; {failure}");
                silent.push(failure);
            }
        }
        error.restated(ErrorKind::NoQuorum, message).with_nodes(silent)
    }
}
