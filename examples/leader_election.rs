//! Leader election: a follower takes over from a leader that is killed.
//!
//! It starts its own server, and two copies of itself: `cargo run --example leader_election`.

mod support;

use std::{env, error::Error, future::pending, process::Command, time::Duration};

use redbaton::{Client, Leaders};

use crate::support::{Process, Server};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ELECTION: &str = "scheduler";
/// About how long there is no leader after a crash.
const LEASE: Duration = Duration::from_secs(2);

/// What each instance of the service runs.
async fn stand(url: &str, name: &str) -> Result {
    let client = Client::builder(url).lease(LEASE).connect().await?;
    // A paused leader can outlast its term unawares, so stores should check the token.
    let lead = async |token| {
        println!("leading with {token:?}");
        pending::<()>().await;
    };
    // The value tells everyone who leads. It could be an address.
    client.election(ELECTION).run(name, lead).await?;
    Ok(())
}

async fn next_leader(leaders: &mut Leaders) -> Result<String> {
    loop {
        match leaders.next().await.ok_or("the client was closed")?? {
            Some(leader) => return Ok(leader.value().into()),
            None => println!("nobody leads"),
        }
    }
}

#[tokio::main]
async fn main() -> Result {
    if let [url, name] = &env::args().skip(1).collect::<Vec<_>>()[..] {
        return stand(url, name).await;
    }
    let (server, program) = (Server::start(), env::current_exe()?);
    let mut leaders = Client::connect(server.url()).await?.election(ELECTION).watch();
    let start = |name: &str| Process::spawn(Command::new(&program).arg(server.url()).arg(name));

    let mut first = start("node-1");
    first.expect_line("leading");
    let mut second = start("node-2");
    println!("{} leads; killing it", next_leader(&mut leaders).await?);
    first.kill();

    second.expect_line("leading");
    let successor = next_leader(&mut leaders).await?;
    println!("{successor} leads");
    assert_eq!(successor, "node-2");
    Ok(())
}
