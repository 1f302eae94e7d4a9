//! A quorum's link to all its nodes. Their I/O runs on the quorum's own thread, so a request to a
//! slow node goes on after its caller has the outcome, whatever becomes of the caller's runtime.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{
    node::Node,
    operation::Operation,
    request::Request,
    shared::Shared,
    tally::{Tally, Verdict},
};
use crate::{
    env::{self, Spawner},
    redis::{client_id::ClientId, inbox::Inbox, place, subscription::Subscription},
    store::Place,
    transport::{Target, Topology},
    values::{
        error::{Error, ErrorKind, Result},
        options::Settings,
        token::Token,
    },
};

pub(crate) struct Nodes {
    pub(super) all: Box<[Node]>,
    pub(super) shared: Arc<Shared>,
    pub place: Arc<Place>,
    pub(super) client: ClientId,
    pub(super) inbox: Arc<Inbox>,
    /// The greatest that this client has seen, under any name.
    pub(super) last_token: Mutex<Option<Token>>,
    /// Until when each round that has won is valid, by its serial.
    pub(super) holds: Mutex<BTreeMap<u64, Instant>>,
    /// Held while a request is queued, so that every node gets this client's requests in one
    /// sequence, and its tasks never split the vote between them.
    sequence: Mutex<()>,
    roster_task: OnceLock<AbortHandle>,
}

impl Nodes {
    /// Starts each node's task and subscription on `background`.
    pub fn start(
        targets: Vec<Arc<Target>>,
        settings: Settings,
        max_lease: Duration,
        background: &Spawner,
    ) -> Arc<Self> {
        let (client, place) = (ClientId::new(), place::quorum(&targets, &settings.prefix));
        let topologies: Vec<_> =
            targets.into_iter().map(|target| Topology::new(target, background)).collect();
        let subscription = Subscription::new(topologies.clone(), &settings, background);
        let inbox = Inbox::new(&settings.prefix, &client, None, subscription, |_| {});
        let shared = Arc::new(Shared::new(settings, max_lease, topologies.len()));
        let all = topologies.into_iter().enumerate();
        let nodes = Arc::new(Self {
            all: all.map(|(index, topology)| Node::new(index, topology, shared.clone())).collect(),
            shared,
            place,
            client,
            inbox,
            last_token: Mutex::default(),
            holds: Mutex::default(),
            sequence: Mutex::default(),
            roster_task: OnceLock::new(),
        });
        for index in 0..nodes.all.len() {
            let nodes = nodes.clone();
            background.spawn(async move { nodes.all[index].run().await });
        }
        nodes.roster_task.get_or_init(|| background.spawn(nodes.clone().keep_roster()));
        nodes
    }

    pub fn max_lease(&self) -> Duration {
        self.shared.max_lease
    }

    /// Has every node told what this client knows of them all, without waiting for any.
    pub fn exchange_rosters(&self) {
        self.all.iter().for_each(Node::exchange_roster);
    }

    /// Reaches a majority within `timeout`, and gives the rest one node timeout to show a mistake
    /// in the list.
    pub async fn connect(&self, timeout: Duration) -> Result<()> {
        let request = self.shared.roster_request(&self.shared.roster.lock(), Some(timeout));
        self.enqueue(&request);
        // An ACL may allow only the keys of some locks.
        let is_about_key = |error: &Error| {
            error.kind() == ErrorKind::Conflict
                || (error.kind() == ErrorKind::Denied && error.to_string().contains("key"))
        };
        let check = |tally: Tally| {
            let mut errors = tally.votes.iter().flatten().filter_map(|vote| vote.as_ref().err());
            let reached = errors.clone().filter(|it| is_about_key(it)).count() + tally.answered();
            let is_late = env::since(request.created) >= self.shared.settings.response_timeout;
            match errors.find(|error| !error.is_outage() && !is_about_key(error)) {
                Some(error) => Some(Err(error.clone())),
                None if reached >= tally.majority() && (is_late || tally.pending() == 0) => {
                    Some(Ok(()))
                }
                None => (tally.pending() == 0).then(|| Err(self.no_quorum(&tally))),
            }
        };
        let late = request.created + self.shared.settings.response_timeout;
        let waiting = || self.decide(&request, |tally| check(tally).map(Ok));
        let outcome = match env::timeout_at(late, waiting()).await {
            Ok(outcome) => outcome,
            Err(_) => waiting().await,
        };
        self.check_distinct().and(outcome?)
    }

