//! A Redis server as a state machine: a command and the time go in, and replies come out.
//!
//! It has the commands that the library sends and the everyday ones, and runs the library's own scripts on them.
//! It reads no clock and does no I/O, so the same calls always give the same replies.

mod cluster;
mod commands;
mod failure;
mod hashes;
mod keys;
mod keyspace;
mod lists;
mod lua;
mod pattern;
mod pubsub;
mod replication;
mod resp;
mod scripts;
mod server;
mod sets;
mod sorted_sets;
mod strings;
mod topology;
mod transactions;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use self::{
    cluster::{ClusterView, SlotRange, slot_of},
    failure::Refusal,
    keyspace::{Entry, Keyspace, Score, Value},
    replication::{Address, Monitor, Role, Snapshot},
    resp::{Bytes, Reply, Unparsed, parse_request},
};
use self::{
    commands::{Call, Origin},
    pubsub::Subscription,
    replication::Wait,
    transactions::Transaction,
};

/// One server process. Times are since 1970, by its own clock.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Its data, which may be read or replaced between commands.
    pub keyspace: Keyspace,
    /// What it turns away.
    pub refusal: Option<Refusal>,
    /// When its process started.
    pub started: Duration,
    run_id: String,
    /// Sources by digest.
    scripts: BTreeMap<Bytes, Bytes>,
    sessions: BTreeMap<SessionId, Session>,
    last_session: SessionId,
    output: Vec<Output>,
    commands_since_sweep: usize,
    role: Role,
    /// Names the history of its data, which a replica shares with its master until it is promoted.
    replid: String,
    former_replid: Option<String>,
    /// Counts the writes that changed something.
    offset: u64,
    /// The offset that each replica has reached.
    acknowledged: BTreeMap<Address, u64>,
    waits: BTreeMap<SessionId, Wait>,
    cluster: Option<ClusterView>,
    broadcasts: Vec<Message>,
}

/// Names one connection to an [`Instance`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(u64);

#[derive(Clone, Debug, Default)]
struct Session {
    subscriptions: BTreeSet<Subscription>,
    /// The instance's offset after this connection's last write.
    offset: u64,
    /// Whether its last command was `ASKING`.
    asking: bool,
    transaction: Option<Transaction>,
}

/// Something published.
#[derive(Clone, Debug)]
pub struct Message {
    channel: Bytes,
    payload: Bytes,
}

/// Something to send on a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The connection.
    pub to: SessionId,
    /// A reply, or a published message.
    pub reply: Reply,
}

impl Instance {
    /// An empty master, whose run id follows from `name`.
    pub fn new(name: &str, started: Duration) -> Self {
        Self {
            keyspace: Keyspace::default(),
            refusal: None,
            run_id: lua::sha1_hex(name.as_bytes()),
            started,
            scripts: BTreeMap::new(),
            sessions: BTreeMap::new(),
            last_session: SessionId::default(),
            output: Vec::new(),
            commands_since_sweep: 0,
            role: Role::Master,
            replid: lua::sha1_hex(format!("{name} replid").as_bytes()),
            former_replid: None,
            offset: 0,
            acknowledged: BTreeMap::new(),
            waits: BTreeMap::new(),
            cluster: None,
            broadcasts: Vec::new(),
        }
    }

    /// Becomes a new process with the same keys, role and cluster. It has a new run id, and no
    /// connection, cached script or refusal.
    pub fn restart(&mut self, now: Duration) {
        let new = Self::new(&self.run_id, now);
        let Self { keyspace, role, cluster, last_session, .. } = std::mem::replace(self, new);
        (self.keyspace, self.role, self.cluster) = (keyspace, role, cluster);
        self.last_session = last_session;
    }

    /// What tells this process from every other.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// Accepts a connection.
    pub fn open(&mut self) -> SessionId {
        self.last_session.0 += 1;
        self.sessions.insert(self.last_session, Session::default());
        self.last_session
    }

    /// Forgets a connection and its subscriptions.
    pub fn close(&mut self, session: SessionId) {
        self.sessions.remove(&session);
        self.waits.remove(&session);
    }

    /// Runs a connection's command. Its reply joins the [output](Self::take_output).
    pub fn execute(&mut self, session: SessionId, words: &[Bytes], now: Duration) {
        let reply = self.run(session, words, now);
        if !self.is_blocked(session) {
            self.output.push(Output { to: session, reply });
        }
    }

    /// Runs a command that needs no connection, such as a script, and returns its reply.
    pub fn call(&mut self, words: &[Bytes], now: Duration) -> Reply {
        self.run(SessionId::default(), words, now)
    }

    /// The source of the script that this command would run, if it would run one.
    pub fn script_of<'a>(&'a self, words: &'a [Bytes]) -> Option<&'a Bytes> {
        match words {
            [name, source, ..] if commands::is(name, "EVAL") => Some(source),
            [name, digest, ..] if commands::is(name, "EVALSHA") => self.scripts.get(digest),
            _ => None,
        }
    }

    /// What is to be sent, in order.
    pub fn take_output(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.output)
    }

    /// What the other nodes of its cluster are to [announce](Self::announce).
    pub fn take_broadcasts(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.broadcasts)
    }

    fn run(&mut self, session: SessionId, words: &[Bytes], now: Duration) -> Reply {
        // One pass in as many commands as there are keys costs each command a constant.
        self.commands_since_sweep += 1;
        if self.commands_since_sweep > self.keyspace.entries.len() {
            self.commands_since_sweep = 0;
            self.keyspace.remove_expired(now.as_millis() as i64);
        }
        let asking =
            self.sessions.get_mut(&session).is_some_and(|it| std::mem::take(&mut it.asking));
        let mut call = Call { instance: self, session, now, asking, origin: Origin::Client };
        call.dispatch(words).unwrap_or_else(Reply::from)
    }
}
