//! A daily job that three hosts start at different times. The first fails, the second succeeds, and
//! the third has nothing to do. Each names the run by its own date, so a fourth that is a day late
//! still sends that day's digest.
//!
//! It starts its own server: `cargo run --example scheduled_job`.

mod support;

use std::time::Duration;

use redbaton::{Client, Outcome, Result};

use crate::support::Server;

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

async fn send_digest(host: u32) -> Result<(), &'static str> {
    if host == 1 { Err("the mail server is down") } else { Ok(()) }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (server, mut outcomes) = (Server::start(), Vec::new());
    for (host, date) in (1..).zip(["2027-03-28", "2027-03-28", "2027-03-28", "2027-03-27"]) {
        let client = Client::connect(server.url()).await?;
        let digest = client.once("digest").key(date).remember(WEEK);
        let outcome = digest.run(send_digest(host)).await?;
        println!("host {host}, for {date}: {outcome:?}");
        outcomes.push(outcome);
    }
    assert!(matches!(outcomes[0], Outcome::Failed(_)));
    assert_eq!(outcomes[1..], [Outcome::Ran(()), Outcome::Done, Outcome::Ran(())]);
    Ok(())
}
