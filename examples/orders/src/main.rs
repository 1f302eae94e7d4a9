//! One replica of a shop. Any replica takes orders, the leader ships them, and one writes each statement.
//!
//! ```sh
//! psql "$DATABASE_URL" -f examples/orders/schema.sql -c 'INSERT INTO accounts VALUES (1, 100), (2, 100)'
//! REDBATON_URL=redis://127.0.0.1 cargo run -p orders
//! curl -X PUT localhost:8080/orders/17/from/1/to/2/for/30
//! ```
//!
//! `LISTEN` sets its address, and `STATEMENT_EVERY` the job's period. `tests/rollout` runs three replicas
//! through a deploy, a frozen process and a crash of the Redis master.

mod database;
mod payments;
mod shipping;
mod statements;

use std::{env, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::put,
};
use redbaton::{Client, Config};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::payments::{Order, Payment};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Less than the 30 s after which Kubernetes kills a pod.
const DRAIN: Duration = Duration::from_secs(20);

#[tokio::main]
async fn main() -> Result {
    let setting = |name, default: &str| env::var(name).unwrap_or(default.into());
    let period = Config::parse_duration(&setting("STATEMENT_EVERY", "1h"))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let client = Client::from_env().await?;
    let listener = TcpListener::bind(setting("LISTEN", "127.0.0.1:8080")).await?;
    let address = listener.local_addr()?.to_string();
    println!("listening on {address}");

    let routes =
        Router::new().route("/orders/{id}/from/{buyer}/to/{seller}/for/{price}", put(order));
    let server = axum::serve(listener, routes.with_state(client.clone()));
    let serve = async { Ok(server.with_graceful_shutdown(client.draining()).await?) };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        Ok(client.drain(DRAIN).await?)
    };
    // Each of the first three ends by itself once the drain has begun.
    tokio::try_join!(
        serve,
        shipping::stand(&client, &address),
        statements::schedule(&client, period),
        stop
    )?;
    Ok(())
}

async fn order(
    State(client): State<Client>,
    Path((id, buyer, seller, price)): Path<(i64, i64, i64, u32)>,
) -> (StatusCode, String) {
    match payments::pay(&client, Order { id, buyer, seller, price: price.into() }).await {
        Ok(Payment::Paid) => (StatusCode::OK, "paid".into()),
        Ok(Payment::Declined) => (StatusCode::PAYMENT_REQUIRED, "declined".into()),
        Ok(Payment::BadAccounts) => {
            (StatusCode::BAD_REQUEST, "name two accounts that exist".into())
        }
        // It may have been paid. The caller sends the same order again, to any replica.
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}
