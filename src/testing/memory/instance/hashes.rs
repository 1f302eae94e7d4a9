//! Commands on hashes. Fields come in the order of their bytes, where Redis promises none.

use super::{
    commands::{Call, integer},
    failure::{Failure, Result},
    keys::Scan,
    keyspace::Hash,
    resp::{Bytes, Reply},
};

/// Redis gives a hash of up to this many fields in one page, whatever the count.
const SMALL: usize = 128;

pub(super) fn hdel(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |hash: &mut Hash| {
        Reply::count(args[1..].iter().filter_map(|field| hash.remove(field)).count())
    })
}

pub(super) fn hexists(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::Integer(call.keyspace().read::<Hash>(&args[0])?.contains_key(&args[1]).into()))
}

pub(super) fn hget(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::optional(call.keyspace().read::<Hash>(&args[0])?.get(&args[1])))
}

pub(super) fn hgetall(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let hash = call.keyspace().read::<Hash>(&args[0])?;
    Ok(Reply::list(hash.iter().flat_map(|(field, value)| [field, value])))
}

pub(super) fn hincrby(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let step = integer(&args[2])?;
    call.keyspace().edit(&args[0], |hash: &mut Hash| {
        let old = hash.get(&args[1]).map_or(Ok(0), |value| integer(value));
        let old = old.map_err(|_| "ERR hash value is not an integer")?;
        let new = old.checked_add(step).ok_or("ERR increment or decrement would overflow")?;
        hash.insert(args[1].clone(), new.to_string().as_bytes().into());
        Ok(Reply::Integer(new))
    })?
}

pub(super) fn hkeys(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::list(call.keyspace().read::<Hash>(&args[0])?.keys()))
}

pub(super) fn hvals(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::list(call.keyspace().read::<Hash>(&args[0])?.values()))
}

pub(super) fn hlen(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::count(call.keyspace().read::<Hash>(&args[0])?.len()))
}

pub(super) fn hmget(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let hash = call.keyspace().read::<Hash>(&args[0])?;
    Ok(Reply::Array(args[1..].iter().map(|field| Reply::optional(hash.get(field))).collect()))
}

pub(super) fn hscan(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let mut scan = Scan::parse(&args[1..])?;
    let hash = call.keyspace().read::<Hash>(&args[0])?;
    if hash.len() <= SMALL {
        scan.count = SMALL;
    }
    Ok(scan.page(hash.keys(), |field| [field, &hash[field]]))
}

pub(super) fn hset(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (pairs, []) = args[1..].as_chunks() else { return Err(Failure::arity("HSET")) };
    call.keyspace().edit(&args[0], |hash: &mut Hash| {
        let before = hash.len();
        hash.extend(pairs.iter().map(|[field, value]| (field.clone(), value.clone())));
        Reply::count(hash.len() - before)
    })
}

pub(super) fn hsetnx(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |hash: &mut Hash| {
        let before = hash.len();
        hash.entry(args[1].clone()).or_insert_with(|| args[2].clone());
        Reply::count(hash.len() - before)
    })
}
