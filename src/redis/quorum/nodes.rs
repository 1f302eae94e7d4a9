//! A quorum's link to all its nodes. Their I/O runs on the quorum's own thread, so a request to a
//! slow node goes on after its caller has the outcome, whatever becomes of the caller's runtime.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use arcstr::ArcStr;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    broadcast::Broadcast,
    caller::Caller,
    node::QuorumNode,
    operation::RedOperation,
    roster::Roster,
    round::VoteRound,
    tally::{Decision, NoMajority, VoteCount},
};
use crate::{
    Error, Result,
    env::{self, Instant, Spawner},
    redis::{client_id::ClientId, inbox::Inbox, subscription::Subscription},
    transport::{Target, Topology},
    values::Settings,
};

pub(crate) struct Nodes {
    pub(super) all: Box<[QuorumNode]>,
    /// Its response timeout is how long one node may take over one call.
    pub(super) settings: Settings,
    pub max_lease: Duration,
    pub place: ArcStr,
    pub(super) client: ClientId,
    pub(super) inbox: Arc<Inbox>,
    pub(super) roster: Mutex<Roster>,
    pub(super) roster_key: Arc<str>,
    /// The greatest that this client has seen, under any name.
    pub(super) last_token: AtomicU64,
    /// A node that has just started may have forgotten any token below this.
    pub(super) token_floor: AtomicU64,
    /// Until when each round that has won is valid, by its serial.
    pub(super) holds: Mutex<BTreeMap<u64, Instant>>,
    pub(super) hold_added: Notify,
    /// Notified when a node may have been told all there is.
    pub(super) flushed: Notify,
    /// Held while a request is queued, so that every node gets this client's requests in one
    /// sequence, and its tasks never split the vote between them.
    sequence: Mutex<()>,
}

impl Nodes {
    /// Starts the nodes' task and subscription on `background`.
    pub fn start(
        targets: Vec<Arc<Target>>,
        settings: Settings,
        max_lease: Duration,
        background: &Spawner,
    ) -> Arc<Self> {
        // The place is the same however the nodes were listed.
        let mut addresses: Vec<_> = targets.iter().map(ToString::to_string).collect();
        addresses.sort();
        let place = format!("the quorum of {} under {:?}", addresses.join(", "), settings.prefix);
        let client = ClientId::new();
        let topologies: Vec<_> =
            targets.iter().map(|target| Topology::new(target.clone(), background)).collect();
        let subscription = Subscription::new(topologies.clone(), &settings, background);
        let nodes = Arc::new(Self {
            all: topologies
                .into_iter()
                .enumerate()
                .map(|(at, it)| QuorumNode::new(at, it))
                .collect(),
            max_lease,
            place: place.into(),
            inbox: Inbox::new(&settings.prefix, &client, None, subscription, |_| {}),
            client,
            roster: Mutex::new(Roster::new(targets.len())),
            roster_key: format!("{}:roster", settings.prefix).into(),
            settings,
            last_token: AtomicU64::default(),
            token_floor: AtomicU64::default(),
            holds: Mutex::default(),
            hold_added: Notify::new(),
            flushed: Notify::new(),
            sequence: Mutex::default(),
        });
        background.spawn(nodes.clone().run());
        nodes
    }

    /// Runs until every node is closed. Rosters are exchanged when a node is back, and for as long
    /// as this client holds a lock.
    async fn run(self: Arc<Self>) {
        let callers = self.all.iter().map(|node| Caller::run(&self, node));
        // A reply then polls its own node's caller, where `join_all` would poll them all.
        let mut callers = pin!(FuturesUnordered::from_iter(callers).collect::<()>());
        let subscribed = self.inbox.watch(&self.roster_key);
        loop {
            let due = async {
                env::until(&self.hold_added, || !self.holds.lock().is_empty()).await;
                env::sleep(self.roster_interval()).await;
            };
            tokio::select! {
                biased;
                () = &mut callers => return,
                () = subscribed.notified() => self.exchange_rosters(),
                () = due => {
                    if self.holds.lock().values().any(|until| *until > env::now()) {
                        self.exchange_rosters();
                    }
                }
            }
        }
    }

    /// Has every node told what this client knows of them all, without waiting for any.
    pub fn exchange_rosters(&self) {
        let now = env::now();
        for node in &self.all {
            node.outbox.lock().roster_due = Some(now);
            node.work.notify_one();
        }
    }

