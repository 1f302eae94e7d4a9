//! RedLock with two of five masters frozen.

use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{Spread, time};
use redbaton::{Quorum, RedLock};
use redbaton_testkit::Server;

use crate::ROUNDS;
use crate::figure::Figure;
use crate::memory::stays_flat;

async fn five_masters() -> Result<([Server; 5], Quorum)> {
    let servers = [(); 5].map(|()| Server::start());
    let quorum = Quorum::connect(servers.iter().map(Server::url)).await?;
    Ok((servers, quorum))
}

pub async fn latency() -> Result<()> {
    let (_servers, healthy) = five_masters().await?;
    let (servers, hurt) = five_masters().await?;
    servers[..2].iter().for_each(Server::freeze);
    let (mut with_all, mut with_three) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        with_all.push(tokio::spawn(median_acquire(healthy.red_lock("latency"))).await??);
        with_three.push(tokio::spawn(median_acquire(hurt.red_lock("latency"))).await??);
    }
    let (frozen, healthy) = (Spread::of(with_three).median, Spread::of(with_all).median);
    Figure::ratio("Median acquire, two of five frozen and none", frozen, healthy, time)
        .at_most(1.5);
    Ok(())
}

async fn median_acquire(lock: RedLock) -> Result<f64> {
    let (started, mut waits) = (Instant::now(), Vec::new());
    while started.elapsed() < Duration::from_millis(300) {
        let asked = Instant::now();
        let guard = lock.lock().await?;
        waits.push(asked.elapsed().as_secs_f64());
        guard.unlock().await?;
    }
    Ok(Spread::of(waits).median)
}

pub async fn memory() -> Result<()> {
    let (servers, quorum) = five_masters().await?;
    servers[..2].iter().for_each(Server::freeze);
    stays_flat("cycles with two of five frozen", 4, 1, move |number| {
        let lock = quorum.red_lock(format!("frozen:{number}"));
        async move { Ok(lock.lock().await?.unlock().await?) }
    })
    .await
}
