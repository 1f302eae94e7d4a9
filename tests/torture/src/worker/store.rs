//! The resource behind the locks: counters that holders read and write back in two separate steps.

use std::sync::LazyLock;

use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};

static ACCESS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));

pub struct Store(MultiplexedConnection);

impl Store {
    pub async fn connect(url: &str) -> Self {
        // A frozen worker would mistake its own pause for a timeout.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = redis::Client::open(url).expect("the store's URL is valid");
        Self(
            client
                .get_multiplexed_async_connection_with_config(&config)
                .await
                .expect("cannot reach the store"),
        )
    }

    /// Reads a counter, and replaces it if a value is given. `None` when the token is stale.
    pub async fn access(&self, name: &str, token: u64, value: Option<u64>) -> Option<u64> {
        ACCESS
            .key(name)
            .arg(token)
            .arg(value)
            .invoke_async(&mut self.0.clone())
            .await
            .expect("the store failed")
    }
}
