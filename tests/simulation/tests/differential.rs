//! Sends what simulated clients sent to both the in-process server and a real one, whose clock is stopped at the same
//! microsecond. They must reply, publish and store the same.

#![cfg(target_os = "linux")]

use std::{collections::BTreeSet, env, time::Duration};

use redbaton::testing::unstable::{Address, Bytes, Instance, Reply, SessionId};
use redbaton_simulation::{
    Command, FaultKind,
    Kind::{self, *},
    Plan, Regime, Topology, run_and_capture,
};
use redbaton_testkit::{Server, ServerClock};
use redis::{Connection, ConnectionLike, Value};
use test_case::test_matrix;

const END: &str = "no more messages";

struct Pair {
    instance: Instance,
    subscriber: SessionId,
    time: Duration,
    connection: Connection,
    messages: Connection,
    /// The real server's run id and replication id, each with ours.
    ids: [(String, String); 2],
    server: Server,
    clock: ServerClock,
}

impl Pair {
    fn start(time: Duration) -> Self {
        let clock = ServerClock::new();
        clock.stop_at(time);
        // A hash with long values comes in pages at once, which no two servers cut alike.
        let server = clock.stopped_server().config("hash-max-ziplist-value 4096").start();
        let (connection, mut messages) =
            (server.connection().unwrap(), server.connection().unwrap());
        let mut instance = Instance::new("server", time);
        let subscriber = instance.open();
        instance.execute(subscriber, &words(["PSUBSCRIBE", "*"]), time);
        assert_eq!(
            instance.take_output()[0].reply,
            ask(&mut messages, &words(["PSUBSCRIBE", "*"]))
        );
        let Reply::Bulk(info) = instance.call(&words(["INFO"]), time) else {
            panic!("INFO is text")
        };
        let ids = ["run_id", "master_replid"].map(|name| {
            let mut fields =
                str::from_utf8(&info).unwrap().lines().filter_map(|line| line.split_once(':'));
            (server.info(name).unwrap(), fields.find(|field| field.0 == name).unwrap().1.into())
        });
        Self { instance, subscriber, time, connection, messages, ids, server, clock }
    }

    /// Gives the reply, on which the two agree.
    fn ask(&mut self, words: &[Bytes]) -> Reply {
        let (ours, real) = (self.instance.call(words, self.time), ask(&mut self.connection, words));
        let ours = normalize(words, ours);
        let real = self
            .ids
            .iter()
            .fold(show(&normalize(words, real)), |text, (real, ours)| text.replace(real, ours));
        assert_eq!(show(&ours), real, "at {:?}, for {}", self.time, describe(words));
        ours
    }

    fn compare_key(&mut self, key: &Bytes) {
        let on_key = |verb, rest: &[&str]| {
            [words([verb]), vec![key.clone()], words(rest.iter().copied())].concat()
        };
        let Reply::Status(kind) = self.ask(&on_key("TYPE", &[])) else {
            panic!("a type is a status")
        };
        self.ask(&match kind.as_str() {
            "none" => return,
            "hash" => on_key("HGETALL", &[]),
            "list" => on_key("LRANGE", &["0", "-1"]),
            "zset" => on_key("ZRANGE", &["0", "-1", "WITHSCORES"]),
            "set" => on_key("SMEMBERS", &[]),
            _ => on_key("GET", &[]),
        });
        self.ask(&on_key("PTTL", &[]));
    }

    /// Gives the number of messages since the last time.
    fn compare_messages(&mut self) -> usize {
        self.ask(&words(["PUBLISH", END, END]));
        let ours = self.instance.take_output();
        assert!(ours.iter().all(|output| output.to == self.subscriber));
        let mut receive = || show(&to_reply(self.messages.recv_response().unwrap()));
        let (mut sent, mut real): (Vec<_>, Vec<_>) =
            ours.iter().map(|output| (show(&output.reply), receive())).unzip();
        // Watchers are woken in the order of their fields, so only each channel's own order is fixed.
        let channel = |message: &String| message.split(", ").nth(2).map(str::to_owned);
        sent.sort_by_key(channel);
        real.sort_by_key(channel);
        assert_eq!(sent, real);
        ours.len() - 1
    }
}

fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<Bytes> {
    words.into_iter().map(|word| word.as_bytes().into()).collect()
}

fn ask(connection: &mut Connection, words: &[Bytes]) -> Reply {
    let mut command = redis::Cmd::new();
    words.iter().for_each(|word| _ = command.arg(&**word));
    to_reply(connection.req_command(&command).unwrap())
}

fn to_reply(value: Value) -> Reply {
    match value {
        Value::Nil => Reply::Nil,
        Value::Okay => Reply::Status("OK".into()),
        Value::Int(number) => Reply::Integer(number),
        Value::BulkString(bytes) => Reply::Bulk(bytes.into()),
        Value::SimpleString(text) => Reply::Status(text),
        Value::Array(items) => Reply::Array(items.into_iter().map(to_reply).collect()),
        Value::ServerError(error) => {
            Reply::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
        }
        other => panic!("{other:?} is not of RESP2"),
    }
}

