//! What users start from.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

use crate::{
    engine::{Engine, Kind, LockSet, NamedLock},
    redis::{diagnosis::diagnose, keys::Keys, stores::Stores},
    sync::{
        CountDownLatch, Election, FairLock, Listing, Lock, MultiLock, Mutex, NamedRecord, Once,
        RateLimiter, RateQueues, ReadWriteLock, ReentrantLock, Request, Semaphore, SimpleLock,
        describe, prefixes_of,
    },
    values::{Entry, Finding, Result, Ticket},
};

/// A link to one Redis or Valkey deployment, and the source of its synchronizers.
///
/// Make one for the process and clone it. It has one thread and a few connections, however many
/// locks there are, and works from any number of tokio runtimes, which need I/O and time enabled.
/// Getting a synchronizer is cheap, does no I/O and cannot fail: a bad name is reported when it is used.
///
/// Locks and guards keep the client alive. Dropping the last of them blocks, for a second at most,
/// until pending releases are sent, so a program that returns from `main` leaves nothing locked. A
/// client in a `static` is never dropped: [`close`](Self::close) it, or await each `unlock`.
///
/// A client belongs to the process that made it. In a forked child its calls give
/// [`Closed`](crate::ErrorKind::Closed), and its guards hold and release nothing. Make a new one there.
#[derive(Clone, derive_more::Debug)]
#[debug("Client({}, {:?})", stores.server.target, stores.server.settings)]
pub struct Client {
    pub(crate) stores: Arc<Stores>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) rate_queues: Arc<RateQueues>,
}

