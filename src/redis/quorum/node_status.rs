//! A red lock as one node has it, read by an ordinary client of that node.

use std::sync::{Arc, LazyLock};

use super::protocol::{LIBRARY, Vote};
use crate::{
    redis::{
        args::args,
        keys::Keys,
        procedure::{Declares, Procedure, link},
        server::Server,
    },
    transport::Script,
    values::{error::Result, status::Status},
};

static NODE_STATUS: Procedure = Procedure {
    name: "red/node_status",
    declares: Declares::Record,
    script: LazyLock::new(|| {
        Script::new(link(LIBRARY, include_str!("../../../lua/red/node_status.lua")))
    }),
};

pub(in crate::redis) async fn node_status(server: &Arc<Server>, keys: &Keys) -> Result<Status> {
    let reply = server.run(server.operation(&NODE_STATUS, keys, args![])).await?;
    let holders = match Vote::parse(&reply.value, keys.record())? {
        Vote::Holder(view) => vec![view.holder],
        _ => Vec::new(),
    };
    Ok(Status { holders, ..Status::default() })
}
