//! Commands on lists.

use std::{iter, ops::Range};

use super::{
    commands::{Call, integer},
    failure::Result,
    keyspace::List,
    resp::{Bytes, Reply},
};

pub(super) fn lindex(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let list = call.keyspace().read::<List>(&args[0])?;
    if list.is_empty() {
        return Ok(Reply::Nil);
    }
    let index = usize::try_from(from_start(integer(&args[1])?, list.len()));
    Ok(Reply::optional(index.ok().and_then(|index| list.get(index))))
}

pub(super) fn llen(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::count(call.keyspace().read::<List>(&args[0])?.len()))
}

pub(super) fn lpush(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |list: &mut List| {
        args[1..].iter().for_each(|item| list.push_front(item.clone()));
        Reply::count(list.len())
    })
}

pub(super) fn lrange(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    let list = call.keyspace().read::<List>(&args[0])?;
    Ok(Reply::list(list.range(span(first, last, list.len()))))
}

pub(super) fn lrem(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let count = integer(&args[1])?;
    call.keyspace().edit(&args[0], |list: &mut List| {
        let equal = list.iter().filter(|item| **item == args[2]).count();
        let removed = if count == 0 { equal } else { equal.min(count.unsigned_abs() as usize) };
        // A negative count removes the last ones.
        let first = if count < 0 { equal - removed } else { 0 };
        let mut removes = (0..equal).map(|nth| (first..first + removed).contains(&nth));
        list.retain(|item| *item != args[2] || removes.next() != Some(true));
        Reply::count(removed)
    })
}

pub(super) fn lset(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let index = integer(&args[1])?;
    call.keyspace().edit(&args[0], |list: &mut List| {
        let error = if list.is_empty() { "ERR no such key" } else { "ERR index out of range" };
        let index = usize::try_from(from_start(index, list.len())).ok();
        *index.and_then(|index| list.get_mut(index)).ok_or(error)? = args[2].clone();
        Ok(Reply::ok())
    })?
}

pub(super) fn ltrim(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    call.keyspace().edit(&args[0], |list: &mut List| {
        let kept = span(first, last, list.len());
        list.truncate(kept.end);
        list.drain(..kept.start);
        Reply::ok()
    })
}

pub(super) fn pop(
    call: &mut Call<'_>,
    args: &[Bytes],
    pop: fn(&mut List) -> Option<Bytes>,
) -> Result {
    let parse = |count: &Bytes| usize::try_from(integer(count).ok()?).ok();
    let count =
        args.get(1).map(|count| parse(count).ok_or("ERR value is out of range, must be positive"));
    let count = count.transpose()?;
    call.keyspace().edit(&args[0], |list: &mut List| match count {
        Some(count) if !list.is_empty() => {
            Reply::Array(iter::from_fn(|| pop(list)).take(count).map(Reply::Bulk).collect())
        }
        _ => Reply::optional(pop(list).as_ref()),
    })
}

pub(super) fn rpush(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |list: &mut List| {
        list.extend(args[1..].iter().cloned());
        Reply::count(list.len())
    })
}

/// The items from `first` to `last`, where a negative index counts from the end.
pub(super) fn span(first: i64, last: i64, length: usize) -> Range<usize> {
    let end = from_start(last, length).saturating_add(1).clamp(0, length as i64);
    from_start(first, length).clamp(0, end) as usize..end as usize
}

fn from_start(index: i64, length: usize) -> i64 {
    if index < 0 { index + length as i64 } else { index }
}