impl Client {
    /// The exclusive lock of this name.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex { lock: Lock::new(self.native(name.as_ref(), Kind::Mutex)) }
    }

    /// The exclusive lock of this name, for callers that may already hold it.
    pub fn reentrant_lock(&self, name: impl AsRef<str>) -> ReentrantLock {
        ReentrantLock { lock: Lock::new(self.native(name.as_ref(), Kind::Reentrant)) }
    }

    /// The exclusive lock of this name, granted in strict order of arrival.
    pub fn fair_lock(&self, name: impl AsRef<str>) -> FairLock {
        FairLock { lock: Lock::new(self.native(name.as_ref(), Kind::Fair)) }
    }

    /// The lock of this name, for readers that share it and writers that do not.
    pub fn read_write_lock(&self, name: impl AsRef<str>) -> ReadWriteLock {
        ReadWriteLock::new(self.native(name.as_ref(), Kind::Write))
    }

    /// The exclusive locks of these names, as one.
    pub fn multi_lock(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> MultiLock {
        MultiLock::new(names.into_iter().map(|name| self.fair_lock(name)))
    }

    /// The plain `SET NX PX` lock on this very key, without the client's prefix.
    pub fn simple_lock(&self, key: impl AsRef<str>) -> SimpleLock {
        let Self { stores, engine, .. } = self.clone();
        let key = key.as_ref().to_owned();
        SimpleLock::new(move |options| {
            engine.exclusive(stores.simple_lock(&key, options), Kind::Simple)
        })
    }

    /// Redisson's `RLock` of this name, which is its key, without the client's prefix.
    #[cfg(feature = "redisson")]
    pub fn redisson_lock(&self, key: impl AsRef<str>) -> crate::sync::RedissonLock {
        let store = self.stores.redisson_lock(key.as_ref());
        crate::sync::RedissonLock { lock: Lock::new(self.engine.exclusive(store, Kind::Redisson)) }
    }

    /// The semaphore of this name, with `permits` permits unless the server has a size for it.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        let store = self.stores.native.lock(name.as_ref(), Some(permits));
        Semaphore::new(
            self.engine.exclusive(store, Kind::Semaphore),
            self.record(name.as_ref()),
            permits,
        )
    }

    /// The latch of this name.
    pub fn count_down_latch(&self, name: impl AsRef<str>) -> CountDownLatch {
        CountDownLatch::new(self.record(name.as_ref()))
    }

    /// The election of this name.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        let name = name.as_ref();
        Election::new(self.native(name, Kind::Election), self.record(name))
    }

    /// The job of this name, which runs until it has succeeded once.
    pub fn once(&self, name: impl AsRef<str>) -> Once {
        Once::new(self.native(name.as_ref(), Kind::Once), self.record(name.as_ref()))
    }

    /// The rate limiter of this name, which gives at most `permits` in any `period`.
    pub fn rate_limiter(
        &self,
        name: impl AsRef<str>,
        permits: u32,
        period: Duration,
    ) -> RateLimiter {
        RateLimiter::new(self.record(name.as_ref()), self.rate_queues.clone(), permits, period)
    }

    /// The key `{<name>}:<suffix>`, which is in the slot of the lock of this name. On a Cluster or
    /// behind a proxy, [`Guard::execute`](crate::Guard::execute) can use only such keys. In the
    /// name, `%`, `{` and `}` are written `%25`, `%7B` and `%7D`.
    pub fn tagged_key(&self, name: impl AsRef<str>, suffix: impl AsRef<str>) -> String {
        Keys::tagged(name.as_ref(), suffix.as_ref())
    }

    /// Takes over a hold that was [detached](crate::Guard::detach), under a new token and the
    /// request's own options. The client must have the same server and prefix.
    ///
    /// A ticket works once. If it has expired or was used, the request gives
    /// [`Lost`](crate::ErrorKind::Lost). Dropping the request may use it up, and then frees the lock.
    pub fn resume(&self, ticket: &Ticket) -> Request<'static> {
        let lock = self.engine.exclusive(self.stores.native.resuming(ticket), Kind::Ticket);
        Request::waiting(Ok(LockSet::One(NamedLock { mode: ticket.mode, ..lock })))
    }

    /// The URL that it was given, without the login.
    pub fn address(&self) -> String {
        self.stores.server.target.to_string()
    }

    /// Checks that every master is fit for locks, with this client's user and settings: its version,
    /// eviction policy, replicas, persistence, failover time, ACL rights, clock and latency. It then
    /// takes a lock under a random name, times a hand-off, and leaves only the master's marker behind.
    ///
    /// What a server refuses to tell is [`Unknown`](crate::Severity::Unknown), and a shard of a
    /// cluster that does not answer is a [`Problem`](crate::Severity::Problem).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// for finding in client.diagnose().await? {
    ///     if let Some(advice) = finding.advice() {
    ///         eprintln!("{}: {}: {advice}", finding.server(), finding.found());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), if no server can be asked at all.
    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.engine.call(None, || diagnose(&self.stores.native).boxed()).await
    }

    /// The synchronizers in use under this client's prefix whose names match `pattern`, on every
    /// shard. In the pattern `*` is any text, `?` is one character, and `\` makes the next character
    /// literal.
    ///
    /// In use means held or waited for. It also covers a latch that is running, a rate limiter that
    /// was used lately, a job that is done and a semaphore whose size was set. Simple and Redisson locks
    /// have keys of their own, and are not listed.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let mut listing = client.list("orders:*");
    /// while let Some(entry) = listing.next().await.transpose()? {
    ///     println!("{:?} has {} waiting", entry.name(), entry.status().waiters().len());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list(&self, pattern: impl AsRef<str>) -> Listing {
        Listing::new(self.stores.native.clone(), self.engine.clone(), pattern.as_ref())
    }

    /// What [`list`](Self::list) would show for this one name, whatever its kind, without a scan.
    ///
    /// # Errors
    ///
    /// As for [`Lock::status`].
    pub async fn describe(&self, name: impl AsRef<str>) -> Result<Option<Entry>> {
        let NamedRecord { server, identity, keys, .. } = self.record(name.as_ref());
        let read = async || {
            let mut entry = describe(&self.stores.native, &identity.name).await?;
            if let Some(Entry { status, .. }) = &mut entry {
                status.pause = server.read_pause(&keys).await?;
            }
            Ok(entry)
        };
        self.engine.call(&identity, read).await
    }

    /// The [prefixes](crate::ClientBuilder::prefix) under which this name has a key, in order. It
    /// finds a service that is set up differently, and scans every key to do so.
    ///
    /// # Errors
    ///
    /// As for [`Listing::next`].
    pub async fn prefixes_of(&self, name: impl AsRef<str>) -> Result<Vec<String>> {
        prefixes_of(self.record(name.as_ref())).await
    }

    /// Releases what is held, leaves every queue, and disconnects, for this client and its clones.
    ///
    /// Guards count as lost from then on, so stop the work that they protect first. Waits and later
    /// calls give [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server did not confirm every release.
    /// The client is closed all the same, and those locks expire with their leases.
    pub async fn close(&self) -> Result<()> {
        self.engine.check_process()?;
        let outcome = self.engine.close().await;
        self.stores.close();
        outcome
    }

    /// Shuts down without cutting work short. It refuses new requests for locks and ends every wait,
    /// with [`Closed`](crate::ErrorKind::Closed). It then gives the holders until `timeout` to release,
    /// and [closes](Self::close).
    ///
    /// Meanwhile a holder is renewed, and can re-enter, extend, execute, detach, count down and use a
    /// rate limiter. An [`Owner`](crate::Owner) that holds something can also wait for more locks and
    /// permits. So can the work of [`Request::run`](crate::Request::run) and [`Once::run`](crate::Once::run),
    /// but not the tasks that it spawns. An upgradable read can upgrade.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let client = redbaton::Client::connect(server.url()).await?;
    /// let guard = client.mutex("export").lock().await?;
    /// tokio::spawn(async move { guard.unlock().await });
    /// client.drain(Duration::from_secs(20)).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) if a lock was still held at the timeout, and otherwise as for
    /// `close`. The client is closed either way.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the client goes on refusing new requests, and may not be closed.
    pub async fn drain(&self, timeout: Duration) -> Result<()> {
        let drained = self.engine.drain(timeout).await;
        drained.and(self.close().await)
    }

    /// Resolves once a [`drain`](Self::drain) or a [`close`](Self::close) has begun, so that a server or
    /// a worker can stop taking work. It neither borrows the client nor keeps it alive.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.engine.draining()
    }

    /// Whether [`draining`](Self::draining) has resolved, for code that is not async.
    pub fn is_draining(&self) -> bool {
        self.engine.is_draining()
    }

    fn native(&self, name: &str, kind: Kind) -> NamedLock {
        self.engine.exclusive(self.stores.native.lock(name, None), kind)
    }

    fn record(&self, name: &str) -> NamedRecord {
        let server = self.stores.server.clone();
        let keys = Keys::new(&server.settings.prefix, name);
        NamedRecord {
            engine: self.engine.clone(),
            identity: server.identity(name, &keys),
            keys,
            server,
        }
    }
}
