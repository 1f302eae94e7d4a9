//! A holder's commands in the form that `lua/lock/execute.lua` takes, and what they can do to their keys.
//!
//! A command that these lists lack counts as one that writes and can remove its keys, which is
//! always safe.

use std::collections::BTreeSet;

use super::commands::{Commands, keys_of};
use crate::values::Result;

/// A word of this length gets an argument of its own, which spares the script a copy. The shorter
/// ones share one, since ElastiCache Serverless takes only 3,999 arguments.
const LONG_WORD: usize = 32 << 10;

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
    pub packed: Vec<u8>,
    pub long_words: Vec<&'a [u8]>,
}

impl<'a> Plan<'a> {
    /// `wanted` has the positions of the commands whose replies are not ignored.
    pub fn new(commands: &Commands<'a>, wanted: &BTreeSet<usize>) -> Self {
        let mut arguments = Self::default();
        for (position, words) in commands.words.iter().enumerate() {
            for word in words {
                if word.len() >= LONG_WORD {
                    arguments.plan.push_str("* ");
                    arguments.long_words.push(word);
                } else {
                    arguments.plan.push_str(&format!("{} ", word.len()));
                    arguments.packed.extend_from_slice(word);
                }
            }
            arguments.plan.push(if is_among(READS, words) { 'r' } else { 'w' });
            arguments.plan.push_str(if wanted.contains(&position) { " " } else { "- " });
        }
        arguments
    }
}

pub(super) fn only_reads(commands: &Commands<'_>) -> bool {
    commands.words.iter().all(|words| is_among(READS, words))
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
