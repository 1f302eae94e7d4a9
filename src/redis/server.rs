//! One client's link to one deployment of Redis, shared by all its stores.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use arcstr::ArcStr;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    batcher::Batcher,
    client_id::ClientId,
    clock::ServerClock,
    continuation::Continuations,
    eviction::Eviction,
    inbox::{Inbox, Unwanted},
    keys::Keys,
    master::Masters,
    subscription::Subscription,
};
use crate::{
    env::{self, RuntimeId, Spawner},
    store::{Identity, Shard},
    transport::{Replicas, Target, Topology, Transport},
    values::{Error, ErrorKind, Result, Settings},
};

pub(crate) struct Server {
    pub settings: Settings,
    pub target: Arc<Target>,
    pub(super) topology: Arc<Topology>,
    pub replicas: Option<Replicas>,
    place: ArcStr,
    pub client: ClientId,
    /// The client's own runtime.
    pub(super) background: Spawner,
    pub inbox: Arc<Inbox>,
    /// Held while a page of a large record is read.
    pub(super) page_turn: tokio::sync::Mutex<()>,
    pub(super) continuations: Arc<Continuations>,
    clock: ServerClock,
    /// One for each master of a Cluster.
    shard_clocks: Mutex<BTreeMap<Shard, Arc<ServerClock>>>,
    pub(super) masters: Masters,
    pub(super) eviction: Arc<Eviction>,
    /// `None` once closed. A process has few runtimes.
    batchers: Mutex<Option<Vec<RuntimeBatcher>>>,
}

struct RuntimeBatcher {
    runtime: RuntimeId,
    batcher: Arc<Batcher>,
}

/// Lives in a task on a batcher's runtime, and removes the batcher when that runtime shuts down.
struct RemoveOnDrop {
    server: Weak<Server>,
    runtime: RuntimeId,
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        if let Some(server) = self.server.upgrade() {
            let remove = |all: &mut Vec<RuntimeBatcher>| {
                all.extract_if(.., |it| it.runtime == self.runtime).next()
            };
            let batcher = server.batchers.lock().as_mut().and_then(remove);
            drop(batcher);
        }
    }
}

impl Server {
    pub(super) fn new(
        target: Target,
        settings: Settings,
        replicas: Option<Replicas>,
        background: &Spawner,
        decline: fn(Arc<Self>, Unwanted<'_>),
    ) -> Arc<Self> {
        let target = Arc::new(target.with_response_timeout(settings.response_timeout));
        let client = ClientId::new();
        let topology = Topology::new(target.clone(), background);
        let subscription = Subscription::new(vec![topology.clone()], &settings, background);
        Arc::new_cyclic(|server: &Weak<Self>| {
            let server = server.clone();
            let inbox = Inbox::new(
                &settings.prefix,
                &client,
                Some(&topology),
                subscription,
                move |grant| {
                    if let Some(server) = server.upgrade() {
                        decline(server, grant);
                    }
                },
            );
            let transport = Transport::in_background(topology.clone());
            Self {
                eviction: Eviction::new(transport, &inbox, &settings),
                place: format!("{target} under {:?}", settings.prefix).into(),
                settings,
                target,
                topology,
                replicas,
                client,
                background: background.clone(),
                inbox,
                page_turn: Default::default(),
                continuations: Arc::default(),
                clock: ServerClock::default(),
                shard_clocks: Mutex::default(),
                masters: Masters::default(),
                batchers: Mutex::new(Some(Vec::new())),
            }
        })
    }

    pub(super) fn close(&self) {
        let batchers = self.batchers.lock().take();
        drop(batchers);
        self.eviction.transport.close();
        self.inbox.close();
        self.topology.close();
    }

    /// The synchronizer of this name under the client's prefix.
    pub fn identity(&self, name: &str, keys: &Keys) -> Identity {
        Identity { name: keys.share(name), place: self.place.clone() }
    }

    /// The calling runtime's batcher.
    pub(super) fn batcher(self: &Arc<Self>) -> Result<Arc<Batcher>> {
        self.batcher_on(Spawner::current().as_ref().unwrap_or(&self.background))
    }

    pub(super) fn batcher_on(self: &Arc<Self>, spawner: &Spawner) -> Result<Arc<Batcher>> {
        let runtime = spawner.runtime_id();
        let mut batchers = self.batchers.lock();
        let open = batchers.as_mut().ok_or_else(|| Error::from(ErrorKind::Closed))?;
        if let Some(known) = open.iter().find(|it| it.runtime == runtime) {
            return Ok(known.batcher.clone());
        }
        let (alive, retired) = oneshot::channel();
        let transport = match runtime == self.background.runtime_id() {
            true => self.eviction.transport.clone(),
            false => Transport::new(self.topology.clone()),
        };
        let batcher = Arc::new(Batcher::new(transport, &self.eviction, self.replicas, alive));
        open.push(RuntimeBatcher { runtime, batcher: batcher.clone() });
        drop(batchers);
        let remover = RemoveOnDrop { server: Arc::downgrade(self), runtime };
        spawner.spawn(async move {
            let _remover = remover;
            let _ = retired.await;
        });
        Ok(batcher)
    }

    /// Opens the connection on which the client's own thread would renew `key`, unless it is open. A
    /// server can refuse a new connection while the caller's works, and the grant would then expire.
    pub(super) async fn prepare_renewal(self: &Arc<Self>, key: &str) -> Result<()> {
        let batcher = self.batcher_on(&self.background)?;
        if batcher.transport.is_ready(key.as_bytes(), self.replicas) {
            return Ok(());
        }
        let key = key.to_owned();
        let replicas = self.replicas;
        let deadline = env::now() + self.settings.response_timeout;
        let (report, outcome) = oneshot::channel();
        self.background.spawn(async move {
            let _ =
                report.send(batcher.transport.prepare(key.as_bytes(), replicas, deadline).await);
        });
        outcome.await.map_err(|_| ErrorKind::Closed)?
    }

    pub(super) fn shard(self: &Arc<Self>, key: &str) -> Option<Shard> {
        self.batcher().ok()?.transport.shard(key.as_bytes()).map(Shard::of)
    }

    /// Uses the clock of the server that has `keys`.
    pub(super) fn with_clock<T>(
        self: &Arc<Self>,
        keys: &Keys,
        action: impl FnOnce(&ServerClock) -> T,
    ) -> T {
        let shard = self.target.is_cluster().then(|| self.shard(keys.record())).flatten();
        let clock = shard.map(|shard| self.shard_clocks.lock().entry(shard).or_default().clone());
        action(clock.as_deref().unwrap_or(&self.clock))
    }
}
