//! Reading what may be too large for one call: a record, or the masters' keys.

use std::sync::Arc;

use redis::Value;
use tokio::sync::oneshot;

use super::{
    keys::Keys,
    reply::{FromReply, Words, malformed},
    scan::{Scanned, scan},
    script::ScriptCall,
    server::Server,
};
use crate::{
    env,
    transport::Node,
    values::{ErrorKind, Result},
};

/// Some lines of a record, which may repeat those of other pages.
#[derive(Clone)]
pub(crate) struct Page<L> {
    lines: Vec<L>,
    /// The cursor of the next page, as `lua/lib/scan.lua` describes, unless this is the last.
    next: Option<String>,
}

impl<L: FromReply> FromReply for Page<L> {
    fn from_reply(reply: &Value) -> Result<Self> {
        let Value::Array(lines) = reply else { return Err(malformed(reply)) };
        let mut page = Self { lines: Vec::new(), next: None };
        for line in lines {
            match Words::of(line)?.rest().strip_prefix("next ") {
                Some(cursor) => page.next = Some(cursor.to_owned()),
                None => page.lines.push(L::from_reply(line)?),
            }
        }
        Ok(page)
    }
}

/// The lines of every page. `script` makes the call for a cursor.
pub(crate) async fn read_pages<
    L: Send + 'static,
    S: ScriptCall<Reply = Page<L>> + Send + 'static,
>(
    server: &Arc<Server>,
    keys: &Keys,
    script: impl Fn(String) -> S,
) -> Result<Vec<L>> {
    let mut whole = server.call(keys, &script(String::new())).await?;
    while let Some(cursor) = whole.next {
        let page = call_in_turn(server.clone(), keys.clone(), script(cursor)).await?;
        whole.lines.extend(page.lines);
        whole.next = page.next;
    }
    Ok(whole.lines)
}

/// A client reads one large page at a time, however many of its callers want one. The turn is
/// taken in the background, where a caller that stops polling cannot keep it.
async fn call_in_turn<S: ScriptCall + Send + 'static>(
    server: Arc<Server>,
    keys: Keys,
    script: S,
) -> Result<S::Reply> {
    let (caller, reply) = oneshot::channel();
    server.background.clone().spawn(async move {
        let _turn = server.page_turn.lock().await;
        if !caller.is_closed() {
            let _ = caller.send(server.call(&keys, &script).await);
        }
    });
    reply.await.map_err(|_| ErrorKind::Closed)?
}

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
