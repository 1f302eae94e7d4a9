//! Finding the keys on every master.

use std::sync::Arc;

use crate::{
    env,
    redis::{
        scan::{Scanned, scan},
        server::Server,
    },
    transport::Node,
    values::Result,
};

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
        let Self { server, node, position } = self;
        let transport = &server.batcher()?.transport;
        let timeout = server.settings.response_timeout;
        let Scanned { keys, cursor } = scan(transport, node, *position, pattern, timeout).await?;
        let next = || Self { server: server.clone(), node: node.clone(), position: cursor };
        Ok(ScanPage { keys, next: (cursor != 0).then(next) })
    }
}