    /// `update` says whether it brought news, which the nodes are then told.
    pub(super) fn update_roster(&self, update: impl FnOnce(&mut Roster) -> bool) {
        let is_news = update(&mut self.roster.lock());
        if is_news {
            self.exchange_rosters();
        }
    }

    /// How often a client that uses locks renews its entries, which expire after the retention.
    pub(super) fn roster_interval(&self) -> Duration {
        self.settings.retention / 3
    }

    /// Reaches a majority within `timeout`, and gives the rest one node timeout to show a mistake
    /// in the list.
    pub async fn connect(&self, timeout: Duration) -> Result<()> {
        let operation = RedOperation::Roster { entries: Arc::default() };
        let request = self.send(&self.roster_key, operation, Some(timeout));
        let late = request.created + self.settings.response_timeout;
        let verdict = |tally: VoteCount| {
            if let Some(mistake) = tally.errors().find(|error| !error.is_outage()) {
                return Some(Ok(Err(mistake.clone())));
            }
            if tally.answered() < tally.majority() {
                return (tally.pending() == 0).then_some(Err(NoMajority));
            }
            (tally.pending() == 0 || env::now() >= late).then_some(Ok(Ok(())))
        };
        // Only a reply makes `decide` look again, so it starts anew when the time is up.
        let _ = env::timeout_at(late, self.decide(&request, verdict)).await;
        let outcome = self.decide(&request, verdict).await;
        self.check_distinct().and(outcome?)
    }

    /// Waits until every node that answers has been told all there is.
    pub async fn flush(&self) {
        env::until(&self.flushed, || self.all.iter().all(QuorumNode::is_flushed)).await;
    }

    /// Drops every connection. Later requests give `Closed`.
    pub fn close(&self) {
        self.all.iter().for_each(QuorumNode::close);
        self.inbox.close();
    }

    pub(super) fn new_round(&self, label: Option<&str>) -> VoteRound {
        let roster = self.roster.lock().summary.clone();
        let info = self.client.info(label).to_string();
        VoteRound::new(self.client.next_id(), info, roster, self.all.len())
    }

    /// Sends an operation to every node, whether or not anyone waits for the replies.
    pub(super) fn send(
        &self,
        key: &Arc<str>,
        operation: RedOperation,
        timeout: Option<Duration>,
    ) -> Arc<Broadcast> {
        let request = Broadcast::new(self, key, operation, timeout);
        let sequence = self.sequence.lock();
        let skipped: Vec<_> = self.all.iter().map(|node| node.enqueue(&request)).collect();
        drop(sequence);
        for (node, skipped) in self.all.iter().zip(skipped) {
            for request in skipped.iter() {
                node.skip(request);
            }
            node.work.notify_one();
        }
        request
    }

    /// Waits until `verdict` can tell the outcome from the replies so far, as it must from all.
    pub(super) async fn decide<T>(
        &self,
        request: &Broadcast,
        verdict: impl Fn(VoteCount) -> Decision<T>,
    ) -> Result<T> {
        loop {
            {
                let votes = request.votes.lock();
                let tally =
                    VoteCount { votes: &votes, is_silent: &|node| self.all[node].is_silent() };
                if let Some(outcome) = verdict(tally) {
                    return outcome.map_err(|NoMajority| self.no_quorum(tally));
                }
            }
            request.replied.notified().await;
        }
    }

    /// Until when a provisional win waits for the nodes that have yet to answer. It counts from the
    /// start of each one's call in flight, so a frozen node delays one round and not each.
    pub(super) fn grace_end(&self, request: &Broadcast) -> Option<Instant> {
        let votes = request.votes.lock();
        let pending = self.all.iter().filter(|node| votes[node.index].is_none());
        let ends = pending.map(|node| {
            let began = node.outbox.lock().calling_since.unwrap_or_else(env::now);
            let roster = self.roster.lock();
            began + node.exchange.lock().grace(&roster, node.is_silent())
        });
        ends.max()
    }

    /// Fails if two nodes have turned out to be one server.
    pub(super) fn check_distinct(&self) -> Result<()> {
        let duplicate = self.roster.lock().duplicate(|node| self.all[node].is_silent());
        let Some([one, other]) = duplicate else { return Ok(()) };
        Err(same_server(&self.all[one].topology.target, &self.all[other].topology.target))
    }
}

pub(crate) fn same_server(one: &Target, other: &Target) -> Error {
    Error::invalid(format!("{one} and {other} are the same server, which would vote twice"))
}
