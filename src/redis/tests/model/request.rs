//! The requests that a client can send, and how each is spelled for its script.

use derive_more::Display;

use crate::values::Mode;

pub const INFO: &str = "1 host a label";

/// A claim's id.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[display("{client:x}-{serial}")]
pub struct Id {
    pub client: u8,
    pub serial: usize,
}

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub id: Id,
    pub mode: Mode,
    pub lease: u64,
    pub min_hold: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub claim: Claim,
    pub verb: Verb,
}

/// What is asked for a claim. An `Acquire` with a `stamp` waits.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Acquire { permits: Option<u32>, stamp: Option<u64> },
    Release { spent: u64, honour_min_hold: bool, doubt: bool },
    Renew { token: u64, holds: u32, revision: u64 },
    Downgrade { token: u64 },
    Heartbeat { stamp: u64 },
    Evict,
    TakeOver { from: Id, token: u64 },
    Resize { permits: u32 },
}

/// A script, and the number of keys that each of its operations takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Script {
    pub source: &'static str,
    pub keys: usize,
}

macro_rules! script {
    ($name:literal, $keys:literal) => {
        Script { source: include_str!(concat!("../../../../lua/", $name, ".lua")), keys: $keys }
    };
}

macro_rules! words {
    ($($word:expr),*) => { vec![$($word.to_string()),*] };
}

pub const STATUS: Script = script!("lock/status", 1);
pub const ADVANCE: Script = script!("lock/advance", 2);

impl Request {
    pub fn script(&self) -> Script {
        match self.verb {
            Verb::Acquire { .. } => script!("lock/acquire", 2),
            Verb::Release { .. } => script!("lock/release", 2),
            Verb::Renew { .. } => script!("lock/renew", 1),
            Verb::Downgrade { .. } => script!("lock/downgrade", 2),
            Verb::Heartbeat { .. } => script!("lock/heartbeat", 2),
            Verb::Evict => script!("lock/evict", 2),
            Verb::TakeOver { .. } => script!("lock/take_over", 2),
            Verb::Resize { .. } => script!("semaphore/resize", 2),
        }
    }

    pub fn arguments(&self) -> Vec<String> {
        let Claim { id, mode, lease, min_hold } = self.claim;
        let kind = if let Mode::Permits(_) = mode { Mode::Permits(0) } else { mode }.word();
        let mode = &*mode.word();
        match self.verb {
            Verb::Acquire { permits, stamp } => {
                // The first client takes the general way into the queue, and the others the fast one.
                let contended = u8::from(permits.is_none() && stamp.is_some() && id.client != 10);
                let (permits, stamp) = (permits.unwrap_or(0), stamp.unwrap_or(0));
                words![id, mode, lease, stamp, INFO, 0, min_hold, permits, contended]
            }
            Verb::Release { spent, honour_min_hold, doubt } => {
                let manner = if honour_min_hold { "unlock" } else { "cancel" };
                words![id, mode, spent, manner, u8::from(doubt)]
            }
            Verb::Renew { token, holds, revision } => {
                words![id, kind, token, lease, min_hold, 0, holds, revision]
            }
            Verb::Downgrade { token } => words![id, token, "shared"],
            Verb::Heartbeat { stamp } => words![format!("{:x}", id.client), kind, stamp],
            Verb::Evict => words![id, mode, 0],
            Verb::TakeOver { from, token } => {
                words![from, token, id, mode, lease, min_hold, INFO, "unlock", 0]
            }
            Verb::Resize { permits } => words![id, permits, 0, super::reference::RETENTION],
        }
    }
}
