//! A red lock as one node has it, read by an ordinary client of that node.

use std::sync::Arc;

use redis::Value;

use super::protocol::{RED_LIBRARY, Vote};
use crate::{
    redis::{keys::Keys, reply::FromReply, script::script, server::Server},
    values::{Result, Status},
};

script! {
    struct ReadNodeHolder {}
    runs "red/node_status" with RED_LIBRARY on Record -> Vote;
}

impl FromReply for Vote {
    /// A conflict, which is all that the key is needed for, never gets this far.
    fn from_reply(reply: &Value) -> Result<Self> {
        Self::parse(reply, "")
    }
}

pub(crate) async fn node_status(server: &Arc<Server>, keys: &Keys) -> Result<Status> {
    let holders = match server.call(keys, &ReadNodeHolder {}).await? {
        Vote::Holder(view) => vec![view.holder],
        _ => Vec::new(),
    };
    Ok(Status { holders, ..Status::default() })
}
