//! The scheduled job: one statement for each period, written late rather than never.

use std::time::{Duration, UNIX_EPOCH};

use redbaton::{Client, Outcome};
use tokio::time::sleep;

use crate::{Result, database};

const RETRY: Duration = Duration::from_millis(200);
const DAY: Duration = Duration::from_secs(24 * 3600);

const LAST: &str = "SELECT max(period) FROM statements";
/// A job runs again if its replica dies before it can report, so a second run changes nothing.
const WRITE: &str = "INSERT INTO statements SELECT $1, coalesce(sum(balance), 0) FROM accounts
                     ON CONFLICT (period) DO UPDATE SET runs = statements.runs + 1";

/// Runs on every replica, until the drain.
pub async fn schedule(client: &Client, length: Duration) -> Result {
    let length = i64::try_from(length.as_millis())?.max(1);
    let now = || UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    let last: Option<i64> = database::connect().await?.query_one(LAST, &[]).await?.get(0);
    let mut period = last.map_or(now() / length, |last| last + 1);
    let mut pause = Duration::ZERO;
    loop {
        let until_due = Duration::from_millis((period * length - now()).try_into().unwrap_or(0));
        tokio::select! {
            biased;
            () = client.draining() => return Ok(()),
            () = sleep(until_due.max(pause)) => pause = RETRY,
        }
        // With a key for each period, those that passed in an outage are made up afterwards.
        let job = client.once("statement").key(period.to_string()).remember(DAY);
        match job.run(write(period)).await {
            Ok(Outcome::Ran(()) | Outcome::Done) => {
                period += 1;
                pause = Duration::ZERO;
            }
            Ok(Outcome::Failed(error)) => println!("statement {period} failed: {error}"),
            Err(error) => println!("statement {period} failed: {error}"),
            Ok(_running) => {}
        }
    }
}

async fn write(period: i64) -> Result {
    database::connect().await?.execute(WRITE, &[&period]).await?;
    Ok(())
}
