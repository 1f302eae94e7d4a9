//! The library's only way to the network: every name lookup and every connection passes here.

use std::{any::Any, io, net::SocketAddr, path::PathBuf, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};

/// Shorter than the time after which load balancers and NAT gateways forget an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Finds servers and opens byte streams to them. TLS and the login happen above it.
///
/// Neither call needs a timeout: its future is dropped when the time is up.
pub(crate) trait Connector: Any + Send + Sync {
    /// The addresses of a host, best first. It is not asked about an IP address.
    fn resolve<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    /// Connects. Only the calling runtime will poll the stream.
    fn open<'a>(&'a self, peer: &'a Peer) -> BoxFuture<'a, io::Result<Stream>>;
}

/// The far end of a connection, once its name has been resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Peer {
    Tcp(SocketAddr),
    Unix(PathBuf),
    /// The in-process server of a `memory://` URL.
    Memory,
}

pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// The operating system's resolver and sockets.
pub(crate) struct Network;

impl Connector for Network {
    fn resolve<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        async move { Ok(lookup_host((host, port)).await?.collect()) }.boxed()
    }

    fn open<'a>(&'a self, peer: &'a Peer) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            match peer {
                Peer::Tcp(address) => {
                    let stream = TcpStream::connect(address).await?;
                    stream.set_nodelay(true)?;
                    // Some sandboxes lack it, and locking does not depend on it.
                    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
                    let _ = SockRef::from(&stream).set_tcp_keepalive(&keepalive);
                    Ok(Box::new(stream) as Stream)
                }
                #[cfg(unix)]
                Peer::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?) as _),
                _ => Err(io::ErrorKind::Unsupported.into()),
            }
        })
    }
}

/// The operating system's sockets, with names resolved by a function.
#[cfg(feature = "testing")]
pub(crate) struct WithResolver<F>(pub F);

#[cfg(feature = "testing")]
impl<F: Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static> Connector
    for WithResolver<F>
{
    fn resolve<'a>(&'a self, host: &'a str, _: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        async move { self.0(host) }.boxed()
    }

    fn open<'a>(&'a self, peer: &'a Peer) -> BoxFuture<'a, io::Result<Stream>> {
        Network.open(peer)
    }
}
