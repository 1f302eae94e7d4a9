//! The servers that the command line names.

use std::time::Duration;

use redbaton::{Client, ClientBuilder, Config, Quorum};

use crate::{
    args::Connection,
    failure::{Exit, Failure},
};

const DEFAULT_PREFIX: &str = "redbaton";
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

pub struct Deployment {
    /// One client, or one for each of a RedLock's masters.
    nodes: Vec<Client>,
    pub quorum: Option<Quorum>,
    builders: Vec<ClientBuilder>,
    /// As it was given.
    prefix: Option<String>,
    pub lease: Duration,
}

impl Deployment {
    /// It connects on first use.
    pub fn new(options: Connection) -> Result<Self, Failure> {
        let mut config = Config::from_env()?;
        config.password_file = options.password_file.or(config.password_file);
        config.prefix = options.prefix.or(config.prefix);
        config.replicas = options.replicas.or(config.replicas);
        config.cacert = options.cacert.or(config.cacert);
        config.sni = options.sni.or(config.sni);
        config.cert = options.cert.or(config.cert);
        config.key = options.key.or(config.key);
        if !options.map_address.is_empty() {
            config.map_address = options.map_address;
        }
        let lists =
            if options.url.is_empty() { Vec::from_iter(config.url.take()) } else { options.url };
        let mut urls = Vec::new();
        for list in lists {
            config.url = Some(list);
            urls.extend(config.urls().into_iter().map(str::to_owned));
        }
        // The files are read once for all, as one may be a pipe.
        let first = ClientBuilder::from_config(&config);
        let builders = urls.into_iter().map(|url| first.clone().url(url));
        Self::open(builders.collect(), config.prefix, config.lease.unwrap_or(DEFAULT_LEASE))
    }

    fn open(
        builders: Vec<ClientBuilder>,
        prefix: Option<String>,
        lease: Duration,
    ) -> Result<Self, Failure> {
        // A quorum has its own rules for restarts, so its nodes need no marker.
        let node = |builder: &ClientBuilder| match builders.len() {
            1 => builder.clone().connect_lazy(),
            _ => builder.clone().failover_protection(false).connect_lazy(),
        };
        let nodes: Vec<_> = builders.iter().map(node).collect::<Result<_, _>>()?;
        let quorum = match nodes.len() {
            0 => return Err(Failure::new(Exit::USAGE, "name a server with --url or REDBATON_URL")),
            1 => None,
            _ => Some(Quorum::new(nodes.clone())?),
        };
        Ok(Self { nodes, quorum, builders, prefix, lease })
    }

    /// The same servers under another prefix.
    pub fn under(&self, prefix: &str) -> Result<Self, Failure> {
        let builders = self.builders.iter().map(|builder| builder.clone().prefix(prefix));
        Self::open(builders.collect(), Some(prefix.into()), self.lease)
    }

    pub fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or(DEFAULT_PREFIX).trim_end_matches(':')
    }

    pub fn has_chosen_prefix(&self) -> bool {
        self.prefix.is_some()
    }

    /// The only client, unless there is a quorum.
    pub fn client(&self) -> &Client {
        &self.nodes[0]
    }

    pub fn nodes(&self) -> &[Client] {
        &self.nodes
    }

    /// Their URLs, without passwords.
    pub fn servers(&self) -> String {
        self.nodes.iter().map(Client::address).collect::<Vec<_>>().join(", ")
    }

    /// Leaves any queue. What cannot be undone expires.
    pub async fn close(&self) {
        let _ = match &self.quorum {
            Some(quorum) => quorum.close().await,
            None => self.client().close().await,
        };
    }
}
