//! A loopback proxy that holds back everything a server sends by a fixed time.
//!
//! It uses threads because tokio's timer, and so the test kit's proxy, rounds to milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

struct Parcel {
    arrived: Instant,
    client: Arc<TcpStream>,
    bytes: Vec<u8>,
}

/// Starts a proxy that lasts as long as this process, and returns its address.
pub fn start(server: SocketAddr, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let (sender, parcels) = mpsc::channel::<Parcel>();
    thread::spawn(move || {
        for parcel in parcels {
            thread::sleep(delay.saturating_sub(parcel.arrived.elapsed()));
            _ = (&*parcel.client).write_all(&parcel.bytes);
        }
    });
    thread::spawn(move || {
        for client in listener.incoming() {
            client.and_then(|client| link(client, server, sender.clone())).expect("proxy failed");
        }
    });
    Ok(address)
}

fn link(client: TcpStream, server: SocketAddr, parcels: Sender<Parcel>) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        _ = io::copy(&mut requests, &mut upstream);
        _ = upstream.shutdown(Shutdown::Both);
    });
    thread::spawn(move || {
        let (client, mut buffer) = (Arc::new(client), vec![0; 1 << 16]);
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let bytes = buffer[..length].to_vec();
            _ = parcels.send(Parcel { arrived: Instant::now(), client: client.clone(), bytes });
        }
    });
    Ok(())
}
