//! Leads a client's connections to its in-process server.

use std::{future::ready, io, net::SocketAddr, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use super::{
    clock::is_paused,
    node::{ClientId, Node},
};
use crate::{
    env::Spawner,
    transport::{
        Replicas, Target,
        connector::{Connector, Network, Peer, Stream},
    },
    values::Settings,
};

/// One client's way to a node, which a test can cut.
pub(crate) struct Route {
    pub node: Node,
    pub client: ClientId,
    began_paused: bool,
}

impl Route {
    pub fn new(node: Node) -> Arc<Self> {
        Arc::new(Self { client: node.add_client(), node, began_paused: is_paused() })
    }
}

impl Connector for Route {
    fn resolve<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed()
    }

    fn open<'a>(&'a self, _: &'a Peer) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async {
            // Its renewals would go by the real clock, and never keep up.
            if is_paused() && !self.began_paused {
                return Err(io::Error::other("pause tokio's clock before making the client"));
            }
            Ok(Box::new(self.node.connect(self.client)?) as Stream)
        })
    }
}

/// Gives a target on an in-process server a route of its own, and leaves any other as it is.
pub(crate) fn attach(target: Target, settings: &Settings, replicas: Option<Replicas>) -> Target {
    let node = target.connector::<Route>().map(|route| route.node.clone());
    let Some(node) = node.or_else(|| target.memory_name().map(Node::named)) else { return target };
    node.change(|state, _| {
        state.prefixes.insert(settings.prefix.to_string());
        state.provide_replicas(replicas.map_or(0, |replicas| replicas.count));
    });
    target.with_connector(Route::new(node))
}

/// The caller's runtime, if a client of `target` must do its background work there to share a
/// paused clock. A real server's leases go by real time, so its client keeps its own thread.
pub(crate) fn paused_runtime(target: &Target) -> Option<Spawner> {
    Spawner::current().filter(|_| target.connector::<Network>().is_none() && is_paused())
}
