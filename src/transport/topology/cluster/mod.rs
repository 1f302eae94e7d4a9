//! Knows which Cluster node serves each slot.
//!
//! # Invariants
//!
//! - **A frozen node delays only the calls meant for it.** The map is read in the background, from
//!   whichever node answers first: every three seconds, and ten times a second while a node is failing.
//! - **An outdated map is only slow.** A node redirects what it does not serve.
//! - **No node of another cluster is used.** It could serve the same slots and grant the same locks, so
//!   every new connection must show a node id that the last map had. At the start the client takes the
//!   cluster to which most of the seeds that answer promptly lead.
//! - **Only most of the seeds can lead to another cluster,** and only for a reason: no known node has
//!   answered for two seconds, a seed's name has moved, or a seed has never led to the present cluster.
//!   By the last, a client that could reach only a stranger at the start joins the others later.

mod identity;
mod map;

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Once, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;

use self::{
    identity::{ClusterIdentity, most_common},
    map::SlotMap,
};
use super::{
    authority::{Endorsement, count_votes},
    context::Context,
    endpoints::Endpoints,
    slots::{Redirect, SlotRange},
};
use crate::{
    Error, Result,
    env::{self, Instant, watch},
    transport::{
        address::Address,
        connection::{Host, ServerRole},
        fault::{sum_up, unavailable},
        hash_slot::slot_of,
    },
};

/// The least time between two refreshes.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const CALM_INTERVAL: Duration = Duration::from_secs(3);
/// How long one node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(50);
/// How long the first seed to answer waits for others, since its address may be a stranger's now.
const START_WAIT: Duration = Duration::from_millis(250);
/// How long a node outlasts its last mention. One that imports its first slot is in no map.
const LINGER: Duration = Duration::from_secs(5);
/// How long all the known nodes must be gone before another cluster can take their place.
const GONE: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub(in crate::transport) struct Cluster {
    context: Arc<Context>,
    seeds: Vec<Address>,
    identity: Arc<ClusterIdentity>,
    map: Mutex<SlotMap>,
    /// Masters, replicas and seeds. None is connected to before it is needed.
    nodes: Mutex<BTreeMap<Address, KnownNode>>,
    /// The connections of the client's own runtime, where the refresher runs.
    pub endpoints: Arc<Endpoints>,
    started: Once,
    /// How the last refresh ended.
    refreshed: watch::Sender<Result<()>>,
}

struct KnownNode {
    host: Arc<Host>,
    mentioned: Instant,
    /// As the last map gave it.
    id: Option<String>,
}