/// Leaves out what Redis does not promise: the order of a hash's fields, and an error's words after its code.
fn normalize(words: &[Bytes], reply: Reply) -> Reply {
    match reply {
        Reply::Array(items) if *words[0] == *b"HGETALL" => {
            let pairs: BTreeSet<_> =
                items.chunks(2).map(|pair| Reply::Array(pair.to_vec())).collect();
            Reply::Array(pairs.into_iter().collect())
        }
        Reply::Array(mut items) if matches!(&*words[0], b"HKEYS" | b"HVALS" | b"SMEMBERS") => {
            items.sort();
            Reply::Array(items)
        }
        // A status lists holders and waiters in the order of their fields.
        Reply::Array(mut items)
            if items.iter().any(|item| {
                show(item).starts_with("\"holder ") || show(item).starts_with("\"waiter ")
            }) =>
        {
            items.sort();
            Reply::Array(items)
        }
        Reply::Array(items) => {
            Reply::Array(items.into_iter().map(|item| normalize(words, item)).collect())
        }
        // A real master counts bytes, and only once it has had a replica.
        Reply::Bulk(line) if line.starts_with(b"checked ") => {
            let mut fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
            fields[9] = b"offset";
            Reply::Bulk(fields.join(&b' ').into())
        }
        Reply::Error(text) if text.starts_with("NOSCRIPT") => Reply::Error("NOSCRIPT".into()),
        // Redis 6.2 words these two otherwise.
        Reply::Error(text) if text.starts_with("ERR invalid expire time") => {
            Reply::Error("ERR invalid expire time".into())
        }
        Reply::Error(text) if text.starts_with("ERR wrong number of arguments") => {
            Reply::Error("ERR wrong number of arguments".into())
        }
        reply => reply,
    }
}

fn show(reply: &Reply) -> String {
    match reply {
        Reply::Bulk(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Reply::Array(items) => {
            format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(", "))
        }
        other => format!("{other:?}"),
    }
}

fn describe(words: &[Bytes]) -> String {
    words
        .iter()
        .map(|word| word[..word.len().min(100)].escape_ascii().to_string())
        .collect::<Vec<_>>()
        .join(" | ")
}

fn plan(kind: Kind, seed: u64) -> Plan {
    use FaultKind::*;
    Plan {
        topology: if kind == Red { Topology::Quorum(3) } else { Topology::Standalone },
        regime: Regime::Lossy,
        duration: Duration::from_millis(800),
        kinds: vec![kind],
        clients: 3,
        tasks: 2,
        names: 1,
        hold: Duration::from_millis(10),
        pause: Duration::from_millis(20),
        rarity: 4,
        has_long_holds: false,
        lease: Duration::from_millis(150),
        waiter_timeout: Duration::from_millis(100),
        retention: Duration::from_millis(100),
        response_timeout: Duration::from_millis(30),
        latency: Duration::from_micros(400),
        faults: vec![
            Partition,
            Reset,
            LateRequests,
            LostReplies,
            CrashClient,
            PauseClient,
            ForceUnlock,
        ],
        longest_fault: Duration::from_millis(200),
        fault_gap: Duration::from_millis(50),
        ..Plan::draw(seed)
    }
}

/// Gives the number of messages that were published.
fn compare(mut commands: Vec<Command>) -> usize {
    commands
        .retain(|command| command.words[0].starts_with(b"EVAL") || *command.words[0] == *b"DEL");
    assert!(commands.len() > 50, "only {} scripts were called", commands.len());

    let (mut pair, mut messages) = (Pair::start(commands[0].time), 0);
    // Reading the keys back costs several times as much as a call.
    for commands in commands.chunks(8) {
        let mut keys = BTreeSet::new();
        for Command { time, words } in commands {
            pair.time = *time;
            pair.clock.stop_at(*time);
            pair.ask(words);
            if words[0].starts_with(b"EVAL") {
                let key_count: usize = str::from_utf8(&words[2]).unwrap().parse().unwrap();
                keys.extend(&words[3..3 + key_count]);
            }
        }
        keys.into_iter().for_each(|key| pair.compare_key(key));
        messages += pair.compare_messages();
    }
    messages
}

/// A short run may wake nobody, so this goes on to the next seeds until messages were compared too.
///
/// `REDBATON_SEED` chooses other calls.
#[test_matrix([
    Mutex, Reentrant, ReadWrite, Multi, Semaphore, Simple, Redisson, Ticket, Condition, Latch,
    Upgradable, Election, Execute, Once, Rate, Red
])]
#[ignore = "slow: run by scripts/test --all"]
fn the_calls_of(kind: Kind) {
    let first_seed = env::var("REDBATON_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    for seed in first_seed..first_seed + 5 {
        if compare(run_and_capture(&plan(kind, seed))) > 0 || matches!(kind, Simple | Rate) {
            return;
        }
    }
    panic!("nothing was published");
}

