//! The listening end of a proxy.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use crate::await_some;

/// A thread that accepts connections until this is dropped.
#[derive(Debug)]
pub(crate) struct Acceptor {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn start(address: SocketAddr, serve: impl Fn(TcpStream) + Send + 'static) -> Self {
        // A concurrent fork keeps the previous listener open until it calls exec.
        let listener = await_some("the proxy can listen", || TcpListener::bind(address).ok());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            listener.incoming().take_while(|_| !stopped.load(SeqCst)).flatten().for_each(serve);
        });
        Self { address, stop, thread: Some(thread) }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        // Wakes the thread from `accept`.
        _ = TcpStream::connect(self.address);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
