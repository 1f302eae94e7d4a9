//! A transfer between two accounts, with a store that checks fencing tokens.
//!
//! It starts its own server: `cargo run --example transfer`.

use std::{collections::HashMap, error::Error, sync::Mutex, time::Duration};

use redbaton::{Client, Guard, Token};
use redbaton_testkit::Server;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Account {
    balance: i64,
    /// The greatest token that has written here.
    fence: Option<Token>,
}

/// Stands for a database. In SQL, each write of one transaction would be
/// `UPDATE accounts SET balance = $1, fence = $2 WHERE id = $3 AND fence <= $2`.
#[derive(Default)]
struct Store(Mutex<HashMap<String, Account>>);

impl Store {
    fn transfer(&self, guard: &Guard, from: &str, to: &str, amount: i64) -> Result {
        let mut accounts = self.0.lock().expect("no writer panics");
        for name in [from, to] {
            if guard.token_for(name) < accounts.entry(name.into()).or_default().fence {
                return Err(format!("a later holder has written {name}").into());
            }
        }
        for (name, change) in [(from, -amount), (to, amount)] {
            let account = accounts.entry(name.into()).or_default();
            account.balance += change;
            account.fence = guard.token_for(name);
        }
        Ok(())
    }

    fn balance(&self, name: &str) -> i64 {
        self.0.lock().expect("no writer panics")[name].balance
    }
}

async fn pay(client: &Client, store: &Store, from: &str, to: &str, amount: i64) -> Result {
    // The order of the names does not matter, so opposite transfers cannot deadlock.
    let guard = client.multi_lock([from, to]).lock().timeout(Duration::from_secs(5)).await?;
    store.transfer(&guard, from, to, amount)?;
    println!("moved {amount} from {from} to {to}");
    Ok(guard.unlock().await?)
}

#[tokio::main]
async fn main() -> Result {
    let (server, store) = (Server::start(), Store::default());
    let (one, other) = (Client::connect(server.url()).await?, Client::connect(server.url()).await?);
    tokio::try_join!(
        pay(&one, &store, "cash", "savings", 50),
        pay(&other, &store, "savings", "cash", 20)
    )?;

    // A holder stalls past its lease, and another takes over.
    let lock = one.multi_lock(["cash", "savings"]);
    let stalled = lock.lock().fixed_lease(Duration::from_millis(500)).await?;
    pay(&other, &store, "cash", "savings", 5).await?;
    let refusal =
        store.transfer(&stalled, "savings", "cash", 1000).expect_err("its tokens are old");
    println!("the stalled holder is refused: {refusal}");

    assert_eq!([store.balance("cash"), store.balance("savings")], [-35, 35]);
    Ok(())
}
