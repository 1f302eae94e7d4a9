//! A deployment to connect to: its addresses, credentials and certificates.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    address::Address,
    connection::{AddressMap, Certificates, ConnectOptions, Provider, Rotation, Tls},
    connector::Connector,
    hash_slot::slot_of,
};
use crate::{Error, Result};

/// Shown without secrets, and in one spelling: the text orders and de-duplicates servers.
#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub(crate) struct Target {
    pub(super) deployment: Deployment,
    pub(super) options: ConnectOptions,
}

#[derive(Clone)]
pub(super) enum Deployment {
    Standalone(Address),
    Sentinel { sentinels: Vec<Address>, service: String },
    Cluster { seeds: Vec<Address> },
}

impl Target {
    pub fn with_certificates(mut self, certificates: &Certificates) -> Result<Self> {
        let Certificates { roots, client, server_name } = certificates;
        if self.options.tls.is_some() {
            let seeds = match &self.deployment {
                Deployment::Standalone(_) => &[][..],
                Deployment::Sentinel { sentinels: seeds, .. } | Deployment::Cluster { seeds } => {
                    seeds
                }
            };
            let hosts: Vec<_> = seeds.iter().filter_map(Address::host).collect();
            self.options.tls = Some(Tls::new(certificates, &hosts)?);
        } else if self.memory_name().is_none()
            && (roots.is_some() || client.is_some() || server_name.is_some())
        {
            return Err(Error::invalid(format!(
                "TLS settings were given, but {self} does not use TLS: start the URL with rediss"
            )));
        }
        Ok(self)
    }

    /// A short timeout is for callers in a hurry, so only a long one applies to the transport itself.
    pub fn with_response_timeout(mut self, timeout: Duration) -> Self {
        self.options.patience = self.options.patience.max(timeout);
        self
    }

    pub fn with_address_map(mut self, map: AddressMap) -> Self {
        self.options.address_map = map;
        self
    }

    /// An in-process server has no users, so tests need not reach an identity service.
    pub fn with_provider(mut self, provider: Option<Provider>) -> Result<Self> {
        if let Some(provider) = provider.filter(|_| self.memory_name().is_none()) {
            let user = self.options.login.user.clone();
            self.options.rotation = Some(Rotation::start(provider, user)?);
        }
        Ok(self)
    }

    /// Sends every lookup and connection through `connector`, whatever the topology.
    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
    pub fn with_connector(mut self, connector: Arc<dyn Connector>) -> Self {
        self.options.connector = connector;
        self
    }

    /// Its connector, if that is a `T`.
    #[cfg(feature = "testing")]
    pub fn connector<T: Connector>(&self) -> Option<&T> {
        (&*self.options.connector as &dyn std::any::Any).downcast_ref()
    }

    /// The name in a `memory://` URL. Such a target needs that server's connector.
    pub fn memory_name(&self) -> Option<&str> {
        match &self.deployment {
            Deployment::Standalone(Address::Memory(name)) => Some(name),
            _ => None,
        }
    }

    /// Longer than a failover takes with the servers' stock settings, where there are failovers.
    pub fn failover_time(&self) -> Option<Duration> {
        match self.deployment {
            Deployment::Standalone(_) => None,
            Deployment::Sentinel { .. } => Some(Duration::from_secs(45)),
            Deployment::Cluster { .. } => Some(Duration::from_secs(30)),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.deployment, Deployment::Cluster { .. })
    }

    /// The key's hash slot, on Cluster.
    pub fn slot(&self, key: &[u8]) -> Option<u16> {
        self.is_cluster().then(|| slot_of(key))
    }
}

/// Clients of every release sort a multi-lock's members by this text, so it must never change.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |all: &[Address]| all.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        let scheme = self.options.scheme();
        let database = self.options.database;
        match &self.deployment {
            Deployment::Standalone(path @ Address::Unix(_)) => {
                write!(f, "unix://{path}?db={database}")
            }
            Deployment::Standalone(memory @ Address::Memory(_)) => write!(f, "{memory}"),
            Deployment::Standalone(address) => write!(f, "{scheme}://{address}/{database}"),
            Deployment::Sentinel { sentinels, service, .. } => {
                write!(f, "{scheme}+sentinel://{}/{service}/{database}", list(sentinels))
            }
            Deployment::Cluster { seeds } if database == 0 => {
                write!(f, "{scheme}+cluster://{}", list(seeds))
            }
            Deployment::Cluster { seeds } => {
                write!(f, "{scheme}+cluster://{}/{database}", list(seeds))
            }
        }
    }
}
