//! Reading a record that may be too large for one call.

use std::sync::Arc;

use redis::Value;
use tokio::sync::oneshot;

use super::{
    keys::Keys,
    reply::{FromReply, Words, malformed},
    script::ScriptCall,
    server::Server,
};
use crate::values::{ErrorKind, Result};

/// Some lines of a record, which may repeat those of other pages.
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
