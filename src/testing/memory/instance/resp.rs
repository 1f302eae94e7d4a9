//! Requests and replies, and their encoding in RESP2.

use std::{io::Write, sync::Arc};

/// A key, a value or an argument.
pub type Bytes = Arc<[u8]>;

/// What a command answers, or a subscriber is sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "these are RESP's own types")]
pub enum Reply {
    Nil,
    Integer(i64),
    Bulk(Bytes),
    Status(String),
    Error(String),
    Array(Vec<Reply>),
}

impl Reply {
    pub(super) fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub(super) fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Bulk(text.as_ref().into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    pub(super) fn optional(value: Option<&Bytes>) -> Self {
        value.cloned().map_or(Self::Nil, Self::Bulk)
    }

    pub(super) fn list<'a>(values: impl IntoIterator<Item = &'a Bytes>) -> Self {
        Self::Array(values.into_iter().cloned().map(Self::Bulk).collect())
    }

    pub(super) fn texts(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Array(texts.into_iter().map(Self::text).collect())
    }

    /// Appends the reply as a client reads it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let line = |text: &str| text.replace(['\r', '\n'], " ");
        // Writing to a Vec cannot fail.
        let _ = match self {
            Self::Nil => write!(out, "$-1\r\n"),
            Self::Integer(number) => write!(out, ":{number}\r\n"),
            Self::Status(text) => write!(out, "+{}\r\n", line(text)),
            Self::Error(text) => write!(out, "-{}\r\n", line(text)),
            Self::Bulk(bytes) => write!(out, "${}\r\n", bytes.len())
                .and_then(|()| out.write_all(bytes))
                .and_then(|()| out.write_all(b"\r\n")),
            Self::Array(items) => write!(out, "*{}\r\n", items.len())
                .map(|()| items.iter().for_each(|item| item.encode(out))),
        };
    }
}

/// Why no request could be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unparsed {
    /// More bytes are needed.
    Incomplete,
    /// The bytes are not an array of strings.
    Malformed,
}

/// Takes the words of one request from the start of `input`, which an error leaves as it was.
pub fn parse_request(input: &mut &[u8]) -> Result<Vec<Bytes>, Unparsed> {
    let (mut rest, mut words) = (*input, Vec::new());
    for _ in 0..header(&mut rest, b'*')? {
        let length = header(&mut rest, b'$')?;
        let (word, after) = rest.split_at_checked(length).ok_or(Unparsed::Incomplete)?;
        rest = after.get(2..).ok_or(Unparsed::Incomplete)?;
        words.push(word.into());
    }
    *input = rest;
    Ok(words)
}

fn header(input: &mut &[u8], marker: u8) -> Result<usize, Unparsed> {
    let end = input.iter().position(|&byte| byte == b'\n').ok_or(Unparsed::Incomplete)?;
    let digits = input[..end].strip_prefix(&[marker]).and_then(|line| line.strip_suffix(b"\r"));
    *input = &input[end + 1..];
    digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or(Unparsed::Malformed)
}
