//! A red lock as one node has it, read by an ordinary client of that node.

use std::sync::Arc;

use super::protocol::{LIBRARY, Vote};
use crate::{
    redis::{
        args::args,
        keys::Keys,
        procedure::{Procedure, procedure},
        server::Server,
    },
    values::{error::Result, status::Status},
};

static NODE_STATUS: Procedure = procedure!("red/node_status", Record, LIBRARY);

pub(in crate::redis) async fn node_status(server: &Arc<Server>, keys: &Keys) -> Result<Status> {
    let reply = server.run(server.operation(&NODE_STATUS, keys, args![])).await?;
    let holders = match Vote::parse(&reply.value, keys.record())? {
        Vote::Holder(view) => vec![view.holder],
        _ => Vec::new(),
    };
    Ok(Status { holders, ..Status::default() })
}
