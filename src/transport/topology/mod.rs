//! Which server should get a request.
//!
//! A client has one [`Topology`] for each target, which all its runtimes and subscriptions share, so
//! they change servers together. Its tasks run on the client's own runtime.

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
    time::Instant,
};

pub(super) use self::{cluster::Cluster, endpoints::Endpoints};
use self::{context::Context, sentinel::Sentinels};
use super::{
    connection::{Host, Role},
    hash_slot::slot_of,
    target::{Deployment, Target},
};
use crate::{
    Error, ErrorKind, Result,
    env::{Spawner, watch},
};

pub(crate) struct Topology {
    pub target: Arc<Target>,
    context: Arc<Context>,
    kind: Kind,
    /// Whether its one address has refused a call for several slots, as Redis Enterprise does.
    pub(super) is_sharded: AtomicBool,
    /// Whether the last connection that was used may lead to a proxy.
    pub(super) is_proxied: AtomicBool,
}

enum Kind {
    Standalone(Arc<Host>),
    Sentinel(Arc<Sentinels>),
    Cluster(Arc<Cluster>),
}

impl Topology {
    /// It connects to nothing until it is first asked for a master.
    pub fn new(target: Arc<Target>, background: &Spawner) -> Arc<Self> {
        let context = Context::new(&target.options, background);
        let kind = match &target.deployment {
            Deployment::Standalone(address) => {
                Kind::Standalone(context.host(address, Role::Standalone))
            }
            Deployment::Sentinel { sentinels, service } => {
                Kind::Sentinel(Sentinels::new(&context, sentinels, service))
            }
            Deployment::Cluster { seeds } => Kind::Cluster(Cluster::new(&context, seeds)),
        };
        Arc::new(Self { target, context, kind, is_sharded: false.into(), is_proxied: false.into() })
    }

    /// Whether two names that go to one address may be on different servers.
    pub fn may_hide_shards(&self) -> bool {
        self.is_sharded.load(Relaxed) || self.is_proxied.load(Relaxed)
    }

    /// Ends its tasks, and so their connections.
    pub fn close(&self) {
        self.context.stop();
        self.cluster().inspect(|cluster| cluster.disconnect());
    }

    /// Runs `work` on the client's own runtime, until the topology is closed.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.context.spawn(work);
    }

    pub(super) fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.kind {
            Kind::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    /// The master of `key`, or without one, any master.
    pub(super) async fn master(&self, key: Option<&[u8]>, deadline: Instant) -> Result<Arc<Host>> {
        match &self.kind {
            Kind::Standalone(host) => Ok(host.clone()),
            Kind::Sentinel(sentinels) => sentinels.master(deadline).await,
            Kind::Cluster(cluster) => cluster.master(key.map(slot_of), deadline).await,
        }
    }

    /// Ends once `host` is no longer the master of `key`, or without one, no longer a master.
    pub(super) async fn replaced(&self, key: Option<&[u8]>, host: &Arc<Host>) {
        match &self.kind {
            Kind::Standalone(_) => std::future::pending().await,
            Kind::Sentinel(sentinels) => sentinels.replaced(host).await,
            Kind::Cluster(cluster) => cluster.replaced(key.map(slot_of), host).await,
        }
    }

    /// Changes whenever some locks have come to be on another server, which may lack them.
    pub(super) fn moves(&self) -> watch::Receiver<()> {
        self.context.moves.subscribe()
    }

    /// Hears how a master failed, so as to look for its successor more often.
    pub(super) fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable {
            self.context.note_failure();
        }
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        self.close();
    }
}
