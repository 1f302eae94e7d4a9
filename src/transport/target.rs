//! A deployment to connect to: its addresses, credentials and certificates.

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
};

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, io::tcp::TcpSettings};

use super::{address::Address, handshake::Role, slots, tls::Certificates, url};
use crate::{Error, Result};

/// Shown without secrets, and in one spelling: the text orders and de-duplicates servers.
#[derive(Clone)]
pub(crate) struct Target {
    pub(super) topology: Topology,
    pub(super) login: Login,
    pub(super) database: u32,
    pub(super) tls: Option<Certificates>,
    pub(super) history: Arc<History>,
}

#[derive(Clone)]
pub(super) enum Topology {
    Standalone(Address),
    Sentinel { sentinels: Vec<Address>, service: String, login: Login },
    Cluster { seeds: Vec<Address> },
}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

/// What any connection to the target has found out.
#[derive(Default)]
pub(super) struct History {
    pub was_master: AtomicBool,
    pub warned_of_eviction: AtomicBool,
    pub claims: parking_lot::Mutex<super::sentinel::Pooled>,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        url::parse(url)
    }

    /// Takes the address and credentials. The pool's size and timeouts do not apply.
    pub fn from_pool_config(config: &deadpool_redis::Config) -> Result<Self> {
        use deadpool_redis::ConnectionAddr::{Tcp, TcpTls, Unix};

        let info = match (&config.url, &config.connection) {
            (Some(url), None) => return Self::parse(url),
            (None, info) => info.clone().unwrap_or_default(),
            (Some(_), Some(_)) => {
                return Err(Error::invalid("the pool config sets both `url` and `connection`"));
            }
        };
        let (address, tls) = match info.addr {
            Tcp(host, port) => (Address::tcp(&host, port), false),
            TcpTls { insecure: true, .. } => return Err(Error::invalid(url::INSECURE)),
            TcpTls { host, port, .. } => (Address::tcp(&host, port), true),
            Unix(path) => (Address::Unix(path), false),
        };
        let database = u32::try_from(info.redis.db)
            .map_err(|_| Error::invalid(format!("there is no database {}", info.redis.db)))?;
        let login = Login { user: info.redis.username, password: info.redis.password };
        Self::new(Topology::Standalone(address), login, database, tls.then(Certificates::default))
    }

    pub(super) fn new(
        topology: Topology,
        login: Login,
        database: u32,
        tls: Option<Certificates>,
    ) -> Result<Self> {
        tls.as_ref().map(Certificates::validate).transpose()?;
        Ok(Self { topology, login, database, tls, history: Arc::default() })
    }

    pub fn with_certificates(self, certificates: &Certificates) -> Result<Self> {
        if certificates.roots.is_none() && certificates.client.is_none() {
            return Ok(self);
        }
        if self.tls.is_none() {
            return Err(Error::invalid(format!(
                "certificates were given, but {self} does not use TLS: start the URL with rediss"
            )));
        }
        certificates.validate()?;
        Ok(Self { tls: Some(certificates.clone()), ..self })
    }

    /// The key's hash slot, on Cluster.
    pub fn slot(&self, key: &[u8]) -> Option<u16> {
        matches!(self.topology, Topology::Cluster { .. }).then(|| slots::slot_of(key))
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "rediss" } else { "redis" }
    }

    /// How to reach and log in to one of the deployment's servers.
    pub(super) fn client(&self, address: &Address, role: Role) -> Result<redis::Client> {
        let (login, database) = match (&self.topology, role) {
            (Topology::Sentinel { login, .. }, Role::Sentinel) => (login, 0),
            _ => (&self.login, self.database),
        };
        let mut settings =
            RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(user) = &login.user {
            // A user without a password must still log in, or it would act as `default`.
            settings = settings.set_username(user).set_password("");
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let socket = match address.clone() {
            Address::Tcp { host, port } if self.tls.is_some() => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
            Address::Tcp { host, port } => ConnectionAddr::Tcp(host, port),
            Address::Unix(path) => ConnectionAddr::Unix(path),
        };
        let client = socket.into_connection_info().and_then(|info| {
            let tcp = TcpSettings::default().set_nodelay(true);
            let info = info.set_redis_settings(settings).set_tcp_settings(tcp);
            match &self.tls {
                Some(certificates) => certificates.client(info),
                None => redis::Client::open(info),
            }
        });
        client.map_err(|cause| Error::invalid(format!("cannot use {address}: {cause}")))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |all: &[Address]| all.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        let (scheme, database) = (self.scheme(), self.database);
        match &self.topology {
            Topology::Standalone(path @ Address::Unix(_)) => {
                write!(f, "unix://{path}?db={database}")
            }
            Topology::Standalone(address) => write!(f, "{scheme}://{address}/{database}"),
            Topology::Sentinel { sentinels, service, .. } => {
                write!(f, "{scheme}+sentinel://{}/{service}/{database}", list(sentinels))
            }
            Topology::Cluster { seeds } => write!(f, "{scheme}+cluster://{}", list(seeds)),
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
