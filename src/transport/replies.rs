//! What each error reply means, wherever it is met: in a handshake, a command or a script.

use std::fmt::Display;

use redis::ServerError;

use self::{Outlook::*, Sign::*};
use super::fault::{
    Delivery::{self, *},
    Fault,
};
use crate::{
    Error,
    ErrorKind::{self, *},
};

enum Sign {
    Code(&'static str),
    /// For a reply that has no code of its own.
    Phrase(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outlook {
    /// The same request may succeed later, so it is ridden out like an outage.
    Passing,
    Final,
}

struct Row(Sign, ErrorKind, Outlook, Delivery);

/// The first row that matches applies.
const TABLE: &[Row] = &[
    Row(Code("LOADING"), Unavailable, Passing, NotRun),
    Row(Code("BUSY"), Unavailable, Passing, NotRun),
    Row(Code("MASTERDOWN"), Unavailable, Passing, NotRun),
    Row(Code("CLUSTERDOWN"), Unavailable, Passing, NotRun),
    Row(Code("TRYAGAIN"), Unavailable, Passing, NotRun),
    Row(Code("MOVED"), Unavailable, Passing, NotRun),
    Row(Code("ASK"), Unavailable, Passing, NotRun),
    Row(Code("UNBLOCKED"), Unavailable, Passing, Unknown),
    // A script meets these four at its first write, or not at all.
    Row(Code("READONLY"), Unavailable, Passing, NotRun),
    Row(Code("NOREPLICAS"), NotReplicated, Passing, NotRun),
    Row(Code("MISCONF"), Server, Passing, NotRun),
    Row(Code("OOM"), Server, Passing, NotRun),
    Row(Code("NOAUTH"), Denied, Final, NotRun),
    Row(Code("WRONGPASS"), Denied, Final, NotRun),
    Row(Code("DENIED"), Denied, Final, NotRun),
    Row(Code("NOPERM"), Denied, Final, NotRun),
    Row(Code("WRONGTYPE"), Conflict, Final, Unknown),
    Row(Code("NOSCRIPT"), Server, Final, NotRun),
    Row(Code("CROSSSLOT"), Server, Final, NotRun),
    Row(Phrase("The user executing the script"), Denied, Final, Unknown),
    Row(Phrase("ACL failure in script"), Denied, Final, Unknown),
    Row(Phrase("invalid password"), Denied, Final, NotRun),
    Row(Phrase("max number of clients"), Unavailable, Passing, NotRun),
    Row(Phrase("non local key"), Unavailable, Passing, Unknown),
    Row(Phrase("during rehashing of the slot"), Unavailable, Passing, Unknown),
    Row(Phrase("cluster is down"), Unavailable, Passing, Unknown),
    Row(Phrase("WAIT cannot be used with replica"), Unavailable, Passing, Unknown),
    // twemproxy passes on the system's words for a shard that failed.
    Row(Phrase("ERR Connection "), Unavailable, Passing, Unknown),
    Row(Phrase("ERR Operation timed out"), Unavailable, Passing, Unknown),
    Row(Phrase("ERR Broken pipe"), Unavailable, Passing, Unknown),
    Row(Phrase("ERR No route to host"), Unavailable, Passing, Unknown),
    Row(Phrase("ERR Network is unreachable"), Unavailable, Passing, Unknown),
    Row(Phrase("ERR Host is down"), Unavailable, Passing, Unknown),
    // Envoy's words for the same.
    Row(Phrase("no upstream host"), Unavailable, Passing, Unknown),
    Row(Phrase("upstream failure"), Unavailable, Passing, Unknown),
];

const ANY_OTHER: &Row = &Row(Phrase(""), Server, Final, Unknown);

fn row(text: &str) -> &'static Row {
    let code = code(text);
    let matches = |row: &&Row| match row.0 {
        Code(wanted) => code == wanted,
        Phrase(phrase) => text.contains(phrase),
    };
    TABLE.iter().find(matches).unwrap_or(ANY_OTHER)
}

/// The kind of an error reply, whether a command or a script raised it.
pub(crate) fn error_kind(text: &str) -> ErrorKind {
    row(text).1
}

/// The error for a reply of `server`, in the server's own words.
pub(crate) fn reply_error(server: impl Display, text: &str) -> Error {
    let Row(_, kind, outlook, _) = row(text);
    let error = Error::new(*kind, format!("{server} answered: {text}"));
    if *outlook == Passing { error.passing() } else { error }
}

pub(super) fn reply_fault(server: impl Display, reply: &ServerError) -> Fault {
    let text = text_of(reply);
    Fault { error: reply_error(server, &text), delivery: delivery(&text) }
}

fn delivery(text: &str) -> Delivery {
    match row(text) {
        // A script may have written before one of its commands was denied.
        Row(_, _, Final, _) if text.contains("user_script") => Unknown,
        Row(.., delivery) => *delivery,
    }
}

pub(super) fn text_of(reply: &ServerError) -> String {
    format!("{} {}", reply.code(), reply.details().unwrap_or_default())
}

/// The error's code. Redis 6.2 buries that of a script's command under the script's position.
pub(super) fn code(text: &str) -> &str {
    let is_code = |word: &&str| word.len() > 2 && word.bytes().all(|b| b.is_ascii_uppercase());
    let mut words = text.split(' ').map(|word| word.trim_start_matches('-'));
    if text.contains("user_script") {
        words.find(|word| is_code(word) && *word != "ERR").unwrap_or("ERR")
    } else {
        words.next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classed_alike_in_each_servers_wording() {
        let old = |text| format!("ERR Error running script (call to f_1): @user_script:1: {text}");
        let new = |text| format!("{text} script: 1, on @user_script:1.");
        for (text, kind, outlook, fate) in [
            ("LOADING Redis is loading the dataset".into(), Unavailable, Passing, NotRun),
            ("BUSY Redis is busy running a script.".into(), Unavailable, Passing, NotRun),
            ("NOPERM this user has no permissions".into(), Denied, Final, NotRun),
            ("ERR unknown command 'BUSY'".into(), Server, Final, Unknown),
            ("ERR Connection refused".into(), Unavailable, Passing, Unknown),
            (old("@user_script: 1: -READONLY You can't write"), Unavailable, Passing, NotRun),
            (new("READONLY You can't write"), Unavailable, Passing, NotRun),
            (old("@user_script: 1: -NOREPLICAS Not enough"), NotReplicated, Passing, NotRun),
            (old("@user_script: 1: -MISCONF Redis is configured"), Server, Passing, NotRun),
            (old("WRONGTYPE Operation against a key"), Conflict, Final, Unknown),
            (new("WRONGTYPE Operation against a key"), Conflict, Final, Unknown),
            (old("@user_script: 1: The user executing the script can't"), Denied, Final, Unknown),
            (new("ERR ACL failure in script: no permissions"), Denied, Final, Unknown),
            (new("NOPERM no permissions"), Denied, Final, Unknown),
            (new("OOM command not allowed"), Server, Passing, NotRun),
        ] {
            let error = reply_error("it", &text);
            assert_eq!((error.kind(), error.is_outage()), (kind, outlook == Passing), "{text}");
            assert_eq!(delivery(&text), fate, "{text}");
        }
    }
}
