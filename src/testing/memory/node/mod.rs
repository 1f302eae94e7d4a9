//! A running server: an [`Instance`] with a clock and connections.
//!
//! It has no task. A command runs within the write that sends it, so the server belongs to no
//! runtime and outlives them all.

pub(crate) mod connection;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt, io, mem,
    sync::Arc,
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::{
    clock::{Monotonic, WallClock},
    instance::{
        Address, Instance, Keyspace, Output, SessionId, Snapshot, Unparsed, Value, parse_request,
    },
    node::connection::Connection,
};
use crate::env::{self, Instant};

/// A new node has been up for longer than any `max_lease`, so a quorum can tell it from one that
/// has restarted.
const FIRST_UPTIME: Duration = Duration::from_secs(60 * 24 * 3600);

/// A client that asks for more gets `NotReplicated`.
const MOST_REPLICAS: u32 = 16;

/// One server. Clones share it.
#[derive(Clone)]
pub(crate) struct Node {
    pub name: Arc<str>,
    pub state: Arc<Mutex<State>>,
}

/// Names one client of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(u64);

pub(crate) struct State {
    pub instance: Instance,
    pub pipes: BTreeMap<SessionId, Pipe>,
    pub wall: WallClock,
    /// How long each reply takes to arrive.
    pub latency: Duration,
    pub disconnected: BTreeSet<ClientId>,
    /// The clients whose next reply is to be lost.
    pub losing_reply: BTreeSet<ClientId>,
    /// Those that its clients use.
    pub prefixes: BTreeSet<String>,
    pub replica: Replica,
    /// They all have the same data.
    replica_count: u32,
    last_client: ClientId,
    monotonic: Monotonic,
    /// To wake once the state is unlocked.
    woken: Vec<Arc<AtomicWaker>>,
}

/// What a failover would promote.
pub(crate) enum Replica {
    None,
    UpToDate,
    /// It has this, and gets no more.
    Behind(Snapshot),
}

/// The server's end of a connection.
#[derive(Default)]
pub(crate) struct Pipe {
    client: ClientId,
    pub input: Vec<u8>,
    pub output: VecDeque<Chunk>,
    reader: Arc<AtomicWaker>,
    /// Replies come in order, so none can follow one that was lost.
    is_silent: bool,
}

pub(crate) struct Chunk {
    pub due: Instant,
    pub bytes: Vec<u8>,
}

impl Node {
    pub fn new(name: &str) -> Self {
        let (mut monotonic, time) = (Monotonic::new(), env::unix_time());
        let state = State {
            instance: Instance::new(name, time.saturating_sub(FIRST_UPTIME)),
            pipes: BTreeMap::new(),
            wall: WallClock { set_at: monotonic.now(), set_to: time, floor: Duration::ZERO },
            latency: Duration::ZERO,
            disconnected: BTreeSet::new(),
            losing_reply: BTreeSet::new(),
            prefixes: BTreeSet::new(),
            replica: Replica::None,
            replica_count: 0,
            last_client: ClientId::default(),
            monotonic,
            woken: Vec::new(),
        };
        Self { name: name.into(), state: Arc::new(Mutex::new(state)) }
    }

    /// The process's node of this name, which lives as long as the process.
    pub fn named(name: &str) -> Self {
        static NODES: Mutex<BTreeMap<String, Node>> = Mutex::new(BTreeMap::new());
        NODES.lock().entry(name.to_owned()).or_insert_with(|| Self::new(name)).clone()
    }

    pub fn add_client(&self) -> ClientId {
        let mut state = self.state.lock();
        state.last_client.0 += 1;
        state.last_client
    }

    pub fn connect(&self, client: ClientId) -> io::Result<Connection> {
        let mut state = self.state.lock();
        if state.disconnected.contains(&client) {
            let kind = io::ErrorKind::ConnectionRefused;
            return Err(io::Error::new(kind, "the test has disconnected this client"));
        }
        let (session, pipe) = (state.instance.open(), Pipe { client, ..Pipe::default() });
        let connection = Connection::new(self.clone(), session, pipe.reader.clone());
        state.pipes.insert(session, pipe);
        Ok(connection)
    }

    /// Reads or changes the state, given the time, and then sends what that gave rise to.
    pub fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = state.monotonic.now();
        let outcome = change(&mut state, now);
        state.settle(now);
        let woken = mem::take(&mut state.woken);
        drop(state);
        woken.iter().for_each(|reader| reader.wake());
        outcome
    }
}

impl State {
    pub fn provide_replicas(&mut self, count: u32) {
        self.replica_count = self.replica_count.max(count.min(MOST_REPLICAS));
        if count > 0 && matches!(self.replica, Replica::None) {
            self.replica = Replica::UpToDate;
        }
    }

    /// Sets the wall clock, and keeps the uptime.
    pub fn set_time(&mut self, now: Instant, time: Duration) {
        let uptime = self.wall.read(now).saturating_sub(self.instance.started);
        self.instance.started = time.saturating_sub(uptime);
        self.wall = WallClock { set_at: now, set_to: time, floor: Duration::ZERO };
    }

