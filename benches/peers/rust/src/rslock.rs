//! rslock, used as its README shows.

use std::time::Duration;

use anyhow::Result;
use rslock::{LockError, LockGuard, LockManager};

use crate::order::Order;
use crate::{Access, Library, Lock};

pub struct Resource {
    manager: LockManager,
    name: String,
    lease: Duration,
}

impl Library for LockManager {
    type Lock = Resource;

    async fn connect(_: &Order, urls: &[&str]) -> Result<Self> {
        Ok(Self::new(urls.to_vec()))
    }

    fn lock(&self, order: &Order, name: String) -> Result<Resource> {
        let lease = order.lease().unwrap_or(Duration::from_secs(30));
        Ok(Resource { manager: self.clone(), name, lease })
    }
}

impl Lock for Resource {
    type Held = LockGuard;

    async fn acquire(&mut self, _: Access) -> Result<LockGuard> {
        Ok(self.manager.acquire(self.name.as_str(), self.lease).await?)
    }

    async fn release(&mut self, guard: LockGuard) -> Result<()> {
        guard.release().await;
        Ok(())
    }

    async fn renew(&mut self, guard: &mut LockGuard, interval: Duration) -> Result<bool> {
        tokio::time::sleep(interval).await;
        let Err(error) = self.manager.extend(&guard.lock, self.lease).await else {
            return Ok(true);
        };
        // That error does not tell a lock that is gone from a server that is.
        match self.manager.is_freed(&guard.lock).await {
            Err(LockError::RedisKeyMismatch | LockError::RedisKeyNotFound) => Ok(false),
            _ => Err(error.into()),
        }
    }
}
