//! A holder's commands in the form that `lua/lock/execute.lua` takes, and what they can do to their keys.
//!
//! A command that these lists lack counts as one that writes and can remove its keys, which is
//! always safe.

use std::collections::BTreeSet;

use super::commands::{Commands, keys_of};
use crate::values::Result;

/// ElastiCache Serverless takes 3,999 arguments, and a call has a few beside its keys and words.
const MAX_ARGUMENTS: usize = 3_950;

const READS: &str = "DUMP EXISTS EXPIRETIME PEXPIRETIME PTTL TTL TYPE BITCOUNT BITFIELD_RO BITPOS \
    GET GETBIT GETRANGE LCS MGET STRLEN HEXISTS HGET HGETALL HKEYS HLEN HMGET HRANDFIELD HSCAN \
    HSTRLEN HVALS LINDEX LLEN LPOS LRANGE SCARD SDIFF SINTER SINTERCARD SISMEMBER SMEMBERS \
    SMISMEMBER SRANDMEMBER SSCAN SUNION ZCARD ZCOUNT ZDIFF ZINTER ZLEXCOUNT ZMSCORE ZRANDMEMBER \
    ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN \
    ZSCORE ZUNION GEODIST GEOHASH GEOPOS GEOSEARCH XLEN XPENDING XRANGE XREVRANGE JSON.GET JSON.MGET";

/// The writes that leave their keys in place, unless they give a time of expiry that has passed.
const ADDITIONS: &str = "APPEND DECR DECRBY GETSET INCR INCRBY INCRBYFLOAT MSET MSETNX PERSIST \
    PSETEX SET SETBIT SETEX SETNX SETRANGE PFADD HINCRBY HINCRBYFLOAT HMSET HSET HSETNX LINSERT \
    LPUSH LPUSHX LSET RPUSH RPUSHX SADD ZADD ZINCRBY GEOADD XACK XADD XDEL XTRIM";

/// The script's arguments of the same names.
#[derive(Default)]
pub(super) struct Plan<'a> {
    pub plan: String,
    pub last_reads: String,
    pub lengths: String,
    pub packed: Vec<u8>,
    pub words: Vec<&'a [u8]>,
}

impl<'a> Plan<'a> {
    /// `wanted` has the positions of the commands whose replies are not ignored. `keys` is how many
    /// the call declares.
    pub fn new(commands: &[Vec<&'a [u8]>], wanted: &BTreeSet<usize>, keys: usize) -> Self {
        let mut arguments = Self { words: commands.concat(), ..Self::default() };
        let writes_end = writes_end(commands);
        for (position, words) in commands.iter().enumerate() {
            let access = if is_among(READS, words) { 'r' } else { 'w' };
            let ignored = if wanted.contains(&position) { "" } else { "-" };
            let plan =
                if position < writes_end { &mut arguments.plan } else { &mut arguments.last_reads };
            *plan += &format!("{}{access}{ignored}", words.len());
        }
        let room = MAX_ARGUMENTS.saturating_sub(keys).min(arguments.words.len());
        for word in arguments.words.drain(room..) {
            arguments.lengths += &format!("{} ", word.len());
            arguments.packed.extend_from_slice(word);
        }
        arguments
    }
}

/// How many commands there are up to the last that writes.
pub(super) fn writes_end(commands: &[Vec<&[u8]>]) -> usize {
    commands.iter().rposition(|words| !is_among(READS, words)).map_or(0, |last| last + 1)
}

/// Whether a command names a key that an earlier one may have removed.
pub(super) fn may_miss_a_key(commands: &Commands<'_>) -> Result<bool> {
    let mut removable = BTreeSet::new();
    for words in &commands.words {
        let keys = keys_of(words)?;
        if keys.iter().any(|key| removable.contains(key)) {
            return Ok(true);
        }
        let has_deadline = words.iter().any(|word| is_among("EXAT PXAT", &[word]));
        if !is_among(READS, words) && (has_deadline || !is_among(ADDITIONS, words)) {
            removable.extend(keys);
        }
    }
    Ok(false)
}

/// Whether the first of `words` is one of `names`.
fn is_among(names: &str, words: &[&[u8]]) -> bool {
    let Some(first) = words.first() else { return false };
    names.split(' ').any(|name| first.eq_ignore_ascii_case(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use redbaton_testkit::Server;

    use super::*;

    #[test]
    fn the_server_counts_none_of_the_reads_as_a_write() {
        let writes: Vec<String> = Server::start().query(&["ACL", "CAT", "write"]);
        assert!(writes.len() > 50);
        for name in writes {
            assert!(!is_among(READS, &[name.as_bytes()]), "{name}");
        }
    }
}
