//! Very many tasks waiting at once.

use std::time::Instant;

use anyhow::Result;
use redbaton::Client;
use redbaton_testkit::{Server, eventually};
use tokio::task::JoinSet;

use crate::memory::resident;
use crate::tenfold::Cost;

/// The cost of queueing `waiters` tasks on one fair lock, and then serving them all.
pub async fn cost(waiters: usize) -> Result<Cost> {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;
    let lock = client.fair_lock("gate");
    let gate = lock.lock().await?;
    let (before, started) = (resident(), Instant::now());
    let mut tasks = JoinSet::new();
    for request in (0..waiters).map(|_| lock.lock()) {
        tasks.spawn(async { request.await?.unlock().await });
    }
    let queued = || server.query::<usize>(&["LLEN", "redbaton:{gate}:queue"]);
    eventually("all have queued", async || queued() == waiters).await;
    let bytes = resident() - before;
    gate.unlock().await?;
    while let Some(served) = tasks.join_next().await {
        served??;
    }
    Ok(Cost { seconds: started.elapsed().as_secs_f64(), bytes })
}