#[mark::slow]
fn pauses_and_holds_that_are_put_back() {
    let commands = run_and_capture(&Plan {
        kinds: vec![ReadWrite, Semaphore, Election],
        duration: Duration::from_secs(5),
        hold: Duration::from_secs(2),
        pause: Duration::from_millis(200),
        lease: Duration::from_secs(3),
        waiter_timeout: Duration::from_secs(2),
        faults: vec![FaultKind::FlushAll],
        fault_gap: Duration::from_millis(1_500),
        ..plan(ReadWrite, 1)
    });
    // A word that only that script has.
    for word in ["short_since", "'paused '", "settle_rivals"] {
        let has_word = |command: &Command| {
            command
                .words
                .get(1)
                .is_some_and(|source| String::from_utf8_lossy(source).contains(word))
        };
        assert!(commands.iter().any(has_word), "no script with {word} was called");
    }
    compare(commands);
}

/// The check script reads these lines, which a master has only if it has a replica or has been one.
#[mark::slow]
fn info_has_the_same_shape_with_a_replica() {
    let master = Server::start();
    let _replica = master.start_replica();
    let real: String = master.query(&["INFO"]);

    let mut instance = Instance::new("server", Duration::ZERO);
    instance.acknowledge_all(&Address { host: "127.0.0.1".into(), port: 1 });
    let Reply::Bulk(ours) = instance.call(&words(["INFO"]), Duration::ZERO) else {
        panic!("INFO is text")
    };
    let shape = |info: &str, name: &str| {
        let value =
            info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).expect(name);
        match value.len() == 40 && value.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => format!("an id, which is zero: {}", value.bytes().all(|byte| byte == b'0')),
            false => value.replace(char::is_numeric, ""),
        }
    };
    for name in
        ["run_id", "uptime_in_seconds", "master_replid", "master_replid2", "master_repl_offset"]
    {
        assert_eq!(shape(str::from_utf8(&ours).unwrap(), name), shape(&real, name), "{name}");
    }
    // Some servers add fields.
    assert!(
        shape(&real, "slave0").starts_with(&shape(str::from_utf8(&ours).unwrap(), "slave0")),
        "{real}"
    );
}

/// What people run through `execute`, with the usual mistakes. Each is sent to keys of every type.
const EVERYDAY: &[&str] = &[
    "INCR k; INCRBY k 10; DECR k; DECRBY k -3; INCRBY k x; INCRBY k 9223372036854775807; INCR k 1",
    "APPEND k 7; STRLEN k; MGET k none k; SETNX k v; GETDEL k; SETNX k v",
    "MSET k a other b; MGET k other; MSET k a other; UNLINK k other none",
    "SETEX k 10 v; SETEX k 0 v; PSETEX k 1500 5; TTL k; INCR k; APPEND k 1; SETEX k x v",
    "TTL k; EXPIRE k 100; TTL k; PERSIST k; PERSIST k; EXPIRE k x",
    "EXPIREAT k 2000000000; TTL k; EXPIRE k -1",
    "LPOP k; RPOP k -1; RPOP k; RPUSH k a b c d; RPOP k 2; LPOP k 9; LPOP k 2",
    "HMSET k a 1 b 2; HKEYS k; HVALS k; HMSET k a",
    "ZINCRBY k 1.5 a; ZINCRBY k x a; ZINCRBY k 9 c; ZCOUNT k (1 +inf; ZRANK k c; ZRANK k none",
    "SET k v EX 10; SET k w KEEPTTL; SET k x XX GET; SET k y NX; SET k v EX 0; SET k v NX XX",
    "SET k v XX; SET k v GET; SET k v EXAT 2000000000; SET k v PXAT 2000000000123; SET k v EX",
    "SET k v EX 1 PX 1; SET k v KEEPTTL EX 1; SET k v SOON",
    "SADD k a c c; SCARD k; SISMEMBER k a; SISMEMBER k z; SMEMBERS k; SREM k a b z; SREM k c",
];

#[mark::slow]
fn everyday_commands() {
    let mut pair = Pair::start(Duration::from_secs(1_800_000_000));
    let fillings = [
        "DEL k",
        "SET k 5",
        "SET k text",
        "RPUSH k a b c",
        "HSET k a 0",
        "ZADD k 1 a 2 b",
        "SADD k a b",
    ];
    // Redis 6.2 lets this overflow.
    let is_old = pair.server.info("redis_version").unwrap().starts_with("6.");
    let overflow = (!is_old).then_some(&"EXPIRE k 9223372036854775807");
    for commands in EVERYDAY.iter().chain(overflow) {
        for filling in fillings {
            for command in ["DEL k", filling].into_iter().chain(commands.split("; ")) {
                pair.ask(&words(command.split(' ')));
                pair.compare_key(&b"k"[..].into());
            }
        }
    }
}

#[mark::slow]
fn transactions() {
    let mut pair = Pair::start(Duration::from_secs(1_800_000_000));
    let session = pair.instance.open();
    let commands = "EXEC; MULTI; SET k 1; LLEN k; INCR k; EXEC; MULTI; INCR k; GET; EXEC; GET k";
    for command in commands.split("; ").map(|command| words(command.split(' '))) {
        pair.instance.execute(session, &command, pair.time);
        let ours = pair.instance.take_output().remove(0).reply;
        assert_eq!(
            normalize(&command, ours),
            normalize(&command, ask(&mut pair.connection, &command))
        );
    }
}
