//! The table of commands, and the checks that come before any of them runs.

use std::{ops::RangeInclusive, time::Duration};

use self::Access::*;
use super::{
    Instance, Reply, Role, Session, SessionId,
    failure::{Failure, Refusal, Result},
    hashes, keys,
    keyspace::{Keyspace, List},
    lists, pubsub,
    pubsub::Scope,
    resp::Bytes,
    scripts, server, sets, sorted_sets, strings, topology, transactions,
};

/// One command from a client. The commands of a script share it, so time stands still for them.
pub(super) struct Call<'a> {
    pub instance: &'a mut Instance,
    pub session: SessionId,
    pub now: Duration,
    pub origin: Origin,
    /// Whether it follows `ASKING`.
    pub asking: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Client,
    Script,
    /// A script that has begun to write, which nothing refuses any more.
    WritingScript,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Needs no data.
    Server,
    /// Needs no data, and no script may call it.
    Connection,
    /// As `Connection`, and a subscriber may send it.
    Subscribe,
    Eval,
    /// Reads, and names no key.
    Scan,
    Read,
    /// A write that cannot take more memory.
    Shrink,
    Grow,
}

struct Command {
    name: &'static str,
    /// How many arguments follow the name.
    arity: RangeInclusive<usize>,
    access: Access,
    run: fn(&mut Call<'_>, &[Bytes]) -> Result,
}

const MANY: usize = usize::MAX;

macro_rules! commands {
    ($($name:ident $arity:expr, $access:ident, $run:expr;)*) => {
        &[$(Command { name: stringify!($name), arity: $arity, access: $access, run: $run }),*]
    };
}

static COMMANDS: &[Command] = commands! {
    EVALSHA 2..=MANY, Eval, scripts::evalsha;
    EVAL 2..=MANY, Eval, scripts::eval;
    TIME 0..=0, Server, server::time;

    HDEL 2..=MANY, Shrink, hashes::hdel;
    HEXISTS 2..=2, Read, hashes::hexists;
    HGET 2..=2, Read, hashes::hget;
    HGETALL 1..=1, Read, hashes::hgetall;
    HINCRBY 3..=3, Grow, hashes::hincrby;
    HKEYS 1..=1, Read, hashes::hkeys;
    HLEN 1..=1, Read, hashes::hlen;
    HMGET 2..=MANY, Read, hashes::hmget;
    HMSET 3..=MANY, Grow, |call, args| hashes::hset(call, args).and(Ok(Reply::ok()));
    HSCAN 2..=MANY, Read, hashes::hscan;
    HSET 3..=MANY, Grow, hashes::hset;
    HSETNX 3..=3, Grow, hashes::hsetnx;
    HVALS 1..=1, Read, hashes::hvals;

    DEL 1..=MANY, Shrink, keys::del;
    EXISTS 1..=MANY, Read, keys::exists;
    GET 1..=1, Read, keys::get;
    PEXPIRE 2..=MANY, Shrink, keys::pexpire;
    PEXPIREAT 2..=MANY, Shrink, keys::pexpireat;
    PTTL 1..=1, Read, keys::pttl;
    SCAN 1..=MANY, Scan, keys::scan;
    SET 2..=MANY, Grow, keys::set;
    TYPE 1..=1, Read, keys::type_of;
    UNLINK 1..=MANY, Shrink, keys::del;

    APPEND 2..=2, Grow, strings::append;
    DECR 1..=1, Grow, |call, args| strings::add(call, &args[0], -1);
    DECRBY 2..=2, Grow, strings::decrby;
    EXPIRE 2..=MANY, Shrink, |call, args| strings::in_seconds(keys::pexpire, call, args);
    EXPIREAT 2..=MANY, Shrink, |call, args| strings::in_seconds(keys::pexpireat, call, args);
    GETDEL 1..=1, Shrink, strings::getdel;
    INCR 1..=1, Grow, |call, args| strings::add(call, &args[0], 1);
    INCRBY 2..=2, Grow, |call, args| strings::add(call, &args[0], integer(&args[1])?);
    MGET 1..=MANY, Read, strings::mget;
    MSET 2..=MANY, Grow, strings::mset;
    PERSIST 1..=1, Shrink, strings::persist;
    PSETEX 3..=3, Grow, strings::psetex;
    SETEX 3..=3, Grow, |call, args| strings::in_seconds(strings::psetex, call, args);
    SETNX 2..=2, Grow, strings::setnx;
    STRLEN 1..=1, Read, strings::strlen;
    TTL 1..=1, Read, strings::ttl;

    LINDEX 2..=2, Read, lists::lindex;
    LLEN 1..=1, Read, lists::llen;
    LPOP 1..=2, Shrink, |call, args| lists::pop(call, args, List::pop_front);
    LPUSH 2..=MANY, Grow, lists::lpush;
    LRANGE 3..=3, Read, lists::lrange;
    LREM 3..=3, Shrink, lists::lrem;
    LSET 3..=3, Grow, lists::lset;
    LTRIM 3..=3, Shrink, lists::ltrim;
    RPOP 1..=2, Shrink, |call, args| lists::pop(call, args, List::pop_back);
    RPUSH 2..=MANY, Grow, lists::rpush;

    SADD 2..=MANY, Grow, sets::sadd;
    SCARD 1..=1, Read, sets::scard;
    SISMEMBER 2..=2, Read, sets::sismember;
    SMEMBERS 1..=1, Read, sets::smembers;
    SREM 2..=MANY, Shrink, sets::srem;

    ZADD 3..=MANY, Grow, sorted_sets::zadd;
    ZCARD 1..=1, Read, sorted_sets::zcard;
    ZCOUNT 3..=3, Read, sorted_sets::zcount;
    ZINCRBY 3..=3, Grow, sorted_sets::zincrby;
    ZRANGE 3..=MANY, Read, sorted_sets::zrange;
    ZRANGEBYSCORE 3..=MANY, Read, sorted_sets::zrangebyscore;
    ZRANK 2..=2, Read, sorted_sets::zrank;
    ZREM 2..=MANY, Shrink, sorted_sets::zrem;
    ZREMRANGEBYSCORE 3..=3, Shrink, sorted_sets::zremrangebyscore;
    ZSCORE 2..=2, Read, sorted_sets::zscore;

    PUBLISH 2..=2, Server, pubsub::publish;
    SPUBLISH 2..=2, Server, pubsub::spublish;
    SUBSCRIBE 1..=MANY, Subscribe, |call, args| pubsub::subscribe(call, Scope::Channel, args);
    PSUBSCRIBE 1..=MANY, Subscribe, |call, args| pubsub::subscribe(call, Scope::Pattern, args);
    SSUBSCRIBE 1..=MANY, Subscribe, |call, args| pubsub::subscribe(call, Scope::Shard, args);
    UNSUBSCRIBE 0..=MANY, Subscribe, |call, args| pubsub::unsubscribe(call, Scope::Channel, args);
    PUNSUBSCRIBE 0..=MANY, Subscribe, |call, args| pubsub::unsubscribe(call, Scope::Pattern, args);
    SUNSUBSCRIBE 0..=MANY, Subscribe, |call, args| pubsub::unsubscribe(call, Scope::Shard, args);

    AUTH 1..=2, Connection, server::auth;
    CLIENT 1..=MANY, Connection, server::client;
    CONFIG 1..=MANY, Connection, server::config;
    HELLO 0..=MANY, Connection, server::hello;
    INFO 0..=MANY, Server, server::info;
    PING 0..=1, Scan, server::ping;
    SCRIPT 1..=MANY, Connection, scripts::script;
    SELECT 1..=1, Connection, server::select;

    EXEC 0..=0, Connection, transactions::exec;
    MULTI 0..=0, Connection, transactions::multi;

    ASKING 0..=0, Connection, topology::asking;
    CLUSTER 1..=MANY, Connection, topology::cluster;
    SENTINEL 1..=MANY, Connection, topology::sentinel;
    WAIT 2..=2, Connection, topology::wait;
};

impl Call<'_> {
    pub fn dispatch(&mut self, words: &[Bytes]) -> Result {
        let Some((name, args)) = words.split_first() else {
            return Err("ERR Please specify at least one argument for this redis lib call".into());
        };
        let command = self.check(name, args);
        if let Ok(Session { transaction: Some(transaction), .. }) = self.session()
            && !is(name, "EXEC")
        {
            return transaction.queue(words, command.map(drop));
        }
        let command = command?;
        if self.origin == Origin::Script && command.writes() {
            self.origin = Origin::WritingScript;
        }
        let reply = (command.run)(self, args)?;
        // From Redis 7.2, `WAIT` proves nothing after a command that changed nothing.
        if command.changed_something(&reply) {
            self.instance.offset += 1;
            let offset = self.instance.offset;
            _ = self.session().map(|session| session.offset = offset);
        }
        Ok(reply)
    }

