//! Sends each request to the server that should run it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::FutureExt;
use redis::{Cmd, Value};

use super::{
    address::Address,
    connection::{Endpoint, Host, LinkRequest, ServerKind},
    fault::{Delivery, Fault},
    hash_slot::slot_of,
    message::{Call, Replicas, Response},
    replies::reply_fault,
    topology::{Endorsement, Endpoints, Topology, slots::Redirect},
};
use crate::{
    env::{self, Instant},
    values::{Error, Result},
};

/// How often one call follows a redirect or `TRYAGAIN` before it reports an outage.
const MAX_DETOURS: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const FIRST_TRYAGAIN_PAUSE: Duration = Duration::from_millis(1);

/// The connections to one target. They are made on first use, and belong to that tokio runtime.
#[derive(Clone)]
pub(crate) struct Transport {
    pub topology: Arc<Topology>,
    endpoints: Arc<Endpoints>,
}

/// One master.
#[derive(Clone, derive_more::Display)]
#[display("{}", _0.address)]
pub(crate) struct Node(Arc<Host>);

/// A part of a deployment that can fall silent by itself: a Cluster's master, or else the whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShardAddress(Option<Address>);

impl ShardAddress {
    pub const WHOLE: Self = Self(None);
}

impl Transport {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, endpoints: Endpoints::new() }
    }

    /// For the client's own runtime, whose connections also serve to refresh a Cluster's slot map.
    pub fn in_background(topology: Arc<Topology>) -> Self {
        let endpoints = topology.cluster().map(|cluster| cluster.endpoints.clone());
        Self { topology, endpoints: endpoints.unwrap_or_else(Endpoints::new) }
    }

    /// Drops the connections, though a clone lives on.
    pub fn close(&self) {
        self.endpoints.close();
    }

    /// Whether a call for several names is worth sending, as far as is known.
    pub fn may_batch(&self) -> bool {
        self.topology.cluster().is_none() && !self.topology.may_hide_shards()
    }

    /// Reaches the master, or on Cluster any node, so that one shard's outage stops no start-up.
    /// It rides out a server that answers but is not ready.
    pub async fn connect(&self, deadline: Instant) -> Result<()> {
        let mut outcome = self.connect_once(deadline).await;
        while outcome.as_ref().is_err_and(Error::is_refusal) && env::now() + RETRY_PAUSE < deadline
        {
            env::sleep(RETRY_PAUSE).await;
            outcome = match self.connect_once(deadline).await {
                // The refusal says more than that the time is up.
                Err(_) if env::now() >= deadline => break,
                outcome => outcome,
            };
        }
        outcome
    }

    async fn connect_once(&self, deadline: Instant) -> Result<()> {
        match self.topology.cluster() {
            Some(_) => self.topology.master(None, deadline).await.map(drop),
            None => self.reach(None, deadline).await?.connect(deadline).await.map(drop),
        }
    }

    /// Whether a script about `key` could be sent without a new connection. Any runtime may ask.
    pub fn is_ready(&self, key: &[u8], replicas: Option<Replicas>) -> bool {
        let known = self.topology.master(Some(key), env::now() + RETRY_PAUSE).now_or_never();
        known.and_then(Result::ok).is_some_and(|host| self.endpoints.to(host).is_ready(replicas))
    }

    /// Opens the connections that a script about `key` needs.
    pub async fn prepare(
        &self,
        key: &[u8],
        replicas: Option<Replicas>,
        deadline: Instant,
    ) -> Result<()> {
        let master = self.reach(Some(key), deadline).await?;
        let prepared = master.prepare(replicas, deadline).await;
        Ok(prepared.map_err(|error| self.noted(Fault::not_run(error)))?)
    }

    /// Where `key` is, if that is known without asking.
    pub fn shard(&self, key: &[u8]) -> Option<ShardAddress> {
        let Some(cluster) = self.topology.cluster() else { return Some(ShardAddress::WHOLE) };
        cluster
            .known_master(Some(slot_of(key)))
            .map(|master| ShardAddress(Some(master.address.clone())))
    }

    /// Whether `key` is on `node`, as far as is known.
    pub fn serves(&self, node: &Node, key: &[u8]) -> bool {
        self.shard(key)
            .is_some_and(|ShardAddress(owner)| owner.is_none_or(|it| it == node.0.address))
    }

    pub async fn masters(&self, deadline: Instant) -> Result<Vec<Node>> {
        let masters = match self.topology.cluster() {
            Some(cluster) => cluster.masters(deadline).await?,
            None => vec![self.topology.master(None, deadline).await?],
        };
        Ok(masters.into_iter().map(Node).collect())
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// How far `node` is backed as the master of `key`. It stops asking once it has `wanted`.
    pub async fn endorsement(&self, node: &Node, key: &[u8], wanted: Endorsement) -> Endorsement {
        self.topology.endorsement(&node.0, key, wanted).await
    }

    /// Whether `node` is the master of anything, as far as is known.
    pub fn has_slots(&self, node: &Node) -> bool {
        self.topology.cluster().is_none_or(|cluster| cluster.is_master(&node.0))
    }

    pub async fn master_for(&self, key: &[u8], deadline: Instant) -> Result<Node> {
        self.topology.master(Some(key), deadline).await.map(Node)
    }

    pub async fn master_of(&self, shard: &ShardAddress, deadline: Instant) -> Result<Node> {
        match (self.topology.cluster(), &shard.0) {
            (Some(cluster), Some(address)) => Ok(Node(cluster.node(address))),
            _ => self.topology.master(None, deadline).await.map(Node),
        }
    }

    /// A Cluster's id for the node. One that a redirect has only just named is in no map yet.
    pub async fn id_of(&self, node: &Node, deadline: Instant) -> Result<Option<String>> {
        let Some(cluster) = self.topology.cluster() else { return Ok(None) };
        if cluster.id_of(&node.0).is_none() {
            cluster.refresh(deadline).await?;
        }
        Ok(cluster.id_of(&node.0))
    }

    /// Runs a script on this very node. It gives `None` in place of following a redirect.
    pub async fn eval_on(
        &self,
        node: &Node,
        call: Call<'_>,
        replicas: Option<Replicas>,
        deadline: Instant,
    ) -> Result<Option<Response>, Fault> {
        let request = LinkRequest { cmd: &call.by_digest(), script: Some(&call), asking: false };
        let endpoint = self.endpoints.to(node.0.clone());
        let answer = match replicas {
            Some(replicas) => endpoint.send_replicated(request, replicas, deadline).await,
            None => endpoint.send(request, deadline).await,
        };
        let answer = answer.map_err(|fault| self.noted(fault))?;
        let Value::ServerError(refusal) = &answer.reply else { return Ok(Some(answer)) };
        match (self.topology.cluster(), Redirect::parse(refusal, &node.0.address), refusal.code()) {
            (Some(_), Some(_), "ASK") => Ok(None),
            (Some(cluster), Some(redirect), "MOVED") => {
                cluster.moved(&redirect);
                Ok(None)
            }
            _ => Err(self.noted(reply_fault(&node.0.address, refusal))),
        }
    }

    pub async fn command_on(
        &self,
        node: &Node,
        cmd: &Cmd,
        deadline: Instant,
    ) -> Result<Value, Fault> {
        let endpoint = self.endpoints.to(node.0.clone());
        endpoint.command(cmd, deadline).await.map_err(|fault| self.noted(fault))
    }

    /// The master of `key`. If it is replaced while it lets nobody connect, its successor.
    async fn reach(&self, key: Option<&[u8]>, deadline: Instant) -> Result<Arc<Endpoint>, Fault> {
        loop {
            let host = self.topology.master(key, deadline).await.map_err(Fault::not_run)?;
            let master = self.endpoints.to(host);
            let kind = match master.kind() {
                Some(kind) => kind,
                None => tokio::select! {
                    biased;
                    () = Box::pin(self.topology.replaced(key, &master.host)) => continue,
                    connected = Box::pin(master.connect(deadline)) => {
                        connected.map_err(|error| self.noted(Fault::not_run(error)))?
                    }
                },
            };
            self.topology.is_proxied.store(kind != ServerKind::Single, Relaxed);
            return Ok(master);
        }
    }

    /// Runs a script. A wait for replicas takes a connection that no other call is using.
    pub async fn eval(
        &self,
        call: Call<'_>,
        replicas: Option<Replicas>,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        let key = call.keys.first().copied();
        let cmd = &call.by_digest();
        let mut request = LinkRequest { cmd, script: Some(&call), asking: false };
        let mut node = self.reach(key, deadline).await?;
        let mut detours = 0;
        loop {
            let answer = match replicas {
                Some(replicas) => Box::pin(node.send_replicated(request, replicas, deadline)).await,
                None => node.send(request, deadline).await,
            };
            let answer = answer.map_err(|fault| self.noted(fault))?;
            let Value::ServerError(refusal) = &answer.reply else { return Ok(answer) };
            let fault = reply_fault(&node.host.address, refusal);
            let Some(cluster) = self.topology.cluster() else {
                if call.names > 1 && refusal.code() == "CROSSSLOT" {
                    self.topology.is_sharded.store(true, Relaxed);
                }
                return Err(self.noted(fault));
            };

            let pause = FIRST_TRYAGAIN_PAUSE * (1 << detours);
            let has_time = detours < MAX_DETOURS && env::now() + pause < deadline;
            if !has_time || fault.delivery != Delivery::NotRun {
                return Err(self.noted(fault));
            }
            detours += 1;
            request.asking = refusal.code() == "ASK";
            node = match (refusal.code(), Redirect::parse(refusal, &node.host.address)) {
                ("MOVED", Some(redirect)) => match cluster.moved(&redirect) {
                    Some(master) => self.endpoints.to(master),
                    // The slot map has the address that the redirect lacks.
                    None => {
                        Box::pin(cluster.refresh(deadline)).await.map_err(Fault::not_run)?;
                        self.reach(key, deadline).await?
                    }
                },
                ("ASK", Some(redirect)) => match cluster.importer(&redirect, &node.host) {
                    Some(importer) => self.endpoints.to(importer),
                    None => return Err(self.noted(fault)),
                },
                ("TRYAGAIN", _) => {
                    Box::pin(env::sleep(pause)).await;
                    self.reach(key, deadline).await?
                }
                _ => return Err(self.noted(fault)),
            };
        }
    }

    /// Lets the topology hear of a fault on its way to the caller.
    fn noted(&self, fault: Fault) -> Fault {
        self.topology.note(&fault.error);
        fault
    }
}
