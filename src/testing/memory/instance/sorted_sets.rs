//! Commands on sorted sets. The library's are small, so a range sorts its members when asked.

use std::ops::{Bound, RangeBounds};

use super::{
    commands::{Call, integer, is},
    failure::{Failure, Result},
    keyspace::{Score, SortedSet},
    lists::span,
    resp::{Bytes, Reply},
};

pub(super) fn zadd(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    if ["NX", "XX", "GT", "LT", "CH", "INCR"].iter().any(|option| is(&args[1], option)) {
        return Err(Failure::unsupported("ZADD", &args[1]));
    }
    let (pairs, []) = args[1..].as_chunks() else { return Err(Failure::syntax()) };
    let parse = |[score, member]: &[Bytes; 2]| Some((member.clone(), Score::new(float(score)?)));
    let members: Option<Vec<_>> = pairs.iter().map(parse).collect();
    let members = members.ok_or("ERR value is not a valid float")?;
    call.keyspace().edit(&args[0], |set: &mut SortedSet| {
        let before = set.len();
        set.extend(members);
        Reply::count(set.len() - before)
    })
}

pub(super) fn zcard(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    Ok(Reply::count(call.keyspace().read::<SortedSet>(&args[0])?.len()))
}

pub(super) fn zcount(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let scores = scores(args)?;
    Ok(Reply::count(in_order(call.keyspace().read(&args[0])?, scores).len()))
}

pub(super) fn zincrby(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let step = float(&args[1]).ok_or("ERR value is not a valid float")?;
    let old = call.keyspace().read::<SortedSet>(&args[0])?.get(&args[2]);
    let new = old.map_or(step, |score| score.get() + step);
    if new.is_nan() {
        return Err("ERR resulting score is not a number (NaN)".into());
    }
    call.keyspace().edit(&args[0], |set: &mut SortedSet| {
        set.insert(args[2].clone(), Score::new(new));
        Reply::text(new.to_string())
    })
}

pub(super) fn zrank(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let members = in_order(call.keyspace().read(&args[0])?, ..);
    Ok(members.iter().position(|member| *member.name == args[1]).map_or(Reply::Nil, Reply::count))
}

pub(super) fn zrange(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let with_scores = match &args[3..] {
        [] => false,
        [option] if is(option, "WITHSCORES") => true,
        [option, ..] => return Err(Failure::unsupported("ZRANGE", option)),
    };
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    let members = in_order(call.keyspace().read(&args[0])?, ..);
    Ok(listed(&members[span(first, last, members.len())], with_scores))
}

pub(super) fn zrangebyscore(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (mut options, mut with_scores, mut page) = (&args[3..], false, 0..usize::MAX);
    while let [option, rest @ ..] = options {
        options = match rest {
            _ if is(option, "WITHSCORES") => {
                with_scores = true;
                rest
            }
            [offset, count, rest @ ..] if is(option, "LIMIT") => {
                let size = |word| integer(word).map(|n| usize::try_from(n).unwrap_or(usize::MAX));
                page = size(offset)?..size(offset)?.saturating_add(size(count)?);
                rest
            }
            _ => return Err(Failure::syntax()),
        };
    }
    let scores = scores(args)?;
    let members = in_order(call.keyspace().read(&args[0])?, scores);
    Ok(listed(&members[page.start.min(members.len())..page.end.min(members.len())], with_scores))
}

pub(super) fn zrem(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    call.keyspace().edit(&args[0], |set: &mut SortedSet| {
        Reply::count(args[1..].iter().filter_map(|member| set.remove(member)).count())
    })
}

pub(super) fn zremrangebyscore(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let scores = scores(args)?;
    call.keyspace().edit(&args[0], |set: &mut SortedSet| {
        let before = set.len();
        set.retain(|_, score| !scores.contains(&score.get()));
        Reply::count(before - set.len())
    })
}

pub(super) fn zscore(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let score = call.keyspace().read::<SortedSet>(&args[0])?.get(&args[1]);
    Ok(score.map_or(Reply::Nil, |score| Reply::text(score.get().to_string())))
}

struct Member<'a> {
    name: &'a Bytes,
    score: f64,
}

fn in_order(set: &SortedSet, scores: impl RangeBounds<f64>) -> Vec<Member<'_>> {
    let members = set.iter().map(|(name, score)| Member { name, score: score.get() });
    let mut members: Vec<_> = members.filter(|member| scores.contains(&member.score)).collect();
    // The sort is stable, so equal scores stay in the order of their names.
    members.sort_by(|a, b| a.score.total_cmp(&b.score));
    members
}

fn listed(members: &[Member<'_>], with_scores: bool) -> Reply {
    let items = members.iter().flat_map(|member| {
        let score = with_scores.then(|| Reply::text(member.score.to_string()));
        [Reply::Bulk(member.name.clone())].into_iter().chain(score)
    });
    Reply::Array(items.collect())
}

fn scores(args: &[Bytes]) -> Result<impl RangeBounds<f64> + use<>> {
    let bound = |word: &[u8]| match word.strip_prefix(b"(") {
        Some(rest) => float(rest).map(Bound::Excluded),
        None => float(word).map(Bound::Included),
    };
    bound(&args[1]).zip(bound(&args[2])).ok_or_else(|| "ERR min or max is not a float".into())
}

fn float(word: &[u8]) -> Option<f64> {
    str::from_utf8(word).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}
