//! redbaton's own format: a record and a fair queue, for exclusive, shared and counted holds.

mod claim;
mod commands;
mod execute;
mod heartbeat;
mod local_waiters;
mod plan;
mod scripts;
mod status;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};

pub(crate) use self::claim::NativeClaim;
pub(super) use self::scripts::Ended;
use self::{heartbeat::Heartbeats, scripts::Evict};
use crate::{
    redis::{keys::Keys, server::Server},
    store::{Claim, Identity, LockStore, MinHold},
    values::{GrantId, Holder, Mode, Pause, Result, Status, Terms, Ticket, check_permits},
};

/// What a client's native locks share.
pub(crate) struct Native {
    pub server: Arc<Server>,
    heartbeats: Heartbeats,
    /// Whether the server has refused `MULTI`, as an ACL may.
    refuses_multi: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct NativeLock {
    native: Arc<Native>,
    identity: Identity,
    keys: Keys,
    extras: Option<Box<LockExtras>>,
}

/// What few locks have.
#[derive(Clone, Default)]
struct LockExtras {
    /// For a semaphore, the size of its handle.
    permits: Option<u32>,
    predecessor: Option<Predecessor>,
}

/// A grant that a lock's claims start from, in place of joining the back of the queue.
#[derive(Clone, Copy)]
enum Predecessor {
    /// An upgradable read, beside which they write.
    Read(GrantId),
    /// One that they take over, with so much of its minimum hold.
    Moving(GrantId, MinHold),
}

impl Native {
    pub(super) fn new(server: &Arc<Server>) -> Arc<Self> {
        let heartbeats = Heartbeats::default();
        Arc::new(Self { server: server.clone(), heartbeats, refuses_multi: false.into() })
    }

    pub fn lock(self: &Arc<Self>, name: &str, permits: Option<u32>) -> Arc<NativeLock> {
        let keys = Keys::new(&self.server.settings.prefix, name);
        let identity = self.server.identity(name, &keys);
        let extras = permits.map(|_| Box::new(LockExtras { permits, predecessor: None }));
        Arc::new(NativeLock { native: self.clone(), identity, keys, extras })
    }

    /// The lock whose claim takes over the hold that a ticket stands for.
    pub fn resuming(self: &Arc<Self>, ticket: &Ticket) -> Arc<NativeLock> {
        let moving = Predecessor::Moving(ticket.grant_id, MinHold::Honoured);
        self.lock(&ticket.name, None).after(moving)
    }
}

impl NativeLock {
    pub fn server(&self) -> &Arc<Server> {
        &self.native.server
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    fn after(&self, predecessor: Predecessor) -> Arc<Self> {
        let mut lock = self.clone();
        lock.extras.get_or_insert_default().predecessor = Some(predecessor);
        Arc::new(lock)
    }

    fn permits(&self) -> Option<u32> {
        self.extras.as_ref()?.permits
    }

    fn predecessor(&self) -> Option<&Predecessor> {
        self.extras.as_ref()?.predecessor.as_ref()
    }

    /// Tells a script which kind of record to expect, and the size of a semaphore's handle.
    fn kind(&self) -> Mode {
        self.permits().map_or(Mode::Exclusive, Mode::Permits)
    }
}

impl LockStore for NativeLock {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, _: &Terms) -> Result<()> {
        self.permits().map_or(Ok(()), check_permits)
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        NativeClaim::register(self, terms)
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        self.read_status().boxed()
    }

    fn pause(&self) -> BoxFuture<'_, Result<Option<Pause>>> {
        Box::pin(async { self.server().read_pause(self.keys()).await })
    }

    fn report_local_waiters(&self, count: usize, longest: Duration) -> BoxFuture<'_, Result<()>> {
        self.write_local_waiters(count, longest).boxed()
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let evict = Evict { id: &holder.id, mode: self.kind(), token: holder.token };
            Ok(self.server().call(self.keys(), &evict).await? == Ended::Forced)
        })
    }
}
