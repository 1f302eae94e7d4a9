//! What callers send and get back.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use redis::{Cmd, Pipeline, Value};

/// A Lua script, with the digest that the server caches it under.
pub(crate) struct Script {
    source: String,
    pub(super) sha: String,
}

impl Script {
    pub fn new(source: String) -> Self {
        Self { sha: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}

/// One run of a script, routed by its first key.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub script: &'a Script,
    pub keys: &'a [&'a [u8]],
    pub args: &'a [&'a [u8]],
    /// How many locks the keys belong to. Unless one server is known to own them all, a call for
    /// several is refused with a final error, and not run.
    pub names: usize,
    /// If given, the call is refused on any other connection, and not run.
    pub only_on: Option<CheckedLinks>,
    /// Commands that follow the script in one transaction. The reply is then that of `EXEC`, or the
    /// first error that the server or the script gave. Where `MULTI` is refused the script runs by
    /// itself, and the array has only its reply.
    pub reads: Option<&'a Pipeline>,
}

impl<'a> Call<'a> {
    /// A call about one name, on any connection.
    pub fn new(script: &'a Script, keys: &'a [&'a [u8]], args: &'a [&'a [u8]]) -> Self {
        Self { script, keys, args, names: 1, only_on: None, reads: None }
    }

    pub(super) fn by_digest(&self) -> Cmd {
        self.command("EVALSHA", &self.script.sha)
    }

    /// Unlike `SCRIPT LOAD`, this caches the script on the very node that runs it.
    pub(super) fn by_source(&self) -> Cmd {
        self.command("EVAL", &self.script.source)
    }

    fn command(&self, verb: &str, script: &str) -> Cmd {
        const COUNT_DIGITS: usize = 20;
        let words = || self.keys.iter().chain(self.args);
        let bytes: usize = words().map(|word| word.len()).sum();
        let mut cmd = Cmd::with_capacity(
            3 + self.keys.len() + self.args.len(),
            verb.len() + script.len() + COUNT_DIGITS + bytes,
        );
        cmd.arg(verb).arg(script).arg(self.keys.len());
        for word in words() {
            cmd.arg(*word);
        }
        cmd
    }
}

/// How many replicas must acknowledge a write, and how long to wait for them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replicas {
    pub count: u32,
    pub timeout: Duration,
}

/// A script's reply, and what came to be known with it.
#[derive(Debug)]
pub(crate) struct Response {
    pub reply: Value,
    /// How many replicas have its writes, if that was asked.
    pub acknowledged: u32,
    /// `None` unless the connection leads to one server process, and so ends with that.
    pub connection: Option<ConnectionId>,
    /// The connection that it came on, and the older ones to that address.
    pub links: CheckedLinks,
}

/// The connections to one address that were opened before some moment.
///
/// A connection ends with its server's process. So if it still works, it leads to the process that
/// answered at that address at that moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckedLinks {
    /// A hash of the address.
    pub peer: u64,
    pub newest: ConnectionId,
}

impl CheckedLinks {
    pub(super) fn includes(self, link: Self) -> bool {
        link.peer == self.peer && link.newest <= self.newest
    }
}

/// No two connections in this process have the same, and a later one has a greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(u64);

impl ConnectionId {
    pub fn next() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Ordering::Relaxed))
    }
}
