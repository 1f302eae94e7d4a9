//! The same calls without the feature, which do nothing.

use std::time::Duration;

use crate::{engine::Kind, error::Error};

pub struct Waiting;

impl Waiting {
    pub fn begin(_kind: &'static str) -> Self {
        Self
    }

    pub fn end(self, _error: Option<&Error>) {}
}

pub fn held(_kind: Kind, _time: Duration) {}

pub fn renewal_failed(_kind: Kind) {}

pub fn lost(_kind: Kind, _cause: &'static str) {}
