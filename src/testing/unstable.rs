//! The server's parts, for this project's own simulator and checks. Any release may change them.

use std::{future::ready, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Server;
pub use crate::testing::memory::{instance::*, node::connection::Connection};
use crate::{
    builder::ClientBuilder,
    env,
    transport::{
        Target,
        connector::{Connector, Peer, Stream},
    },
};

/// Opens a connection, which speaks RESP2.
pub fn connect(server: &Server) -> io::Result<Connection> {
    server.node.connect(server.node.add_client())
}

/// A copy of the server's data.
pub fn keyspace(server: &Server) -> Keyspace {
    server.node.change(|state, now| state.keyspace(now).clone())
}

/// Sets the wall clock that the library sees on this thread. From then on, ids follow from the
/// seed of `fastrand`'s generator, as every other random choice does.
pub fn simulate(unix_time: Duration) {
    env::SIMULATED_TIME.set(Some(unix_time));
}

/// Sets how long the simulated host has been suspended in all, which its tokio clock leaves out.
/// Call it beside [`simulate`], whenever the thread goes over to another host.
pub fn simulate_suspend(total: Duration) {
    env::suspend::SIMULATED_SUSPEND.set(total);
}

/// Sets up a client that calls `open` in place of opening a socket. Its hosts must be IP addresses.
pub fn builder<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
    url: &str,
    open: impl Fn(SocketAddr) -> io::Result<S> + Send + Sync + 'static,
) -> ClientBuilder {
    let connector = Arc::new(Opener(move |address| Ok(Box::new(open(address)?) as Stream)));
    ClientBuilder::new(Target::parse(url).map(|target| target.with_connector(connector)))
}

struct Opener<F>(F);

impl<F: Fn(SocketAddr) -> io::Result<Stream> + Send + Sync + 'static> Connector for Opener<F> {
    fn resolve<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed()
    }

    fn open<'a>(&'a self, peer: &'a Peer) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let Peer::Tcp(address) = peer else { return Err(io::ErrorKind::Unsupported.into()) };
            self.0(*address)
        })
    }
}
