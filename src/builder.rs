//! A client's settings, and connecting with them.

#![allow(clippy::double_must_use, reason = "the derived setters repeat that of the builder")]

use std::{io, path::Path, sync::Arc, time::Duration};

use futures::FutureExt;
pub use redis::ConnectionInfo;

use fieldwork::Fieldwork;

use crate::{
    client::Client,
    engine::{self, Engine},
    env,
    redis::stores::Stores,
    transport::{AddressMap, Certificates, Provider, Replicas, Target},
    values::{Credentials, Error, Result, SPANS, Settings, check_duration, read_password},
};

/// The least time that connecting gets, since it takes several round trips.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Sets up a [`Client`]. From [`Client::builder`].
///
/// A bad URL or setting is reported on connecting, as [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// let url = "redis://127.0.0.1";
/// # let server = redbaton_testkit::Server::start();
/// # let url = server.url();
/// let client = redbaton::Client::builder(url)
///     .prefix("billing")
///     .lease(std::time::Duration::from_secs(10))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, derive_more::Debug, Fieldwork)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    target: Result<Target>,
    /// A setting that was found to be bad when it was made.
    pub(crate) failure: Option<Error>,
    #[field(delegate)]
    pub(crate) settings: Settings,
    replicas: Option<Replicas>,
    #[debug(skip)]
    pub(crate) certificates: Certificates,
    #[debug(skip)]
    provider: Option<Provider>,
    #[debug(skip)]
    address_map: AddressMap,
}

impl Client {
    /// Starts setting up a client for `url`:
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | One server | `redis://user:password@host:6379/0`, `valkey://host`, `host:6379` |
    /// | TLS, with the feature `tls` | `rediss://host` |
    /// | Unix socket | `unix:///run/redis.sock` |
    /// | Sentinel | `redis+sentinel://host:26379,host:26379/service` |
    /// | Cluster | `redis+cluster://host:6379,host:6379` |
    /// | Within this process only, with the feature `testing` | `memory://name` |
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(Target::parse(url.as_ref()))
    }

    /// [`ClientBuilder::connect`] with the default settings.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// [`ClientBuilder::connect_lazy`] with the default settings.
    pub fn connect_lazy(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).connect_lazy()
    }

    /// [`ClientBuilder::connect_blocking`] with the default settings.
    pub fn connect_blocking(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).connect_blocking()
    }
}

impl ClientBuilder {
    pub(crate) fn new(target: Result<Target>) -> Self {
        Self {
            target,
            failure: None,
            settings: Settings::default(),
            replicas: None,
            certificates: Certificates::default(),
            provider: None,
            address_map: AddressMap::default(),
        }
    }

    /// Starts from the address and credentials in a service's pool configuration. The client makes
    /// its own few connections, so the pool's size and timeouts do not apply.
    pub fn from_pool_config(config: &deadpool_redis::Config) -> Self {
        Self::new(Target::from_pool_config(config))
    }

    /// Starts from the address, login and database that a service has for the `redis` crate, as from
    /// its `Client::get_connection_info`. Certificates in it cannot be read, and are refused.
    pub fn from_connection_info(info: &ConnectionInfo) -> Self {
        Self::new(Target::from_connection_info(info))
    }

    /// Points the same settings at another server, such as the next node of a [`Quorum`](crate::Quorum).
    pub fn url(self, url: impl AsRef<str>) -> Self {
        Self { target: Target::parse(url.as_ref()), ..self }
    }

