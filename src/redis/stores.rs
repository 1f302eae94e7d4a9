//! The stores of one client, by name.

use std::sync::Arc;

use super::{
    foreign::{Foreign, Simple},
    native::Native,
    server::Server,
    watch::Watches,
};
use crate::{
    env::{Instant, Spawner},
    store::LockStore,
    transport::{Replicas, Target},
    values::{Result, Settings, SimpleOptions},
};

pub(crate) struct Stores {
    pub server: Arc<Server>,
    pub native: Arc<Native>,
    simple: Arc<Watches>,
    #[cfg(feature = "redisson")]
    redisson: Arc<super::foreign::Channels>,
}

impl Stores {
    pub fn new(
        target: Target,
        settings: Settings,
        replicas: Option<Replicas>,
        background: &Spawner,
    ) -> Arc<Self> {
        let server = Server::new(target, settings, replicas, background, Native::decline);
        Arc::new(Self {
            native: Native::new(&server),
            simple: Arc::default(),
            #[cfg(feature = "redisson")]
            redisson: super::foreign::Channels::new(&server),
            server,
        })
    }

    pub fn simple_lock(&self, key: &str, options: SimpleOptions) -> Arc<dyn LockStore> {
        Arc::new(Foreign::new(&self.server, key, Simple { options, watches: self.simple.clone() }))
    }

    #[cfg(feature = "redisson")]
    pub fn redisson_lock(&self, key: &str) -> Arc<dyn LockStore> {
        Arc::new(Foreign::new(&self.server, key, self.redisson.format(key)))
    }

    /// Connects now, so that a wrong address or password shows at once.
    pub async fn connect(&self, deadline: Instant) -> Result<()> {
        self.server.batcher()?.transport.connect(deadline).await?;
        self.server.inbox.open();
        if !self.server.target.is_cluster() {
            // If it fails, the first lock tries again and says why. Reading a status works without it.
            let _ = self.server.prepare_renewal("").await;
        }
        Ok(())
    }

    /// Drops every connection. Later calls give `Closed`.
    pub fn close(&self) {
        self.server.close();
        #[cfg(feature = "redisson")]
        self.redisson.close();
    }
}
