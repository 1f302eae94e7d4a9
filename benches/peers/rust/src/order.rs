//! One line from the harness.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Clone)]
pub struct Order {
    verb: String,
    fields: HashMap<String, String>,
}

impl Order {
    pub fn parse(line: &str) -> Result<Self> {
        let mut words = line.split_whitespace();
        let verb = words.next().context("empty order")?.to_owned();
        let fields = words
            .map(|word| word.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())))
            .collect::<Option<_>>()
            .with_context(|| format!("malformed order: {line}"))?;
        Ok(Self { verb, fields })
    }

    pub fn verb(&self) -> &str {
        &self.verb
    }

    /// `None` leaves the library's default.
    pub fn lease(&self) -> Option<Duration> {
        self.get("lease_ms").ok().map(Duration::from_millis)
    }

    pub fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        let value = self.fields.get(key).and_then(|value| value.parse().ok());
        value.with_context(|| format!("`{}` needs a valid `{key}`", self.verb))
    }
}
