//! One name on a real server, whose scripts read a clock that the test sets.

use std::collections::HashMap;

use redis::{Commands, Connection, FromRedisValue, Value};

use super::{
    reference::{Key, RETENTION, WAITER_TIMEOUT},
    request::{ADVANCE, Request, STATUS, Script},
    stored::Stored,
};
use crate::{
    redis::{
        linker::{LIBRARY, link},
        tests::lua54::Lua54,
    },
    values::Mode,
};

pub const RECORD: &str = "app:{name}";
const KEYS: [&str; 2] = [RECORD, "app:{name}:queue"];

pub struct Rig {
    connection: Connection,
    pub limits: Limits,
    /// Runs the scripts in place of the server's own Lua.
    pub lua54: Option<Lua54>,
    scripts: HashMap<*const u8, Rigged>,
}

struct Rigged {
    source: String,
    script: redis::Script,
}

/// How much work one call may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limits {
    /// All of it and at once, as the reference does.
    Lifted,
    /// So little that even a small record takes several calls.
    Tiny,
}

impl Limits {
    fn apply(self, source: String) -> String {
        let names = ["steps_left", "PAGE_FIELDS", "SMALL_FIELDS", "WINDOW", "PURGE_GAP"];
        let values = match self {
            Self::Lifted => [1e9, 1e6, 1e3, 1e3, 0.],
            Self::Tiny => [1., 2., 1., 16., 1e3],
        };
        names.iter().zip(values).fold(source, |source, (name, value)| {
            let definition = format!("local {name} = ");
            assert!(LIBRARY.modules.iter().any(|it| it.source.contains(&definition)), "{name}");
            source.replace(&definition, &format!("{definition}{value} -- "))
        })
    }
}

/// What one call gave.
pub struct Output<T> {
    pub replies: Vec<T>,
    pub messages: Vec<String>,
}

impl Rig {
    pub fn new(connection: Connection, limits: Limits) -> Self {
        Self { connection, limits, lua54: None, scripts: HashMap::new() }
    }

    pub fn clear(&mut self) {
        redis::cmd("FLUSHALL").exec(&mut self.connection).unwrap();
    }

    /// Sends requests of one kind as one call.
    pub fn send(&mut self, batch: &[Request], micros: u64) -> Output<String> {
        self.call(batch[0].script(), batch.iter().map(Request::arguments).collect(), micros)
    }

    pub fn status(&mut self, mode: Mode, micros: u64) -> Vec<String> {
        self.call(STATUS, vec![vec![mode.word().to_string(), String::new()]], micros)
            .replies
            .remove(0)
    }

    pub fn advance(&mut self, micros: u64) -> String {
        self.call(ADVANCE, vec![Vec::new()], micros).replies.remove(0)
    }

    pub fn stored(&mut self) -> Stored {
        let mut query = redis::pipe();
        query.hgetall(KEYS[0]).lrange(KEYS[1], 0, -1);
        let (fields, list) = query.query(&mut self.connection).unwrap();
        Stored { fields, list }
    }

    pub fn delete(&mut self, key: Key) {
        () = self.connection.del(KEYS[key as usize]).unwrap();
    }

    /// When the key expires, in milliseconds, if it exists. One that never would fails the test.
    pub fn expiry(&mut self, key: Key) -> Option<u64> {
        let key = KEYS[key as usize];
        let mut query = redis::pipe();
        let (left, time): (i64, Option<u64>) =
            query.pttl(key).hget("expiries", key).query(&mut self.connection).unwrap();
        assert_ne!(left, -1, "{key} has no expiry");
        time.filter(|_| left > 0)
    }

    fn call<T: FromRedisValue>(
        &mut self,
        script: Script,
        operations: Vec<Vec<String>>,
        micros: u64,
    ) -> Output<T> {
        let rigged = self.scripts.entry(script.source.as_ptr()).or_insert_with(|| {
            let linked = self.limits.apply(link(LIBRARY, script.source));
            let source = include_str!("rig.lua").replace("SCRIPT()", &linked);
            Rigged { script: redis::Script::new(&source), source }
        });
        let differing: String = ('a'..).take(operations.first().map_or(0, Vec::len)).collect();
        let mut args = vec![format!("{RETENTION} {WAITER_TIMEOUT} noeviction {differing}")];
        args.extend(operations.concat().into_iter().chain([micros.to_string()]));
        let keys = KEYS[..script.keys].repeat(operations.len());
        let output = match &mut self.lua54 {
            Some(lua) => lua.eval(&mut self.connection, &rigged.source, &keys, &args),
            None => rigged.script.key(keys).arg(args).invoke(&mut self.connection).unwrap(),
        };
        let (values, messages): (Vec<Value>, _) = redis::from_redis_value(output).unwrap();
        let mut replies: Vec<Value> = Vec::new();
        for value in values {
            match (value, replies.last().cloned()) {
                (Value::Int(repeats @ ..0), Some(last)) => {
                    replies.extend((repeats..0).map(|_| last.clone()));
                }
                (value, _) => replies.push(value),
            }
        }
        // The server's time may follow.
        replies.truncate(operations.len());
        Output { replies: T::from_redis_values(replies).unwrap(), messages }
    }
}
