//! Locks on servers as they are really deployed: URLs, TLS, ACLs, replicas, Sentinel and Cluster.

mod acl;
mod address_map;
mod clock;
mod cluster;
mod connecting;
mod credentials;
mod eviction;
mod failover;
mod helpers;
mod idle;
mod load;
#[path = "../shared/log.rs"]
mod log;
mod membership;
#[cfg(feature = "testing")]
mod names;
mod outage;
mod proxies;
mod refusals;
mod replicas;
mod sentinel;
mod services;
mod sharded;
#[path = "../shared/mod.rs"]
mod shared;
mod slow_links;
#[cfg(feature = "tls")]
mod tls;
