//! One client holding very many locks.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use redbaton::{Client, Guard};
use redbaton_testkit::Server;

use crate::figure::Figure;
use crate::memory::resident;
use crate::tenfold::Cost;

const HOLDS: usize = 1_000_000;
/// Two default leases, so that every lock lives by its renewals.
const KEPT_FOR: Duration = Duration::from_secs(60);
const IN_FLIGHT: usize = 256;

pub async fn connect(server: &Server) -> Result<Client> {
    let client = Client::connect(server.url()).await?;
    client.mutex("first").lock().await?.unlock().await?;
    Ok(client)
}

pub async fn hold(client: &Client, holds: usize) -> redbaton::Result<Vec<Guard>> {
    let requests = stream::iter(0..holds).map(|i| client.mutex(format!("order:{i}")).lock());
    requests.buffer_unordered(IN_FLIGHT).try_collect().await
}

/// Returns how many of the locks had been lost, by the client's account or the server's.
pub async fn release(guards: Vec<Guard>) -> usize {
    let kept = async |guard: Guard| guard.is_held() && guard.unlock().await.is_ok();
    let outcomes = stream::iter(guards).map(kept).buffer_unordered(IN_FLIGHT);
    outcomes.fold(0, async |lost, kept| lost + usize::from(!kept)).await
}

pub async fn keep() -> Result<()> {
    let server = Server::start();
    let client = connect(&server).await?;
    let before = resident();
    let guards = hold(&client, HOLDS).await?;
    tokio::time::sleep(KEPT_FOR).await;
    let each = (resident() - before) / HOLDS as f64;
    let lost = release(guards).await;
    Figure::new("Locks lost of 1,000,000 held for two default leases", lost as f64, "")
        .at_most(0.0);
    Figure::new("Client memory for each", each, " B").at_most(600.0);
    Ok(())
}

/// The cost of taking `holds` locks and then releasing them.
pub async fn cost(holds: usize) -> Result<Cost> {
    let server = Server::start();
    let client = connect(&server).await?;
    let (before, started) = (resident(), Instant::now());
    let guards = hold(&client, holds).await?;
    let bytes = resident() - before;
    anyhow::ensure!(release(guards).await == 0, "locks were lost");
    Ok(Cost { seconds: started.elapsed().as_secs_f64(), bytes })
}
