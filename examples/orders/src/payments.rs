//! Moving an order's price between two accounts, exactly once.

use std::time::Duration;

use redbaton::{Client, Guard, Owner};

use crate::{Result, database};

const WAIT: Duration = Duration::from_secs(10);
/// How many payments may use the database at once, over all replicas.
const AT_ONCE: u32 = 8;

/// Reading raises the fence, which shuts out every earlier holder.
const READ: &str =
    "UPDATE accounts SET fence = greatest(fence, $2) WHERE id = $1 RETURNING balance";
/// Writing succeeds only if no later holder has read.
const WRITE: &str = "UPDATE accounts SET balance = $3 WHERE id = $1 AND fence = $2";
const RECORD: &str = "INSERT INTO orders VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
const RECALL: &str = "SELECT is_paid FROM orders WHERE id = $1";

pub struct Order {
    pub id: i64,
    pub buyer: i64,
    pub seller: i64,
    pub price: i64,
}

pub enum Payment {
    Paid,
    Declined,
    BadAccounts,
}

struct Account {
    id: i64,
    token: i64,
    balance: i64,
}

pub async fn pay(client: &Client, order: Order) -> Result<Payment> {
    if order.buyer == order.seller {
        return Ok(Payment::BadAccounts);
    }
    // Because the owner holds the accounts, it gets its permit even once a drain has begun.
    let mut owner = Owner::new();
    let accounts = client.multi_lock([order.buyer, order.seller].map(lock_name));
    let guard = accounts.lock().owner(&mut owner).timeout(WAIT).await?;
    let _permit =
        client.semaphore("payments", AT_ONCE).acquire().owner(&mut owner).timeout(WAIT).await?;
    guard.run(settle(&guard, &order)).await?
}

fn lock_name(account: i64) -> String {
    format!("account:{account}")
}

async fn settle(guard: &Guard, order: &Order) -> Result<Payment> {
    let mut db = database::connect().await?;
    let Some(mut buyer) = read(&db, guard, order.buyer).await? else {
        return Ok(Payment::BadAccounts);
    };
    let Some(mut seller) = read(&db, guard, order.seller).await? else {
        return Ok(Payment::BadAccounts);
    };

    // Slow work, such as a check for fraud, belongs here, where no row is locked.
    let is_paid = buyer.balance >= order.price;
    buyer.balance -= order.price;
    seller.balance += order.price;

    // The transaction begins after every wait, and has only the writes. Dropping it rolls back.
    let transaction = db.transaction().await?;
    let Order { id, price, .. } = order;
    let is_new =
        transaction.execute(RECORD, &[id, &buyer.id, &seller.id, price, &is_paid]).await? == 1;
    if is_new && is_paid {
        for Account { id, token, balance } in [buyer, seller] {
            if transaction.execute(WRITE, &[&id, &token, &balance]).await? == 0 {
                return Err(format!("a later holder has read the account {id}").into());
            }
        }
    }
    let was_paid: bool = transaction.query_one(RECALL, &[id]).await?.get(0);
    transaction.commit().await?;
    Ok(if was_paid { Payment::Paid } else { Payment::Declined })
}

async fn read(db: &tokio_postgres::Client, guard: &Guard, id: i64) -> Result<Option<Account>> {
    let token = guard.require_token_for(lock_name(id))?.into();
    let row = db.query_opt(READ, &[&id, &token]).await?;
    Ok(row.map(|row| Account { id, token, balance: row.get(0) }))
}
