//! Three workers share one limit on calls to another service.
//!
//! It starts its own server: `cargo run --example rate_limit`.

mod support;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use redbaton::{Client, Result};

use crate::support::Server;

async fn work(worker: u32, url: String, start: Instant) -> Result<()> {
    let client = Client::connect(url).await?;
    let limiter = client.rate_limiter("geocoder", 5, Duration::from_millis(500));
    for _ in 0..4 {
        limiter.acquire().await?;
        println!("{:>5} ms: worker {worker} calls", start.elapsed().as_millis());
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (server, start) = (Server::start(), Instant::now());
    try_join_all((1..=3).map(|worker| work(worker, server.url(), start))).await?;
    // Five calls went at once, five more half a second later, and the last two after a second.
    assert!(start.elapsed() >= Duration::from_secs(1));
    Ok(())
}
