//! The script in `lua/red/`, and its replies.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::Value;

use crate::{
    redis::{
        eviction::evictable,
        linker::{Library, library, link, lua},
        reply::{Words, conflict, malformed},
    },
    transport::{Script, reply_error},
    values::{Holder, Mode, Result, Token},
};

pub(in crate::redis) const RED_LIBRARY: Library = library!(
    "red/layout";
    "red/fast",
    "lib/inbox",
    "red/record",
    "red/expiring_list",
    "red/acquire",
    "red/release",
    "red/renew",
    "red/evict",
    "red/status",
    "red/roster",
    "lib/policy",
    "lib/process",
    "lib/format",
);

pub(in crate::redis) static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(link(RED_LIBRARY, lua!("red/batch"))));

/// How much of a run id is kept and stored: 48 random bits.
const RUN_ID_LENGTH: usize = 12;

/// A round that wins within this time need not check that its voters still have their votes.
pub(super) const QUICK_ROUND: Duration = Duration::from_secs(1);

/// How far from a node's clock a token that it takes may be, as in `lua/red/layout.lua`.
pub(super) const TOKEN_TOLERANCE: Duration = Duration::from_secs(1);

/// The server process that answered a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::redis) struct NodeProcess {
    /// `None` where `INFO` is refused.
    pub run_id: Option<Arc<str>>,
    /// Whether a grant from before its start could still be valid.
    pub is_young: bool,
    /// Whether a quick round could have begun before its start, and not yet have ended.
    pub has_just_started: bool,
    /// Whether its node has lately begun or ceased to give a run id, or has lost its marker.
    pub is_suspect: bool,
}

/// What a node says of itself.
pub(in crate::redis) struct ServerInfo {
    pub time: Duration,
    pub run_id: Option<Arc<str>>,
    /// The least that it can be.
    pub uptime: Duration,
}

impl ServerInfo {
    /// `None` when the node was not asked.
    pub fn parse(reply: &Value) -> Result<Option<Self>> {
        if matches!(reply, Value::BulkString(line) if line.is_empty()) {
            return Ok(None);
        }
        let mut words = Words::of(reply)?;
        let time = Duration::from_micros(words.parse()?);
        let run_id: String = words.word().chars().take(RUN_ID_LENGTH).collect();
        // It is negative once the clock has stepped back. That, like any other that cannot be read,
        // counts as a start just now. The server subtracts whole seconds, so one may be too many.
        let seconds = words.parse::<u64>().unwrap_or(0).saturating_sub(1);
        let run_id = (!run_id.is_empty()).then(|| run_id.into());
        Ok(Some(Self { time, run_id, uptime: Duration::from_secs(seconds) }))
    }

    /// Without a run id it is young for good, since nothing would show that it was replaced.
    pub fn process(&self, max_lease: Duration, is_suspect: bool) -> NodeProcess {
        NodeProcess {
            run_id: self.run_id.clone(),
            is_young: self.run_id.is_none() || self.uptime < max_lease,
            has_just_started: (self.run_id.is_some() || is_suspect) && self.uptime < QUICK_ROUND,
            is_suspect,
        }
    }
}

/// One node's reply to one operation, and who gave it.
#[derive(Clone, Debug)]
pub(in crate::redis) struct Ballot {
    pub vote: Vote,
    /// `None` where it does not matter: for a release, and for a roster that was refused.
    pub process: Option<NodeProcess>,
}

#[derive(Clone, Debug)]
pub(in crate::redis) enum Vote {
    Granted(Token),
    Busy(Rival),
    Renewed,
    /// Renewed, on a server that may have been counted under another address.
    Duplicate,
    Released,
    Absent,
    Forced,
    Holder(Box<NodeHolder>),
    Roster(String),
}

/// The round that has a node which another asked for.
#[derive(Clone, Debug)]
pub(in crate::redis) struct Rival {
    /// The last that the node has stored.
    pub token: Token,
    pub id: String,
    pub held_for: Duration,
    pub time_left: Duration,
    /// The run ids of the young nodes that its client had met before the round began.
    pub young: String,
}

/// A holder as one node has it.
#[derive(Clone, Debug)]
pub(in crate::redis) struct NodeHolder {
    pub holder: Holder,
    pub revision: u64,
    /// Only a round that has won is ever renewed.
    pub is_renewed: bool,
}

impl Vote {
    pub fn cast_by(self, process: Option<NodeProcess>) -> Ballot {
        Ballot { vote: self, process }
    }

    pub fn parse(reply: &Value, key: &str) -> Result<Self> {
        let mut words = Words::of(reply)?;
        Ok(match words.word() {
            "granted" => Self::Granted(words.parse()?),
            "busy" => Self::Busy(Rival {
                token: words.parse()?,
                id: words.word().to_owned(),
                held_for: words.millis()?,
                time_left: words.millis()?,
                young: words.rest().to_owned(),
            }),
            "renewed" => Self::Renewed,
            "duplicate" => Self::Duplicate,
            "released" => Self::Released,
            "absent" | "free" => Self::Absent,
            "forced" => Self::Forced,
            "holder" => {
                let id = words.word().to_owned();
                let revision = words.parse()?;
                let is_renewed = words.parse()?;
                let holder = Holder {
                    id,
                    mode: Mode::Exclusive,
                    hold_count: words.parse()?,
                    token: Some(words.parse()?),
                    held_for: Some(words.millis()?),
                    time_left: Some(words.millis()?),
                    origin: words.origin()?,
                };
                Self::Holder(Box::new(NodeHolder { holder, revision, is_renewed }))
            }
            "roster" => Self::Roster(words.rest().to_owned()),
            "conflict" => return Err(conflict(key, words.word())),
            "evictable" => return Err(evictable()),
            "error" => return Err(reply_error("it", words.rest())),
            _ => return Err(malformed(reply)),
        })
    }
}
