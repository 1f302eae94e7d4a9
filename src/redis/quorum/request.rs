//! A request: one operation for every node, and their replies.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{operation::Operation, protocol::Ballot};
use crate::{env, values::error::Result};

pub(super) struct Request {
    pub key: Arc<str>,
    pub operation: Operation,
    /// How long to wait for a node's reply, from when it is sent.
    pub timeout: Duration,
    pub created: Instant,
    pub votes: Mutex<Box<[Option<Result<Ballot>>]>>,
    pub replied: Notify,
}

impl Request {
    pub fn new(key: &Arc<str>, operation: Operation, timeout: Duration, nodes: usize) -> Arc<Self> {
        Arc::new(Self {
            key: key.clone(),
            operation,
            timeout,
            created: env::now(),
            votes: Mutex::new(vec![None; nodes].into()),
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
