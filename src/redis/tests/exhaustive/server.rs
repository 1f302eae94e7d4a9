//! Runs the real scripts on the in-process server, as a function from keys to keys.

use std::{cell::RefCell, collections::BTreeMap, fs, time::Duration};

use redis::Value;
use uuid::Uuid;

use super::search::{Cache, Shared};
use crate::{
    redis::linker::{LIBRARY, Library, link},
    testing::unstable::{Bytes, Instance, Keyspace, Reply},
    values::ClaimId,
};

pub const KEY: &str = "p:{name}";
pub const TICK: Duration = Duration::from_secs(10);
/// The time of the first tick.
pub const EPOCH: Duration = Duration::from_secs(2_000_000_000);

pub type Data = Shared<Keyspace>;

/// A change to the scripts' text.
#[derive(Clone, Copy, Debug)]
pub struct Bug {
    replace: &'static str,
    with: &'static str,
}

pub fn bug(replace: &'static str, with: &'static str) -> Option<Bug> {
    Some(Bug { replace, with })
}

pub struct Server {
    library: Library,
    bug: Option<Bug>,
    instance: RefCell<Instance>,
    digests: RefCell<BTreeMap<&'static str, String>>,
    expired: Cache<Data>,
}

pub struct Ran {
    pub data: Data,
    pub replies: Vec<Value>,
    pub messages: Vec<String>,
}

impl Server {
    pub fn new(name: &str, started: Duration, library: Library, bug: Option<Bug>) -> Self {
        let mut instance = Instance::new(name, started);
        let subscriber = instance.open();
        instance.execute(subscriber, &["PSUBSCRIBE", "*"].map(bytes), started);
        instance.take_output();
        Self {
            library,
            bug,
            instance: instance.into(),
            digests: RefCell::default(),
            expired: Cache::new(),
        }
    }

    /// The one server of redbaton's own formats.
    pub fn native(bug: Option<Bug>) -> Self {
        Self::new("server", EPOCH, LIBRARY, bug)
    }

    /// `script` is a file in `lua/`.
    pub fn run(
        &self,
        data: &Data,
        now: Duration,
        script: &'static str,
        keys: &[&str],
        args: &[&[u8]],
    ) -> Ran {
        let (instance, digests) =
            (&mut *self.instance.borrow_mut(), &mut *self.digests.borrow_mut());
        let mut words = match digests.get(script) {
            Some(digest) => vec![bytes("EVALSHA"), bytes(digest)],
            None => {
                let source = self.source(script);
                digests.insert(script, redis::Script::new(&source).get_hash().to_owned());
                vec![bytes("EVAL"), bytes(source)]
            }
        };
        words.push(bytes(keys.len().to_string()));
        words.extend(keys.iter().map(bytes).chain(args.iter().map(bytes)));
        instance.keyspace = (**data).clone();
        let replies = match instance.call(&words, now) {
            Reply::Array(replies) => {
                replies.iter().map(|it| Value::BulkString(text(it).into())).collect()
            }
            lone @ Reply::Bulk(_) => vec![Value::BulkString(text(&lone).into())],
            other => panic!("{script} answered {other:?}"),
        };
        assert!(
            instance.keyspace.entries.values().all(|entry| entry.expires.is_some()),
            "{script} left a key for good"
        );
        let messages = instance.take_output().into_iter().map(|output| match output.reply {
            Reply::Array(words) => text(&words[3]),
            other => panic!("{other:?} is no message"),
        });
        Ran { messages: messages.collect(), data: expire(&instance.keyspace, now), replies }
    }

    /// Runs a batch of one operation, whose arguments are separated by `|`. The retention is one
    /// tick, and the waiter timeout is in ticks.
    pub fn call(
        &self,
        data: &Data,
        tick: u8,
        script: &'static str,
        keys: &[&str],
        waiter_timeout: u8,
        args: &str,
    ) -> Ran {
        let args = format!("{} {} noeviction |{args}", ticks(1), ticks(waiter_timeout));
        let args: Vec<_> = args.split('|').map(str::as_bytes).collect();
        self.run(data, time(tick), script, keys, &args)
    }

    /// The keys at a later time.
    pub fn expire(&self, data: &Data, now: Duration) -> Data {
        self.expired.get((data, now), || expire(data, now))
    }

    fn source(&self, script: &str) -> String {
        let path = format!("{}/lua/{script}.lua", env!("CARGO_MANIFEST_DIR"));
        let source = link(self.library, &fs::read_to_string(path).unwrap());
        self.bug.map_or(source.clone(), |bug| source.replace(bug.replace, bug.with))
    }
}

fn expire(keyspace: &Keyspace, now: Duration) -> Data {
    let mut keyspace = keyspace.clone();
    // A key lives through its last millisecond, which would otherwise last the whole tick.
    keyspace.remove_expired(now.as_millis() as i64 + 1);
    Shared::new(keyspace)
}

pub fn time(tick: u8) -> Duration {
    EPOCH + TICK * tick.into()
}

/// A number of ticks in milliseconds.
pub fn ticks(count: u8) -> String {
    (TICK * count.into()).as_millis().to_string()
}

pub fn claim_id(client: usize) -> ClaimId {
    ClaimId { client: Uuid::from_u128(client as u128), serial: 1 }
}

fn bytes(word: impl AsRef<[u8]>) -> Bytes {
    word.as_ref().into()
}

fn text(reply: &Reply) -> String {
    match reply {
        Reply::Bulk(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Reply::Integer(number) => number.to_string(),
        other => panic!("{other:?} is no line"),
    }
}
