//! One operation for every node, and their replies.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{nodes::Nodes, operation::RedOperation, protocol::Ballot};
use crate::{
    Result,
    env::{self, Instant},
};

pub(super) struct Broadcast {
    pub key: Arc<str>,
    pub operation: RedOperation,
    /// How long to wait for a node's reply, from when it is sent.
    pub timeout: Duration,
    pub created: Instant,
    pub votes: Mutex<Box<[Option<Result<Ballot>>]>>,
    pub replied: Notify,
}

impl Broadcast {
    pub fn new(
        to: &Nodes,
        key: &Arc<str>,
        operation: RedOperation,
        timeout: Option<Duration>,
    ) -> Arc<Self> {
        Arc::new(Self {
            key: key.clone(),
            operation,
            timeout: timeout.unwrap_or(to.settings.response_timeout),
            created: env::now(),
            votes: Mutex::new(vec![None; to.all.len()].into()),
            replied: Notify::new(),
        })
    }

    /// A node's first reply stands. This wakes the caller, so no lock may be held.
    pub fn reply(&self, node: usize, vote: Result<Ballot>) {
        let mut votes = self.votes.lock();
        votes[node].get_or_insert(vote);
        // Fewer than half of the nodes decide nothing.
        let may_decide = 2 * votes.iter().flatten().count() >= votes.len();
        drop(votes);
        if may_decide {
            self.replied.notify_one();
        }
    }
}
