//! The requests that a client can send, and how each is spelled for its script.

use std::fmt;

use crate::values::Mode;

pub const INFO: &str = "1 host a label";

/// A claim's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub client: u8,
    pub serial: usize,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.client, self.serial)
    }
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
pub enum Request {
    /// A `stamp` makes it wait.
    Acquire {
        claim: Claim,
        permits: Option<u32>,
        stamp: Option<u64>,
    },
    Release {
        claim: Claim,
        spent: u64,
        honour_min_hold: bool,
        doubt: bool,
    },
    Renew {
        claim: Claim,
        token: u64,
        holds: u32,
        revision: u64,
    },
    Downgrade {
        claim: Claim,
        token: u64,
    },
    Heartbeat {
        claim: Claim,
        stamp: u64,
    },
    Evict {
        claim: Claim,
    },
    TakeOver {
        from: Id,
        token: u64,
        claim: Claim,
    },
    Resize {
        claim: Claim,
        permits: u32,
    },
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
    pub fn claim(&self) -> Claim {
        match *self {
            Self::Acquire { claim, .. }
            | Self::Release { claim, .. }
            | Self::Renew { claim, .. }
            | Self::Downgrade { claim, .. }
            | Self::Heartbeat { claim, .. }
            | Self::Evict { claim }
            | Self::TakeOver { claim, .. }
            | Self::Resize { claim, .. } => claim,
        }
    }

    pub fn script(&self) -> Script {
        match self {
            Self::Acquire { .. } => script!("lock/acquire", 2),
            Self::Release { .. } => script!("lock/release", 2),
            Self::Renew { .. } => script!("lock/renew", 1),
            Self::Downgrade { .. } => script!("lock/downgrade", 2),
            Self::Heartbeat { .. } => script!("lock/heartbeat", 2),
            Self::Evict { .. } => script!("lock/evict", 2),
            Self::TakeOver { .. } => script!("lock/take_over", 2),
            Self::Resize { .. } => script!("semaphore/resize", 2),
        }
    }

    pub fn arguments(&self) -> Vec<String> {
        let Claim { id, mode, lease, min_hold } = self.claim();
        let kind = if let Mode::Permits(_) = mode { Mode::Permits(0) } else { mode }.word();
        let mode = &*mode.word();
        match *self {
            Self::Acquire { permits, stamp, .. } => {
                // The first client takes the general way into the queue, and the others the fast one.
                let contended = u8::from(permits.is_none() && stamp.is_some() && id.client != 10);
                let (permits, stamp) = (permits.unwrap_or(0), stamp.unwrap_or(0));
                words![id, mode, lease, min_hold, permits, stamp, INFO, 0, contended]
            }
            Self::Release { spent, honour_min_hold, doubt, .. } => {
                words![
                    id,
                    mode,
                    spent,
                    if honour_min_hold { "unlock" } else { "cancel" },
                    u8::from(doubt)
                ]
            }
            Self::Renew { token, holds, revision, .. } => {
                words![id, kind, token, lease, min_hold, 0, holds, revision]
            }
            Self::Downgrade { token, .. } => words![id, token, "shared"],
            Self::Heartbeat { stamp, .. } => words![format!("{:x}", id.client), kind, stamp],
            Self::Evict { .. } => words![id, mode, 0],
            Self::TakeOver { from, token, .. } => {
                words![from, token, id, mode, lease, min_hold, INFO, "unlock", 0]
            }
            Self::Resize { permits, .. } => words![id, permits, 0, super::reference::RETENTION],
        }
    }
}
