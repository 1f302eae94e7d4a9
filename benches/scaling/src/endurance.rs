//! Memory over a long run of churn, and over a long outage.

use std::time::Duration;

use anyhow::{Result, ensure};
use redbaton::{Client, ErrorKind};
use redbaton_testkit::Server;

use crate::memory::stays_flat;

/// Every cycle uses a new name, on which a second request queues and is cancelled.
pub async fn churn() -> Result<()> {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;
    stays_flat("cycles on new names", 256, 1_000_000, move |number| {
        let name = format!("churn:{number}");
        let (mutex, fair) = (client.mutex(name.as_str()), client.fair_lock(name.as_str()));
        async move {
            let guard = mutex.lock().await?;
            let second = tokio::time::timeout(Duration::from_millis(1), fair.lock()).await;
            ensure!(second.is_err(), "a second request did not wait");
            Ok(guard.unlock().await?)
        }
    })
    .await
}

/// The server is frozen, which is the outage in which unanswered requests could pile up.
pub async fn outage() -> Result<()> {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;
    server.freeze();
    stays_flat("failed calls", 500, 1, move |number| {
        let lock = client.mutex(format!("outage:{number}"));
        async move {
            let outcome = lock.lock().timeout(Duration::from_millis(250)).await;
            let kind = outcome.err().map(|error| error.kind());
            ensure!(kind == Some(ErrorKind::Unavailable), "expected Unavailable, got {kind:?}");
            Ok(())
        }
    })
    .await
}
