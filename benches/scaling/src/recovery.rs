//! How soon very many holds are back on a server that has restarted empty.

use std::time::{Duration, Instant};

use anyhow::Result;
use redbaton::{Client, Guard};
use redbaton_testkit::Server;

use crate::figure::Figure;
use crate::holds::{connect, hold, release};

/// The pause after a restart.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// The pause after a failover.
const FAILOVER_PAUSE: f64 = 3.0;

pub async fn many_holds() -> Result<()> {
    let server = Server::start();
    let guards = hold(&connect(&server).await?, 100_000).await?;
    restart(&server, guards, "100,000 holds of one client").await;
    Ok(())
}

pub async fn many_clients() -> Result<()> {
    let server = Server::start();
    let mut guards = Vec::new();
    for number in 0..1000 {
        let client = Client::connect(server.url()).await?;
        guards.push(client.mutex(format!("order:{number}")).lock().await?);
    }
    restart(&server, guards, "the holds of 1,000 clients").await;
    Ok(())
}

async fn restart(server: &Server, guards: Vec<Guard>, what: &str) {
    server.restart_empty();
    let restarted = Instant::now();
    // One more key is the marker.
    while server.query::<usize>(&["DBSIZE"]) <= guards.len() && restarted.elapsed() < DEFAULT_LEASE
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let seconds = restarted.elapsed().as_secs_f64();
    Figure::new(format!("Time to put back {what}"), seconds, " s").at_most(FAILOVER_PAUSE);
    Figure::new(format!("Lost of {what}"), release(guards).await as f64, "").at_most(0.0);
}
