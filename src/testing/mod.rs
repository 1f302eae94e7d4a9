//! An in-process server, for tests that take locks without starting Redis.
//!
//! A [`Server`] runs the library's own Lua scripts, so its clients are ordinary clients. It opens no
//! socket and goes by tokio's clock, so under a paused clock a lease runs out in no real time.
//!
//! ```
//! #[tokio::main(flavor = "current_thread", start_paused = true)]
//! async fn main() -> redbaton::Result<()> {
//!     let server = redbaton::testing::Server::new();
//!     let (a, b) = (server.client(), server.client());
//!     let guard = a.mutex("job").lock().await?;
//!     server.disconnect(&a);
//!     let next = b.mutex("job").lock().await?; // 30 s of lease pass in milliseconds
//!     assert!(!guard.is_held() && next.token() > guard.token());
//!     Ok(())
//! }
//! ```
//!
//! **It excludes within one process only.** Two processes that use `memory://jobs` each have their own
//! server, and both get the lock. That URL lets a service run on its production
//! [`Config`](crate::Config), and [`Server::named`] is the same server.
//!
//! A paused clock jumps ahead whenever every task is waiting, also for real I/O such as a database. So a
//! client of a real server does not work on one. Use a server from one paused runtime at a time.
//!
//! In [`execute`](crate::Guard::execute) it has the everyday commands for strings, counters, expiry,
//! hashes, lists, sets and sorted sets. Any other gives an error that names it. It has no users, memory
//! limit, Sentinel or Cluster. The feature compiles Lua 5.1, so it needs a C compiler.

pub(crate) mod memory;
mod server;
#[doc(hidden)]
pub mod unstable;

pub use self::server::Server;
