//! Distributed locks, semaphores and latches on Redis and Valkey.
//!
//! ```
//! use std::time::Duration;
//!
//! use redbaton::Run;
//!
//! #[tokio::main]
//! async fn main() -> redbaton::Result<()> {
//!     let url = "redis://127.0.0.1";
//! #   let server = redbaton_testkit::Server::start();
//! #   let url = server.url();
//!     let client = redbaton::Client::connect(url).await?;
//!
//!     // An error here means that the work never started, so it is safe to try again.
//!     let request = client.mutex("orders:42").lock().timeout(Duration::from_secs(5));
//!     let run = request.run(async |guard| format!("shipped with token {:?}", guard.token())).await?;
//!     match run {
//!         Run::Finished { output, .. } => println!("{output}"),
//!         Run::Interrupted(loss) => println!("the work was stopped part-way: {loss}"),
//!     }
//!     Ok(())
//! }
//! ```
//!
//! A [`Client`] gives synchronizers by name. Locking one gives a [`Request`], which takes options,
//! and then runs your work or is awaited for a [`Guard`]. The guard is renewed in the background, says when it is lost,
//! and carries a fencing [`Token`]. Any future may be dropped at any point.
//!
//! | You need | Use |
//! |---|---|
//! | One at a time | [`Mutex`] |
//! | The same, and the holder may lock again | [`ReentrantLock`], with an [`Owner`] |
//! | One at a time, strictly in turn | [`FairLock`] |
//! | Many readers or one writer | [`ReadWriteLock`] |
//! | At most n at a time | [`Semaphore`] |
//! | Several locks at once | [`MultiLock`] |
//! | One at a time, though a minority of masters fails | [`RedLock`], from a [`Quorum`] |
//! | The same lock as redis-py or redsync | [`SimpleLock`] |
//! | The same lock as Redisson | `RedissonLock`, with the feature `redisson` |
//! | One leader, that everyone can look up | [`Election`] |
//! | A job that runs once, or once for each period or key | [`Once`] |
//! | At most n in any period | [`RateLimiter`] |
//! | To wait until n things are done | [`CountDownLatch`] |
//! | To wait for a change under a lock | [`Condition`] |
//!
//! No lock can stop a holder that is paused past its lease from writing late. Where that matters,
//! have the store check the token. Locks are [kept](ClientBuilder::failover_protection) through a
//! failover or a restart of the server, at the cost of a [`Pause`].

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod builder;
mod client;
mod config;
mod engine;
mod env;
mod quorum;
mod redis;
mod store;
mod sync;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;
mod values;

/// The version of the crate whose `Config` [`ClientBuilder::from_pool_config`] takes.
pub use deadpool_redis;

pub use self::{
    builder::{ClientBuilder, ConnectionInfo},
    client::Client,
    config::Config,
    quorum::{Quorum, QuorumBuilder},
    sync::*,
    values::{
        Credentials, Entry, EntryKind, Error, ErrorKind, Finding, FromRedisValue, Holder, Leader,
        Loss, Mode, NodeCause, NodeFailure, Pause, PauseCause, Pipeline, QuorumHealth, Result,
        Severity, Status, Ticket, Token, Waiter,
    },
};

/// Has `cargo test` compile the manual's snippets.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[cfg(feature = "tls")]
    #[doc = include_str!("../docs/deployment.md")]
    mod deployment {}
    #[cfg(feature = "tls")]
    #[doc = include_str!("../docs/providers.md")]
    mod providers {}
    #[doc = include_str!("../docs/redisson.md")]
    mod redisson {}
    #[doc = include_str!("../docs/redlock.md")]
    mod redlock {}
}
