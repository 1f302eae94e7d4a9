//! Loopback ports that no other test can take.
//!
//! A finished test's client may go on connecting to its port. It would take a new server there for its
//! own after a loss of data, and pause it. So a process keeps its ports until it exits, and takes one
//! again only after a long while.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

// With their cluster bus ports, these lie below the range that the kernel hands out by itself.
const FIRST: u16 = 10_000;
const BUS_OFFSET: u16 = 10_000;
const BLOCKS: u16 = 500;
const BLOCK_SIZE: u16 = 20;
/// Enough that a suite seldom takes a port twice, and leaves room for the others.
const MOST_BLOCKS_OF_A_PROCESS: usize = 250;

/// The ports of this process, which it uses in turn.
struct Pool {
    blocks: Vec<Block>,
    next: usize,
}

struct Block {
    first: u16,
    /// The UDP port of its first bus port's number: a lock between processes, which dies with its owner.
    _claim: UdpSocket,
}

impl Pool {
    fn next_number(&mut self) -> u16 {
        let size = usize::from(BLOCK_SIZE);
        if self.next == self.blocks.len() * size {
            let may_grow = self.blocks.len() < MOST_BLOCKS_OF_A_PROCESS;
            match may_grow.then(Block::claim).flatten() {
                Some(block) => self.blocks.push(block),
                None if self.blocks.is_empty() => panic!("other processes have all the ports"),
                None => self.next = 0,
            }
        }
        let number = self.blocks[self.next / size].first + (self.next % size) as u16;
        self.next += 1;
        number
    }
}

impl Block {
    fn claim() -> Option<Self> {
        let start = RandomState::new().hash_one(()) as u16 % BLOCKS;
        let claim = |index| {
            let first = FIRST + index % BLOCKS * BLOCK_SIZE;
            Some(Self { first, _claim: UdpSocket::bind(loopback(first + BUS_OFFSET)).ok()? })
        };
        (start..start + BLOCKS).find_map(claim)
    }
}

/// A TCP port that is reserved, whether or not anything listens on it. By itself, a dead address.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number, which shows that it is in use.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        static POOL: Mutex<Pool> = Mutex::new(Pool { blocks: Vec::new(), next: 0 });
        (0..BLOCKS * BLOCK_SIZE)
            .map(|_| POOL.lock().next_number())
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
