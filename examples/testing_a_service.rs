//! Tests a service against contention, a lost lock, an outage and a failover, without Redis.
//!
//! `cargo test --features testing --example testing_a_service`

use std::{sync::Mutex, time::Duration};

use redbaton::{Client, Result, Token};

const STEP: Duration = Duration::from_secs(5);

/// Stands for a database that checks fencing tokens.
#[derive(Default)]
struct Ledger(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    fence: Option<Token>,
    writers: Vec<&'static str>,
    refused: usize,
}

impl Ledger {
    fn append(&self, token: Option<Token>, writer: &'static str) {
        let mut rows = self.0.lock().unwrap();
        if token < rows.fence {
            rows.refused += 1;
        } else {
            rows.fence = token;
            rows.writers.push(writer);
        }
    }

    fn writers(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().writers.clone()
    }
}

/// The code under test. It writes a row every five seconds, for as long as it has the lock.
async fn bill(client: &Client, ledger: &Ledger, worker: &'static str, rows: usize) -> Result<()> {
    let guard = client.mutex("billing").lock().await?;
    let work = async {
        for _ in 0..rows {
            ledger.append(guard.token(), worker);
            tokio::time::sleep(STEP).await;
        }
    };
    guard.run(work).await?;
    guard.unlock().await
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    let ledger = Ledger::default();
    bill(&Client::in_memory(), &ledger, "a", 720).await?;
    println!("an hour of billing wrote {} rows", ledger.writers().len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use redbaton::{ErrorKind, testing::Server};
    use tokio::{join, time::sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn two_workers_take_turns() {
        let (server, ledger) = (Server::new(), Ledger::default());
        let (a, b) = (server.client(), server.client());

        let (first, second) = join!(bill(&a, &ledger, "a", 2), bill(&b, &ledger, "b", 2));

        assert!(first.is_ok() && second.is_ok());
        assert!(matches!(ledger.writers()[..], ["a", "a", "b", "b"] | ["b", "b", "a", "a"]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_is_cut_off_stops_before_the_next_one_starts() {
        let (server, ledger) = (Server::new(), Ledger::default());
        let (a, b) = (server.client(), server.client());

        let (first, second) = join!(bill(&a, &ledger, "a", 100), async {
            sleep(STEP).await;
            server.disconnect(&a);
            bill(&b, &ledger, "b", 2).await
        });

        assert_eq!(first.unwrap_err().kind(), ErrorKind::Lost);
        assert!(second.is_ok());
        assert_eq!(ledger.0.lock().unwrap().refused, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_outage_only_delays_the_work() {
        let (server, ledger) = (Server::new(), Ledger::default());
        let client = server.client();
        server.disconnect(&client);

        let (billed, _) = join!(bill(&client, &ledger, "a", 1), async {
            sleep(STEP).await;
            server.reconnect(&client)
        });

        assert!(billed.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_carries_on_through_a_failover_that_loses_its_lock() {
        let (server, ledger) = (Server::with_replica(), Ledger::default());
        let (a, b) = (server.client(), server.client());
        server.stop_replication();

        let (first, second) = join!(bill(&a, &ledger, "a", 3), async {
            sleep(STEP / 5).await;
            server.fail_over();
            bill(&b, &ledger, "b", 1).await
        });

        assert!(first.is_ok() && second.is_ok());
        assert_eq!(ledger.writers(), ["a", "a", "a", "b"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_ledger_refuses_a_worker_whose_lock_was_deleted() {
        let (server, ledger) = (Server::new(), Ledger::default());
        let (a, b) = (server.client(), server.client());

        let (first, second) = join!(bill(&a, &ledger, "a", 100), async {
            sleep(STEP / 5).await;
            server.expire("billing");
            bill(&b, &ledger, "b", 3).await
        });

        assert_eq!(first.unwrap_err().kind(), ErrorKind::Lost);
        assert!(second.is_ok());
        assert_eq!(ledger.writers(), ["a", "b", "b", "b"]);
        assert!(ledger.0.lock().unwrap().refused > 0);
    }
}
