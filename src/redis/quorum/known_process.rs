//! Which process is behind a node and how old it is, without asking it in every call.
//!
//! `INFO` costs a node more than a vote does. A connection ends with the process that it leads to,
//! so one answer stands for the later calls on that connection. It does so only briefly, in case a
//! proxy passes for a server and keeps the connection through a restart.

use std::time::{Duration, Instant};

use super::protocol::{Process, ServerInfo, TOKEN_TOLERANCE};
use crate::{env, transport::ConnectionId};

/// Less than it takes to restart a server and to connect a proxy to it again.
const LIFETIME: Duration = Duration::from_millis(10);

/// What a node last said of itself.
#[derive(Clone)]
pub(super) struct KnownProcess {
    pub process: Process,
    /// `None` if the next call must ask again.
    pub connection: Option<ConnectionId>,
    /// When it is sure to be no longer young.
    pub matures_at: Option<Instant>,
    /// Above any token that its node's earlier processes took, unless its own votes are sure to be.
    pub token_floor: Option<Duration>,
    /// When it said so, by its clock and by ours.
    server_time: Duration,
    asked: Instant,
    first_seen: Instant,
    suspect_until: Option<Instant>,
}

impl KnownProcess {
    pub fn new(
        mut info: ServerInfo,
        connection: Option<ConnectionId>,
        asked: Instant,
        previous: Option<&Self>,
        max_lease: Duration,
    ) -> Self {
        let now = env::now();
        let is_named = info.run_id.is_some();
        let same = previous.filter(|it| {
            it.process.run_id == info.run_id && (is_named || it.behind(connection).is_some())
        });
        let first_seen = same.map_or(now, |it| it.first_seen);
        // The uptime follows the server's wall clock, which may have been set back by any amount.
        info.uptime = info.uptime.max(asked.saturating_duration_since(first_seen));
        let suspect_until = match previous {
            Some(it) if it.process.run_id.is_some() != is_named => Some(now + max_lease),
            _ => previous.and_then(|it| it.suspect_until),
        };
        // An earlier process took tokens up to the tolerance above its clock, and this one takes
        // them down to the tolerance below.
        let may_repeat_tokens = same.is_none() && info.uptime < 2 * TOKEN_TOLERANCE;
        Self {
            process: info.process(max_lease, suspect_until > Some(asked)),
            connection,
            matures_at: is_named.then(|| now + max_lease.saturating_sub(info.uptime)),
            token_floor: may_repeat_tokens.then(|| info.time + TOKEN_TOLERANCE),
            server_time: info.time,
            asked,
            first_seen,
            suspect_until,
        }
    }

    pub fn is_recent(&self) -> bool {
        self.connection.is_some() && env::since(self.asked) < LIFETIME
    }

    /// From what time on its own clock, in microseconds, the node must say it again.
    pub fn expiry(&self) -> String {
        (self.server_time + LIFETIME).as_micros().to_string()
    }

    /// The process that gave a reply which did not name it, if that can be told.
    pub fn behind(&self, connection: Option<ConnectionId>) -> Option<&Process> {
        (connection.is_some() && connection == self.connection).then_some(&self.process)
    }
}
