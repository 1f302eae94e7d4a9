//! Runs scripts, and converts between Lua's values and replies as Redis does.

use std::{cell::RefCell, collections::BTreeMap};

use mlua::{
    Function, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value,
    state::{GcIncParams, GcMode},
};

use super::{
    failure::{Failure, Result},
    resp::{Bytes, Reply},
};

const SCRIPT_NAME: &str = "@user_script";
/// Stops a table that contains itself.
const MAX_DEPTH: usize = 64;

thread_local! {
    /// Scripts keep nothing between calls, so all the servers on a thread share their compiled form.
    static INTERPRETER: mlua::Result<Interpreter> = Interpreter::new();
}

struct Interpreter {
    environment: Table,
    runner: Function,
    compiled: RefCell<BTreeMap<Bytes, Function>>,
    lua: Lua,
}

pub(super) struct Script {
    pub digest: Bytes,
    pub source: Bytes,
}

/// Right for UTF-8, which is all that the library sends.
pub(super) fn sha1_hex(text: &[u8]) -> String {
    redis::Script::new(&String::from_utf8_lossy(text)).get_hash().to_owned()
}

impl Script {
    /// An error that the script raises is `Ok`. After `Err`, it is not to be cached.
    pub fn run(
        &self,
        keys: &[Bytes],
        arguments: &[Bytes],
        mut command: impl FnMut(&[Bytes]) -> Result,
    ) -> Result {
        let mut unsupported = None;
        let reply = INTERPRETER.with(|interpreter| {
            let interpreter = interpreter.as_ref().map_err(Clone::clone)?;
            interpreter.run(self, keys, arguments, |words| {
                command(words).unwrap_or_else(|failure| {
                    if matches!(failure, Failure::Unsupported(_)) {
                        unsupported.get_or_insert(failure.clone());
                    }
                    failure.into()
                })
            })
        });
        match (unsupported, reply) {
            (Some(failure), _) => Err(failure),
            (_, Ok(reply)) => Ok(reply),
            (_, Err(mlua::Error::SyntaxError { message, .. })) => {
                Err(format!("ERR Error compiling script (new function): {message}").into())
            }
            (_, Err(cause)) => Err(format!("ERR {cause}").into()),
        }
    }
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
        // Little outlives a call, so by default the compiled scripts would be traversed every few calls.
        lua.gc_set_mode(GcMode::Incremental(GcIncParams::default().pause(400)));
        let sha1hex = lua.create_function(|_, text: LuaString| Ok(sha1_hex(&text.as_bytes())))?;
        let script_line = lua.create_function(|lua, ()| Ok(script_line(lua).unwrap_or(0)))?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("@sandbox");
        let (environment, runner) = sandbox.call((sha1hex, script_line))?;
        Ok(Self { environment, runner, compiled: RefCell::default(), lua })
    }

    fn compile(&self, script: &Script) -> mlua::Result<Function> {
        let mut compiled = self.compiled.borrow_mut();
        if let Some(function) = compiled.get(&script.digest) {
            return Ok(function.clone());
        }
        let chunk = self.lua.load(&*script.source).set_name(SCRIPT_NAME);
        let function = chunk.set_environment(self.environment.clone()).into_function()?;
        compiled.insert(script.digest.clone(), function.clone());
        Ok(function)
    }

    fn run(
        &self,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
        mut command: impl FnMut(&[Bytes]) -> Reply,
    ) -> mlua::Result<Reply> {
        let (lua, function) = (&self.lua, self.compile(script)?);
        let table = |words: &[Bytes]| lua.create_sequence_from(words.iter().map(LuaString::wrap));
        let (keys, arguments) = (table(keys)?, table(arguments)?);
        let result = lua.scope(|scope| {
            let command = scope.create_function_mut(|lua, values: MultiValue| {
                let reply = match values.iter().map(to_word).collect::<Option<Vec<_>>>() {
                    Some(words) => command(&words),
                    None => Reply::Error(
                        "ERR Lua redis lib command arguments must be strings or integers".into(),
                    ),
                };
                to_lua(lua, &reply)
            })?;
            self.runner.call((function, LuaString::wrap(&script.digest), keys, arguments, command))
        })?;
        to_reply(result, MAX_DEPTH)
    }
}

fn script_line(lua: &Lua) -> Option<usize> {
    let frame = |level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(SCRIPT_NAME))
        })
    };
    (0..).map_while(frame).flatten().next()
}

fn to_word(value: &Value) -> Option<Bytes> {
    match value {
        Value::String(text) => Some(Bytes::from(&*text.as_bytes())),
        Value::Integer(number) => Some(number.to_string().as_bytes().into()),
        Value::Number(number) => Some(number.to_string().as_bytes().into()),
        _ => None,
    }
}

fn to_lua(lua: &Lua, reply: &Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Number(*number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text.as_str())])?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text.as_str())])?),
        Reply::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            items.iter().try_for_each(|item| table.raw_push(to_lua(lua, item)?))?;
            Value::Table(table)
        }
    })
}

fn to_reply(value: Value, depth: usize) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => Reply::Integer(number),
        Value::Number(number) => Reply::Integer(number as i64),
        Value::String(text) => Reply::text(&*text.as_bytes()),
        Value::Table(_) if depth == 0 => Reply::Error("ERR reached lua stack limit".into()),
        Value::Table(table) => match (table.raw_get("err")?, table.raw_get("ok")?) {
            (Value::String(text), _) => Reply::Error(text.to_string_lossy()),
            (_, Value::String(text)) => Reply::Status(text.to_string_lossy()),
            _ => {
                let items = table.sequence_values().map(|item| to_reply(item?, depth - 1));
                Reply::Array(items.collect::<mlua::Result<_>>()?)
            }
        },
        _ => Reply::Nil,
    })
}
