//! Counters and histograms, behind the `metrics` feature. Labels never carry a name: those are unbounded.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables, dead_code))]

use std::time::Duration;
#[cfg(feature = "metrics")]
use std::time::Instant;

use super::{Kind, lease::Loss};
use crate::error::{Error, ErrorKind};

/// A request in progress. Dropped without [`end`](Self::end), it counts as cancelled.
pub(super) struct Waiting {
    kind: &'static str,
    outcome: &'static str,
    #[cfg(feature = "metrics")]
    since: Instant,
}

impl Waiting {
    pub fn begin(kind: &'static str) -> Self {
        #[cfg(feature = "metrics")]
        metrics::gauge!("redbaton_waiters", "kind" => kind).increment(1);
        Self {
            kind,
            outcome: "cancelled",
            #[cfg(feature = "metrics")]
            since: Instant::now(),
        }
    }

    #[cfg_attr(not(feature = "metrics"), allow(unused_assignments))]
    pub fn end(mut self, error: Option<&Error>) {
        self.outcome = match error.map(Error::kind) {
            None => "acquired",
            Some(ErrorKind::Busy) => "busy",
            Some(ErrorKind::Unavailable | ErrorKind::NoQuorum) => "unavailable",
            Some(_) => "error",
        };
    }
}

#[cfg(feature = "metrics")]
impl Drop for Waiting {
    fn drop(&mut self) {
        let Self { kind, outcome, since } = *self;
        metrics::gauge!("redbaton_waiters", "kind" => kind).decrement(1);
        metrics::counter!("redbaton_acquisitions_total", "kind" => kind, "outcome" => outcome)
            .increment(1);
        metrics::histogram!("redbaton_wait_seconds", "kind" => kind).record(since.elapsed());
    }
}

pub(super) fn held(kind: Kind, time: Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("redbaton_hold_seconds", "kind" => kind.label()).record(time);
}

pub(super) fn renewal_failed(kind: Kind) {
    #[cfg(feature = "metrics")]
    metrics::counter!("redbaton_renewal_failures_total", "kind" => kind.label()).increment(1);
}

pub(super) fn lost(kind: Kind, loss: Loss) {
    #[cfg(feature = "metrics")]
    metrics::counter!("redbaton_losses_total", "kind" => kind.label(), "cause" => loss.label())
        .increment(1);
}
