//! What is particular to RedLock, on five real masters. The contract suite covers the rest.

mod connecting;
mod contention;
mod holding;
mod pauses;
mod refusals;
mod restarts;
mod voting;

use std::time::Duration;

use redbaton::{
    Client, ClientBuilder, Error, ErrorKind, Guard, NodeCause, NodeFailure, Quorum, RedLock,
};
use redbaton_testkit::{Proxy, Server, eventually, eventually_blocking, within};

/// Longer than any test, so that whatever is set to it cannot be why a test ends.
const NEVER: Duration = Duration::from_secs(3600);
/// A lease that a test sits out, yet that a busy machine can keep up with.
const SHORT: Duration = Duration::from_secs(2);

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
        let [_, directory]: [String; 2] = server.query(&["CONFIG", "GET", "dir"]);
        std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
        server.run(&["BGSAVE"]);
        eventually_blocking("saving fails", || {
            server.info("rdb_last_bgsave_status").unwrap() == "err"
        });
    }
    server.run(&["CONFIG", "SET", "save", if refuses { "3600 1" } else { "" }]);
}
