//! What a request is for: one lock, or several.

use std::{slice, sync::Arc};

use futures::future::BoxFuture;

use super::{
    background::{Background, Engine},
    hold::Hold,
    kind::Kind,
    local_queue::Sharing,
    wait::Wait,
};
use crate::{
    store::{Identity, LockStore},
    values::{Error, Mode, Options, Result, Terms},
};

/// One lock, and the way in which it is asked for.
#[derive(Clone, derive_more::Debug)]
#[debug("{} {}", kind.label(), self.identity())]
pub(crate) struct NamedLock {
    pub engine: Arc<Engine>,
    pub store: Arc<dyn LockStore>,
    pub kind: Kind,
    pub mode: Mode,
    /// It runs on each new hold before the caller gets that. If it fails, so does the request.
    pub on_hold: Option<Arc<OnHold>>,
}

pub(crate) type OnHold = dyn Fn(&Hold, Wait) -> BoxFuture<'_, Result<()>> + Send + Sync;

#[derive(Clone, Debug)]
pub(crate) enum LockSet {
    One(NamedLock),
    /// As [`arrange`](super::arrange) left them.
    All(Arc<[NamedLock]>),
}

impl Engine {
    pub fn exclusive(self: &Arc<Self>, store: Arc<dyn LockStore>, kind: Kind) -> NamedLock {
        NamedLock { engine: self.clone(), store, kind, mode: Mode::Exclusive, on_hold: None }
    }
}

impl NamedLock {
    pub fn identity(&self) -> &Identity {
        self.store.identity()
    }

    pub(super) fn background(&self) -> &Arc<Background> {
        &self.engine.background
    }

    /// Whether a lease on these terms can pass from one of the client's tasks to the next.
    pub(super) fn hands_off(&self, terms: &Terms) -> bool {
        self.kind.hands_off_locally() && terms.is_plain()
    }

    /// What a request on these terms can share with the client's other requests.
    pub(super) fn sharing(&self, terms: &Arc<Terms>) -> Option<Sharing> {
        if self.hands_off(terms) {
            return Some(Sharing::Lease(terms.clone()));
        }
        self.store.poll_interval().map(|_| Sharing::Polling)
    }

    /// Checks a request's options before any I/O.
    #[inline]
    pub fn terms(&self, options: &Options) -> Result<Arc<Terms>> {
        let Background { usual_terms, settings, .. } = &**self.background();
        let terms = if self.mode == Mode::Exclusive && options.sets_no_terms() {
            usual_terms.clone()
        } else {
            options.terms(self.mode, settings.lease)?.into()
        };
        self.store.check(&terms)?;
        Ok(terms)
    }
}

impl LockSet {
    pub fn as_slice(&self) -> &[NamedLock] {
        match self {
            Self::One(lock) => slice::from_ref(lock),
            Self::All(members) => members,
        }
    }

    /// The first lock, once every one has been let through its client's door.
    #[inline]
    pub(super) fn admit(&self) -> Result<&NamedLock> {
        for lock in self.as_slice() {
            lock.engine.admit(Some(lock.identity()))?;
        }
        let first = self.as_slice().first();
        first.ok_or_else(|| Error::invalid("a multi-lock needs at least one member"))
    }
}
