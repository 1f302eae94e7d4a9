//! Transfers between two accounts, with a store that checks fencing tokens.
//!
//! It starts its own server: `cargo run --example transfer`.

mod support;

use std::{collections::HashMap, error::Error, sync::Mutex, time::Duration};

use redbaton::{Client, Guard, Token};

use crate::support::Server;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Account {
    balance: i64,
    /// The greatest token that has read this account.
    fence: Option<Token>,
}

struct Balance {
    account: &'static str,
    amount: i64,
}

/// Stands for a database. Each method is one transaction.
#[derive(Default)]
struct Store(Mutex<HashMap<&'static str, Account>>);

impl Store {
    /// Raises the fence, so that no earlier holder can change what this one has read.
    ///
    /// `UPDATE accounts SET fence = :token WHERE id = :id AND fence <= :token RETURNING balance`
    fn read(&self, guard: &Guard, name: &'static str) -> Result<i64> {
        let token = guard.require_token_for(name)?;
        let mut accounts = self.0.lock().expect("no holder panics");
        let account = accounts.entry(name).or_default();
        if account.fence > Some(token) {
            return Err(format!("a later holder has read {name}").into());
        }
        account.fence = Some(token);
        Ok(account.balance)
    }

    /// Writes every balance or none.
    ///
    /// `UPDATE accounts SET balance = :balance WHERE id = :id AND fence = :token` for each, and
    /// `ROLLBACK` if one matches no row.
    fn write(&self, guard: &Guard, balances: &[Balance]) -> Result {
        let mut accounts = self.0.lock().expect("no holder panics");
        for Balance { account, .. } in balances {
            if accounts[account].fence != guard.token_for(account) {
                return Err(format!("a later holder has read {account}").into());
            }
        }
        for Balance { account, amount } in balances {
            accounts.entry(account).or_default().balance = *amount;
        }
        Ok(())
    }

    fn balance(&self, name: &str) -> i64 {
        self.0.lock().expect("no holder panics")[name].balance
    }
}

struct Transfer {
    from: &'static str,
    to: &'static str,
    amount: i64,
}

impl Transfer {
    /// Reads both accounts, and works out their new balances.
    fn prepare(&self, store: &Store, guard: &Guard) -> Result<[Balance; 2]> {
        Ok([
            Balance { account: self.from, amount: store.read(guard, self.from)? - self.amount },
            Balance { account: self.to, amount: store.read(guard, self.to)? + self.amount },
        ])
    }

    async fn run(&self, client: &Client, store: &Store) -> Result {
        // The order of the names does not matter, so opposite transfers cannot deadlock.
        let guard = client.multi_lock([self.from, self.to]).lock().await?;
        store.write(&guard, &self.prepare(store, &guard)?)?;
        println!("moved {} from {} to {}", self.amount, self.from, self.to);
        Ok(guard.unlock().await?)
    }
}

#[tokio::main]
async fn main() -> Result {
    let (server, store) = (Server::start(), Store::default());
    let (a, b) = (Client::connect(server.url()).await?, Client::connect(server.url()).await?);
    let save = |amount| Transfer { from: "cash", to: "savings", amount };
    let withdraw = |amount| Transfer { from: "savings", to: "cash", amount };
    let (deposit, withdrawal) = (save(120), withdraw(20));
    tokio::try_join!(deposit.run(&a, &store), withdrawal.run(&b, &store))?;

    println!("A reads the balances to move 10, and pauses past its lease");
    let accounts = ["cash", "savings"];
    let paused = a.multi_lock(accounts).lock().fixed_lease(Duration::from_secs(1)).await?;
    let late = save(10).prepare(&store, &paused)?;

    println!("B takes over, and reads the balances to move 5");
    let current = b.multi_lock(accounts).lock().await?;
    let timely = save(5).prepare(&store, &current)?;

    // B has written nothing yet. Had its read not raised the fence, the store would accept A's
    // write, and B would then write over it.
    let outcome = store.write(&paused, &late);
    store.write(&current, &timely)?;
    current.unlock().await?;
    if let Err(refusal) = outcome {
        println!("A woke and wrote before B did, and was refused: {refusal}. It starts again");
        save(10).run(&a, &store).await?;
    }

    let balances = accounts.map(|name| store.balance(name));
    assert_eq!(balances, [-115, 115], "an update was lost");
    println!("savings has {}: no update was lost", balances[1]);
    Ok(())
}
