//! How to reach a deployment's servers and log in to them.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use super::{address_map::AddressMap, login::Login, rotation::Rotation, tls::Tls};
use crate::transport::connector::{Connector, Network};

#[derive(Clone)]
pub(in crate::transport) struct ConnectOptions {
    pub connector: Arc<dyn Connector>,
    pub tls: Option<Tls>,
    pub login: Login,
    /// Takes the place of `login`.
    pub rotation: Option<Arc<Rotation>>,
    pub sentinel_login: Login,
    pub database: u32,
    pub address_map: AddressMap,
    /// How long a server has to answer the transport's own questions, which no caller times.
    pub patience: Duration,
    /// Set by each new connection to a server that holds locks, and cleared by each failure.
    pub has_connected: Arc<AtomicBool>,
}

/// What a server is expected to be.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transport) enum ServerRole {
    Standalone,
    Sentinel,
    /// The server that the sentinels named.
    Master,
    ClusterNode,
}

impl ConnectOptions {
    pub fn new(login: Login, database: u32, tls: bool) -> crate::Result<Self> {
        Ok(Self {
            connector: Arc::new(Network),
            tls: tls.then(|| Tls::new(&Default::default(), &[])).transpose()?,
            login,
            rotation: None,
            sentinel_login: Login::default(),
            database,
            address_map: AddressMap::default(),
            patience: Duration::from_secs(2),
            has_connected: Arc::default(),
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "rediss" } else { "redis" }
    }
}
