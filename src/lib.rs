//! Distributed synchronizers on Redis and Valkey.

#![warn(missing_docs)]

mod error;

pub use error::{Error, ErrorKind, Result};
