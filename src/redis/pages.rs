//! Reading a record that may be too large for one call.

use std::sync::Arc;

use redis::Value;
use tokio::sync::oneshot;

use super::{
    args::Args,
    batcher::{Operation, Reply},
    keys::Keys,
    procedure::Procedure,
    reply::{Words, conflict, malformed},
    server::Server,
};
use crate::values::error::{ErrorKind, Result};

/// The lines of every page. The script takes a cursor after `args`, as `lua/lib/scan.lua` describes.
pub(super) async fn read_pages(
    server: &Arc<Server>,
    procedure: &'static Procedure,
    keys: &Keys,
    args: Args,
) -> Result<Vec<Value>> {
    let page = |cursor: String| server.operation(procedure, keys, args.clone().and(&cursor));
    let (mut lines, mut reply) = (Vec::new(), server.run(page(String::new())).await?);
    loop {
        let Value::Array(more) = reply.value else {
            let is_conflict = Words::of(&reply.value)?.word() == "conflict";
            return Err(if is_conflict {
                conflict(keys.record())
            } else {
                malformed(&reply.value)
            });
        };
        let mut next = None;
        for line in more {
            match Words::of(&line)?.rest().strip_prefix("next ") {
                Some(cursor) => next = Some(cursor.to_owned()),
                None => lines.push(line),
            }
        }
        let Some(cursor) = next else { return Ok(lines) };
        reply = run_in_turn(server, page(cursor)).await?;
    }
}

/// A client reads one large page at a time, however many of its callers want one. The turn is
/// taken in the background, where a caller that stops polling cannot keep it.
async fn run_in_turn(server: &Arc<Server>, operation: Operation) -> Result<Reply> {
    let ((caller, reply), reader) = (oneshot::channel(), server.clone());
    server.background.spawn(async move {
        let _turn = reader.page_turn.lock().await;
        if !caller.is_closed() {
            let _ = caller.send(reader.run(operation).await);
        }
    });
    reply.await.map_err(|_| ErrorKind::Closed)?
}
