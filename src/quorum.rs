//! What users of [`RedLock`] start from.

use std::{pin::pin, sync::Arc, time::Duration};

use fieldwork::Fieldwork;

use crate::{
    builder::{CONNECT_TIMEOUT, ClientBuilder, attach, start_engine},
    client::Client,
    config::Config,
    engine::{Engine, Kind},
    env,
    redis::quorum::{Nodes, Red, same_server},
    sync::{Lock, RedLock},
    transport::Target,
    values::{Error, LEASES, QuorumHealth, Result, SPANS, Settings, check_duration},
};

const MAX_NODES: usize = 31;

/// A link to several independent masters, and the source of [`RedLock`]s across them.
///
/// Make one for the process and clone it. It has one thread, and two connections to each node. Every
/// process must list the same nodes, in any order. Of `n` nodes, `n / 2 + 1` must answer, so an odd
/// number serves best.
///
/// Locks and guards keep the quorum alive. As with a [`Client`], dropping the last of them blocks,
/// for a second at most, until pending releases are sent.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// let urls = ["redis://a", "redis://b", "redis://c"];
/// # let servers = [(); 3].map(|()| redbaton_testkit::Server::start());
/// # let urls = servers.iter().map(|server| server.url());
/// let quorum = redbaton::Quorum::connect(urls).await?;
/// let guard = quorum.red_lock("payroll").lock().await?;
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Quorum({}, max_lease: {:?}, {:?})", nodes.place, nodes.max_lease, engine.settings())]
pub struct Quorum {
    nodes: Arc<Nodes>,
    engine: Arc<Engine>,
}

/// Sets up a [`Quorum`]. From [`Quorum::builder`].
#[derive(Clone, Debug, Fieldwork)]
#[must_use = "a builder does nothing until it connects or builds"]
#[fieldwork(with(template = "{}", doc_template = "{}", option_set_some))]
pub struct QuorumBuilder {
    /// The longest lease that any process takes on these nodes: 60 s unless set. 100 ms to 30 days.
    ///
    /// A node that has restarted does not vote for this long, as it may have forgotten a holder. So
    /// a longer lease is refused, the default lease is at most this, and every process must set the
    /// same value.
    max_lease: Duration,
    /// How long one node may take over one request, connecting included: the
    /// [`response_timeout`](crate::ClientBuilder::response_timeout), 1 s, unless set. A call does
    /// not wait for a slow node once the others have decided it. 1 ms to 30 days.
    node_timeout: Option<Duration>,
    #[field(skip)]
    prefix: Option<String>,
    /// The lease of a request that sets none: 30 s unless set, and at most [`max_lease`](Self::max_lease).
    lease: Option<Duration>,
}

impl Quorum {
    /// Starts setting up a quorum.
    pub fn builder() -> QuorumBuilder {
        QuorumBuilder {
            max_lease: Duration::from_secs(60),
            node_timeout: None,
            prefix: None,
            lease: None,
        }
    }

    /// [`QuorumBuilder::connect`] with the default settings.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::builder().connect(urls).await
    }

    /// Connects to the masters in `REDBATON_URL`, with the [other variables](Config::from_env).
    pub async fn from_env() -> Result<Self> {
        Self::builder().connect_with(&Config::from_env()?).await
    }

    /// [`QuorumBuilder::build`] with the default settings.
    pub fn new(clients: impl IntoIterator<Item = Client>) -> Result<Self> {
        Self::builder().build(clients)
    }

    /// The exclusive lock of this name across the nodes.
    pub fn red_lock(&self, name: impl AsRef<str>) -> RedLock {
        let store = Arc::new(Red::new(&self.nodes, name.as_ref()));
        RedLock { lock: Lock::new(self.engine.exclusive(store, Kind::Red)) }
    }

    /// Finds out which nodes can vote now, and when those that restarted will again.
    ///
    /// It asks every node for a vote on a name of its own, which expires at once, and waits for each
    /// to answer or time out. A quorum without a majority is a result, not an error.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if two nodes are one server, and
    /// [`Closed`](crate::ErrorKind::Closed) after [`close`](Self::close).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let servers = [(); 3].map(|()| redbaton_testkit::Server::start());
    /// # let quorum = redbaton::Quorum::connect(servers.iter().map(|server| server.url())).await?;
    /// let health = quorum.health().await?;
    /// assert!(health.has_majority());
    /// assert_eq!(health.to_string(), "3 of 3 can vote");
    /// # Ok(()) }
    /// ```
    pub async fn health(&self) -> Result<QuorumHealth> {
        self.engine.call(None, || self.nodes.health()).await
    }

    /// Releases what is held and disconnects, for this quorum and its clones, as [`Client::close`]
    /// does. Clients that it was built from stay open.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if a majority did not confirm every release. The
    /// quorum is closed all the same, and those locks expire with their leases.
    pub async fn close(&self) -> Result<()> {
        self.engine.check_process()?;
        let outcome = self.engine.close().await;
        let limit = self.engine.settings().response_timeout;
        let flush = async { Ok(env::timeout(limit, self.nodes.flush()).await) };
        let _ = self.engine.host(pin!(flush)).await;
        self.nodes.close();
        outcome
    }

    /// Refuses new requests, lets holders finish and then closes, as [`Client::drain`] does.
    pub async fn drain(&self, timeout: Duration) -> Result<()> {
        let drained = self.engine.drain(timeout).await;
        drained.and(self.close().await)
    }

    /// Resolves once a drain or a close has begun, as [`Client::draining`] does.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.engine.draining()
    }

    async fn connected(self) -> Result<Self> {
        let limit = CONNECT_TIMEOUT.max(self.engine.settings().response_timeout);
        self.engine.host(pin!(self.nodes.connect(limit))).await?;
        Ok(self)
    }
}

