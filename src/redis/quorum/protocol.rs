//! The script in `lua/red/`, and its replies.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::Value;

use crate::{
    redis::{
        procedure::{Module, link},
        reply::{Words, conflict, malformed},
    },
    transport::{Script, reply_error},
    values::{
        error::Result,
        status::{Holder, Mode},
        token::Token,
    },
};

pub(in crate::redis) const LIBRARY: &[Module] = &[
    Module { name: "call", source: include_str!("../../../lua/lib/call.lua") },
    Module { name: "fast", source: include_str!("../../../lua/red/fast.lua") },
    Module { name: "tolerance", source: include_str!("../../../lua/red/tolerance.lua") },
    Module { name: "inbox", source: include_str!("../../../lua/lib/inbox.lua") },
    Module { name: "record", source: include_str!("../../../lua/red/record.lua") },
    Module { name: "expiring_list", source: include_str!("../../../lua/red/expiring_list.lua") },
    Module { name: "acquire", source: include_str!("../../../lua/red/acquire.lua") },
    Module { name: "release", source: include_str!("../../../lua/red/release.lua") },
    Module { name: "renew", source: include_str!("../../../lua/red/renew.lua") },
    Module { name: "evict", source: include_str!("../../../lua/red/evict.lua") },
    Module { name: "status", source: include_str!("../../../lua/red/status.lua") },
    Module { name: "roster", source: include_str!("../../../lua/red/roster.lua") },
];

pub(in crate::redis) static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(link(LIBRARY, include_str!("../../../lua/red/batch.lua"))));

/// How much of a run id is kept and stored: 48 random bits.
const RUN_ID_LENGTH: usize = 12;

/// A round that wins within this time need not check that its voters still have their votes.
pub(super) const QUICK_ROUND: Duration = Duration::from_secs(1);

/// The server process that answered a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::redis) struct Process {
    /// `None` where `INFO` is refused.
    pub run_id: Option<Arc<str>>,
    /// Whether a grant from before its start could still be valid.
    pub is_young: bool,
    /// Whether a quick round could have begun before its start, and not yet have ended.
    pub has_just_started: bool,
}

/// What a node says of itself.
pub(in crate::redis) struct ServerInfo {
    pub time: Duration,
    pub process: Process,
}

impl Process {
    pub const UNKNOWN: Self = Self { run_id: None, is_young: true, has_just_started: false };
}

impl ServerInfo {
    /// `None` when the node was not asked.
    pub fn parse(reply: &Value, max_lease: Duration) -> Result<Option<Self>> {
        let mut words = Words::of(reply)?;
        if matches!(reply, Value::BulkString(line) if line.is_empty()) {
            return Ok(None);
        }
        let time = words.millis()?;
        let process = match words.word() {
            "" => Process::UNKNOWN,
            run_id => {
                // The server subtracts whole seconds, so its uptime may be a second too long.
                let uptime = Duration::from_secs(words.parse::<u64>()?.saturating_sub(1));
                Process {
                    run_id: Some(run_id.get(..RUN_ID_LENGTH).unwrap_or(run_id).into()),
                    is_young: uptime < max_lease,
                    has_just_started: uptime < QUICK_ROUND,
                }
            }
        };
        Ok(Some(Self { time, process }))
    }
}

/// One node's reply to one operation.
#[derive(Clone, Debug)]
pub(in crate::redis) enum Vote {
    Granted {
        token: Token,
        process: Process,
    },
    Busy {
        /// The last that the node has stored.
        token: Token,
        process: Process,
        rival: Rival,
    },
    Renewed(Process),
    Released,
    Absent,
    Forced,
    Holder(Box<NodeHolder>),
    Roster(String),
}

/// The round that has a node which another asked for.
#[derive(Clone, Debug)]
pub(in crate::redis) struct Rival {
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
}

impl Vote {
    pub fn parse(reply: &Value, key: &str, process: &Process) -> Result<Self> {
        let mut words = Words::of(reply)?;
        Ok(match words.word() {
            "granted" => Self::Granted { token: words.parse()?, process: process.clone() },
            "busy" => Self::Busy {
                token: words.parse()?,
                process: process.clone(),
                rival: Rival {
                    id: words.word().to_owned(),
                    held_for: words.millis()?,
                    time_left: words.millis()?,
                    young: words.rest().to_owned(),
                },
            },
            "renewed" => Self::Renewed(process.clone()),
            "released" => Self::Released,
            "absent" | "free" => Self::Absent,
            "forced" => Self::Forced,
            "holder" => {
                let (id, revision) = (words.word().to_owned(), words.parse()?);
                let holder = Holder {
                    id,
                    mode: Mode::Exclusive,
                    hold_count: words.parse()?,
                    token: Some(words.parse()?),
                    held_for: Some(words.millis()?),
                    time_left: Some(words.millis()?),
                    origin: words.origin()?,
                };
                Self::Holder(Box::new(NodeHolder { holder, revision }))
            }
            "roster" => Self::Roster(words.rest().to_owned()),
            "conflict" => return Err(conflict(key)),
            "error" => return Err(reply_error("it", words.rest())),
            _ => return Err(malformed(reply)),
        })
    }
}
