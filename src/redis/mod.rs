//! The stores on Redis: script calls, their batching, and the messages that scripts publish.

mod admin;
mod args;
mod batcher;
mod client_id;
mod clock;
mod condition;
mod continuation;
mod election;
mod foreign;
mod inbox;
mod keys;
mod latch;
mod mailbox;
mod message;
mod native;
mod once;
mod pages;
mod place;
mod procedure;
pub(crate) mod quorum;
mod rate;
mod reply;
mod server;
mod signal;
mod stores;
mod subscription;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use self::stores::Stores;
