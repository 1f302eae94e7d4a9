//! Commands on strings and expiries that only users send. Most are another command in other words.

use super::{
    commands::{Call, integer},
    failure::{Failure, Result},
    keys,
    keyspace::{Entry, Value},
    resp::{Bytes, Reply},
};

pub(super) fn add(call: &mut Call<'_>, key: &Bytes, step: i64) -> Result {
    let old = call.keyspace().string(key)?.map_or(Ok(0), |value| integer(value))?;
    let new = old.checked_add(step).ok_or("ERR increment or decrement would overflow")?;
    replace(call, key, new.to_string().as_bytes());
    Ok(Reply::Integer(new))
}

pub(super) fn decrby(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    add(call, &args[0], integer(&args[1])?.checked_neg().ok_or("ERR decrement would overflow")?)
}

pub(super) fn append(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let old = call.keyspace().string(&args[0])?.cloned().unwrap_or_default();
    replace(call, &args[0], &[&old[..], &args[1]].concat());
    strlen(call, args)
}

/// Keeps the key's expiry.
fn replace(call: &mut Call<'_>, key: &Bytes, value: &[u8]) {
    let entries = &mut call.keyspace().entries;
    let expires = entries.get(key).and_then(|entry| entry.expires);
    entries.insert(key.clone(), Entry { value: Value::String(value.into()).into(), expires });
}

pub(super) fn strlen(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::count(call.keyspace().string(&args[0])?.map_or(0, |value| value.len())))
}

pub(super) fn getdel(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let value = keys::get(call, args)?;
    keys::del(call, args).and(Ok(value))
}

/// A key of another type reads as missing.
pub(super) fn mget(call: &mut Call<'_>, keys: &[Bytes]) -> Result {
    let values = keys.iter().map(|key| Reply::optional(call.keyspace().string(key).ok().flatten()));
    Ok(Reply::Array(values.collect()))
}

pub(super) fn mset(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (pairs, []) = args.as_chunks::<2>() else { return Err(Failure::arity("MSET")) };
    for pair in pairs {
        keys::set(call, pair)?;
    }
    Ok(Reply::ok())
}

pub(super) fn setnx(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let reply = keys::set(call, &[args[0].clone(), args[1].clone(), b"NX"[..].into()])?;
    Ok(Reply::Integer((reply != Reply::Nil).into()))
}

pub(super) fn psetex(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    keys::set(call, &[args[0].clone(), args[2].clone(), b"PX"[..].into(), args[1].clone()])
}

/// Runs a command whose second argument is in milliseconds, for one that has seconds there.
pub(super) fn in_seconds(
    command: fn(&mut Call<'_>, &[Bytes]) -> Result,
    call: &mut Call<'_>,
    args: &[Bytes],
) -> Result {
    let millis = integer(&args[1])?.checked_mul(1000).ok_or("ERR invalid expire time")?;
    let mut args = args.to_vec();
    args[1] = millis.to_string().as_bytes().into();
    command(call, &args)
}

pub(super) fn ttl(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(match keys::pttl(call, args)? {
        Reply::Integer(millis) if millis >= 0 => Reply::Integer(millis.saturating_add(500) / 1000),
        never_or_missing => never_or_missing,
    })
}

pub(super) fn persist(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let expires = call.keyspace().entries.get_mut(&args[0]).and_then(|entry| entry.expires.take());
    Ok(Reply::Integer(expires.is_some().into()))
}
