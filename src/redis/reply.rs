//! Reading the scripts' replies, which are lines of words, and writing their arguments.

use std::{borrow::Cow, str::FromStr, time::Duration};

use redis::Value;

use crate::{
    store::MinHold,
    values::{
        error::{Error, ErrorKind, Result},
        status::{Mode, Origin},
    },
};

/// A cursor over one line.
pub(super) struct Words<'a> {
    line: &'a str,
    rest: &'a str,
}

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        Self { line, rest: line }
    }

    pub fn of(reply: &'a Value) -> Result<Self> {
        match reply {
            Value::BulkString(bytes) => str::from_utf8(bytes).map(Self::new).ok(),
            _ => None,
        }
        .ok_or_else(|| malformed(reply))
    }

    /// The words of a reply that must begin with `first`.
    pub fn after(first: &str, reply: &'a Value) -> Result<Self> {
        let mut words = Self::of(reply)?;
        if words.word() == first { Ok(words) } else { Err(words.unexpected()) }
    }

    /// The next word, which is empty at the end of the line.
    pub fn word(&mut self) -> &'a str {
        let (word, rest) = self.rest.split_once(' ').unwrap_or((self.rest, ""));
        self.rest = rest;
        word
    }

    pub fn parse<T: FromStr>(&mut self) -> Result<T> {
        self.word().parse().map_err(|_| self.unexpected())
    }

    pub fn millis(&mut self) -> Result<Duration> {
        self.parse().map(Duration::from_millis)
    }

    /// A latch's count, which is `-` while it is not set.
    pub fn count(&mut self) -> Result<Option<u64>> {
        match self.word() {
            "-" => Ok(None),
            count => count.parse().map(Some).map_err(|_| self.unexpected()),
        }
    }

    pub fn mode(&mut self) -> Result<Mode> {
        Mode::from_word(self.word()).ok_or_else(|| self.unexpected())
    }

    /// The rest of the line, as `ClientId::info` wrote it.
    pub fn origin(mut self) -> Result<Origin> {
        Ok(Origin {
            pid: Some(self.parse()?),
            host: Some(self.word().to_owned()),
            label: Some(self.rest).filter(|label| !label.is_empty()).map(str::to_owned),
        })
    }

    pub fn rest(self) -> &'a str {
        self.rest
    }

    pub fn unexpected(&self) -> Error {
        malformed(&self.line)
    }
}

/// Takes off the word that `call.reply` in `lua/lib/call.lua` may put first, and says if it was there.
pub(super) fn strip_unfinished(reply: &mut Value) -> bool {
    const WORD: &[u8] = b"unfinished ";
    let Value::BulkString(line) = reply else { return false };
    line.starts_with(WORD).then(|| line.drain(..WORD.len())).is_some()
}

pub(super) fn malformed(reply: &impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Server, format!("the server gave an unexpected reply: {reply:?}"))
}

pub(super) fn conflict(key: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("the key {key:?} holds other data, or another kind of synchronizer"),
    )
}

/// Rounds up, so that the server never gives less than was asked.
pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

/// How a release ends a hold, as the scripts take it.
pub(super) fn manner(min_hold: MinHold) -> Cow<'static, str> {
    match min_hold {
        MinHold::Waived => "cancel".into(),
        MinHold::Honoured => "unlock".into(),
        MinHold::AtMost(span) => millis(span).to_string().into(),
    }
}
