//! Taking turns at an import with a Python service, which has `redis.lock("locks:import")`.
//!
//! It starts its own server: `cargo run --example shared_import`.

use std::time::{Duration, Instant};

use redbaton::{Client, Result};
use redbaton_testkit::Server;

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let lock = Client::connect(server.url()).await?.simple_lock("locks:import");

    // This is the command that redis-py sends. That service then crashes.
    server.run(&["SET", "locks:import", "python-worker", "NX", "PX", "1000"]);
    println!("the other service holds the key for another second");

    let start = Instant::now();
    let guard = lock.lock().timeout(Duration::from_secs(5)).label("import").await?;
    let value: String = server.query(&["GET", "locks:import"]);
    println!("importing after {:.1?}; the key now says {value:?}", start.elapsed());
    assert_ne!(value, "python-worker");
    guard.unlock().await
}
