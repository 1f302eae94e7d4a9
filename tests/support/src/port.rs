//! Loopback ports that no other test can take.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::net::TcpSocket;

// With their cluster bus ports, these lie below the range that the kernel hands out by itself.
const FIRST: u16 = 10_000;
const COUNT: u64 = 10_000;
const BUS_OFFSET: u16 = 10_000;

/// A TCP port that is reserved, whether or not anything listens on it. By itself, a dead address.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number: a lock between processes, which dies with its owner.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        // Counting on keeps a finished test's stray client away from the next test's server.
        static NEXT: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(RandomState::new().hash_one(()) % COUNT));
        (0..COUNT)
            .map(|_| FIRST + (NEXT.fetch_add(1, Ordering::Relaxed) % COUNT) as u16)
            .find_map(Self::claim)
            .expect("no loopback port is free")
    }

    fn claim(number: u16) -> Option<Self> {
        let port = Self { number, _claim: UdpSocket::bind(loopback(number)).ok()? };
        (is_free(number) && is_free(port.bus())).then_some(port)
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:<port>`.
    pub fn addr(&self) -> SocketAddr {
        loopback(self.number)
    }

    pub(crate) fn bus(&self) -> u16 {
        self.number + BUS_OFFSET
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Binds without listening: a listener that a concurrent fork inherited would block the server.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().expect("cannot open a socket");
    socket.set_reuseaddr(true).and_then(|()| socket.bind(loopback(port))).is_ok()
}