impl QuorumBuilder {
    /// What every key starts with, as [`ClientBuilder::prefix`] describes.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.prefix = Some(prefix.as_ref().trim_end_matches(':').into());
        self
    }

    /// Connects to the masters at `urls`, which [`Client::builder`] describes. It succeeds once a
    /// majority is reached, and takes up the other nodes whenever they come.
    ///
    /// # Errors
    ///
    /// [`NoQuorum`](crate::ErrorKind::NoQuorum) if a majority cannot be reached within 5 s, or the node
    /// timeout if that is longer. [`Denied`](crate::ErrorKind::Denied) if any node refuses the credentials.
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or setting, for no node or over 31,
    /// for a replica or a cluster, and for one server listed twice under any addresses or databases.
    pub async fn connect(self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Quorum> {
        let targets = urls.into_iter().take(MAX_NODES + 1).map(|url| Target::parse(url.as_ref()));
        let settings = self.override_settings(Settings::default())?;
        let targets = targets.map(|target| Ok(attach(target?, &settings, None).into()));
        self.start(targets.collect::<Result<_>>()?, settings)?.connected().await
    }

    /// As [`connect`](Self::connect), to the [URLs](Config::urls) in `config`. Its password, certificates
    /// and other settings serve for every node, unless this builder has its own.
    pub async fn connect_with(mut self, config: &Config) -> Result<Quorum> {
        self.lease = self.lease.or(config.lease);
        let node = ClientBuilder::from_config(config);
        let urls = config.urls().into_iter().take(MAX_NODES + 1);
        let clients: Result<Vec<_>> =
            urls.map(|url| node.clone().url(url).connect_lazy()).collect();
        self.build(clients?)?.connected().await
    }

    /// Makes a quorum of the clients' servers, for nodes that need certificates or other settings.
    /// It needs no runtime and waits for no node.
    ///
    /// The quorum makes its own connections, with each client's address and credentials and the
    /// first one's settings. The clients may be dropped or used for other locks.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad setting, for no client or over 31, for a
    /// cluster, for one address listed twice, and for clients that differ in their prefix or ask for
    /// [`replicas`](crate::ClientBuilder::replicas). One server under two addresses is found once
    /// both have answered, and from then on locking gives this error.
    pub fn build(self, clients: impl IntoIterator<Item = Client>) -> Result<Quorum> {
        let servers: Vec<_> = clients
            .into_iter()
            .take(MAX_NODES + 1)
            .map(|client| client.stores.server.clone())
            .collect();
        let settings = servers.first().map(|server| server.settings.clone()).unwrap_or_default();
        for server in &servers {
            let target = &server.target;
            let prefix = &server.settings.prefix;
            if *prefix != settings.prefix {
                return Err(Error::invalid(format!(
                    "the client of {target} has the prefix {prefix:?}, but the first has {:?}",
                    settings.prefix
                )));
            }
            if server.replicas.is_some() {
                return Err(Error::invalid(format!(
                    "the client of {target} asks for replicas, which a quorum does not wait for"
                )));
            }
        }
        let settings = self.override_settings(settings)?;
        let quorum =
            self.start(servers.iter().map(|server| server.target.clone()).collect(), settings)?;
        quorum.nodes.exchange_rosters();
        Ok(quorum)
    }

    fn override_settings(&self, mut settings: Settings) -> Result<Settings> {
        settings.lease = self.lease.unwrap_or(settings.lease.min(self.max_lease));
        settings.response_timeout = self.node_timeout.unwrap_or(settings.response_timeout);
        settings.prefix = self.prefix.as_deref().map_or(settings.prefix, Into::into);
        check_duration("max_lease", self.max_lease, &LEASES)?;
        check_duration(
            "a lease within max_lease",
            settings.lease,
            &(*LEASES.start()..=self.max_lease),
        )?;
        check_duration("node_timeout", settings.response_timeout, &SPANS)?;
        settings.check().map(|()| settings)
    }

    fn start(self, targets: Vec<Arc<Target>>, settings: Settings) -> Result<Quorum> {
        check_targets(&targets)?;
        let engine = start_engine(settings.clone(), &targets[0])?;
        let nodes = Nodes::start(targets, settings, self.max_lease, engine.spawner());
        let pending = nodes.clone();
        engine.finish_with(async move { pending.flush().await });
        Ok(Quorum { nodes, engine: engine.into() })
    }
}

fn check_targets(targets: &[Arc<Target>]) -> Result<()> {
    if !(1..=MAX_NODES).contains(&targets.len()) {
        return Err(Error::invalid(format!("a quorum needs the URLs of 1 to {MAX_NODES} nodes")));
    }
    for (index, target) in targets.iter().enumerate() {
        if target.is_cluster() {
            return Err(Error::invalid(format!(
                "{target} is a cluster, but a quorum's nodes must be independent masters"
            )));
        }
        if targets[..index].iter().any(|earlier| earlier.to_string() == target.to_string()) {
            return Err(same_server(target, target));
        }
    }
    Ok(())
}
