//! Leaves a record of each format with the old version, and prints commands that store them again.
//!
//! `scripts/capture-records` runs it, and `src/captured.rs` opens the result.

use std::time::Duration;

use redbaton_old::{Client, Lock, Owner, Quorum};
use redbaton_testkit::{Server, eventually};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::main]
async fn main() -> redbaton_old::Result<()> {
    let server = Server::start();
    let builder = Client::builder(server.url()).lease(HOUR).waiter_timeout(HOUR).retention(HOUR);
    let client = builder.connect().await?;
    let quorum = Quorum::builder().max_lease(HOUR).build([client.clone()])?;

    let mut guards = Vec::new();
    let mut owner = Owner::new();
    let re_entered: [Lock; 4] = [
        client.reentrant_lock("100% {café}").into(),
        quorum.red_lock("red").into(),
        client.redisson_lock("redisson").into(),
        client.simple_lock("simple").value("own value").into(),
    ];
    for lock in re_entered {
        guards.push(lock.lock().owner(&mut owner).label("nightly run").await?);
        guards.push(lock.lock().owner(&mut owner).await?);
    }
    guards.push(client.mutex("lone").lock().await?);
    client.mutex("kept").lock().min_hold(HOUR).await?.unlock().await?;

    let (shared, permits) = (client.read_write_lock("shared"), client.semaphore("permits", 5));
    let tickets = [
        client.fair_lock("exclusive").lock().await?.detach(HOUR).await?,
        shared.read().await?.detach(HOUR).await?,
        permits.acquire_many(3).await?.detach(HOUR).await?,
    ];
    for ticket in tickets {
        server.run(&["RPUSH", "tickets", &ticket.to_string()]);
    }
    tokio::spawn(shared.write().label("writer"));

    let latch = client.count_down_latch("latch");
    latch.try_set_count(3).await?;
    latch.count_down().await?;
    tokio::spawn(latch.wait());
    let condition = client.mutex("guarded").condition("changed");
    condition.notify_all().await?;
    tokio::spawn(condition.wait(client.mutex("guarded").lock().await?));

    let waits = async || dump(&server).matches("\twatch:").count() == 2;
    eventually("the latch and the condition are watched", waits).await;
    eventually("the writer waits", async || dump(&server).contains(":queue\t")).await;
    let (seconds, _): (u64, u64) = server.query(&["TIME"]);
    println!("{seconds}\n{}", dump(&server));
    Ok(())
}

/// One command on each line, with tabs between its words.
fn dump(server: &Server) -> String {
    server.query(&["EVAL", include_str!("dump.lua"), "0"])
}
