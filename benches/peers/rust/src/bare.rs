//! The least that a lock can do: `SET NX PX`, then a checked delete, on one multiplexed connection.

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, Script};

use crate::order::Order;
use crate::{Access, Library, Lock};

pub struct Bare(MultiplexedConnection);

pub struct BareLock {
    connection: MultiplexedConnection,
    delete: Script,
    key: String,
}

impl Library for Bare {
    type Lock = BareLock;

    async fn connect(urls: &[&str]) -> Result<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let client = Client::open(urls[0].into_connection_info()?.set_tcp_settings(tcp))?;
        Ok(Self(client.get_multiplexed_async_connection().await?))
    }

    fn lock(&self, _: &Order, key: String) -> Result<BareLock> {
        let delete = Script::new(include_str!("checked_delete.lua"));
        Ok(BareLock { connection: self.0.clone(), delete, key })
    }
}

impl Lock for BareLock {
    type Held = u64;

    async fn acquire(&mut self, _: Access) -> Result<u64> {
        let value = fastrand::u64(..);
        let mut set = redis::cmd("SET");
        set.arg(&self.key).arg(value).arg("NX").arg("PX").arg(30_000);
        ensure!(set.query_async::<bool>(&mut self.connection).await?, "the bare pair cannot wait");
        Ok(value)
    }

    async fn release(&mut self, value: u64) -> Result<()> {
        let mut delete = self.delete.key(&self.key);
        let deleted: bool = delete.arg(value).invoke_async(&mut self.connection).await?;
        ensure!(deleted, "the lock was not held");
        Ok(())
    }
}