    pub fn restart(&mut self, now: Instant) {
        self.close_all();
        self.instance.restart(self.wall.read(now));
    }

    pub fn fail_over(&mut self, now: Instant) {
        // The tokens of the writes that are lost must not come again.
        self.forget(now, |_| false);
        let snapshot = match mem::replace(&mut self.replica, Replica::UpToDate) {
            Replica::Behind(snapshot) => snapshot,
            Replica::None | Replica::UpToDate => self.instance.snapshot(),
        };
        self.provide_replicas(1);
        self.close_all();
        self.instance.fail_over(&snapshot);
    }

    fn close_all(&mut self) {
        self.woken.extend(mem::take(&mut self.pipes).into_values().map(|pipe| pipe.reader));
    }

    pub fn disconnect(&mut self, client: ClientId) {
        self.disconnected.insert(client);
        let sessions = self.pipes.iter().filter(|(_, pipe)| pipe.client == client);
        let sessions: Vec<_> = sessions.map(|(session, _)| *session).collect();
        sessions.into_iter().for_each(|session| self.close(session));
    }

    /// The keys that have not expired.
    pub fn keyspace(&mut self, now: Instant) -> &mut Keyspace {
        self.instance.keyspace.remove_expired(self.wall.read(now).as_millis() as i64);
        &mut self.instance.keyspace
    }

    /// Removes keys, and says whether there were any.
    ///
    /// Tokens go on from the clock, in microseconds. A paused clock falls behind them with every
    /// grant, so it is first moved past the stored ones and those that local hand-offs derive.
    pub fn forget(&mut self, now: Instant, is_doomed: impl Fn(&[u8]) -> bool) -> bool {
        let entries = &mut self.keyspace(now).entries;
        let (before, mut last_token) = (entries.len(), 0);
        entries.retain(|key, entry| {
            if let Value::Hash(record) = &*entry.value {
                let token = record.get(&b"token"[..]).and_then(|it| str::from_utf8(it).ok());
                last_token = last_token.max(token.and_then(|it| it.parse().ok()).unwrap_or(0));
            }
            !is_doomed(key)
        });
        let has_forgotten = entries.len() < before;
        let floor = Duration::from_micros(last_token) + Duration::from_millis(1);
        self.wall.floor = self.wall.floor.max(floor);
        has_forgotten
    }

    pub fn close(&mut self, session: SessionId) {
        self.instance.close(session);
        self.woken.extend(self.pipes.remove(&session).map(|pipe| pipe.reader));
    }

    /// Runs the whole requests that a connection has sent, until one of them blocks.
    pub fn serve(&mut self, session: SessionId, now: Instant) {
        let Some(pipe) = self.pipes.get_mut(&session) else { return };
        let mut rest = &pipe.input[..];
        while !self.instance.is_blocked(session) {
            match parse_request(&mut rest) {
                Ok(words) => {
                    if self.losing_reply.contains(&pipe.client)
                        && self.instance.script_of(&words).is_some_and(|source| !is_upkeep(source))
                    {
                        self.losing_reply.remove(&pipe.client);
                        pipe.is_silent = true;
                    }
                    self.instance.execute(session, &words, self.wall.read(now));
                }
                Err(Unparsed::Incomplete) => break,
                Err(Unparsed::Malformed) => return self.close(session),
            }
        }
        pipe.input.drain(..pipe.input.len() - rest.len());
        if self.instance.is_blocked(session) {
            // The reader keeps the timer that ends the wait.
            self.woken.push(pipe.reader.clone());
        }
    }

    /// Ends the waits that are over, and puts the instance's output in the pipes.
    pub fn settle(&mut self, now: Instant) {
        if let Replica::UpToDate = self.replica {
            for port in (6379..).take(self.replica_count as usize) {
                self.instance.acknowledge_all(&Address { host: "replica".into(), port });
            }
        }
        while let Some(session) = self.instance.unblock_one(self.wall.read(now)) {
            self.serve(session, now);
        }
        for Output { to, reply } in self.instance.take_output() {
            let Some(pipe) = self.pipes.get_mut(&to).filter(|pipe| !pipe.is_silent) else {
                continue;
            };
            let mut bytes = Vec::with_capacity(64);
            reply.encode(&mut bytes);
            pipe.output.push_back(Chunk { due: now + self.latency, bytes });
            self.woken.push(pipe.reader.clone());
        }
    }
}

/// Whether a client runs this script by itself, at moments that a test cannot foresee.
fn is_upkeep(source: &[u8]) -> bool {
    let scripts = [
        include_str!("../../../../lua/failover/check.lua"),
        include_str!("../../../../lua/foreign/renew.lua"),
        include_str!("../../../../lua/lock/heartbeat.lua"),
        include_str!("../../../../lua/lock/local_waiters_report.lua"),
        include_str!("../../../../lua/lock/renew.lua"),
    ];
    let source = String::from_utf8_lossy(source);
    scripts.iter().filter_map(|script| script.lines().next()).any(|title| source.contains(title))
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory://{}", self.name)
    }
}
