//! In-process servers, as a scenario's deployment.

use std::net::SocketAddr;

use redbaton::{
    ClientBuilder,
    testing::{Server, unstable},
};
use redbaton_testkit::{Proxy, Route};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};

use super::{Kind, Topology};

pub struct Memory {
    servers: Vec<Server>,
    /// Where proxies and child processes reach them. On a paused clock there is no such place.
    addresses: Vec<SocketAddr>,
    _runtime: Runtime,
}

impl Memory {
    pub fn start(kind: Kind, topology: Topology) -> Self {
        let count = if kind == Kind::Red { 3 } else { 1 };
        let servers: Vec<_> = (0..count).map(|_| Server::new()).collect();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listening = servers.iter().filter(|_| topology != Topology::Paused);
        let addresses = listening.map(|server| runtime.block_on(listen(server.clone()))).collect();
        Self { servers, addresses, _runtime: runtime }
    }

    pub fn route(&self) -> Route {
        Route::through(self.addresses.iter().copied().map(Proxy::start_to).collect())
    }

    pub fn builders(&self) -> Vec<ClientBuilder> {
        self.servers.iter().map(Server::client_builder).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        let keys = self.servers.iter().flat_map(|it| unstable::keyspace(it).entries.into_keys());
        let keys = keys.map(|key| String::from_utf8_lossy(&key).into_owned());
        // The marker never expires.
        keys.filter(|key| key != "redbaton:master").collect()
    }
}

async fn listen(server: Server) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, unstable::connect(&server).unwrap()));
        }
    });
    address
}

/// As Redis does, it answers what it was sent before it heeds the end of the requests.
async fn serve(mut socket: TcpStream, mut connection: unstable::Connection) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut requests, mut replies) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        tokio::select! {
            biased;
            length = connection.read(&mut replies) => match length? {
                0 => return Ok(()),
                length => socket.write_all(&replies[..length]).await?,
            },
            length = socket.read(&mut requests) => match length? {
                0 => return Ok(()),
                length => connection.write_all(&requests[..length]).await?,
            },
        }
    }
}
