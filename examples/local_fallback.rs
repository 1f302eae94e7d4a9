//! Carries on under a process-local lock while Redis is down.
//!
//! During an outage this gives up exclusion between processes: each may run the job, even beside one
//! that still holds the real lock, and there is no fencing token. Use it for work that is wasteful to
//! do twice, such as refreshing a cache, and never for work that is harmful to do twice.
//!
//! Run it with `REDIS_URL` set, and stop and start the server meanwhile.

use std::{env, time::Duration};

use redbaton::{Client, ErrorKind, Guard, Mutex, Result};
use tokio::{sync, time::sleep};

struct FallbackLock {
    local: sync::Mutex<()>,
    shared: Mutex,
}

struct FallbackGuard<'a> {
    /// `None` while Redis is down.
    shared: Option<Guard>,
    _local: sync::MutexGuard<'a, ()>,
}

impl FallbackLock {
    async fn try_lock(&self) -> Result<Option<FallbackGuard<'_>>> {
        // Always taken, so that this process's tasks exclude each other as an outage starts or ends.
        let Ok(local) = self.local.try_lock() else { return Ok(None) };
        let shared = match self.shared.try_lock().await {
            Ok(Some(guard)) => Some(guard),
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                eprintln!("falling back: {error}");
                None
            }
            // A wrong password or a bad name is a mistake to report, not an outage to ride out.
            Err(error) => return Err(error),
        };
        Ok(Some(FallbackGuard { shared, _local: local }))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1".into());
    // Unlike `connect`, this succeeds while the server is down.
    let client = Client::connect_lazy(&url)?;
    let lock = FallbackLock { local: sync::Mutex::new(()), shared: client.mutex("cache:refresh") };

    for _ in 0..5 {
        match lock.try_lock().await? {
            Some(guard) if guard.shared.is_some() => println!("refreshing, alone in the fleet"),
            Some(_guard) => println!("refreshing, alone in this process only"),
            None => println!("someone else is refreshing"),
        }
        sleep(Duration::from_millis(500)).await;
    }
    client.close().await
}
