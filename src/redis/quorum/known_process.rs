//! Which process is behind a node and how old it is, without asking it in every call.
//!
//! `INFO` costs a node more than a vote does. A connection ends with the process that it leads to,
//! so one answer stands for the later calls on that connection. It does so only briefly, in case a
//! proxy passes for a server and keeps the connection through a restart.

use std::time::Duration;

use super::protocol::{NodeProcess, ServerInfo, TOKEN_TOLERANCE};
use crate::{
    env::{self, Instant},
    transport::ConnectionId,
};

/// Less than it takes to restart a server and to connect a proxy to it again.
const LIFETIME: Duration = Duration::from_millis(10);

/// What a node last said of itself.
#[derive(Clone)]
pub(super) struct KnownProcess {
    pub process: NodeProcess,
    /// `None` if the next call must ask again.
    pub connection: Option<ConnectionId>,
    /// When it is sure to be no longer young.
    pub matures_at: Option<Instant>,
    /// Above any token that its node's earlier processes took, or 0 if its own votes are sure to be.
    pub token_floor: u64,
    /// When it said so, by its clock and by ours.
    server_time: Duration,
    asked: Instant,
    first_seen: Instant,
    suspect_until: Option<Instant>,
}

impl KnownProcess {
    /// `pause` is what is left of one that the node's marker shows.
    pub fn new(
        mut info: ServerInfo,
        pause: Duration,
        connection: Option<ConnectionId>,
        asked: Instant,
        previous: Option<Self>,
        max_lease: Duration,
    ) -> Self {
        let now = env::now();
        let is_named = info.run_id.is_some();
        let same = previous.as_ref().filter(|it| it.process.run_id == info.run_id);
        let same = same.filter(|it| is_named || it.is_behind(connection));
        let first_seen = same.map_or(now, |it| it.first_seen);
        // The uptime follows the server's wall clock, which may have been set back by any amount.
        info.uptime = info.uptime.max(asked.saturating_duration_since(first_seen));
        let suspect_until = match &previous {
            Some(it) if it.process.run_id.is_some() != is_named => Some(now + max_lease),
            _ => previous.as_ref().and_then(|it| it.suspect_until),
        };
        let suspect_until = suspect_until.max((!pause.is_zero()).then(|| now + pause));
        // An earlier process took tokens up to the tolerance above its clock, and this one takes
        // them down to the tolerance below.
        let may_repeat_tokens = same.is_none() && info.uptime < 2 * TOKEN_TOLERANCE;
        let floor = (info.time + TOKEN_TOLERANCE).as_micros() as u64;
        let old_at = now + max_lease.saturating_sub(info.uptime);
        Self {
            process: info.process(max_lease, suspect_until > Some(asked)),
            connection,
            matures_at: if is_named {
                Some(old_at)
            } else {
                suspect_until.filter(|end| *end > now)
            },
            token_floor: if may_repeat_tokens { floor } else { 0 },
            server_time: info.time,
            asked,
            first_seen,
            suspect_until,
        }
    }

    /// From what time on its own clock the node must say it again, unless it must in any case.
    pub fn expiry(&self) -> Option<Duration> {
        let is_recent = self.connection.is_some() && env::since(self.asked) < LIFETIME;
        is_recent.then_some(self.server_time + LIFETIME)
    }

    /// Whether a reply on this connection is sure to be from the same process.
    pub fn is_behind(&self, connection: Option<ConnectionId>) -> bool {
        connection.is_some() && connection == self.connection
    }
}
