//! The least that a lock can do: `SET NX PX`, then a checked delete, on one multiplexed connection.
//! As `fenced`, a script also counts the grants, for a token.

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, Script};

use crate::order::Order;
use crate::{Access, Library, Lock};

pub struct Bare(MultiplexedConnection);

pub struct BareLock {
    connection: MultiplexedConnection,
    fenced_set: Option<Script>,
    delete: Script,
    key: String,
}

pub fn client(url: &str) -> Result<Client> {
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(Client::open(url.into_connection_info()?.set_tcp_settings(tcp))?)
}

impl Library for Bare {
    type Lock = BareLock;

    async fn connect(_: &Order, urls: &[&str]) -> Result<Self> {
        Ok(Self(client(urls[0])?.get_multiplexed_async_connection().await?))
    }

    fn lock(&self, order: &Order, key: String) -> Result<BareLock> {
        let delete = Script::new(include_str!("checked_delete.lua"));
        let is_fenced = order.get::<String>("kind")? == "fenced";
        let fenced_set = is_fenced.then(|| Script::new(include_str!("fenced_set.lua")));
        Ok(BareLock { connection: self.0.clone(), fenced_set, delete, key })
    }
}

impl Lock for BareLock {
    type Held = u64;

    async fn acquire(&mut self, _: Access) -> Result<u64> {
        let value = fastrand::u64(..);
        if let Some(script) = &self.fenced_set {
            let mut set = script.key(&self.key);
            set.key(format!("{}:token", self.key)).arg(value);
            let token: u64 = set.invoke_async(&mut self.connection).await?;
            ensure!(token > 0, "the bare pair cannot wait");
            return Ok(value);
        }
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
