//! What the tasks of all the nodes share.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{operation::Operation, request::Request, roster::Roster};
use crate::{
    redis::reply::millis,
    values::{options::Settings, token::Token},
};

pub(super) struct Shared {
    /// Its response timeout is how long one node may take over one call.
    pub settings: Settings,
    pub max_lease: Duration,
    /// The arguments that open every call.
    pub header: [String; 2],
    pub roster: Mutex<Roster>,
    /// No token may be below this, as a node that has just started may have forgotten any up to it.
    pub token_floor: Mutex<Option<Token>>,
    pub roster_key: Arc<str>,
    pub roster_changed: Notify,
    /// Notified when a node may have been told all there is.
    pub flushed: Notify,
    nodes: usize,
}

impl Shared {
    pub fn new(settings: Settings, max_lease: Duration, nodes: usize) -> Self {
        Self {
            header: [settings.retention, settings.waiter_timeout].map(|it| millis(it).to_string()),
            roster: Mutex::new(Roster::new(nodes)),
            token_floor: Mutex::default(),
            roster_key: format!("{}:roster", settings.prefix).into(),
            roster_changed: Notify::new(),
            flushed: Notify::new(),
            settings,
            max_lease,
            nodes,
        }
    }

    /// How often a client that uses locks renews its entries, which expire after the retention.
    pub fn roster_interval(&self) -> Duration {
        self.settings.retention / 3
    }

    pub fn roster_request(&self, roster: &Roster, timeout: Option<Duration>) -> Arc<Request> {
        let operation = Operation::Roster { entries: roster.to_share() };
        let timeout = timeout.unwrap_or(self.settings.response_timeout);
        Request::new(&self.roster_key, operation, timeout, self.nodes)
    }

    /// `update` says whether it changed anything.
    pub fn update_roster(&self, update: impl FnOnce(&mut Roster) -> bool) {
        let has_changed = update(&mut self.roster.lock());
        if has_changed {
            self.roster_changed.notify_one();
        }
    }
}
