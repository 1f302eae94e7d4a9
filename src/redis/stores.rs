//! The stores of one client, by name.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    admin::{RedisCatalog, diagnose},
    election::RedisElection,
    foreign::{Foreign, Simple},
    keys::Keys,
    latch::RedisLatch,
    native::Native,
    once::RedisOnce,
    rate::{RedisRate, Slots},
    server::Server,
    watch::Watches,
};
use crate::{
    env::Spawner,
    store::{Catalog, ElectionStore, LatchStore, LockStore, OnceStore, RateStore, SemaphoreStore},
    transport::{Replicas, Target},
    values::{
        error::Result,
        finding::Finding,
        options::{Settings, SimpleOptions},
    },
};

pub(crate) struct Stores {
    pub server: Arc<Server>,
    native: Arc<Native>,
    simple: Arc<Watches>,
    slots: Arc<Mutex<Slots>>,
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
            slots: Arc::default(),
            #[cfg(feature = "redisson")]
            redisson: super::foreign::Channels::new(&server),
            server,
        })
    }

    pub fn lock(&self, name: &str) -> Arc<dyn LockStore> {
        self.native.lock(name, None)
    }

    pub fn semaphore(&self, name: &str, permits: u32) -> Arc<dyn SemaphoreStore> {
        self.native.lock(name, Some(permits))
    }

    pub fn latch(&self, name: &str) -> Arc<dyn LatchStore> {
        Arc::new(RedisLatch::new(&self.server, name))
    }

    pub fn election(&self, name: &str) -> Arc<dyn ElectionStore> {
        Arc::new(RedisElection::new(&self.server, name))
    }

    pub fn once(&self, name: &str) -> Arc<dyn OnceStore> {
        Arc::new(RedisOnce::new(&self.server, name))
    }

    pub fn rate_limiter(&self, name: &str) -> Arc<dyn RateStore> {
        Arc::new(RedisRate::new(&self.server, &self.slots, name))
    }

    pub fn simple_lock(&self, key: &str, options: SimpleOptions) -> Arc<dyn LockStore> {
        Arc::new(Foreign::new(&self.server, key, Simple { options, watches: self.simple.clone() }))
    }

    #[cfg(feature = "redisson")]
    pub fn redisson_lock(&self, key: &str) -> Arc<dyn LockStore> {
        Arc::new(Foreign::new(&self.server, key, self.redisson.format(key)))
    }

    pub fn tagged_key(&self, name: &str, suffix: &str) -> String {
        Keys::tagged(name, suffix)
    }

    pub fn catalog(&self) -> Arc<dyn Catalog> {
        Arc::new(RedisCatalog(self.native.clone()))
    }

    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose(&self.native).await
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
