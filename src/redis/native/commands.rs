//! The commands that a holder may run, and which of their arguments are keys.
//!
//! It is a list of those allowed. Any other could name a key that we do not see, and so write to a
//! lock's record or to the wrong shard.

use redis::Arg;

use self::KeysAt::*;
use crate::values::{Error, Pipeline, Result};

/// Lua's `unpack` fails near 8,000.
const MAX_WORDS: usize = 5_000;
const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
enum KeysAt {
    First,
    FirstTwo,
    Second,
    All,
    AllButFirst,
    AllButLast,
    /// Each key opens a group of this many words.
    Groups(usize),
    /// A count, and that many keys, each with a value.
    CountedPairs,
    /// A count, and that many keys.
    Counted,
    /// A key, a count, and that many more.
    FirstAndCounted,
}

const COMMANDS: &[(KeysAt, &str)] = &[
    (First, "DUMP EXPIRE EXPIREAT EXPIRETIME PERSIST PEXPIRE PEXPIREAT PEXPIRETIME PTTL RESTORE"),
    (First, "TTL TYPE"),
    (First, "APPEND DECR DECRBY GET GETDEL GETEX GETRANGE GETSET INCR INCRBY INCRBYFLOAT PSETEX"),
    (First, "SET SETEX SETNX SETRANGE STRLEN"),
    (First, "BITCOUNT BITFIELD BITFIELD_RO BITPOS GETBIT SETBIT PFADD"),
    (First, "HDEL HEXISTS HGET HGETALL HGETDEL HGETEX HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET"),
    (First, "HRANDFIELD HSCAN HSET HSETEX HSETNX HSTRLEN HVALS HEXPIRE HEXPIREAT HEXPIRETIME"),
    (First, "HPERSIST HPEXPIRE HPEXPIREAT HPEXPIRETIME HPTTL HTTL"),
    (First, "LINDEX LINSERT LLEN LPOP LPOS LPUSH LPUSHX LRANGE LREM LSET LTRIM RPOP RPUSH RPUSHX"),
    (First, "SADD SCARD SISMEMBER SMEMBERS SMISMEMBER SPOP SRANDMEMBER SREM SSCAN"),
    (First, "ZADD ZCARD ZCOUNT ZINCRBY ZLEXCOUNT ZMSCORE ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE"),
    (First, "ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE"),
    (First, "ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE"),
    (First, "GEOADD GEODIST GEOHASH GEOPOS GEOSEARCH"),
    (First, "XACK XADD XAUTOCLAIM XCLAIM XDEL XLEN XPENDING XRANGE XREVRANGE XSETID XTRIM"),
    (First, "DELEX DELIFEQ DIGEST INCREX SUBSTR GEORADIUS_RO GEORADIUSBYMEMBER_RO"),
    (First, "XACKDEL XCFGSET XDELEX XIDMPRECORD XNACK"),
    (First, "ARCOUNT ARDEL ARDELRANGE ARGET ARGETRANGE ARGREP ARINFO ARINSERT ARLASTITEMS ARLEN"),
    (First, "ARMGET ARMSET ARNEXT AROP ARRING ARSCAN ARSEEK ARSET"),
    (First, "VADD VCARD VDIM VEMB VGETATTR VINFO VISMEMBER VLINKS VRANDMEMBER VRANGE VREM"),
    (First, "VSETATTR VSIM"),
    (First, "JSON.ARRAPPEND JSON.ARRINDEX JSON.ARRINSERT JSON.ARRLEN JSON.ARRPOP JSON.ARRTRIM"),
    (First, "JSON.CLEAR JSON.DEL JSON.FORGET JSON.GET JSON.MERGE JSON.NUMINCRBY JSON.NUMMULTBY"),
    (First, "JSON.OBJKEYS JSON.OBJLEN JSON.RESP JSON.SET JSON.STRAPPEND JSON.STRLEN JSON.TOGGLE"),
    (First, "JSON.TYPE BF.ADD BF.CARD BF.EXISTS BF.INFO BF.INSERT BF.MADD BF.MEXISTS BF.RESERVE"),
    (First, "CF.ADD CF.ADDNX CF.COUNT CF.DEL CF.EXISTS CF.INFO CF.INSERT CF.INSERTNX CF.MEXISTS"),
    (First, "CF.RESERVE"),
    (AllButLast, "JSON.MGET"),
    (Groups(3), "JSON.MSET"),
    (CountedPairs, "MSETEX"),
    (FirstTwo, "COPY GEOSEARCHSTORE LCS LMOVE RENAME RENAMENX RPOPLPUSH SMOVE ZRANGESTORE"),
    (Second, "XGROUP XINFO"),
    (All, "DEL EXISTS MGET PFCOUNT PFMERGE TOUCH UNLINK"),
    (All, "SDIFF SDIFFSTORE SINTER SINTERSTORE SUNION SUNIONSTORE"),
    (AllButFirst, "BITOP"),
    (Groups(2), "MSET MSETNX"),
    (Counted, "LMPOP SINTERCARD ZDIFF ZINTER ZINTERCARD ZMPOP ZUNION"),
    (FirstAndCounted, "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"),
];

