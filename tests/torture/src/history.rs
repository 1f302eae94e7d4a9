//! What the workers saw, one event in JSON a line, and the faults that they saw it under.
//!
//! A worker writes each line before it acts on it, so the history stays true when the worker is killed.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};

/// Names a request, and the hold that it may become. Unique within a round.
pub type HoldId = u64;

/// A hold's id shows its worker: 7000000042 is in `worker-7.history`.
pub const IDS_PER_WORKER: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Exclusive,
    Shared,
    Permits(u32),
}

/// How a hold came about, which decides what is promised about its token and its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// Granted by the server, in answer to this request.
    Direct,
    /// Perhaps handed on within the client, from a lease that the server granted earlier.
    Relayed,
    /// A re-entry or a downgrade: it passes the queue, and has its owner's token if it has one.
    Nested,
    /// Made from a ticket: it passes the queue, and has a new token.
    Resumed,
    /// A ticket on its way, or the rest of a minimum hold. No guard stands for it, so nobody would put it back.
    Reserved,
}

/// One name's share of a grant. A `MultiLock` gives several with one id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: HoldId,
    /// The outermost hold of the same owner.
    pub owner: HoldId,
    pub name: String,
    pub mode: Mode,
    pub entry: Entry,
    pub token: Option<u64>,
    /// Read before the request was made.
    pub asked: Time,
    /// Read after the request returned.
    pub at: Time,
    /// The guard's `valid_until()`.
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Granted(Grant),
    /// The guard now promises this much.
    Renewed {
        id: HoldId,
        until: Time,
    },
    /// The worker is about to give the hold up, or has seen that it is lost.
    Ended {
        id: HoldId,
        at: Time,
    },
    /// The hold was reported lost while its last promise, `until` then, still ran.
    LostEarly {
        id: HoldId,
        at: Time,
        until: Time,
    },
    /// The same, but it was one that nobody puts back: a foreign lock's, or one that was being released.
    Forgotten {
        id: HoldId,
        at: Time,
    },
    /// By `at`, these requests had been seen in the queue, in this order.
    Queued {
        name: String,
        at: Time,
        ids: Vec<HoldId>,
    },
    /// A number on the server, such as a latch's count, was `seen`. The calls so far left it between `least` and `most`.
    Counted {
        life: Span,
        seen: u64,
        least: u64,
        most: u64,
    },
    /// A condition's waiter never woke, though a call that notified it succeeded within this time.
    Overslept {
        life: Span,
    },
    /// A promise was broken. Only a fault that does harm within this time excuses that.
    Broken {
        life: Span,
        what: String,
    },
    /// The store took a write. `read` is the value that the writer had read, and `replaced` the one it overwrote.
    Wrote {
        id: HoldId,
        at: Time,
        read: u64,
        replaced: u64,
    },
    /// The store refused the hold's token, some time before `at`.
    Refused {
        id: HoldId,
        at: Time,
    },
    /// Something that no fault excuses.
    Anomaly(String),
}

/// What a task has to say. A worker keeps only the events.
pub enum Note {
    Event(Event),
    /// Somebody waited for all this time, though nothing stood in the way.
    Stalled(Span),
    /// Something that only a fault within this time can explain.
    Suspect(Span, String),
    /// What a call did with a value on the server, at some moment within this time.
    Access(Access, Value, Span),
    /// Only for the reader.
    Remark(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Saw,
    /// It may have set the value, but no more than once.
    SetOnce,
    /// It may have set the value with each of its attempts.
    Set,
}

/// Something that a synchronizer stores, such as its size. A job has one for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub key: Option<&'static str>,
    pub number: u32,
}

/// Which of the guarantees' assumptions a fault breaks. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// None: everything is promised.
    Nothing,
    /// A master may be paused, and a hold that has under a second left is then given up.
    Pause,
    /// Writes that no replica acknowledged may be lost: places in a queue and count-downs, but no hold.
    Unacknowledged,
    /// The server may forget a hold that is still valid. By itself that excuses no overlap.
    Holds,
    /// Two masters may serve one name at once.
    TwoMasters,
}

/// Which of those assumptions a run's faults may break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Regime {
    /// Only faults under which everything is promised
    Safe,
    /// Also failovers that lose writes, with clients that wait for every replica: no hold may overlap
    Acked,
    /// Also lost writes, lost data and clocks that jump forward: only the documented limits excuse an overlap
    Lossy,
}

/// Which overlaps a fault excuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    Nothing,
    /// Those with a ticket or a minimum hold, which the replicas may not have got in time.
    Reservations,
    /// Those with a grant that was made in this time, when no pause could keep it out.
    Grants(Span),
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub what: String,
    pub span: Span,
    pub harm: Harm,
    pub exposure: Exposure,
}

impl Fault {
    /// One that excuses no overlap.
    pub fn new(what: impl Into<String>, span: Span, harm: Harm) -> Self {
        Self { what: what.into(), span, harm, exposure: Exposure::Nothing }
    }
}
