//! Splitting a call's array into one reply for each operation, as `lua/lib/call.lua` describes it.

use std::{iter, time::Duration};

use redis::Value;

use super::reply::malformed;
use crate::values::Result;

pub(super) struct Replies<T> {
    pub each: Vec<RawReply<T>>,
    /// The server's time, if the script read it.
    pub time: Option<Duration>,
}

#[derive(Clone)]
pub(super) struct RawReply<T> {
    pub value: T,
    /// Whether the script left work on the record for further calls.
    pub is_unfinished: bool,
}

impl<T: Clone> Replies<T> {
    /// Those of a call of `count` operations. A reply that is repeated goes through `read` once.
    pub fn split(values: Vec<Value>, count: usize, read: impl Fn(Value) -> T) -> Result<Self> {
        let mut each: Vec<RawReply<T>> = Vec::with_capacity(count);
        let mut time = None;
        for value in values {
            let missing = (count - each.len()) as u64;
            match (value, each.last()) {
                (Value::Int(millis @ 0..), Some(_)) if missing == 0 => {
                    time = Some(Duration::from_millis(millis.unsigned_abs()));
                }
                (Value::Int(repeats @ ..0), Some(last)) if repeats.unsigned_abs() <= missing => {
                    each.extend(iter::repeat_n(last.clone(), repeats.unsigned_abs() as usize));
                }
                (mut value @ (Value::BulkString(_) | Value::Array(_)), _) if missing > 0 => {
                    let is_unfinished = strip_unfinished(&mut value);
                    each.push(RawReply { value: read(value), is_unfinished });
                }
                (value, _) => return Err(malformed(&value)),
            }
        }
        if each.len() < count {
            return Err(malformed(&format_args!("{} replies for {count}", each.len())));
        }
        Ok(Self { each, time })
    }
}

fn strip_unfinished(value: &mut Value) -> bool {
    const UNFINISHED: &[u8] = b"unfinished ";
    let Value::BulkString(line) = value else { return false };
    let is_unfinished = line.starts_with(UNFINISHED);
    if is_unfinished {
        line.drain(..UNFINISHED.len());
    }
    is_unfinished
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply's word, with `+` if it is unfinished.
    fn split(array: &str, count: usize) -> Option<String> {
        let value = |word: &str| word.parse().map_or(Value::BulkString(word.into()), Value::Int);
        let replies = Replies::split(array.split(',').map(value).collect(), count, |it| it);
        let show = |reply: &RawReply<Value>| {
            let word: String = redis::from_redis_value_ref(&reply.value).unwrap();
            word + if reply.is_unfinished { "+" } else { "" }
        };
        Some(replies.ok()?.each.iter().map(show).collect())
    }

    #[test]
    fn a_negative_number_repeats_the_last_reply_and_no_further_than_the_call() {
        assert_eq!(split("a,-2,unfinished b,-1,c,1700", 6).unwrap(), "aaab+b+c");
        for bad in ["a,-3", "a,-1", "-3", "a,1700,b", "a,b,c,d", "a,-9223372036854775808"] {
            assert_eq!(split(bad, 3), None, "{bad}");
        }
    }
}
