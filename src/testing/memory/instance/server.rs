//! Commands about the server and the connection.

use super::{
    Address, Instance, Role,
    commands::{Call, integer, is},
    failure::{Failure, Result},
    pattern,
    resp::{Bytes, Reply},
};

/// The Redis whose behaviour and wording this server follows.
const VERSION: &str = "7.0.15";

/// No size is measured, so the limit only has to be there. Its keys go by `Keyspace::evict`.
fn memory_settings(instance: &Instance) -> [[&'static str; 2]; 2] {
    let policy = instance.keyspace.eviction_policy;
    [
        ["maxmemory", if policy.is_some() { "1073741824" } else { "0" }],
        ["maxmemory-policy", policy.unwrap_or("noeviction")],
    ]
}

pub(super) fn time(call: &mut Call<'_>, _: &[Bytes]) -> Result {
    Ok(Reply::texts([call.now.as_secs().to_string(), call.now.subsec_micros().to_string()]))
}

pub(super) fn ping(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(match args.first() {
        text if call.is_subscriber() => {
            Reply::texts([&b"pong"[..], text.map_or(&[][..], |text| text)])
        }
        Some(text) => Reply::Bulk(text.clone()),
        None => Reply::Status("PONG".into()),
    })
}

/// The only user is `default`, who needs no password.
pub(super) fn auth(_: &mut Call<'_>, args: &[Bytes]) -> Result {
    match args {
        [user, _] if **user == *b"default" => Ok(Reply::ok()),
        [_, _] => Err("WRONGPASS invalid username-password pair or user is disabled.".into()),
        _ => Err("ERR AUTH <password> called without any password configured for the default \
                  user. Are you sure your configuration is correct?"
            .into()),
    }
}

pub(super) fn select(_: &mut Call<'_>, args: &[Bytes]) -> Result {
    match integer(&args[0])? {
        0 => Ok(Reply::ok()),
        _ => Err(Failure::unsupported("SELECT", &args[0])),
    }
}

pub(super) fn client(_: &mut Call<'_>, args: &[Bytes]) -> Result {
    match args {
        [verb, name] if is(verb, "SETNAME") && name.iter().all(u8::is_ascii_graphic) => {
            Ok(Reply::ok())
        }
        [verb, _] if is(verb, "SETNAME") => {
            Err("ERR Client names cannot contain spaces, newlines or special characters.".into())
        }
        _ => Err(Failure::unsupported("CLIENT", &args[0])),
    }
}

pub(super) fn config(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    match args {
        [verb, wanted] if is(verb, "GET") => {
            pattern::check(wanted)?;
            let settings = [
                [["appendfsync", "everysec"], ["appendonly", "no"]],
                memory_settings(call.instance),
            ]
            .concat();
            let found =
                settings.iter().filter(|[name, _]| pattern::matches(wanted, name.as_bytes()));
            Ok(Reply::texts(found.flatten()))
        }
        _ => Err(Failure::unsupported("CONFIG", &args[0])),
    }
}

pub(super) fn hello(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    if let Some(option) = args.iter().find(|option| !is(option, "2")) {
        return Err(Failure::unsupported("HELLO", option));
    }
    let mode = match (&call.instance.role, &call.instance.cluster) {
        (Role::Sentinel(_), _) => "sentinel",
        (_, Some(_)) => "cluster",
        (_, None) => "standalone",
    };
    let role = if call.instance.role == Role::Replica { "replica" } else { "master" };
    let fields = [
        ("server", Reply::text("redis")),
        ("version", Reply::text(VERSION)),
        ("proto", Reply::Integer(2)),
        ("id", Reply::Integer(call.session.0 as i64)),
        ("mode", Reply::text(mode)),
        ("role", Reply::text(role)),
        ("modules", Reply::Array(Vec::new())),
    ];
    let words = fields.into_iter().flat_map(|(name, value)| [Reply::text(name), value]);
    Ok(Reply::Array(words.collect()))
}

/// Gives every field that the library reads, whichever section is asked for.
pub(super) fn info(call: &mut Call<'_>, _: &[Bytes]) -> Result {
    let instance = &call.instance;
    // As on a real server, it is negative once the clock is set back past the start.
    let uptime = call.now.as_secs().cast_signed() - instance.started.as_secs().cast_signed();
    let Instance { run_id, replid, offset, acknowledged, .. } = instance;
    let former_replid = instance.former_replid.clone().unwrap_or_else(|| "0".repeat(40));
    let [[_, limit], [_, policy]] = memory_settings(instance);
    let mut text = format!(
        "# Server\r\nredis_version:{VERSION}\r\nrun_id:{run_id}\r\nuptime_in_seconds:{uptime}\r\n\
         maxmemory:{limit}\r\nmaxmemory_policy:{policy}\r\naof_enabled:0\r\nconnected_slaves:{}\r\n\
         master_replid:{replid}\r\nmaster_replid2:{former_replid}\r\nmaster_repl_offset:{offset}\r\n",
        acknowledged.len()
    );
    text.extend(acknowledged.iter().enumerate().map(
        |(number, (Address { host, port }, offset))| {
            format!("slave{number}:ip={host},port={port},state=online,offset={offset},lag=0\r\n")
        },
    ));
    Ok(Reply::text(text))
}
