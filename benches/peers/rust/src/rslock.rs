//! rslock, used as its README shows.

use std::time::Duration;

use anyhow::Result;
use rslock::{LockGuard, LockManager};

use crate::order::Order;
use crate::{Access, Library, Lock};

pub struct Resource {
    manager: LockManager,
    name: String,
}

impl Library for LockManager {
    type Lock = Resource;

    async fn connect(urls: &[&str]) -> Result<Self> {
        Ok(Self::new(urls.to_vec()))
    }

    fn lock(&self, _: &Order, name: String) -> Result<Resource> {
        Ok(Resource { manager: self.clone(), name })
    }
}

impl Lock for Resource {
    type Held = LockGuard;

    async fn acquire(&mut self, _: Access) -> Result<LockGuard> {
        Ok(self.manager.acquire(self.name.as_str(), Duration::from_secs(30)).await?)
    }

    async fn release(&mut self, guard: LockGuard) -> Result<()> {
        guard.release().await;
        Ok(())
    }
}
