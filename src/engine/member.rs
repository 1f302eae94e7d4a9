//! What the fronts hold of the engine.

use std::{fmt, sync::Arc};

use super::{
    kind::Kind,
    lease::{LocalQueues, Sharing},
    worker::{Background, Worker},
};
use crate::{
    store::{Identity, LockStore},
    values::{
        error::Result,
        options::{Options, Terms},
        status::Mode,
    },
};

/// One client's engine.
pub(crate) struct Engine {
    pub worker: Arc<Worker>,
    pub(super) queues: Arc<LocalQueues>,
}

/// One lock, and the way in which it is asked for.
#[derive(Clone)]
pub(crate) struct Member {
    pub engine: Arc<Engine>,
    pub store: Arc<dyn LockStore>,
    pub kind: Kind,
    pub mode: Mode,
}

impl Engine {
    pub fn new(worker: Worker) -> Arc<Self> {
        Arc::new(Self { worker: Arc::new(worker), queues: Arc::default() })
    }

    pub fn exclusive(self: &Arc<Self>, store: Arc<dyn LockStore>, kind: Kind) -> Member {
        Member { engine: self.clone(), store, kind, mode: Mode::Exclusive }
    }
}

impl Member {
    pub fn identity(&self) -> &Identity {
        self.store.identity()
    }

    pub fn worker(&self) -> &Arc<Worker> {
        &self.engine.worker
    }

    pub(super) fn background(&self) -> &Arc<Background> {
        &self.worker().background
    }

    /// What a request on these terms can share with the client's other requests.
    pub(super) fn sharing(&self, terms: &Arc<Terms>) -> Option<Sharing> {
        if self.kind.hands_off_locally() && terms.is_plain() {
            return Some(Sharing::Lease(terms.clone()));
        }
        self.store.poll_interval().map(Sharing::Polling)
    }

    /// Checks a request before any I/O.
    pub(super) fn terms(&self, options: &Options) -> Result<Arc<Terms>> {
        self.worker().check_process()?;
        let terms = options.terms(self.mode, self.background().settings.lease)?;
        self.store.check(&terms)?;
        self.background().registry.check_open()?;
        let usual = &self.background().usual_terms;
        Ok(if terms == **usual { usual.clone() } else { terms.into() })
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.label(), self.identity())
    }
}
