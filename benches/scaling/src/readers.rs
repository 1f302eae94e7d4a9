//! The server's work for one more reader, with few readers inside and with many.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use harness::{Spread, count, time};
use redbaton::Client;
use redbaton_testkit::Server;

use crate::ROUNDS;
use crate::figure::Figure;

const CYCLES: u32 = 1_000;

/// The server's work for each cycle.
struct Work {
    cpu_seconds: f64,
    commands: f64,
}

pub async fn server_work() -> Result<()> {
    let server = Server::start();
    let client = Client::connect(server.url()).await?;
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        few.push(beside(&server, &client, 10, round).await?);
        many.push(beside(&server, &client, 1_000, round).await?);
    }
    let report = |name: &str, figure: fn(&Work) -> f64, show| {
        let [a, b] = [&many, &few].map(|work| Spread::of(work.iter().map(figure)).median);
        let what = format!("{name} for a read beside 1,000 readers and 10");
        Figure::ratio(&what, a, b, show).at_most(1.25);
    };
    report("Redis CPU", |work| work.cpu_seconds, time);
    report("Commands", |work| work.commands, count);
    Ok(())
}

async fn beside(server: &Server, client: &Client, readers: usize, round: usize) -> Result<Work> {
    let lock = client.read_write_lock(format!("document:{readers}:{round}"));
    let inside = try_join_all((0..readers).map(|_| lock.read())).await?;
    let before = totals(server)?;
    for _ in 0..CYCLES {
        lock.read().await?.unlock().await?;
    }
    let after = totals(server)?;
    try_join_all(inside.into_iter().map(|guard| guard.unlock())).await?;
    Ok(Work {
        cpu_seconds: (after.cpu_seconds - before.cpu_seconds) / f64::from(CYCLES),
        commands: (after.commands - before.commands) / f64::from(CYCLES),
    })
}

fn totals(server: &Server) -> Result<Work> {
    let field = |name| -> Result<f64> { Ok(server.info(name).context("not in INFO")?.parse()?) };
    let cpu_seconds = field("used_cpu_sys")? + field("used_cpu_user")?;
    Ok(Work { cpu_seconds, commands: field("total_commands_processed")? })
}