    /// What every key and channel starts with, before a colon: `redbaton` unless set. Clients share
    /// locks only under the same prefix. Up to 256 bytes, without braces. Colons at its end are dropped.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.settings.prefix = prefix.as_ref().trim_end_matches(':').into();
        self
    }

    /// How long a wait rides out an unreachable server before it gives
    /// [`Unavailable`](crate::ErrorKind::Unavailable). [`Duration::MAX`] is for ever.
    ///
    /// Unless you set it, a wait with a timeout lasts for that, and any other outlasts a stock
    /// failover: 45 s behind Sentinel, 30 s on a Cluster, and otherwise 10 s. A [pause](crate::Pause)
    /// does not count toward it.
    pub fn outage_limit(mut self, limit: Duration) -> Self {
        self.settings.outage_limit = limit;
        self.settings.is_outage_limit_set = true;
        self
    }

    /// Returns a hold, and counts a renewal, only once `count` replicas have it. If they do not
    /// within `timeout`, the result is [`NotReplicated`](crate::ErrorKind::NotReplicated) and nothing
    /// stays held.
    ///
    /// Locks are [kept through a failover](Self::failover_protection) without this. With it, so are a
    /// holder that is cut off just after its grant, and the writes of `execute`. That takes all of the
    /// master's replicas, connected or not, including any that cannot be promoted. It uses
    /// `WAIT`, which some hosted services lack.
    pub fn replicas(mut self, count: u32, timeout: Duration) -> Self {
        self.replicas = Some(Replicas { count, timeout });
        self
    }

    /// Logs in with what `provider` gives, in place of the URL's password, for secrets that rotate.
    ///
    /// It is asked for the first connection, well before the credentials [expire], and whenever a
    /// server refuses them. Open connections then change to the new ones, and no hold is lost. It
    /// runs on a thread and tokio runtime of its own, one call at a time. Sentinels keep the login
    /// that the URL gives them.
    ///
    /// While it fails or hangs, the last credentials serve until they expire. After that, connecting
    /// is [`Unavailable`](crate::ErrorKind::Unavailable), with its error as the
    /// [`source`](std::error::Error::source).
    ///
    /// ```
    /// use redbaton::{Client, Credentials};
    ///
    /// let builder = Client::builder("redis://redis.internal").credentials(async || {
    ///     let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///     std::io::Result::Ok(Credentials::new("locks", password.trim_end()))
    /// });
    /// ```
    ///
    /// [expire]: Credentials::expires_in
    pub fn credentials<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        mut self,
        provider: impl AsyncFn() -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        let provider = Arc::new(provider);
        self.provider = Some(Arc::new(move || {
            let provider = provider.clone();
            Box::pin(async move { provider().await.map_err(Into::into) })
        }));
        self
    }

    /// Logs in as the URL's user with the password or token in this file, such as a mounted secret.
    /// Write the user as `redis://user:@host`, since a lone word before `@` is a password.
    ///
    /// The file is read now, every 12 to 24 seconds, and whenever a server refuses what it held.
    pub fn password_file(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        match read_password(&path) {
            Ok(_) if path.is_file() => self.credentials(async move || read_password(&path)),
            // A pipe can be read only once.
            Ok(first) => self.credentials(async move || io::Result::Ok(first.clone())),
            Err(cause) => {
                let failure = Error::invalid(cause.to_string()).with_source(cause.into());
                Self { failure: Some(failure), ..self }
            }
        }
    }

    /// Connects to `reachable` wherever the URL, a sentinel or a cluster names `announced`, as behind
    /// NAT, Docker or a tunnel. Call it once for each address.
    ///
    /// Each is `host:port` or `host`. An announced host alone stands for all its ports, and a
    /// reachable host alone keeps the port. Certificates are still checked against `announced`.
    ///
    /// ```
    /// let builder = redbaton::Client::builder("redis+cluster://localhost:7001")
    ///     .map_address("172.18.0.2:6379", "localhost:7001")
    ///     .map_address("172.18.0.3:6379", "localhost:7002");
    /// ```
    pub fn map_address(mut self, announced: impl AsRef<str>, reachable: impl AsRef<str>) -> Self {
        let added = self.address_map.insert(announced.as_ref(), reachable.as_ref());
        self.failure = self.failure.or(added.err());
        self
    }

    /// Trusts these PEM certificates in place of the system's, for a server with a private CA.
    ///
    /// A server's own certificate may be among them, such as a self-signed one. It must be within
    /// its dates, and cover the server's name if it lists any names.
    #[cfg(feature = "tls")]
    pub fn root_certificates(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.certificates.roots = Some(pem.as_ref().into());
        self
    }

    /// Sends this name to every server by SNI, and accepts only certificates that cover it. Unless it
    /// is set, a certificate must cover the address of its server, or a host in the URL.
    #[cfg(feature = "tls")]
    pub fn tls_server_name(mut self, name: impl AsRef<str>) -> Self {
        self.certificates.server_name = Some(name.as_ref().into());
        self
    }

    /// Presents this PEM certificate chain and private key to a server that asks for one.
    #[cfg(feature = "tls")]
    pub fn client_certificate(
        mut self,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Self {
        let certificate = certificate.as_ref().into();
        let key = key.as_ref().into();
        self.certificates.client = Some(crate::transport::ClientCertificate { certificate, key });
        self
    }

    /// Resolves names with `resolve`, for this project's own tests. Any release may change it.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn resolver(
        mut self,
        resolve: impl Fn(&str) -> io::Result<Vec<std::net::SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        let connector = Arc::new(crate::transport::connector::WithResolver(resolve));
        self.target = self.target.map(|target| target.with_connector(connector));
        self
    }

    /// Connects, so that a wrong address or password shows now.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server cannot be reached within 5 s, or
    /// the response timeout if that is longer, and [`Denied`](crate::ErrorKind::Denied) if it refuses
    /// the credentials. Both name the address and the cause.
    pub async fn connect(self) -> Result<Client> {
        let client = self.connect_lazy()?;
        let deadline = env::now() + CONNECT_TIMEOUT.max(client.engine.settings().response_timeout);
        client.engine.host(client.stores.connect(deadline).boxed()).await?;
        Ok(client)
    }

    /// Makes a client that connects when it is first used, so that a service can start while Redis
    /// is down. It needs no runtime.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or setting.
    pub fn connect_lazy(mut self) -> Result<Client> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let target = attach(self.target?, &self.settings, self.replicas)
            .with_address_map(self.address_map)
            .with_certificates(&self.certificates)?;
        self.settings.check()?;
        if !self.settings.is_outage_limit_set {
            self.settings.outage_limit =
                target.failover_time().unwrap_or(self.settings.outage_limit);
        }
        if let Some(Replicas { count, timeout }) = self.replicas {
            check_duration("the replicas' timeout", timeout, &SPANS)?;
            if count == 0 {
                return Err(Error::invalid(
                    "0 replicas would acknowledge nothing: leave the setting out",
                ));
            }
        }
        let target = target.with_provider(self.provider)?;
        let engine = start_engine(self.settings.clone(), &target)?;
        let stores = Stores::new(target, self.settings, self.replicas, engine.spawner());
        let kept = stores.clone();
        engine.finish_with(async move { drop(kept) });
        Ok(Client { stores, engine: engine.into(), rate_queues: Arc::default() })
    }

    /// [`connect`](Self::connect) for code that is not async.
    ///
    /// # Errors
    ///
    /// As for `connect`, and [`InvalidInput`](crate::ErrorKind::InvalidInput) in async code.
    pub fn connect_blocking(self) -> Result<Client> {
        engine::block_on("connect_blocking", self.connect())
    }
}

/// Leads a `memory://` URL to its server.
#[cfg_attr(not(feature = "testing"), expect(unused_variables))]
pub(crate) fn attach(target: Target, settings: &Settings, replicas: Option<Replicas>) -> Target {
    #[cfg(feature = "testing")]
    let target = crate::testing::memory::route::attach(target, settings, replicas);
    target
}

#[cfg_attr(not(feature = "testing"), expect(unused_variables))]
pub(crate) fn start_engine(settings: Settings, target: &Target) -> Result<Engine> {
    #[cfg(feature = "testing")]
    if let Some(runtime) = crate::testing::memory::route::paused_runtime(target) {
        return Engine::on_runtime(settings, &runtime);
    }
    Engine::on_thread(settings)
}
