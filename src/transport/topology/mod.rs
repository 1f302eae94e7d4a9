//! Which server should get a request.
//!
//! # Invariants
//!
//! - **A client changes servers as a whole.** It has one [`Topology`] for each target, which all its
//!   runtimes and subscriptions share, so it never renews on one server what it waits for on another.
//! - **Every change is announced** through `Context::moves`, since the new server may lack some holds.
//! - **A call never waits for a server other than its own,** once a master is known. Tasks on the client's
//!   own runtime do the asking, and a failed call only makes them ask more often.
//! - **Silence moves nothing.** While no sentinel, node or resolver answers, the last master stays in use.
//! - **A name is followed only once it has settled.** Answers rotate and can be partial, so the address in
//!   use must be missing from all of them for two seconds, and a new one must pass the handshake.

mod authority;
mod cluster;
mod context;
mod dns;
mod endpoints;
mod sentinel;
pub(super) mod slots;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub(crate) use self::authority::Endorsement;
pub(super) use self::{cluster::Cluster, endpoints::Endpoints};
use self::{context::Context, sentinel::Sentinels};
use super::{
    connection::{Host, ServerRole},
    fault::unavailable,
    hash_slot::slot_of,
    target::{Deployment, Target},
};
use crate::{
    Error, ErrorKind, Result,
    env::{self, Instant, Spawner},
};

pub(crate) struct Topology {
    pub target: Arc<Target>,
    pub(super) context: Arc<Context>,
    locator: Locator,
    /// Whether its one address has refused a call for several slots, as Redis Enterprise does.
    pub(super) is_sharded: AtomicBool,
    /// Whether the last connection that was used may lead to a proxy.
    pub(super) is_proxied: AtomicBool,
}

enum Locator {
    Standalone(Arc<Host>),
    Sentinel(Arc<Sentinels>),
    Cluster(Arc<Cluster>),
}

impl Topology {
    /// It connects to nothing until it is first asked for a master.
    pub fn new(target: Arc<Target>, background: &Spawner) -> Arc<Self> {
        let context = Context::new(&target.options, background);
        let locator = match &target.deployment {
            Deployment::Standalone(address) => {
                Locator::Standalone(context.host(address, ServerRole::Standalone, None))
            }
            Deployment::Sentinel { sentinels, service } => {
                Locator::Sentinel(Sentinels::new(&context, sentinels, service))
            }
            Deployment::Cluster { seeds } => Locator::Cluster(Cluster::new(&context, seeds)),
        };
        Arc::new(Self {
            target,
            context,
            locator,
            is_sharded: false.into(),
            is_proxied: false.into(),
        })
    }

    /// Whether two names that go to one address may be on different servers.
    pub fn may_hide_shards(&self) -> bool {
        self.is_sharded.load(Relaxed) || self.is_proxied.load(Relaxed)
    }

    /// Runs `work` on the client's own runtime, until the topology is closed.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.context.spawn(work);
    }

    /// Ends when some locks next come to be on another server.
    pub fn moved(&self) -> impl Future<Output = ()> + use<> {
        let mut moves = self.context.moves.subscribe();
        async move { _ = moves.changed().await }
    }

    /// Whether the URL has one host's name, which may be moved to another server.
    pub fn is_behind_name(&self) -> bool {
        matches!(&self.locator, Locator::Standalone(host) if host.reachable.is_name())
    }

    /// Sentinel's count of failovers as last heard, or 0.
    pub fn epoch(&self) -> u64 {
        match &self.locator {
            Locator::Sentinel(sentinels) => sentinels.epoch(),
            _ => 0,
        }
    }

    pub(super) async fn endorsement(
        &self,
        host: &Arc<Host>,
        key: &[u8],
        wanted: Endorsement,
    ) -> Endorsement {
        let is_backed = match &self.locator {
            Locator::Cluster(cluster) => return cluster.endorsement(host, key, wanted).await,
            Locator::Sentinel(sentinels) => sentinels.most_name(host).await,
            Locator::Standalone(_) => {
                env::timeout(host.patience(), authority::is_named(host)).await.unwrap_or(false)
            }
        };
        if is_backed { Endorsement::Confirmed } else { Endorsement::None }
    }

    /// The longest `down-after-milliseconds` of the sentinels, if there are any.
    pub async fn down_after(&self) -> Option<Duration> {
        let Locator::Sentinel(sentinels) = &self.locator else { return None };
        sentinels.down_after().await
    }

    /// Ends its tasks, and so their connections.
    pub fn close(&self) {
        self.context.stopped.cancel();
        match &self.locator {
            Locator::Standalone(_) => {}
            Locator::Sentinel(sentinels) => sentinels.close(),
            Locator::Cluster(cluster) => cluster.endpoints.close(),
        }
    }

    pub(super) fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.locator {
            Locator::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    /// The master of `key`, or without one, any master.
    pub(super) async fn master(&self, key: Option<&[u8]>, deadline: Instant) -> Result<Arc<Host>> {
        match &self.locator {
            Locator::Standalone(host) => Ok(host.clone()),
            Locator::Sentinel(sentinels) => sentinels.master(deadline).await,
            Locator::Cluster(cluster) => cluster.master(key.map(slot_of), deadline).await,
        }
    }

    /// Ends once `host` is no longer the master of `key`, or without one, no longer a master.
    pub(super) async fn replaced(&self, key: Option<&[u8]>, host: &Arc<Host>) {
        match &self.locator {
            Locator::Standalone(_) => std::future::pending().await,
            Locator::Sentinel(sentinels) => sentinels.replaced(host).await,
            Locator::Cluster(cluster) => cluster.replaced(key.map(slot_of), host).await,
        }
    }

    /// Runs a subscription on `host` until it fails or that is no longer a master, and gives the reason.
    pub(super) async fn while_master(
        &self,
        host: &Arc<Host>,
        subscription: impl Future<Output = Error>,
    ) -> Error {
        tokio::select! {
            biased;
            () = self.replaced(None, host) => unavailable(&host.address, "it is no longer a master"),
            error = subscription => {
                self.note(&error);
                error
            }
        }
    }

    /// Hears how a master failed, so as to look for its successor more often.
    pub(super) fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable && !error.is_unchecked_connection() {
            self.context.note_failure();
        }
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        self.close();
    }
}
