//! Finding the keys on every master.

use std::sync::Arc;

use redis::FromRedisValue;

use crate::{
    env,
    redis::{reply::malformed, server::Server},
    transport::Node,
    values::Result,
};

/// How many keys one `SCAN` looks at: few round trips, and under a millisecond of the server's time.
const PAGE: u32 = 500;

/// A place in the keys of one master.
pub(crate) struct ScanCursor {
    server: Arc<Server>,
    node: Node,
    position: u64,
}

pub(crate) struct ScanPage {
    /// The same key can come on more than one page.
    pub keys: Vec<String>,
    pub next: Option<ScanCursor>,
}

impl ScanCursor {
    /// The start of every master's keys.
    pub async fn starts(server: &Arc<Server>) -> Result<Vec<Self>> {
        let deadline = env::now() + server.settings.response_timeout;
        let masters = server.batcher()?.transport.masters(deadline).await?;
        let start = |node| Self { server: server.clone(), node, position: 0 };
        Ok(masters.into_iter().map(start).collect())
    }

    pub async fn scan(&self, pattern: &str) -> Result<ScanPage> {
        let Self { server, node, .. } = self;
        let mut scan = redis::cmd("SCAN");
        scan.arg(self.position).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
        let deadline = env::now() + server.settings.response_timeout;
        let reply = server.batcher()?.transport.command_on(node, &scan, deadline).await?;
        let (position, keys) =
            <(u64, Vec<Vec<u8>>)>::from_redis_value_ref(&reply).map_err(|_| malformed(&reply))?;
        Ok(ScanPage {
            keys: keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect(),
            next: (position != 0).then(|| Self {
                server: server.clone(),
                node: node.clone(),
                position,
            }),
        })
    }
}
