//! Sends what simulated clients sent to both the in-process server and a real one, whose clock is stopped at the same
//! microsecond. They must reply, publish and store the same.

#![cfg(target_os = "linux")]

use std::{collections::BTreeSet, time::Duration};

use redbaton::testing::unstable::{Bytes, Instance, Reply, SessionId};
use redbaton_simulation::{Command, FaultKind, Kind, Plan, Regime, Topology, run_and_capture};
use redbaton_testkit::{Server, ServerClock};
use redis::{Connection, ConnectionLike, Value};

const END: &str = "no more messages";

struct Pair {
    instance: Instance,
    subscriber: SessionId,
    time: Duration,
    connection: Connection,
    messages: Connection,
    real_run_id: String,
    _server: Server,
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
        let real_run_id = server.info("run_id").unwrap();
        Self {
            instance,
            subscriber,
            time,
            connection,
            messages,
            real_run_id,
            _server: server,
            clock,
        }
    }

    /// Gives the reply, on which the two agree.
    fn ask(&mut self, words: &[Bytes]) -> Reply {
        let (ours, real) = (self.instance.call(words, self.time), ask(&mut self.connection, words));
        let ours = normalize(words, ours);
        let real = show(&normalize(words, real)).replace(&self.real_run_id, self.instance.run_id());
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
        Reply::Error(text) if text.starts_with("NOSCRIPT") => Reply::Error("NOSCRIPT".into()),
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

/// Gives the number of messages that were published.
fn compare(kind: Kind, seed: u64) -> usize {
    use FaultKind::*;
    let plan = Plan {
        topology: if kind == Kind::Red { Topology::Quorum(3) } else { Topology::Standalone },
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
    };
    let mut commands = run_and_capture(&plan);
    commands.retain(|command| command.words[0].starts_with(b"EVAL"));
    assert!(commands.len() > 50, "only {} scripts were called", commands.len());

    let (mut pair, mut messages) = (Pair::start(commands[0].time), 0);
    // Reading the keys back costs several times as much as a call.
    for commands in commands.chunks(8) {
        let mut keys = BTreeSet::new();
        for Command { time, words } in commands {
            pair.time = *time;
            pair.clock.stop_at(*time);
            pair.ask(words);
            let key_count: usize = str::from_utf8(&words[2]).unwrap().parse().unwrap();
            keys.extend(&words[3..3 + key_count]);
        }
        keys.into_iter().for_each(|key| pair.compare_key(key));
        messages += pair.compare_messages();
    }
    messages
}

/// A short run may wake nobody, so this goes on to the next seeds until messages were compared too.
fn compare_from(kind: Kind, first_seed: u64) {
    for seed in first_seed..first_seed + 5 {
        if compare(kind, seed) > 0 || matches!(kind, Kind::Simple | Kind::Rate) {
            return;
        }
    }
    panic!("nothing was published");
}

macro_rules! kinds {
    ($($test:ident $kind:ident)*) => {$(
        /// `REDBATON_SEED` chooses other calls.
        #[test]
        #[ignore = "slow: run by scripts/test --all"]
        fn $test() {
            let seed = std::env::var("REDBATON_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"));
            compare_from(Kind::$kind, seed);
        }
    )*};
}

kinds! {
    mutex Mutex
    reentrant_lock Reentrant
    read_write_lock ReadWrite
    multi_lock Multi
    semaphore Semaphore
    simple_lock Simple
    redisson_lock Redisson
    ticket Ticket
    condition Condition
    latch Latch
    upgradable_read Upgradable
    election Election
    execute Execute
    once Once
    rate_limiter Rate
    red_lock Red
}
