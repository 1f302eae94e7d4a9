//! The engine alone, on a paused clock. Each test plays the store's part by hand.

mod cancellation;
mod deadlines;
mod expiry;
mod local_runs;
mod local_waits;
mod renewal_order;
mod scripted;
mod signals;
mod threads;
