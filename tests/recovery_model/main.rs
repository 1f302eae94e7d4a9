//! An exhaustive check of how locks are kept through failovers, restarts and slot moves.
//!
//! Calls are atomic and clocks are perfect. `REDBATON_EXHAUSTIVE=large` asks for the larger bounds.

mod cases;
mod client;
mod scenario;
mod server;
mod world;
