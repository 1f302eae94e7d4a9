//! Real servers, topologies and a faulty proxy on loopback.
//!
//! Everything here blocks, needs no runtime, takes `&self`, panics on failure and stops when it is
//! dropped. No process outlives the one that started it, even if that one is killed.
//!
//! The `redis-test` crate does not serve: its servers outlive a killed test, and its ports are free
//! for anyone to take before a start and during a restart.

mod acceptor;
mod cluster;
mod dns;
mod fork;
mod hosted;
mod node;
mod occupancy;
mod port;
mod process;
mod proxy;
mod route;
mod sentinel;
mod server;
mod server_clock;
mod suspend;
mod tls;
mod twemproxy;
mod wait;

pub use cluster::{Cluster, Migration};
pub use dns::Dns;
pub use fork::in_forked_child;
pub use hosted::{Hosted, Rules};
pub use node::Node;
pub use occupancy::{Inside, Occupancy};
pub use port::Port;
pub use process::Process;
pub use proxy::{Direction, Proxy};
pub use route::Route;
pub use sentinel::Sentinel;
pub use server::{Server, ServerBuilder};
pub use server_clock::ServerClock;
pub use suspend::Suspend;
pub use tls::Tls;
pub use twemproxy::Twemproxy;
pub use wait::{PATIENCE, await_some, eventually, eventually_blocking, within};