/// A pipeline that is within the limits.
pub(super) struct Commands<'a> {
    /// Each command's name and arguments.
    pub words: Vec<Vec<&'a [u8]>>,
    pub keys: Vec<&'a [u8]>,
}

impl<'a> Commands<'a> {
    pub fn of(pipeline: &'a Pipeline) -> Result<Self> {
        let mut commands = Self { words: Vec::new(), keys: Vec::new() };
        let mut count = 0;
        let mut bytes = 0;
        for command in pipeline.cmd_iter() {
            count += command.args_iter().len();
            if count > MAX_WORDS {
                let message = format!("the pipeline has over {MAX_WORDS} commands and arguments");
                return Err(Error::invalid(message));
            }
            let words = command.args_iter().map(|arg| match arg {
                Arg::Simple(word) => Ok(word),
                _ => {
                    Err(Error::invalid("a pipeline cannot iterate: give the cursor as an argument"))
                }
            });
            let words = words.collect::<Result<Vec<_>>>()?;
            bytes += words.iter().map(|word| word.len()).sum::<usize>();
            if bytes > MAX_BYTES {
                return Err(Error::invalid("the pipeline has over 8 MiB of arguments"));
            }
            commands.keys.extend(keys_of(&words)?);
            commands.words.push(words);
        }
        Ok(commands)
    }
}

pub(super) fn keys_of<'a>(words: &[&'a [u8]]) -> Result<Vec<&'a [u8]>> {
    let (name, args) = words.split_first().ok_or_else(|| Error::invalid("a command is empty"))?;
    let is_named = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    let refusal = |why| Error::invalid(format!("the command {} {why}", quote(name)));
    let (keys_at, _) = COMMANDS
        .iter()
        .find(|(_, names)| names.split(' ').any(is_named))
        .ok_or_else(|| refusal("is not among the data commands that can run under a lock"))?;
    let counted = |at: usize| {
        let count: usize = str::from_utf8(args.get(at)?).ok()?.parse().ok()?;
        args.get(at + 1..)?.get(..count)
    };
    let keys = match keys_at {
        First => args.get(..1).map(<[_]>::to_vec),
        FirstTwo => args.get(..2).map(<[_]>::to_vec),
        Second => args.get(1..2).map(<[_]>::to_vec),
        All => Some(args.to_vec()),
        AllButFirst => args.get(1..).map(<[_]>::to_vec),
        AllButLast => args.split_last().map(|(_, keys)| keys.to_vec()),
        Groups(size) => Some(args.iter().copied().step_by(*size).collect()),
        CountedPairs => counted(0)
            .map(|half| args.iter().copied().skip(1).step_by(2).take(half.len()).collect()),
        Counted => counted(0).map(<[_]>::to_vec),
        FirstAndCounted => counted(1).map(|keys| [&args[..1], keys].concat()),
    };
    keys.filter(|keys| !keys.is_empty()).ok_or_else(|| refusal("lacks a key"))
}

/// The start of a word, for a message.
pub(super) fn quote(word: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(word.get(..200).unwrap_or(word)))
}

#[cfg(test)]
mod tests {
    use redbaton_testkit::Server;

    use super::*;

    #[test]
    fn the_server_finds_the_same_keys_in_every_command_that_it_has() {
        let server = Server::start();
        let mut checked = 0;
        for name in COMMANDS.iter().flat_map(|(_, names)| names.split(' ')) {
            let name = if name == "XGROUP" { "XGROUP DESTROY" } else { name };
            let name = if name == "XINFO" { "XINFO GROUPS" } else { name };
            // The longest form that the server takes. `2` is a count wherever one is due.
            let mut answers = (1..=8).rev().filter_map(|length| {
                let args = ["2", "2", "c", "d", "e", "f", "g", "h"].into_iter().take(length);
                let words: Vec<_> = name.split(' ').chain(args).collect();
                let question = [&["COMMAND", "GETKEYS"], &words[..]].concat();
                Some((server.try_query::<Vec<Vec<u8>>>(&question).ok()?, words))
            });
            let Some((mut theirs, words)) = answers.next() else { continue };
            let words: Vec<_> = words.into_iter().map(str::as_bytes).collect();
            let mut ours = keys_of(&words).unwrap();
            ours.sort();
            theirs.sort();
            assert_eq!(ours, theirs, "{name}");
            checked += 1;
        }
        assert!(checked > 130, "the server knew only {checked} commands");
    }
}
