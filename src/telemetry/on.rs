//! Recording through the `metrics` crate.
//!
//! Its macros allocate and hash a key on each call whose labels are not literals, even with no
//! recorder. So the keys that every hold needs are made once for each kind.

use std::{collections::BTreeMap, sync::OnceLock};

use metrics::{
    Gauge, Key, Label, Level, Metadata, Unit, counter, describe_counter, describe_gauge,
    describe_histogram, with_recorder,
};

use super::spans::wait_outcome;
use crate::{
    env::Instant,
    values::{Error, PauseCause},
};

const ACQUISITIONS: &str = "redbaton_acquisitions_total";
const WAIT: &str = "redbaton_wait_seconds";
const HOLD: &str = "redbaton_hold_seconds";
const WAITERS: &str = "redbaton_waiters";
const RENEWAL_FAILURES: &str = "redbaton_renewal_failures_total";
const LOSSES: &str = "redbaton_losses_total";
const PAUSES: &str = "redbaton_pauses_total";
const OUTCOMES: [&str; 5] = ["acquired", "busy", "unavailable", "error", "cancelled"];

static METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, None);

/// One kind's keys, in a list that only grows and so is read without a lock.
struct MetricKeys {
    kind: &'static str,
    waiters: Key,
    wait: Key,
    hold: Key,
    acquisitions: BTreeMap<&'static str, Key>,
    next: OnceLock<Box<MetricKeys>>,
}

impl MetricKeys {
    fn of(kind: &'static str) -> &'static Self {
        static FIRST: OnceLock<Box<MetricKeys>> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            let keys = link.get_or_init(|| Box::new(Self::new(kind)));
            if keys.kind == kind {
                return keys;
            }
            link = &keys.next;
        }
    }

    fn new(kind: &'static str) -> Self {
        describe();
        let key = |name| Key::from_parts(name, vec![Label::new("kind", kind)]);
        let outcome = |text| key(ACQUISITIONS).with_extra_labels(vec![Label::new("outcome", text)]);
        Self {
            kind,
            waiters: key(WAITERS),
            wait: key(WAIT),
            hold: key(HOLD),
            acquisitions: OUTCOMES.map(|text| (text, outcome(text))).into(),
            next: OnceLock::new(),
        }
    }
}

fn describe() {
    describe_counter!(ACQUISITIONS, "Requests for a lock that have ended, by outcome");
    describe_histogram!(WAIT, Unit::Seconds, "How long a request took, whatever its outcome");
    describe_histogram!(HOLD, Unit::Seconds, "How long a guard was kept");
    describe_gauge!(WAITERS, "Requests of this process that are in progress");
    describe_counter!(RENEWAL_FAILURES, "Attempts at renewal that failed");
    describe_counter!(PAUSES, "Pauses of a master that may have forgotten holds, by cause");
    describe_counter!(LOSSES, "Holds that ended before they were released, by cause");
}

/// A request in progress. Dropped without [`end`](Self::end), it counts as cancelled.
pub struct WaitMetrics {
    keys: &'static MetricKeys,
    outcome: &'static str,
    /// Kept, so that a recorder installed in mid-wait does not see the gauge go below zero.
    waiters: Gauge,
    since: Instant,
}

impl WaitMetrics {
    pub fn begin(kind: &'static str) -> Self {
        let keys = MetricKeys::of(kind);
        let waiters = with_recorder(|recorder| recorder.register_gauge(&keys.waiters, &METADATA));
        waiters.increment(1);
        Self { keys, outcome: "cancelled", waiters, since: crate::env::now() }
    }

    pub fn end(&mut self, error: Option<&Error>) {
        self.outcome = wait_outcome(error);
    }
}

impl Drop for WaitMetrics {
    fn drop(&mut self) {
        self.waiters.decrement(1);
        with_recorder(|recorder| {
            recorder
                .register_counter(&self.keys.acquisitions[self.outcome], &METADATA)
                .increment(1);
            recorder
                .register_histogram(&self.keys.wait, &METADATA)
                .record(crate::env::since(self.since));
        });
    }
}

/// Times one hold.
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start(now: Instant) -> Self {
        Self(now)
    }

    pub fn stop(&self, kind: &'static str, now: Instant) {
        let key = &MetricKeys::of(kind).hold;
        with_recorder(|recorder| recorder.register_histogram(key, &METADATA).record(now - self.0));
    }
}

pub fn renewal_failed(kind: &'static str) {
    counter!(RENEWAL_FAILURES, "kind" => kind).increment(1);
}

pub fn lost(kind: &'static str, cause: &'static str) {
    counter!(LOSSES, "kind" => kind, "cause" => cause).increment(1);
}

pub fn paused(cause: PauseCause) {
    counter!(PAUSES, "cause" => cause.to_string()).increment(1);
}
