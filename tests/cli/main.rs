//! The `redbaton` command, as real processes. These need /proc, `cc`, GNU `env` and util-linux's `script`.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod connecting;
mod doctor;
mod failover;
mod finding;
mod inspect;
mod jobs;
mod manual;
mod run;
#[path = "../shared/mod.rs"]
mod shared;
mod stopping;
mod support;
mod suspend;
mod terminal;
mod top;
