//! The stores on Redis: script calls, their batching, and the messages that scripts publish.
//!
//! # Invariants
//!
//! - **Every script is called through [`Server::call`](server::Server::call),** as a struct of named
//!   arguments that gives a reply enum. So no caller can forget a conflict, unfinished work, the
//!   replicas or doubt. Only a holder's own commands and a quorum's batches, whose keys vary, are
//!   encoded elsewhere.
//! - **A call is one attempt.** The engine repeats it, so each script must take effect once however
//!   often and however late it arrives.
//! - **A message is only a hint.** Heartbeats, renewals and polling find whatever one misses, so an
//!   ACL or a proxy without pub/sub costs time and nothing else.
//! - **Only the server's clock is stored.** The client counts validity on its own, from before it sent
//!   the request, so the two never need to agree on the time.

pub(crate) mod argument;
mod backlog;
mod batcher;
mod call;
pub(crate) mod client_id;
mod clock;
mod continuation;
pub(crate) mod diagnosis;
mod eviction;
mod failover;
mod foreign;
mod inbox;
pub(crate) mod keys;
pub(crate) mod linker;
mod mailbox;
mod master;
mod master_check;
mod message;
pub(crate) mod native;
pub(crate) mod pages;
pub(crate) mod quorum;
mod raw_reply;
pub(crate) mod reply;
mod scan;
pub(crate) mod script;
pub(crate) mod server;
pub(crate) mod stores;
mod subscription;
#[cfg(test)]
mod tests;
mod watch;
