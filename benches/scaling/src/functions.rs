//! What Redis Functions would save: the real Lua as scripts, and as functions that keep their helpers.

use std::fs;

use anyhow::{Context, Result, ensure};
use harness::{Spread, benches_dir, time};
use redbaton_testkit::Server;
use redis::{Cmd, Connection, Script};

use crate::ROUNDS;
use crate::figure::Figure;

const CYCLES: u32 = 2_000;
const MODULES: [&str; 8] =
    ["call", "fast_enqueue", "fast_hand_off", "record", "queue", "inbox", "cleanup", "scan"];

/// How the server is asked to run `acquire.lua` and `release.lua`.
struct Way {
    verb: &'static str,
    acquire: String,
    release: String,
}

#[derive(Clone, Copy)]
struct Case {
    what: &'static str,
    mode: &'static str,
    /// How many claims hold or wait between cycles.
    others: u32,
}

const CASES: [Case; 3] = [
    Case { what: "a free lock", mode: "exclusive", others: 0 },
    Case { what: "a hand-off among 8", mode: "exclusive", others: 7 },
    Case { what: "a read beside 7", mode: "shared", others: 7 },
];

pub fn saving() -> Result<()> {
    let server = Server::start();
    let mut connection = server.connection()?;
    let ways = [as_functions(&mut connection)?, as_scripts(&mut connection)?];
    for case in CASES {
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (way, costs) in ways.iter().zip(&mut costs) {
                costs.push(way.cost(&server, &mut connection, case)?);
            }
        }
        let [functions, scripts] = costs.map(|costs| Spread::of(costs).median);
        let what = format!("Redis CPU for {}, with Functions and with scripts", case.what);
        // Below this, Functions would be worth a second way of loading code.
        Figure::ratio(&what, functions, scripts, time).at_least(0.8);
    }
    Ok(())
}

impl Way {
    /// The server's CPU time for one cycle, in seconds.
    fn cost(&self, server: &Server, connection: &mut Connection, case: Case) -> Result<f64> {
        let call = |name: &str, serial: u32| -> Cmd {
            let mut call = redis::cmd(self.verb);
            call.arg(name).arg(&["2", "p:{a}", "p:{a}:queue", "10000", "5000", ""]);
            call.arg(format!("{:032x}-{serial}", serial % 8)).arg(case.mode);
            call
        };
        let contended = u8::from(case.mode == "exclusive" && case.others > 0);
        server.run(&["FLUSHALL"]);
        let before = cpu_seconds(server)?;
        for serial in 0..CYCLES + case.others {
            let mut acquire = call(&self.acquire, serial);
            acquire.arg(&["30000", "0", "0", "1", "1234 host ", "0"]).arg(contended);
            acquire.exec(connection)?;
            let Some(oldest) = serial.checked_sub(case.others) else { continue };
            let mut release = call(&self.release, oldest);
            let replies: Vec<String> = release.arg(&["0", "unlock", "0"]).query(connection)?;
            ensure!(replies[0] == "released", "a release answered {replies:?}");
        }
        Ok((cpu_seconds(server)? - before) / f64::from(CYCLES))
    }
}

fn cpu_seconds(server: &Server) -> Result<f64> {
    let field = |name| -> Result<f64> { Ok(server.info(name).context("not in INFO")?.parse()?) };
    Ok(field("used_cpu_sys")? + field("used_cpu_user")?)
}

fn lua(name: &str) -> Result<String> {
    Ok(fs::read_to_string(benches_dir().join(format!("../lua/{name}.lua")))?)
}

/// The `require` that the library gives its scripts, with `more` to load besides.
fn loader(more: &str) -> Result<String> {
    let mut source = String::from("local loaded, require = {} local function load_module(name)\n");
    for name in MODULES {
        source += &format!("if name == '{name}' then\n{}end\n", lua(&format!("lib/{name}"))?);
    }
    Ok(source
        + more
        + "end require = function(name)\n\
           loaded[name] = loaded[name] or load_module(name) return loaded[name] end\n")
}

fn replace(source: &str, old: &str, new: &str) -> Result<String> {
    ensure!(source.contains(old), "the Lua no longer has {old:?}");
    Ok(source.replace(old, new))
}

fn as_scripts(connection: &mut Connection) -> Result<Way> {
    let mut load = |name| -> Result<String> {
        Ok(Script::new(&(loader("")? + &lua(name)?)).load(connection)?)
    };
    Ok(Way { verb: "EVALSHA", acquire: load("acquire")?, release: load("release")? })
}

/// Each operation becomes one more module, and only what `call.lua` knows of a call is reset.
fn as_functions(connection: &mut Connection) -> Result<Way> {
    let (mut operations, mut functions) = (String::new(), String::new());
    for name in ["acquire", "release"] {
        let body = replace(&lua(name)?, "return call.each", "return function() return call.each")?;
        operations += &format!("if name == '{name}' then\n{body}end end\n");
        functions += &format!(
            "redis.register_function('{name}', function(keys, arguments)\n\
             KEYS, ARGV, millis, texts = keys, arguments, nil, {{}} return require('{name}')() end)\n"
        );
    }
    let mut library = loader(&operations)?;
    for state in ["local KEYS, ARGV = KEYS, ARGV", "local millis, micros", "local texts = {}"] {
        library = replace(&library, state, "")?;
    }
    let source =
        format!("#!lua name=bench\nlocal KEYS, ARGV, millis, micros, texts\n{library}{functions}");
    redis::cmd("FUNCTION").arg("LOAD").arg(source).exec(connection)?;
    Ok(Way { verb: "FCALL", acquire: "acquire".into(), release: "release".into() })
}
