//! Splitting a call's array into one reply for each operation, as `lua/lib/call.lua` describes it.

use std::{sync::Arc, time::Duration};

use redis::Value;

use super::{clock::ClockReading, reply::malformed};
use crate::{
    env::{self, Instant},
    store::InFlight,
    values::Result,
};

pub(super) struct RawReply {
    /// Most operations of a batch have the same.
    pub value: Arc<Value>,
    /// How many replicas have the result, when the operation asked.
    pub acknowledged: u32,
    /// Whether the script left work on the record for further calls.
    pub is_unfinished: bool,
    /// One reply of a call has it, if the script read the server's clock.
    pub clock: Option<Box<ClockReading>>,
    /// It stays in doubt if the reply is dropped on its way to the caller.
    pub request: Option<InFlight>,
}

impl RawReply {
    fn new(mut value: Value, acknowledged: u32) -> Self {
        const UNFINISHED: &[u8] = b"unfinished ";
        let mut is_unfinished = false;
        if let Value::BulkString(line) = &mut value
            && line.starts_with(UNFINISHED)
        {
            line.drain(..UNFINISHED.len());
            is_unfinished = true;
        }
        Self { value: value.into(), acknowledged, is_unfinished, clock: None, request: None }
    }

    fn repeated(&self) -> Self {
        Self { value: self.value.clone(), clock: None, request: None, ..*self }
    }

    /// Those of a call of `count` operations that was `sent` then.
    pub fn split(
        values: Vec<Value>,
        count: usize,
        acknowledged: u32,
        sent: Instant,
    ) -> Result<Vec<Self>> {
        let mut replies: Vec<Self> = Vec::with_capacity(count);
        for value in values {
            let missing = (count - replies.len()) as u64;
            match (value, replies.last_mut()) {
                (Value::Int(millis @ 0..), Some(last)) if missing == 0 => {
                    let time = Duration::from_millis(millis.unsigned_abs());
                    last.clock = Some(Box::new(ClockReading { time, sent, received: env::now() }));
                }
                (Value::Int(repeats @ ..0), Some(last)) if repeats.unsigned_abs() <= missing => {
                    let model = last.repeated();
                    replies.extend((repeats..0).map(|_| model.repeated()));
                }
                (value @ (Value::BulkString(_) | Value::Array(_)), _) if missing > 0 => {
                    replies.push(Self::new(value, acknowledged));
                }
                (value, _) => return Err(malformed(&value)),
            }
        }
        if replies.len() < count {
            return Err(malformed(&format_args!("{} replies for {count}", replies.len())));
        }
        Ok(replies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply's word, with `+` if it is unfinished.
    fn split(array: &str, count: usize) -> Option<String> {
        let value = |word: &str| word.parse().map_or(Value::BulkString(word.into()), Value::Int);
        let replies = RawReply::split(array.split(',').map(value).collect(), count, 0, env::now());
        let show = |reply: &RawReply| {
            let word: String = redis::from_redis_value_ref(&reply.value).unwrap();
            word + if reply.is_unfinished { "+" } else { "" }
        };
        Some(replies.ok()?.iter().map(show).collect())
    }

    #[test]
    fn a_negative_number_repeats_the_last_reply_and_no_further_than_the_call() {
        assert_eq!(split("a,-2,unfinished b,-1,c,1700", 6).unwrap(), "aaab+b+c");
        for bad in ["a,-3", "a,-1", "-3", "a,1700,b", "a,b,c,d", "a,-9223372036854775808"] {
            assert_eq!(split(bad, 3), None, "{bad}");
        }
    }
}
