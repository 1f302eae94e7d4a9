//! Runs the drivers in `peers/` as separate processes, for the benchmark and the interop check.
//!
//! As in the test kit, a driver or server that fails makes the call panic.

mod board;
mod driver;
mod library;
mod stats;
mod tally;

pub use board::Board;
pub use driver::{Driver, Kind, Names, Plan, Window};
pub use library::{Library, benches_dir, rust_program};
pub use stats::{Histogram, Spread, count, time};
pub use tally::Tally;
