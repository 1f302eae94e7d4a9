//! Carries commands to a standalone server, a Sentinel's master or a Cluster. It knows no lock.
//!
//! Each call is one attempt that ends by its deadline. A request is sent again only when the
//! server certainly did not run it, so the caller alone decides what may be repeated.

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

#[cfg(feature = "tls")]
pub(crate) use self::connection::ClientCertificate;
pub(crate) use self::{
    connection::{AddressMap, Certificates, Provider},
    fault::{Delivery, Fault},
    hash_slot::hash_tag,
    listener::{Event, Topic},
    message::{Call, ConnectionId, Replicas, Response, Script},
    replies::{error_kind, reply_error},
    router::{Node, Transport},
    sharded::{ShardChannels, ShardEvent},
    subscriber::{subscribe, try_subscribe},
    target::Target,
    topology::Topology,
};

#[cfg(test)]
mod tests;
