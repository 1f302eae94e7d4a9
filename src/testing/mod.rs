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
//! It excludes within one process only.

pub(crate) mod memory;
mod server;
#[doc(hidden)]
pub mod unstable;

pub use self::server::Server;
