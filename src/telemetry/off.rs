//! The same calls without the feature, which do nothing.

use crate::{
    env::Instant,
    values::{Error, PauseCause},
};

pub struct WaitMetrics;

impl WaitMetrics {
    pub fn begin(_kind: &'static str) -> Self {
        Self
    }

    pub fn end(&mut self, _error: Option<&Error>) {}
}

pub struct Stopwatch;

impl Stopwatch {
    pub fn start(_now: Instant) -> Self {
        Self
    }

    pub fn stop(&self, _kind: &'static str, _now: Instant) {}
}

pub fn renewal_failed(_kind: &'static str) {}

pub fn lost(_kind: &'static str, _cause: &'static str) {}

pub fn paused(_cause: PauseCause) {}
