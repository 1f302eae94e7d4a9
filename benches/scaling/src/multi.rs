//! The time to take the free members of a large MultiLock.

use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use harness::{Spread, time};
use redbaton::{Client, Guard};
use redbaton_testkit::Server;

use crate::ROUNDS;
use crate::figure::Figure;
use crate::tenfold::ABOUT_TENFOLD;

pub async fn sizes() -> Result<()> {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;
    let (mut serial, mut small, mut large) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        // Spawned, because the main thread pays a thread switch for every reply.
        serial.push(tokio::spawn(one_by_one(client.clone(), 1_000)).await??);
        small.push(tokio::spawn(together(client.clone(), 1_000)).await??);
        large.push(tokio::spawn(together(client.clone(), 10_000)).await??);
    }
    let [serial, small, large] = [serial, small, large].map(|times| Spread::of(times).median);
    Figure::ratio("1,000 locks one by one and as a MultiLock", serial, small, time).at_least(10.0);
    Figure::ratio("MultiLock of 10,000 and of 1,000", large, small, time).at_most(ABOUT_TENFOLD);
    Ok(())
}

fn names(members: usize) -> Vec<String> {
    (0..members).map(|member| format!("member:{member}")).collect()
}

async fn one_by_one(client: Client, members: usize) -> Result<f64> {
    let (names, mut guards) = (names(members), Vec::new());
    let started = Instant::now();
    for name in names {
        guards.push(client.mutex(name).lock().await?);
    }
    let took = started.elapsed();
    try_join_all(guards.into_iter().map(Guard::unlock)).await?;
    Ok(took.as_secs_f64())
}

async fn together(client: Client, members: usize) -> Result<f64> {
    let names = names(members);
    let started = Instant::now();
    let guard = client.multi_lock(names).lock().await?;
    let took = started.elapsed();
    guard.unlock().await?;
    Ok(took.as_secs_f64())
}
