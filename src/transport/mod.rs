//! Carries commands to a standalone server, a Sentinel's master or a Cluster. It knows no lock.
//!
//! Each call is one attempt that ends by its deadline. A request is sent again only when the
//! server certainly did not run it, so the caller alone decides what may be repeated.

mod address;
mod backoff;
mod cluster;
mod endpoint;
mod fault;
mod handshake;
mod link;
mod message;
mod router;
mod sentinel;
mod slots;
mod subscriber;
mod target;
mod task;
mod tls;
mod url;

#[cfg(feature = "tls")]
pub(crate) use self::tls::ClientCertificate;
pub(crate) use self::{
    fault::{Delivery, Fault, error_kind},
    message::{Call, Replicas, Script},
    router::{Node, Shard, Transport},
    slots::hash_tag,
    subscriber::{Event, Topic, subscribe},
    target::Target,
    tls::Certificates,
};

#[cfg(test)]
mod tests;
