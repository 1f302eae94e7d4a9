//! Failed attempts: their kind, and whether the request may have run.

use std::fmt::Display;

use redis::ServerError;

use super::address::Address;
use crate::{Error, ErrorKind};

/// A failed attempt.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub error: Error,
    pub delivery: Delivery,
}

/// What became of the request in a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delivery {
    /// It has changed nothing, and never will.
    NotRun,
    /// It may have run, in whole or in part, or may still run.
    Unknown,
}

impl Fault {
    pub(super) fn not_run(error: Error) -> Self {
        Self { error, delivery: Delivery::NotRun }
    }

    pub(super) fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown }
    }

    pub(super) fn from_reply(address: &Address, reply: &ServerError) -> Self {
        let text = text_of(reply);
        let error = Error::new(error_kind(&text), format!("{address} answered: {text}"));
        Self { error, delivery: delivery(&text) }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

pub(super) fn unavailable(place: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{place} is unavailable: {cause}"))
}

pub(super) fn malformed(address: &Address, command: &str) -> Error {
    Error::new(ErrorKind::Server, format!("{address} gave a malformed reply to {command}"))
}

pub(super) fn text_of(reply: &ServerError) -> String {
    format!("{} {}", reply.code(), reply.details().unwrap_or_default())
}

/// The kind of an error reply, whether a command or a script raised it.
pub(crate) fn error_kind(text: &str) -> ErrorKind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match code(text) {
        "LOADING" | "READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "BUSY" | "MOVED"
        | "ASK" | "UNBLOCKED" => ErrorKind::Unavailable,
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => ErrorKind::Denied,
        "NOREPLICAS" => ErrorKind::NotReplicated,
        "WRONGTYPE" => ErrorKind::Conflict,
        // These have no code of their own.
        _ if says(&["The user executing the script", "ACL failure in script"]) => ErrorKind::Denied,
        _ if says(&[
            "max number of clients",
            "non local key",
            "cluster is down",
            "WAIT cannot be used with replica",
        ]) =>
        {
            ErrorKind::Unavailable
        }
        _ => ErrorKind::Server,
    }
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

fn delivery(text: &str) -> Delivery {
    match code(text) {
        // A script meets these at its first write.
        "READONLY" | "NOREPLICAS" => Delivery::NotRun,
        _ if text.contains("user_script") => Delivery::Unknown,
        "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "BUSY" | "MOVED" | "ASK"
        | "NOAUTH" | "NOPERM" | "NOSCRIPT" | "CROSSSLOT" => Delivery::NotRun,
        _ => Delivery::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::{Delivery::*, *};
    use crate::ErrorKind::*;

    #[test]
    fn errors_are_classed_alike_in_each_servers_wording() {
        let old = |text| format!("ERR Error running script (call to f_1): @user_script:1: {text}");
        let new = |text| format!("{text} script: 1, on @user_script:1.");
        for (text, kind, fate) in [
            ("LOADING Redis is loading the dataset in memory".into(), Unavailable, NotRun),
            ("BUSY Redis is busy running a script.".into(), Unavailable, NotRun),
            ("NOPERM this user has no permissions".into(), Denied, NotRun),
            ("ERR unknown command 'BUSY'".into(), Server, Unknown),
            (old("@user_script: 1: -READONLY You can't write"), Unavailable, NotRun),
            (new("READONLY You can't write"), Unavailable, NotRun),
            (old("@user_script: 1: -NOREPLICAS Not enough"), NotReplicated, NotRun),
            (old("WRONGTYPE Operation against a key"), Conflict, Unknown),
            (new("WRONGTYPE Operation against a key"), Conflict, Unknown),
            (old("@user_script: 1: The user executing the script can't run"), Denied, Unknown),
            (new("ERR ACL failure in script: no permissions"), Denied, Unknown),
            (new("NOPERM no permissions"), Denied, Unknown),
            (new("OOM command not allowed"), Server, Unknown),
        ] {
            assert_eq!((error_kind(&text), delivery(&text)), (kind, fate), "{text}");
        }
    }
}