    fn check(&mut self, name: &Bytes, args: &[Bytes]) -> Result<&'static Command> {
        let command = COMMANDS.iter().find(|command| is(name, command.name));
        let command = command.ok_or_else(|| Failure::unsupported("the command", name))?;
        self.check_usage(command, args)?;
        let now = self.now_millis();
        for key in command.keys(args) {
            self.keyspace().remove_if_expired(key, now);
        }
        self.check_slot(command, args)?;
        self.check_refusal(command)?;
        Ok(command)
    }

    fn check_slot(&self, command: &Command, args: &[Bytes]) -> Result<()> {
        let Some(cluster) = &self.instance.cluster else { return Ok(()) };
        let exists = |key: &Bytes| self.instance.keyspace.entries.contains_key(key);
        let routed = match command.name {
            "SPUBLISH" => cluster.route(&args[..1], self.asking, |_| true),
            "SSUBSCRIBE" => cluster.route(args, self.asking, |_| true),
            _ => cluster.route(command.keys(args), self.asking, exists),
        };
        routed.map_err(|redirection| match self.origin {
            Origin::Client => redirection,
            _ => "ERR Script attempted to access a non local key in a cluster node".into(),
        })
    }

    fn check_usage(&mut self, command: &Command, args: &[Bytes]) -> Result<()> {
        let fits = command.arity.contains(&args.len());
        Err(match self.origin {
            Origin::Client if !fits => Failure::arity(command.name),
            Origin::Client
                if command.access != Subscribe
                    && command.name != "PING"
                    && self.is_subscriber() =>
            {
                Failure::from(format!(
                    "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT \
                     / RESET are allowed in this context",
                    command.name.to_lowercase()
                ))
            }
            Origin::Client => return Ok(()),
            _ if !fits => "ERR Wrong number of args calling Redis command from script".into(),
            _ if matches!(command.access, Connection | Subscribe | Eval) => {
                "ERR This Redis command is not allowed from script".into()
            }
            _ => return Ok(()),
        })
    }

    fn check_refusal(&self, command: &Command) -> Result<()> {
        if self.instance.role == Role::Replica && command.writes() {
            return Err("READONLY You can't write against a read only replica.".into());
        }
        let Some(refusal) = self.instance.refusal else { return Ok(()) };
        let applies = match refusal {
            _ if self.origin == Origin::WritingScript => false,
            Refusal::Loading => !matches!(command.access, Server | Connection | Subscribe),
            Refusal::Misconfigured => command.writes() || command.name == "PING",
            Refusal::NoReplicas => command.writes(),
            Refusal::OutOfMemory => command.access == Grow,
        };
        if applies { Err(refusal.into()) } else { Ok(()) }
    }

    pub fn keyspace(&mut self) -> &mut Keyspace {
        &mut self.instance.keyspace
    }

    pub fn session(&mut self) -> Result<&mut Session> {
        let session = self.instance.sessions.get_mut(&self.session);
        session.ok_or_else(|| "ERR this command needs a connection".into())
    }

    pub fn is_subscriber(&self) -> bool {
        let session = self.instance.sessions.get(&self.session);
        session.is_some_and(|session| !session.subscriptions.is_empty())
    }

    pub fn now_millis(&self) -> i64 {
        self.now.as_millis() as i64
    }
}

impl Command {
    fn writes(&self) -> bool {
        matches!(self.access, Shrink | Grow)
    }

    fn changed_something(&self, reply: &Reply) -> bool {
        match reply {
            Reply::Nil => false,
            Reply::Integer(0) => {
                self.access == Grow && !matches!(self.name, "HSETNX" | "SETNX" | "SADD")
            }
            _ => self.writes(),
        }
    }

    fn keys<'a>(&self, args: &'a [Bytes]) -> &'a [Bytes] {
        match self.access {
            _ if matches!(self.name, "DEL" | "EXISTS" | "MGET" | "UNLINK") => args,
            Read | Shrink | Grow => &args[..1],
            Eval => scripts::split(args).map_or(&[], |inputs| inputs.keys),
            Server | Connection | Subscribe | Scan => &[],
        }
    }
}

pub(super) fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

/// Redis takes an integer only in its shortest spelling.
pub(super) fn integer(word: &[u8]) -> Result<i64> {
    let is_shortest = matches!(word, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let number = str::from_utf8(word).ok().filter(|_| is_shortest).and_then(|s| s.parse().ok());
    number.ok_or_else(|| "ERR value is not an integer or out of range".into())
}