    /// Waits until every node that answers has been told all there is.
    pub async fn flush(&self) {
        loop {
            let flushed = pin!(self.shared.flushed.notified());
            if self.all.iter().all(Node::is_flushed) {
                return;
            }
            flushed.await;
        }
    }

    /// Drops every connection. Later requests give `Closed`.
    pub fn close(&self) {
        self.all.iter().for_each(Node::close);
        self.roster_task.get().into_iter().for_each(AbortHandle::abort);
        self.inbox.close();
    }

    /// Sends an operation to every node, whether or not anyone waits for the replies.
    pub(super) fn send(
        &self,
        key: &Arc<str>,
        operation: Operation,
        timeout: Option<Duration>,
    ) -> Arc<Request> {
        let timeout = timeout.unwrap_or(self.shared.settings.response_timeout);
        let request = Request::new(key, operation, timeout, self.all.len());
        self.enqueue(&request);
        request
    }

    /// Waits until `verdict` can tell the outcome from the replies so far, as it must from all.
    pub(super) async fn decide<T>(
        &self,
        request: &Request,
        verdict: impl Fn(Tally) -> Verdict<T>,
    ) -> Result<T> {
        loop {
            {
                let (votes, is_silent) =
                    (request.votes.lock(), |node: usize| self.all[node].is_silent());
                let tally = || Tally { votes: &votes, is_silent: &is_silent };
                if let Some(outcome) = verdict(tally()) {
                    return outcome.map_err(|_| self.no_quorum(&tally()));
                }
            }
            request.replied.notified().await;
        }
    }

    /// Until when a provisional win waits for the nodes that have yet to answer.
    pub(super) fn grace_end(&self, request: &Request) -> Option<Instant> {
        let votes = request.votes.lock();
        self.all
            .iter()
            .zip(&*votes)
            .filter(|(_, vote)| vote.is_none())
            .map(|(node, _)| node.grace_end())
            .max()
    }

    pub(super) fn see_token(&self, token: Option<Token>) {
        let mut last = self.last_token.lock();
        *last = token.max(*last);
    }

    /// Fails if two nodes have turned out to be one server.
    pub(super) fn check_distinct(&self) -> Result<()> {
        let Some([one, other]) = self.shared.roster.lock().duplicate() else { return Ok(()) };
        Err(same_server(&self.all[one].target, &self.all[other].target))
    }

    fn enqueue(&self, request: &Arc<Request>) {
        let sequence = self.sequence.lock();
        let skipped: Vec<_> = self.all.iter().map(|node| node.enqueue(request)).collect();
        drop(sequence);
        for (node, skipped) in self.all.iter().zip(skipped) {
            skipped.iter().for_each(|request| node.skip(request));
            node.work.notify_one();
        }
    }

    /// Exchanges rosters when this client learns something, when a node is back, and for as long
    /// as it holds a lock.
    async fn keep_roster(self: Arc<Self>) {
        let is_holding = || self.holds.lock().values().any(|until| *until > env::now());
        let subscribed = self.inbox.watch(&self.shared.roster_key);
        loop {
            tokio::select! {
                biased;
                () = self.shared.roster_changed.notified() => {}
                () = subscribed.notified() => {}
                () = env::sleep(self.shared.roster_interval()) => if !is_holding() {
                    continue;
                },
            }
            self.exchange_rosters();
        }
    }
}

pub(crate) fn same_server(one: &Target, other: &Target) -> Error {
    Error::invalid(format!("{one} and {other} are the same server, which would vote twice"))
}
