//! When a node is sent the roster, and how long a round waits for what it may know of a restart.

use std::{sync::Arc, time::Duration};

use super::{broadcast::Broadcast, operation::RedOperation, protocol::Rival, roster::Roster};
use crate::env::{self, Instant};

/// How long to wait for a node that may know of a restart: one whose roster the client has yet to
/// read, or that has a holder who met no young node.
const LONG_GRACE: Duration = Duration::from_secs(1);
/// How long to wait for any other node.
const SHORT_GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct RosterExchange {
    /// The entries of the last exchange that the node answered, and when they were sent.
    entries: Option<Arc<str>>,
    sent: Option<Instant>,
    /// Until when it has a holder that met no young node, and so is older than any of them.
    stranger_until: Option<Instant>,
}

impl RosterExchange {
    /// A node that refuses the roster is asked for it no more often than one that gives it.
    pub fn note_answer(&mut self, request: &Broadcast) {
        if let RedOperation::Roster { entries } = &request.operation {
            self.entries = Some(entries.clone());
            self.sent = Some(request.created);
        }
    }

    pub fn note_rival(&mut self, rival: &Rival) {
        if rival.young.is_empty() {
            self.stranger_until = Some(env::now() + rival.time_left).max(self.stranger_until);
        }
    }

    /// Whether the roster must go with the next votes, which it may disqualify.
    pub fn is_due(&self, roster: &Roster, interval: Duration) -> bool {
        let entries = roster.to_share();
        let may_have_young = !roster.is_mature() && !entries.is_empty();
        let is_fresh = self.sent.is_some_and(|sent| env::since(sent) < interval);
        may_have_young || !is_fresh || self.entries != Some(entries)
    }

    /// How long a win that rests on young nodes waits for this one.
    pub fn grace(&self, roster: &Roster, is_silent: bool) -> Duration {
        let may_have_news =
            self.stranger_until > Some(env::now()) || self.entries != Some(roster.to_share());
        if may_have_news && !is_silent { LONG_GRACE } else { SHORT_GRACE }
    }
}
