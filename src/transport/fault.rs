//! Failed attempts: their kind, and whether the request may have run.

use std::fmt::Display;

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
    pub fn not_run(error: Error) -> Self {
        Self { error, delivery: Delivery::NotRun }
    }

    pub fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.delivery {
            Delivery::NotRun => fault.error.not_run(),
            Delivery::Unknown => fault.error,
        }
    }
}

pub(super) fn unavailable(place: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{place} is unavailable: {cause}"))
}

/// [`unavailable`], for a cause that callers can look into.
pub(super) fn failed(
    place: impl Display,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> Error {
    unavailable(place, &cause).with_source(Box::new(cause))
}

pub(super) fn malformed(address: &Address, command: &str) -> Error {
    Error::new(ErrorKind::Server, format!("{address} gave a malformed reply to {command}"))
}

/// Of several servers' errors, the one that says more than that a server is out of reach: a final
/// one, such as a mistake in the URL, or else a refusal.
pub(super) fn most_telling<'a>(errors: impl IntoIterator<Item = &'a Error>) -> Option<Error> {
    let telling = errors.into_iter().filter(|error| !error.is_outage() || error.is_refusal());
    telling.min_by_key(|error| error.is_outage()).cloned()
}

/// One error for several servers that all failed: the most telling, or else `what` and every cause.
pub(super) fn sum_up(what: &str, errors: &[Error]) -> Error {
    let causes: Vec<_> = errors.iter().map(Error::to_string).collect();
    let all = || Error::new(ErrorKind::Unavailable, format!("{what}: {}", causes.join("; ")));
    most_telling(errors).unwrap_or_else(all)
}
