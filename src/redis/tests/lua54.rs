//! Scripts under Lua 5.4, on a real server's data. `lua54.lua` is the other end.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use redis::{Connection, ConnectionLike, Value};

use crate::redis::{
    foreign,
    linker::{LIBRARY, link},
};

pub struct Lua54 {
    process: Child,
    output: BufReader<ChildStdout>,
}

fn text(bytes: &[u8]) -> String {
    format!("'{}'", bytes.escape_ascii())
}

fn table(items: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(items).join(","))
}

/// A reply as a script sees it.
fn expression(value: &Value) -> String {
    match value {
        Value::Nil => "false".into(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => text(bytes),
        Value::Array(items) => table(items.iter().map(expression)),
        Value::ServerError(error) => format!("{{err={}}}", text(error.code().as_bytes())),
        _ => "{ok='OK'}".into(),
    }
}

impl Lua54 {
    pub fn start() -> Self {
        let mut command = Command::new("lua5.4");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/redis/tests/lua54.lua"));
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.expect("lua5.4 is on PATH");
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn eval(
        &mut self,
        server: &mut Connection,
        source: &str,
        keys: &[&str],
        args: &[String],
    ) -> Value {
        let keys = table(keys.iter().map(|key| text(key.as_bytes())));
        let args = table(args.iter().map(|arg| text(arg.as_bytes())));
        self.send(&table([text(source.as_bytes()), keys, args]));
        loop {
            let mut words = self.receive();
            if words.remove(0) == Value::BulkString("reply".into()) {
                return words.remove(0);
            }
            let mut command = redis::Cmd::new();
            for word in words {
                command.arg(redis::from_redis_value::<String>(word).unwrap());
            }
            self.send(&expression(&server.req_command(&command).unwrap()));
        }
    }

    fn send(&mut self, expression: &str) {
        let message = format!("{}\n{expression}", expression.len());
        self.process.stdin.as_ref().unwrap().write_all(message.as_bytes()).unwrap();
    }

    fn receive(&mut self) -> Vec<Value> {
        let mut length = String::new();
        self.output.read_line(&mut length).unwrap();
        let mut bytes = vec![0; length.trim().parse().expect("the script ran without an error")];
        self.output.read_exact(&mut bytes).unwrap();
        redis::parse_redis_value(&bytes).unwrap().into_sequence().unwrap()
    }
}

impl Drop for Lua54 {
    fn drop(&mut self) {
        // It ends when its input does.
        _ = self.process.wait();
    }
}

/// The model test runs the scripts of locks and semaphores.
#[test]
fn the_other_scripts_run_under_lua_5_4() {
    const NEVER: &str = "4102444800000";
    let server = redbaton_testkit::Server::start();
    let (mut connection, mut lua) = (server.connection().unwrap(), Lua54::start());
    let mut check = |name: &str, keys: &[&str], args: &[&str], expected: &str| {
        let library =
            if name.starts_with("foreign") { foreign::scripts::FOREIGN_LIBRARY } else { LIBRARY };
        let path = format!("{}/lua/{name}.lua", env!("CARGO_MANIFEST_DIR"));
        let source = link(library, &std::fs::read_to_string(path).unwrap());
        let args: Vec<_> =
            ["90000 50000 noeviction "].iter().chain(args).map(|&it| it.into()).collect();
        let reply = lua.eval(&mut connection, &source, keys, &args);
        let reply = reply.into_sequence().unwrap_or_else(|lone| vec![lone]);
        let lines: Vec<String> = redis::from_redis_value_ref(&reply[0]).unwrap();
        assert!(lines[0].starts_with(expected), "{name} gave {lines:?}");
        assert!(!lines.concat().contains('.'), "{name} gave a float: {lines:?}");
        lines[0].split(' ').map(str::to_owned).collect::<Vec<_>>()
    };

    let latch = ["app:{latch}"];
    check("latch/set", &latch, &["a-1", NEVER, "1", "90000"], "set");
    let round = check("latch/read", &latch, &["a", "1 host "], "latch").remove(2);
    check("admin/describe", &latch, &[""], "latch 1");
    check("latch/count_down", &latch, &["a-2", NEVER, &round], "counted");
    check("watchers/wake", &latch, &[], "done");

    let condition = ["app:{lock}:condition:c"];
    let round = check("condition/watch", &condition, &["a", "1 host "], "round").remove(1);
    check("condition/notify", &condition, &["a-9", "90000"], "notified");
    check("condition/notify", &condition, &["a-10", "90000"], "notified");
    assert_ne!(check("condition/watch", &condition, &["a", "1 host "], "round")[1], round);

    check("semaphore/available", &["app:{semaphore}"], &["10"], "available 10");

    for (format, value) in [("simple", ""), ("simple", "own"), ("redisson", "")] {
        let name = format!("{format}{value}");
        let (keys, mark) = ([&*name, &format!("app:{{{name}}}:notes:{name}")], "a-1 1 host ");
        check("foreign/acquire", &keys, &[format, mark, "90000", value], "granted 90000");
        check("foreign/acquire", &keys, &[format, mark, "90000", value], "granted");
        check("foreign/renew", &keys, &[format, mark, "100000", "2", "10"], "renewed");
        let status = check("foreign/status", &keys, &[format], "held");
        assert!(status[3].parse::<u32>().unwrap() > 90_000);
        check("foreign/evict", &keys, &[format, "channel", "a-2", &status[1]], "forced");
        check("foreign/release", &keys, &[format, mark, "1", "channel"], "forced");
    }
}
