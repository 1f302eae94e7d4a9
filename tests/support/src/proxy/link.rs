//! One proxied connection. Each way, a thread stamps what it reads with the time that it is due and
//! another writes it then. Threads sleep far more exactly than tokio's millisecond timer.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Instant,
};

use parking_lot::MutexGuard;

use super::{Rewrite, Shared, State, Trap, resp::Commands};

const BUFFER: usize = 64 * 1024;

/// A connection's entry in the proxy's state. Removing it closes both sockets.
#[derive(Debug)]
pub(super) struct Link {
    client: Arc<TcpStream>,
    server: Arc<TcpStream>,
    pub holding: bool,
    pub mute: bool,
    pub subscriber: bool,
    pub client_gone: bool,
    pub undelivered: usize,
}

impl Link {
    /// Ends the stream of requests. The server runs what it was sent, then closes its side.
    pub fn stop_reading(&self) {
        _ = self.client.shutdown(Shutdown::Read);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = self.client.shutdown(Shutdown::Both);
        _ = self.server.shutdown(Shutdown::Both);
    }
}

struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
    commands: usize,
}

#[derive(Clone)]
struct Pump {
    shared: Arc<Shared>,
    id: usize,
    client: Arc<TcpStream>,
    server: Arc<TcpStream>,
}

pub(super) fn open(shared: &Arc<Shared>, client: TcpStream, to: SocketAddr) -> io::Result<()> {
    let (id, refusal) = {
        let mut state = shared.state.lock();
        state.accepted += 1;
        (state.accepted, state.turn_away.clone())
    };
    if let Some(refusal) = refusal {
        thread::spawn(move || {
            _ = (&client).read(&mut [0; 4096]).and_then(|_| (&client).write(refusal.as_bytes()));
        });
        return Ok(());
    }
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(to)?));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let link = Link {
        client: client.clone(),
        server: server.clone(),
        holding: false,
        mute: false,
        subscriber: false,
        client_gone: false,
        undelivered: 0,
    };
    shared.state.lock().links.insert(id, link);

    let pump = Pump { shared: shared.clone(), id, client, server };
    pump.spawn(Pump::read_requests, Pump::write_requests);
    pump.spawn(Pump::read_replies, Pump::write_replies);
    Ok(())
}

impl Pump {
    fn spawn(&self, read: fn(Self, Sender<Chunk>), write: fn(Self, Receiver<Chunk>)) {
        let (sender, receiver) = mpsc::channel();
        let (reader, writer) = (self.clone(), self.clone());
        thread::spawn(move || read(reader, sender));
        thread::spawn(move || write(writer, receiver));
    }

    fn read_requests(self, queue: Sender<Chunk>) {
        let mut buffer = vec![0; BUFFER];
        let mut parser = Commands::default();
        while let Ok(length @ 1..) = (&*self.client).read(&mut buffer) {
            let bytes = buffer[..length].to_vec();
            let state = &mut *self.shared.state.lock();
            let Some(link) = state.links.get_mut(&self.id) else { return };
            let (mut commands, mut last) = (0, false);
            parser.feed(&bytes, |name, whole| {
                commands += 1;
                link.subscriber |= matches!(&*name, "SUBSCRIBE" | "SSUBSCRIBE" | "PSUBSCRIBE");
                *state.commands.entry(name).or_default() += 1;
                last |= state.lose_reply_to.take_if(|trap| springs(trap, whole)).is_some();
                state.replies.silent |=
                    state.silence_replies_at.take_if(|trap| springs(trap, whole)).is_some();
            });
            link.undelivered += commands;
            _ = queue.send(Chunk { bytes, due: Instant::now() + state.requests.delay, commands });
            if last {
                link.mute = true;
                return;
            }
        }
        if let Some(link) = self.shared.state.lock().links.get_mut(&self.id) {
            link.client_gone = true;
        }
    }

    fn write_requests(self, queue: Receiver<Chunk>) {
        let blocked = |state: &State, link: &Link| state.requests.silent || link.holding;
        for chunk in queue {
            thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
            let mut state = self.wait_while(blocked);
            let Some(link) = state.links.get_mut(&self.id) else { return };
            link.undelivered -= chunk.commands;
            drop(state);
            _ = (&*self.server).write_all(&chunk.bytes);
        }
        drop(self.wait_while(blocked));
        _ = self.server.shutdown(Shutdown::Write);
    }

    fn read_replies(self, queue: Sender<Chunk>) {
        let mut buffer = vec![0; BUFFER];
        while let Ok(length @ 1..) = (&*self.server).read(&mut buffer) {
            let state = self.shared.state.lock();
            let bytes = rewrite(&buffer[..length], &state.rewrites);
            _ = queue.send(Chunk { bytes, due: Instant::now() + state.replies.delay, commands: 0 });
        }
    }

    fn write_replies(self, queue: Receiver<Chunk>) {
        let blocked = |state: &State, _: &Link| state.replies.silent;
        for chunk in queue {
            thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
            let mut state = self.wait_while(blocked);
            let Some(link) = state.links.get(&self.id) else { return };
            if link.mute {
                state.lost_replies += 1;
                continue;
            }
            drop(state);
            // A client that has gone must not stop its late requests from running.
            _ = (&*self.client).write_all(&chunk.bytes);
        }
        self.wait_while(blocked).links.remove(&self.id);
        self.shared.changed.notify_all();
    }

    /// Waits until the link is no longer `blocked`, or is gone.
    fn wait_while(&self, blocked: impl Fn(&State, &Link) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while(&mut state, |state| {
            state.links.get(&self.id).is_some_and(|link| blocked(state, link))
        });
        state
    }
}

fn springs(Trap { text, left }: &mut Trap, command: &[u8]) -> bool {
    if text.is_empty() || command.windows(text.len()).any(|window| window == text) {
        *left -= 1;
    }
    *left == 0
}

fn rewrite(bytes: &[u8], rewrites: &[Rewrite]) -> Vec<u8> {
    match str::from_utf8(bytes) {
        Ok(text) if !rewrites.is_empty() && text.contains("127.0.0.1") => {
            let apply = |text: String, rewrite: &Rewrite| text.replace(&rewrite.from, &rewrite.to);
            rewrites.iter().fold(text.to_owned(), apply).into_bytes()
        }
        _ => bytes.to_vec(),
    }
}
