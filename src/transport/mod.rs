//! Carries commands to a standalone server, a Sentinel's master or a Cluster. It knows no lock.
//!
//! `topology/` chooses the server, `connection/` talks to it, and the router joins the two.
//!
//! # Invariants
//!
//! - **A call ends by its deadline.** Every wait on its way takes that deadline. Work that must outlast
//!   a caller, such as connecting, runs in a task of its own.
//! - **A request runs at most once.** It is sent again only after a reply which shows that the server
//!   did not run it: a redirect, `TRYAGAIN` or `NOSCRIPT`. So the caller alone decides what may be repeated.
//! - **[`Delivery::NotRun`] is certain.** A caller relies on it to skip a release, so any doubt gives
//!   `Unknown`, and so does every failure after the script's reply.
//! - **An error reply is classified once,** by the table in `replies.rs`, from the server's own words.
//!   Callers read the result from the error's kind, never from its message.
//! - **A subscriber hears of every gap.** Each new subscription and each change of server is an event,
//!   so a message that was missed costs only a second look.

mod address;
mod connection;
pub(crate) mod connector;
mod fault;
mod hash_slot;
mod listener;
mod message;
mod replies;
mod router;
mod sharded;
mod subscriber;
mod target;
mod topology;
mod url;

pub(crate) use self::{
    connection::{AddressMap, Certificates, ClientCertificate, Provider},
    fault::{Delivery, Fault},
    hash_slot::hash_tag,
    listener::{Event, Topic},
    message::{Call, CheckedLinks, ConnectionId, Replicas, Response, Script},
    replies::{error_kind, reply_error},
    router::{Node, ShardAddress, Transport},
    sharded::ShardChannels,
    subscriber::{subscribe, try_subscribe},
    target::Target,
    topology::{Endorsement, Topology},
};

#[cfg(test)]
mod tests;
