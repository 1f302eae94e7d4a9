//! Connections to `DATABASE_URL`. A busier service would pool them.

use std::env;

use tokio_postgres::{Client, Config, NoTls};

use crate::Result;

pub async fn connect() -> Result<Client> {
    let mut config: Config = env::var("DATABASE_URL").or(Err("set DATABASE_URL"))?.parse()?;
    // A replica that freezes in a transaction keeps its row locks. Without this, the next holder of
    // the Redis lock would wait for those without end.
    config.options("-c idle_in_transaction_session_timeout=5s");
    let (db, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(db)
}
