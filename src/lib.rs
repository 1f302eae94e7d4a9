//! Distributed synchronizers on Redis and Valkey.

#![warn(missing_docs)]

mod error;
#[allow(dead_code, unused_imports)]
mod transport;

pub use error::{Error, ErrorKind, Result};
