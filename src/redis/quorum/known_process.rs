//! Which process is behind a node, without asking it in every call.
//!
//! `INFO` costs a node more than a vote does. A connection ends with the process that it leads to,
//! so one answer stands for the later calls on that connection. It does so only briefly, in case a
//! proxy passes for a server and keeps the connection through a restart.

use std::time::{Duration, Instant};

use super::protocol::{Process, ServerInfo};
use crate::{env, transport::ConnectionId};

/// Less than it takes to restart a server and to connect a proxy to it again.
const LIFETIME: Duration = Duration::from_millis(10);

/// What a node has said of itself.
#[derive(Clone)]
pub(super) struct KnownProcess {
    process: Process,
    connection: ConnectionId,
    /// When it said so, by its clock and by ours.
    server_time: Duration,
    asked: Instant,
}

impl KnownProcess {
    pub fn new(
        info: &ServerInfo,
        connection: Option<ConnectionId>,
        asked: Instant,
    ) -> Option<Self> {
        let (process, server_time) = (info.process.clone(), info.time);
        Some(Self { process, connection: connection?, server_time, asked })
    }

    pub fn is_recent(&self) -> bool {
        env::since(self.asked) < LIFETIME
    }

    /// From what time on its own clock, in milliseconds, the node must say it again.
    pub fn expiry(&self) -> String {
        (self.server_time + LIFETIME).as_millis().to_string()
    }

    /// The process that gave a reply which did not name it, if that can be told.
    pub fn behind(self, connection: Option<ConnectionId>) -> Option<Process> {
        (connection == Some(self.connection)).then_some(self.process)
    }
}
