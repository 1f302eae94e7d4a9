//! Reading a master's keys a page at a time.

use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::reply::{FromReply, malformed};
use crate::{
    env,
    transport::{Node, Transport},
    values::Result,
};

/// How many keys one `SCAN` looks at: few round trips, and under a millisecond of the server's time.
pub(super) const PAGE: u32 = 500;

#[derive(Clone)]
pub(super) struct Scanned {
    /// The same key can come on more than one page.
    pub keys: Vec<String>,
    /// That of the next page, or 0 after the last.
    pub cursor: u64,
}

impl FromReply for Scanned {
    fn from_reply(reply: &Value) -> Result<Self> {
        let (cursor, keys) =
            <(u64, Vec<Vec<u8>>)>::from_redis_value_ref(reply).map_err(|_| malformed(reply))?;
        let keys = keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect();
        Ok(Self { keys, cursor })
    }
}

pub(super) async fn scan(
    transport: &Transport,
    node: &Node,
    cursor: u64,
    pattern: &str,
    timeout: Duration,
) -> Result<Scanned> {
    let mut scan = redis::cmd("SCAN");
    scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
    let reply = transport.command_on(node, &scan, env::now() + timeout).await?;
    Scanned::from_reply(&reply)
}
