//! Reading the scripts' replies, which are lines of words.

use std::{any::Any, str::FromStr, sync::Arc, time::Duration};

use redis::Value;

use crate::values::{Error, ErrorKind, Mode, Origin, PauseCause, Result, Token};

/// A cursor over one line.
pub(crate) struct Words<'a> {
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

    /// The next word, which is empty at the end of the line.
    pub fn word(&mut self) -> &'a str {
        // Words are short, and `split_once` takes longer to start than this to finish.
        let end = self.rest.bytes().position(|byte| byte == b' ').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest.get(1..).unwrap_or_default();
        word
    }

    pub fn parse<T: FromStr>(&mut self) -> Result<T> {
        self.word().parse().map_err(|_| self.unexpected())
    }

    pub fn millis(&mut self) -> Result<Duration> {
        self.parse().map(Duration::from_millis)
    }

    pub fn mode(&mut self) -> Result<Mode> {
        Mode::from_word(self.word()).ok_or_else(|| self.unexpected())
    }

    /// The rest of the line, as `ClientId::info` wrote it.
    pub fn origin(&mut self) -> Result<Origin> {
        Ok(Origin {
            pid: Some(self.parse()?),
            host: Some(self.word().to_owned()),
            label: Some(self.rest).filter(|label| !label.is_empty()).map(str::to_owned),
        })
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn unexpected(&self) -> Error {
        malformed(&self.line)
    }
}

/// A script's whole reply.
pub(crate) trait FromReply: Clone + Send + Sync + 'static {
    fn from_reply(reply: &Value) -> Result<Self>;

    /// Whether it says that nothing was gained, which is true whether or not the replicas have it.
    fn is_refusal(&self) -> bool {
        false
    }

    fn if_unfinished(&self) -> Unfinished {
        Unfinished::Await
    }

    /// That of a grant, if it has one.
    fn token(&self) -> Option<Token> {
        None
    }
}

/// What a script answered one operation.
#[derive(Clone)]
pub(crate) enum Verdict<R> {
    Conflict,
    Evictable,
    Reply(Result<R>),
}

/// The [`Verdict`] of any script. It is read once for all the operations of a batch that got the same.
#[derive(Clone)]
pub(crate) struct AnyReply(Arc<dyn Any + Send + Sync>);

impl AnyReply {
    pub fn read<R: FromReply>(reply: &Value) -> Self {
        Self(Arc::new(match reply {
            Value::BulkString(line) if line == b"conflict" => Verdict::Conflict,
            Value::BulkString(line) if line == b"evictable" => Verdict::Evictable,
            _ => Verdict::Reply(R::from_reply(reply)),
        }))
    }

    pub fn verdict<R: FromReply>(&self) -> Verdict<R> {
        let foreign = || Verdict::Reply(Err(malformed(&"that of another script")));
        self.0.downcast_ref().cloned().unwrap_or_else(foreign)
    }
}

/// What a call does while the work that its script left unfinished goes on in the background.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// It waits a while, as the caller may end its process next.
    Await,
    /// It waits a while and is sent once more, as that work may change the reply.
    Repeat,
    Return,
}

/// A field of a reply, which takes its words off the line.
pub(crate) trait Field: Sized {
    fn read(words: &mut Words<'_>) -> Result<Self>;
}

macro_rules! fields {
    ($($type:ty => $read:expr),* $(,)?) => {$(
        impl Field for $type {
            fn read(words: &mut Words<'_>) -> Result<Self> {
                let read: fn(&mut Words<'_>) -> Result<Self> = $read;
                read(words)
            }
        }
    )*};
}

/// Whatever is left of the line, which may have spaces.
#[derive(Clone)]
pub(crate) struct Rest(pub Arc<str>);

fields! {
    u32 => |words| words.parse(),
    u64 => |words| words.parse(),
    i64 => |words| words.parse(),
    String => |words| words.parse(),
    Token => |words| Token::checked(words.parse()?).ok_or_else(|| words.unexpected()),
    Duration => |words| words.millis(),
    Mode => |words| words.mode(),
    Origin => |words| words.origin(),
    PauseCause => |words| Ok(PauseCause::from_label(words.word())),
    Rest => |words| Ok(Rest(words.rest().into())),
    // A count that is not set is `-`.
    Option<u64> => |words| match words.word() {
        "-" => Ok(None),
        count => count.parse().map(Some).map_err(|_| words.unexpected()),
    },
}

/// Declares a reply of one line: its first word, and then its fields in order. Methods of
/// [`FromReply`] may follow, in place of the defaults.
macro_rules! reply {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {$(
        $(#[$doc:meta])* $($word:literal)|+ => $variant:ident $({ $($field:ident: $type:ty),* $(,)? })?
    ),* $(,)?} $($method:item)*) => {
        $(#[$meta])*
        #[derive(Clone)]
        $vis enum $name { $($(#[$doc])* $variant $({ $($field: $type),* })?),* }

        reply!(@parse $name { $($($word)|+ => Self::$variant { $($($field),*)? }),* } $($method)*);
    };
    ($(#[$meta:meta])* $vis:vis struct $name:ident = $word:literal {
        $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)?
    } $($method:item)*) => {
        $(#[$meta])*
        #[derive(Clone)]
        $vis struct $name { $($(#[$doc])* pub $field: $type),* }

        reply!(@parse $name { $word => Self { $($field),* } } $($method)*);
    };
    (@parse $name:ident { $($word:pat => $($path:ident)::+ { $($field:ident),* }),* } $($method:item)*) => {
        impl $crate::redis::reply::FromReply for $name {
            fn from_reply(reply: &::redis::Value) -> $crate::Result<Self> {
                let words = &mut $crate::redis::reply::Words::of(reply)?;
                match words.word() {
                    $($word => Ok($($path)::+ {
                        $($field: $crate::redis::reply::Field::read(words)?),*
                    }),)*
                    _ => Err(words.unexpected()),
                }
            }

            $($method)*
        }
    };
}
pub(crate) use reply;

reply! {
    /// Of a script that has nothing to report.
    pub(crate) enum Done {
        "done" | "noted" | "notified" | "resized" => Done,
    }
}

pub(crate) fn malformed(reply: &impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Server, format!("the server gave an unexpected reply: {reply:?}"))
}

/// `format` is that of the record in the way, if it is known.
pub(crate) fn conflict(key: &str, format: &str) -> Error {
    let found = match format.split('/').next() {
        Some("lock") => "a lock, an election or a job",
        Some("semaphore") => "a semaphore",
        Some("latch") => "a latch",
        Some("rate") => "a rate limiter",
        Some("red") => "a RedLock",
        _ => "other data, or another kind of synchronizer",
    };
    Error::new(ErrorKind::Conflict, format!("the key {key:?} holds {found}"))
}
