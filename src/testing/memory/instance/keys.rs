//! Commands on keys of any type, and on strings.

use super::{
    commands::{Call, integer, is},
    failure::{Failure, Result},
    keyspace::{Entry, Value},
    pattern,
    resp::{Bytes, Reply},
};

pub(super) fn del(call: &mut Call<'_>, keys: &[Bytes]) -> Result {
    Ok(Reply::count(keys.iter().filter_map(|key| call.keyspace().entries.remove(key)).count()))
}

pub(super) fn exists(call: &mut Call<'_>, keys: &[Bytes]) -> Result {
    Ok(Reply::count(keys.iter().filter(|key| call.keyspace().entries.contains_key(*key)).count()))
}

pub(super) fn type_of(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let name = match call.keyspace().entries.get(&args[0]).map(|entry| &*entry.value) {
        None => "none",
        Some(Value::String(_)) => "string",
        Some(Value::Hash(_)) => "hash",
        Some(Value::List(_)) => "list",
        Some(Value::Set(_)) => "set",
        Some(Value::SortedSet(_)) => "zset",
    };
    Ok(Reply::Status(name.into()))
}

pub(super) fn pexpire(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let expires = integer(&args[1])?.checked_add(call.now_millis());
    expire_at(call, args, expires.ok_or("ERR invalid expire time in 'pexpire' command")?)
}

pub(super) fn pexpireat(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    expire_at(call, args, integer(&args[1])?)
}

fn expire_at(call: &mut Call<'_>, args: &[Bytes], expires: i64) -> Result {
    if let Some(option) = args.get(2) {
        return Err(Failure::unsupported("the expiry option", option));
    }
    if expires <= call.now_millis() {
        return del(call, &args[..1]);
    }
    let entry = call.keyspace().entries.get_mut(&args[0]);
    Ok(Reply::Integer(entry.map(|entry| entry.expires = Some(expires)).is_some().into()))
}

pub(super) fn pttl(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let now = call.now_millis();
    let entry = call.keyspace().entries.get(&args[0]);
    Ok(Reply::Integer(entry.map_or(-2, |entry| entry.expires.map_or(-1, |at| at - now))))
}

pub(super) fn get(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().string(&args[0]).map(Reply::optional)
}

pub(super) fn set(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let now = call.now_millis();
    let old = call.keyspace().entries.get(&args[0]).cloned();
    let mut must_exist = None;
    let mut wants_old = false;
    let mut expiries = Vec::new();
    let mut options = args[2..].iter();
    while let Some(option) = options.next() {
        let mut expiry = |start: i64, unit: i64| {
            let count = integer(options.next().ok_or_else(Failure::syntax)?)?;
            let at = count.checked_mul(unit).and_then(|millis| millis.checked_add(start));
            Result::<_>::Ok(
                at.filter(|_| count > 0).ok_or("ERR invalid expire time in 'set' command")?,
            )
        };
        match &option.to_ascii_uppercase()[..] {
            b"NX" if must_exist != Some(true) => must_exist = Some(false),
            b"XX" if must_exist != Some(false) => must_exist = Some(true),
            b"GET" => wants_old = true,
            b"KEEPTTL" => expiries.push(old.as_ref().and_then(|entry| entry.expires)),
            b"EX" => expiries.push(Some(expiry(now, 1000)?)),
            b"PX" => expiries.push(Some(expiry(now, 1)?)),
            b"EXAT" => expiries.push(Some(expiry(0, 1000)?)),
            b"PXAT" => expiries.push(Some(expiry(0, 1)?)),
            _ => return Err(Failure::syntax()),
        }
    }
    if expiries.len() > 1 {
        return Err(Failure::syntax());
    }
    let old_value = if wants_old { Some(get(call, args)?) } else { None };
    if must_exist.is_some_and(|must_exist| must_exist != old.is_some()) {
        return Ok(old_value.unwrap_or(Reply::Nil));
    }
    let entry =
        Entry { value: Value::String(args[1].clone()).into(), expires: expiries.pop().flatten() };
    call.keyspace().entries.insert(args[0].clone(), entry);
    Ok(old_value.unwrap_or_else(Reply::ok))
}

pub(super) fn scan(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (scan, now) = (Scan::parse(args)?, call.now_millis());
    call.keyspace().remove_expired(now);
    Ok(scan.page(call.keyspace().entries.keys(), |key| [key]))
}

/// The arguments of `SCAN` and `HSCAN`.
pub(super) struct Scan {
    cursor: u64,
    pattern: Option<Bytes>,
    pub count: usize,
}

impl Scan {
    pub fn parse(args: &[Bytes]) -> Result<Self> {
        let cursor = str::from_utf8(&args[0]).ok().and_then(|cursor| cursor.parse().ok());
        let mut scan =
            Self { cursor: cursor.ok_or("ERR invalid cursor")?, pattern: None, count: 10 };
        for option in args[1..].chunks(2) {
            match option {
                [name, count] if is(name, "COUNT") => {
                    let count = usize::try_from(integer(count)?).ok().filter(|count| *count > 0);
                    scan.count = count.ok_or_else(Failure::syntax)?;
                }
                [name, wanted] if is(name, "MATCH") => {
                    pattern::check(wanted)?;
                    scan.pattern = Some(wanted.clone());
                }
                _ => return Err(Failure::unsupported("the scan option", &option[0])),
            }
        }
        Ok(scan)
    }

    /// Goes by the names' hashes, so that no change between pages makes it miss a name that stays.
    pub fn page<'a, const N: usize>(
        &self,
        names: impl Iterator<Item = &'a Bytes>,
        items: impl Fn(&'a Bytes) -> [&'a Bytes; N],
    ) -> Reply {
        let place = |name: &Bytes| u64::from(crc16::State::<crc16::XMODEM>::calculate(name));
        let mut names: Vec<_> = names.filter(|name| place(name) >= self.cursor).collect();
        names.sort_by_cached_key(|name| place(name));
        let last = names.get(self.count - 1).map_or(u64::MAX, |name| place(name));
        let (page, rest) = names.split_at(names.partition_point(|name| place(name) <= last));
        let next = rest.first().map_or(0, |name| place(name));
        let is_wanted =
            |name: &&Bytes| self.pattern.as_ref().is_none_or(|it| pattern::matches(it, name));
        let page = page.iter().copied().filter(is_wanted).flat_map(items);
        Reply::Array(vec![Reply::text(next.to_string()), Reply::list(page)])
    }
}
