//! What a test holds: the source of clients, and of their faults.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use crate::{
    builder::ClientBuilder,
    client::Client,
    redis::keys::Keys,
    testing::memory::{
        instance::{Keyspace, Value},
        node::{ClientId, Node, Replica},
        route::Route,
    },
    transport::Target,
};

/// Longer than any timeout, and short enough to add to any time.
const LONGEST_LATENCY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Since 1970. Tokens count microseconds, and must stay below 2^53.
const LATEST_TIME: Duration = Duration::from_secs(230 * 365 * 24 * 3600);

/// A server inside this process. Clones share it, and its clients keep it alive.
///
/// Every synchronizer works on it, from async or blocking code, and
/// [`Quorum::new`](crate::Quorum::new) takes the clients of several.
///
/// On a paused clock, a client renews and releases on the runtime where it was made, so pause the
/// clock first. Otherwise it has a thread of its own, as any client has.
#[derive(Clone)]
pub struct Server {
    pub(super) node: Node,
}

impl Server {
    /// An empty server that shares nothing with any other. It has replicas only once a client
    /// asks for [`replicas`](ClientBuilder::replicas).
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        Self { node: Node::new(&format!("unnamed.{}", COUNT.fetch_add(1, Ordering::Relaxed))) }
    }

    /// An empty server with one replica, to which it can [fail over](Self::fail_over).
    pub fn with_replica() -> Self {
        let server = Self::new();
        server.node.change(|state, _| state.provide_replicas(1));
        server
    }

    /// The server behind the URL `memory://<name>`. It lives as long as the process, so tests that
    /// run at the same time need different names.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self { node: Node::named(name.as_ref()) }
    }

    /// A new client with the default settings. To the server it is as another process would be.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread. [`client_builder`](Self::client_builder) gives an error instead.
    pub fn client(&self) -> Client {
        self.client_builder().connect_lazy().expect("cannot make an in-memory client")
    }

    /// Starts setting up a client of this server.
    pub fn client_builder(&self) -> ClientBuilder {
        let target = Target::in_memory(&self.node.name);
        ClientBuilder::new(target.map(|it| it.with_connector(Route::new(self.node.clone()))))
    }

    /// Closes the client's connections and refuses new ones, until [`reconnect`](Self::reconnect).
    /// Its calls give [`Unavailable`](crate::ErrorKind::Unavailable), and its holds are lost as their
    /// leases run out. A quorum that was made from the client loses this node.
    ///
    /// Returns `false`, and does nothing, for a client of another server.
    pub fn disconnect(&self, client: &Client) -> bool {
        self.id_of(client).map(|id| self.node.change(|state, _| state.disconnect(id))).is_some()
    }

    /// Lets the client connect again, which it does by itself after a pause of 250 ms at most.
    ///
    /// Returns `false` for a client of another server.
    pub fn reconnect(&self, client: &Client) -> bool {
        self.id_of(client).map(|id| self.node.state.lock().disconnected.remove(&id)).is_some()
    }

    /// Makes the synchronizer of this name expire now, under every prefix, and says whether there was
    /// one. Your own keys stay.
    ///
    /// The lock is free at once, and its holders find out at their next renewal. Until then two
    /// guards can both say that they are held, as after someone has deleted the lock's key.
    pub fn expire(&self, name: impl AsRef<str>) -> bool {
        let name = name.as_ref();
        self.node.change(|state, now| {
            let records: Vec<_> =
                state.prefixes.iter().map(|prefix| Keys::new(prefix, name)).collect();
            let is_foreign = has_foreign_lock(state.keyspace(now), name);
            state.forget(now, |key| {
                let is_native =
                    records.iter().any(|keys| key.starts_with(keys.record().as_bytes()));
                is_native || (is_foreign && key == name.as_bytes())
            })
        })
    }

    /// Closes every connection and forgets all data, as a restart without persistence does.
    /// Once a client that has locked here is back, locking is [paused](crate::Pause) for one lease, and
    /// holders put their locks back.
    pub fn restart_empty(&self) {
        self.node.change(|state, now| {
            state.forget(now, |_| true);
            state.restart(now);
        });
    }

    /// Lets no more writes reach the [replica](Self::with_replica), so that a failover loses them.
    pub fn stop_replication(&self) {
        self.node.change(|state, _| {
            if let Replica::UpToDate = state.replica {
                state.replica = Replica::Behind(state.instance.snapshot());
            }
        });
    }

    /// Closes every connection and promotes the [replica](Self::with_replica), which gets one of its own.
    /// Locking is [paused](crate::Pause) for 3 s, and holders put back what the replica lacked.
    pub fn fail_over(&self) {
        self.node.change(|state, now| state.fail_over(now));
    }

    /// Delays every reply and message from now on, for all clients. Requests still run at once, so a
    /// latency over the [response timeout](ClientBuilder::response_timeout) makes replies get lost.
    pub fn set_latency(&self, latency: Duration) {
        self.node.state.lock().latency = latency.min(LONGEST_LATENCY);
    }

    /// Runs the client's next request, other than a renewal or the like, and loses the reply. It finds out
    /// after its [response timeout](ClientBuilder::response_timeout), and most calls then ask again.
    ///
    /// Returns `false`, and does nothing, for a client of another server.
    pub fn lose_next_reply(&self, client: &Client) -> bool {
        self.id_of(client).map(|id| self.node.state.lock().losing_reply.insert(id)).is_some()
    }

    /// Sets the server's date and time, from 1970 to 2199, which decide a job's
    /// [period](crate::Once::every). Its clock runs on from there.
    ///
    /// Call it before the first client connects. Later it is a step of the clock, which can end leases
    /// and [pause](crate::Pause) locking, so sleep on a paused clock to reach another day.
    pub fn set_time(&self, time: SystemTime) {
        let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().min(LATEST_TIME);
        self.node.change(|state, now| state.set_time(now, time));
    }

    fn id_of(&self, client: &Client) -> Option<ClientId> {
        let route = client.stores.server.target.connector::<Route>()?;
        Arc::ptr_eq(&route.node.state, &self.node.state).then_some(route.client)
    }
}

/// Whether the key that is the bare name holds a simple or a Redisson lock, and not the user's data.
fn has_foreign_lock(keyspace: &Keyspace, name: &str) -> bool {
    // A holder's mark begins with the id of its claim.
    let is_mark =
        |text: &[u8]| text.get(32) == Some(&b'-') && text[..32].iter().all(u8::is_ascii_hexdigit);
    // A simple lock with the caller's own value keeps its mark in these.
    let notes = format!("}}:notes:{name}");
    match keyspace.entries.get(name.as_bytes()).map(|entry| &*entry.value) {
        Some(Value::String(value)) => {
            is_mark(value) || keyspace.entries.keys().any(|key| key.ends_with(notes.as_bytes()))
        }
        Some(Value::Hash(holders)) => holders.keys().any(|field| is_mark(field)),
        _ => false,
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.node).finish()
    }
}

impl Client {
    /// The client of a new in-process [`Server`], for a test that needs only one.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn in_memory() -> Self {
        Server::new().client()
    }
}