impl Cluster {
    pub(super) fn new(context: &Arc<Context>, seeds: &[Address]) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            seeds: seeds.to_vec(),
            identity: Arc::default(),
            map: Mutex::default(),
            nodes: Mutex::default(),
            endpoints: Endpoints::new(),
            started: Once::new(),
            refreshed: watch::Sender::new(Ok(())),
        })
    }

    /// The master of a slot, or without one, any master.
    pub async fn master(
        self: &Arc<Self>,
        slot: Option<u16>,
        deadline: Instant,
    ) -> Result<Arc<Host>> {
        if let Some(master) = self.known_master(slot) {
            return Ok(master);
        }
        Box::pin(self.refresh(deadline)).await?;
        self.known_master(slot).ok_or_else(|| self.unavailable("no node serves the key's slot"))
    }

    pub fn known_master(&self, slot: Option<u16>) -> Option<Arc<Host>> {
        self.map.lock().master(slot)
    }

    pub async fn masters(self: &Arc<Self>, deadline: Instant) -> Result<Vec<Arc<Host>>> {
        // The refresher may be pausing, which is no fault of the servers.
        self.refresh(deadline + BUSY_INTERVAL).await?;
        Ok(self.map.lock().masters.clone())
    }

    pub fn node(&self, address: &Address) -> Arc<Host> {
        let mut nodes = self.nodes.lock();
        let now = env::now();
        let new = || KnownNode { host: self.new_host(address), mentioned: now, id: None };
        let node = nodes.entry(address.clone()).or_insert_with(new);
        node.mentioned = now;
        node.host.clone()
    }

    pub fn is_master(&self, host: &Arc<Host>) -> bool {
        self.map.lock().is_master(host)
    }

    pub fn id_of(&self, host: &Host) -> Option<String> {
        self.nodes.lock().get(&host.address)?.id.clone()
    }

    /// Only the other masters vote, since an old and a new master would each vote for itself. The two
    /// numbers that are needed add up to more than there are voters.
    pub async fn endorsement(&self, host: &Host, key: &[u8], wanted: Endorsement) -> Endorsement {
        let mut others = self.map.lock().masters.clone();
        others.retain(|master| master.address != host.address);
        let to_name = others.len().div_ceil(2);
        let to_confirm = (others.len() / 2 + 1).min(others.len());
        let slot = slot_of(key);
        let is_owner =
            |range: &SlotRange| range.slots.contains(&slot) && range.master.address == host.address;
        let votes = others.into_iter().map(|master| async move {
            self.ask(master).await.is_ok_and(|ranges| ranges.iter().any(is_owner))
        });
        let enough = if wanted == Endorsement::Confirmed { to_confirm } else { to_name };
        match count_votes(votes, enough).await {
            votes if votes >= to_confirm => Endorsement::Confirmed,
            votes if votes >= to_name => Endorsement::Named,
            _ => Endorsement::None,
        }
    }

    /// Notes a slot's new master, if the redirect names it. Others have probably moved with it.
    pub fn moved(&self, redirect: &Redirect) -> Option<Arc<Host>> {
        self.context.stale.notify_one();
        let master = self.node(redirect.to.as_ref()?);
        self.map.lock().assign([redirect.slot], &master);
        Some(master)
    }

    /// The node to which `source` is migrating a slot. No map shows that, so if the redirect names no
    /// host, this is any other master at its port. A wrong one only redirects again.
    pub fn importer(&self, redirect: &Redirect, source: &Host) -> Option<Arc<Host>> {
        if let Some(address) = &redirect.to {
            return Some(self.node(address));
        }
        let mut masters = self.map.lock().masters.clone();
        env::shuffle(&mut masters);
        masters.into_iter().find(|master| {
            master.address != source.address
                && matches!(master.address, Address::Tcp { port, .. } if port == redirect.port)
        })
    }

    /// Ends once a refresh has taken `slot` from `host`, or without one, all its slots.
    pub async fn replaced(&self, slot: Option<u16>, host: &Arc<Host>) {
        let serves = || match slot {
            Some(_) => self.known_master(slot).is_some_and(|now| Arc::ptr_eq(&now, host)),
            None => self.map.lock().is_master(host),
        };
        let _ = self.refreshed.subscribe().wait_for(|_| !serves()).await;
    }

    fn new_host(&self, address: &Address) -> Arc<Host> {
        let identity = self.identity.clone();
        let asked = address.clone();
        let check = Box::new(move |reply: &_| identity.check(&asked, reply).map(drop));
        let host = self.context.host(address, ServerRole::ClusterNode, Some(check));
        if self.seeds.contains(address) {
            self.context.spawn(probe(host.clone(), self.context.clone()));
        }
        host
    }

    pub async fn refresh(self: &Arc<Self>, deadline: Instant) -> Result<()> {
        let mut refreshed = self.refreshed.subscribe();
        if self.started.is_completed() {
            self.context.stale.notify_one();
        }
        self.started.call_once(|| self.context.spawn(self.clone().keep_fresh()));
        match env::timeout_at(deadline, refreshed.changed()).await {
            Ok(_) => refreshed.borrow().clone(),
            Err(_) => Err(self.unavailable("no node answered in time")),
        }
    }

    async fn keep_fresh(self: Arc<Self>) {
        let mut failing_since = None;
        loop {
            let began = env::now();
            let mut outcome = self.survey().await;
            failing_since = if outcome.is_err() { failing_since.or(Some(began)) } else { None };
            let is_gone = failing_since.is_some_and(|since| env::since(since) >= GONE);
            if let Some(successor) = self.successor(is_gone) {
                tracing::warn!(seed = %self.seeds[0], "the seeds lead to another cluster now");
                self.retire(|_| true);
                outcome = Ok(successor);
                failing_since = None;
            }
            if let Ok(ranges) = &outcome {
                self.install(ranges);
            }
            drop(self.refreshed.send_replace(outcome.map(drop)));
            env::sleep(BUSY_INTERVAL).await;
            tokio::select! {
                biased;
                () = self.context.stale.notified() => {}
                // A failover follows a failure only later.
                () = self.context.in_outage() => {}
                () = env::sleep(CALM_INTERVAL) => {}
            }
        }
    }

    /// Another cluster behind most of the seeds, if this one is gone or a seed is stranded. Half is not
    /// enough: the other half may lead to this cluster again, and then nothing would bring us back.
    fn successor(&self, is_gone: bool) -> Option<Vec<SlotRange>> {
        let mut is_stranded = false;
        for seed in &self.seeds {
            is_stranded |= self.node(seed).is_stranded.swap(false, Relaxed);
        }
        let (ranges, count) = self.identity.behind(&self.seeds)?;
        ((is_gone || is_stranded) && 2 * count > self.seeds.len()).then_some(ranges)
    }

    /// The first answer from any node of this cluster, or at the start, that of most seeds.
    async fn survey(&self) -> Result<Vec<SlotRange>> {
        let needed = if self.known_master(None).is_some() { 1 } else { self.seeds.len() / 2 + 1 };
        let mut unasked = self.candidates().into_iter().map(|host| self.ask(host));
        let mut asked: FuturesUnordered<_> = unasked.by_ref().take(needed - 1).collect();
        let mut maps = Vec::new();
        let mut errors = Vec::new();
        let mut first_answer = None;
        while most_common(&maps).is_none_or(|(_, count)| count < needed)
            && first_answer.is_none_or(|at| env::since(at) < START_WAIT)
        {
            asked.extend(unasked.next());
            match env::timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(ranges))) => {
                    first_answer.get_or_insert_with(env::now);
                    maps.push(ranges);
                }
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        if let Some((map, _)) = most_common(&maps) {
            return Ok(map.to_vec());
        }
        Err(sum_up("the cluster is unavailable", &errors))
    }

    /// Masters first, as they are connected already; shuffled, so that no stale view persists.
    fn candidates(&self) -> Vec<Arc<Host>> {
        for seed in &self.seeds {
            self.node(seed);
        }
        let mut hosts: Vec<_> = self.nodes.lock().values().map(|node| node.host.clone()).collect();
        env::shuffle(&mut hosts);
        let map = self.map.lock();
        hosts.sort_by_cached_key(|host| !map.is_master(host));
        hosts
    }

    async fn ask(&self, host: Arc<Host>) -> Result<Vec<SlotRange>> {
        let endpoint = self.endpoints.to(host.clone());
        let deadline = env::now() + host.patience();
        let reply = endpoint.command(redis::cmd("CLUSTER").arg("SLOTS"), deadline).await?;
        let ranges = self.identity.check(&host.address, &reply);
        if ranges.is_err() {
            // It has passed the handshake, so it has left the cluster with its connections open.
            self.retire(|node| Arc::ptr_eq(&node.host, &host));
        }
        ranges
    }

    fn install(&self, ranges: &[SlotRange]) {
        self.identity.adopt(ranges);
        let mut map = SlotMap::default();
        for range in ranges {
            map.assign(range.slots.clone(), &self.node(&range.master.address));
            if let Some(master) = self.nodes.lock().get_mut(&range.master.address) {
                master.id.clone_from(&range.master.id);
            }
            for replica in &range.replicas {
                self.node(&replica.address);
            }
        }
        let masters = map.masters.clone();
        let old = mem::replace(&mut *self.map.lock(), map);
        if old.masters.iter().any(|old| !masters.iter().any(|new| Arc::ptr_eq(new, old))) {
            self.context.moves.send_replace(());
        }
        // The seeds stay, as each refresh has just mentioned them.
        self.retire(|node| env::since(node.mentioned) >= LINGER);
    }

    fn retire(&self, is_doomed: impl Fn(&KnownNode) -> bool) {
        let mut nodes = self.nodes.lock();
        let (retired, kept): (BTreeMap<_, _>, _) =
            mem::take(&mut *nodes).into_iter().partition(|(_, it)| is_doomed(it));
        *nodes = kept;
        drop(nodes);
        for node in retired.values() {
            node.host.retired.cancel();
        }
    }

    fn unavailable(&self, cause: &str) -> Error {
        let seeds: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
        unavailable(format_args!("the cluster at {}", seeds.join(",")), cause)
    }
}

/// Finds out where a seed leads when nothing else connects to it. It runs until that has been reached
/// as a node of the client's cluster, from when on its name is followed.
async fn probe(seed: Arc<Host>, context: Arc<Context>) {
    let mut has_failed = false;
    loop {
        env::sleep(PROBE_INTERVAL).await;
        if seed.retired.is_cancelled() || seed.peer().is_some() {
            return;
        }
        // The first failure may come from an outdated answer of the resolver.
        if let Ok(Err(_)) = env::timeout(seed.patience(), seed.connect()).await
            && mem::replace(&mut has_failed, true)
        {
            seed.is_stranded.store(true, Relaxed);
            context.stale.notify_one();
        }
    }
}
