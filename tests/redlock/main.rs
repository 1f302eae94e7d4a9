//! What is particular to RedLock, on five real masters. The contract suite covers the rest.

mod connecting;
mod contention;
mod holding;
mod pauses;
mod refusals;
mod restarts;
#[path = "../shared/mod.rs"]
mod shared;
mod voting;

use std::time::{Duration, SystemTime};

use redbaton::{
    Client, ClientBuilder, Error, ErrorKind, Guard, NodeCause, NodeFailure, Quorum, RedLock,
};
use redbaton_testkit::{Proxy, Server, eventually, within};

use self::shared::{NEVER, SHORT, assert_fails, assert_invalid};

const NAME: &str = "payroll";
const KEY: &str = "redbaton:{payroll}";
const ROSTER: &str = "redbaton:roster";

struct Masters(Vec<Server>);

/// A process's view of the masters, through a network of its own.
struct Peer {
    lock: RedLock,
    quorum: Quorum,
    links: Vec<Proxy>,
}

impl Masters {
    fn start(count: usize) -> Self {
        Self((0..count).map(|_| Server::start()).collect())
    }

    /// It cannot reach the nodes in `down`. It never times out or polls, and `lease` is the longest.
    fn peer(&self, down: &[usize], lease: Duration) -> Peer {
        let links: Vec<_> = self.0.iter().map(Proxy::start).collect();
        down.iter().for_each(|node| links[*node].refuse());
        Peer::new(links, lease, |builder| builder)
    }

    fn run(&self, command: &[&str]) {
        self.0.iter().for_each(|master| master.run(command));
    }

    /// Has `peer` take the lock, and waits until every node has its hold.
    async fn take_everywhere(&self, peer: &Peer) -> Guard {
        let guard = peer.take().await;
        self.await_holding(&Vec::from_iter(0..self.0.len())).await;
        guard
    }

    /// Releases, and waits until no node has a holder.
    async fn release_everywhere(&self, guard: Guard) {
        guard.unlock().await.unwrap();
        self.await_holding(&[]).await;
    }

    /// Whether a node's roster names the process that is now another node.
    fn remembers(&self, node: usize, other: usize) -> bool {
        let run_id = self.0[other].info("run_id").unwrap();
        let entries: Option<String> = self.0[node].query(&["HGET", ROSTER, "entries"]);
        entries.is_some_and(|entries| entries.contains(&run_id[..12]))
    }

    /// The nodes that have a holder on record.
    fn holding(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|node| self.0[*node].query(&["HEXISTS", KEY, "holder"])).collect()
    }

    /// Waits until no node is young, for a quorum with this `max_lease`.
    async fn await_mature(&self, lease: Duration) {
        let uptime = |node: &Server| node.info("uptime_in_seconds").unwrap().parse::<u64>();
        let is_mature = |node| uptime(node).unwrap() > lease.as_secs() + 1;
        eventually("the deployment is no longer new", async || self.0.iter().all(is_mature)).await;
    }

    async fn await_holding(&self, nodes: &[usize]) {
        eventually("just these nodes have the hold", async || self.holding() == nodes).await;
    }
}

impl Peer {
    fn new(
        links: Vec<Proxy>,
        lease: Duration,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> Self {
        let client = |link: &Proxy| {
            let builder = Client::builder(link.url()).lease(lease).waiter_timeout(NEVER);
            adjust(builder.response_timeout(NEVER)).connect_lazy().unwrap()
        };
        let quorum = Quorum::builder().max_lease(lease).build(links.iter().map(client)).unwrap();
        Self { lock: quorum.red_lock(NAME), quorum, links }
    }

    async fn take(&self) -> Guard {
        within("the lock is granted", self.lock.lock()).await.unwrap()
    }

    /// The error of the first attempt that finds this many nodes to have restarted. None may win.
    async fn refusal_for_restarts(&self, count: usize) -> Error {
        let mut refusal = None;
        eventually("it has met the restarted nodes", async || {
            let error = self.lock.try_lock().await.expect_err("no majority can vote");
            let causes = error.nodes().iter().map(NodeFailure::cause);
            let restarted = causes.filter(|cause| matches!(cause, NodeCause::Restarted)).count();
            refusal = Some(error);
            restarted == count
        })
        .await;
        refusal.unwrap()
    }

    async fn attempt(&self) -> Result<Option<Guard>, ErrorKind> {
        within("the attempt ends", self.lock.try_lock()).await.map_err(|error| error.kind())
    }
}

/// As after a save that has failed. Redis 6.2 applies no other such setting to scripts.
fn refuse_writes(server: &Server, refuses: bool) {
    if refuses {
        server.fail_to_save();
    }
    server.run(&["CONFIG", "SET", "save", if refuses { "3600 1" } else { "" }]);
}

/// Leaves these nodes with a last token that is ahead of the clock, and gives it.
fn store_token(nodes: &[Server], ahead_by: Duration) -> u64 {
    let token = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + ahead_by).as_micros() as u64;
    nodes.iter().for_each(|node| node.run_line(&format!("HSET {KEY} format red/1 token {token}")));
    token
}
