//! The `tracing` spans that show lock time in a request's trace.

use tracing::{Span, field::Empty, info_span};

use crate::values::{Error, ErrorKind, Token};

/// A wait or some work in progress. Dropped without [`end`](Self::end), it was cancelled.
pub struct Traced {
    pub span: Span,
    outcome: &'static str,
}

impl Traced {
    pub fn wait(name: &str, kind: &'static str) -> Self {
        let span = info_span!("redbaton.wait", name, kind, token = Empty, outcome = Empty);
        Self { span, outcome: "cancelled" }
    }

    pub fn work(name: &str, kind: &'static str, token: Option<Token>) -> Self {
        let token = token.map(u64::from);
        let span = info_span!("redbaton.work", name, kind, token, outcome = Empty);
        Self { span, outcome: "cancelled" }
    }

    pub fn end(&mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    pub fn end_wait<T>(&mut self, result: &Result<T, Error>) {
        self.end(wait_outcome(result.as_ref().err()));
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
    }
}

pub(super) fn wait_outcome(error: Option<&Error>) -> &'static str {
    match error.map(Error::kind) {
        None => "acquired",
        Some(ErrorKind::Busy) => "busy",
        Some(ErrorKind::Unavailable | ErrorKind::NoQuorum) => "unavailable",
        Some(_) => "error",
    }
}
