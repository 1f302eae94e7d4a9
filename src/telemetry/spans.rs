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

    pub fn end(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    pub fn end_wait<T>(self, result: &Result<T, Error>) {
        self.end(match result.as_ref().map_err(Error::kind) {
            Ok(_) => "acquired",
            Err(ErrorKind::Busy) => "busy",
            Err(ErrorKind::Unavailable | ErrorKind::NoQuorum) => "unavailable",
            Err(_) => "error",
        });
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
    }
}
