//! What is particular to one synchronizer or option. What all locks share is in `tests/contract`.

mod bad_input;
mod blocking;
mod calls;
mod client;
mod closing;
mod common;
mod condition;
mod door;
mod draining;
mod election;
mod errors;
mod execute;
mod expiry;
mod full_server;
mod giving_up;
mod hand_off;
mod inspection;
mod large_records;
mod latch;
mod leases;
mod listing;
mod local_waiters;
mod min_hold;
mod multi_lock;
mod names;
mod once;
#[cfg(feature = "testing")]
mod once_over_time;
mod rate_limiter;
#[cfg(feature = "testing")]
mod rate_over_time;
mod read_write_lock;
mod reentrancy;
mod renewal;
mod run;
mod semaphore;
#[path = "../shared/mod.rs"]
mod shared;
#[cfg(target_os = "linux")]
mod suspend;
mod tickets;
mod tokens;
mod upgradable;
mod wakers;
