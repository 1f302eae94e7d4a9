//! A TCP proxy that misbehaves on demand.

mod link;
mod resp;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};

use self::link::Link;
use crate::{Port, Server, acceptor::Acceptor, eventually_blocking};

/// Which traffic a fault applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From client to server.
    Requests,
    /// From server to client, published messages included.
    Replies,
    /// Both ways.
    Both,
}

/// A proxy in front of one server. It runs on threads of its own, so it keeps working while a test
/// blocks its runtime. It cannot count or match requests inside TLS.
#[derive(Debug)]
pub struct Proxy {
    shared: Arc<Shared>,
    acceptor: Mutex<Option<Acceptor>>,
    upstream: Arc<Mutex<SocketAddr>>,
    url: String,
    port: Port,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    /// Signalled whenever traffic that was held back may be able to move.
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    requests: Faults,
    replies: Faults,
    lose_reply_to: Option<Trap>,
    silence_replies_at: Option<Trap>,
    turn_away: Option<String>,
    rewrites: Vec<Rewrite>,
    links: BTreeMap<usize, Link>,
    accepted: usize,
    commands: BTreeMap<String, usize>,
    lost_replies: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    delay: Duration,
    silent: bool,
}

/// The request that a fault waits for.
#[derive(Debug)]
struct Trap {
    text: Vec<u8>,
    left: usize,
}

/// Text in replies, and what replaces it. Both have the same length, so the framing stays right.
#[derive(Debug)]
struct Rewrite {
    from: String,
    to: String,
}

impl Proxy {
    /// Starts a proxy with no faults.
    pub fn start(server: &Server) -> Self {
        Self::start_on(Port::reserve(), server)
    }

    /// Starts a proxy to a server that was started in some other way, and needs no password.
    pub fn start_to(upstream: SocketAddr) -> Self {
        let port = Port::reserve();
        Self::new(upstream, format!("redis://{}", port.addr()), port)
    }

    pub(crate) fn start_on(port: Port, server: &Server) -> Self {
        Self::new(server.addr(), server.settings.url("", &[port.addr()]), port)
    }

    fn new(upstream: SocketAddr, url: String, port: Port) -> Self {
        let upstream = Arc::new(Mutex::new(upstream));
        let proxy =
            Self { shared: Arc::default(), acceptor: Mutex::new(None), upstream, url, port };
        proxy.listen();
        proxy
    }

    /// The server's URL, with the proxy's port.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// `127.0.0.1:<port>`.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The proxy's port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Closes every connection and sends new ones to `server`, as when an address is reused.
    pub fn lead_to(&self, server: &Server) {
        self.lead_new_connections_to(server);
        self.cut();
    }

    /// Sends new connections to `server` and leaves the open ones, as a load balancer does.
    pub fn lead_new_connections_to(&self, server: &Server) {
        *self.upstream.lock() = server.addr();
    }

    /// Adds latency, each way for `Both`, to what is sent from now on. Pipelining is kept.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.set(direction, |faults| faults.delay = delay);
    }

    /// Lets nothing through on old or new connections, while sockets stay open. As when TCP loses
    /// packets, the bytes arrive after [`heal`](Self::heal), unless you [`cut`](Self::cut) first.
    pub fn silence(&self, direction: Direction) {
        self.set(direction, |faults| faults.silent = true);
    }

    /// Silences the replies once a request contains `text`. A client that waits for each reply before
    /// it sends more, as a quorum does, gets that far whatever it is doing in the background.
    pub fn silence_replies_at(&self, text: &str) {
        let trap = Trap { text: text.as_bytes().to_vec(), left: 1 };
        self.change(|state| state.silence_replies_at = Some(trap));
    }

    /// Holds back requests on the connections that are open now. New connections work.
    pub fn hold_requests(&self) {
        self.change(|state| state.links.values_mut().for_each(|link| link.holding = true));
    }

    /// Delivers what [`hold_requests`](Self::hold_requests) held back, even from clients that have
    /// gone, and closes those connections. Returns once the server has run it all.
    pub fn deliver_held(&self) {
        let mut held = Vec::new();
        self.change(|state| {
            for (id, link) in state.links.iter_mut().filter(|(_, link)| link.holding) {
                link.holding = false;
                link.stop_reading();
                held.push(*id);
            }
        });
        eventually_blocking("the server has run the late requests", || {
            self.read(|state| held.iter().all(|id| !state.links.contains_key(id)))
        });
    }

    /// Discards all further replies on the connections that are open now, while their requests
    /// still run and their sockets stay open. New connections work.
    pub fn lose_replies(&self) {
        self.change(|state| state.links.values_mut().for_each(|link| link.mute = true));
    }

    /// Lets the next request that contains `text` run, then closes its connection instead of
    /// replying. Run a script once beforehand, or the reply lost is only `NOSCRIPT`.
    pub fn lose_reply_to(&self, text: &str) {
        self.lose_reply_to_nth(text, 1);
    }

    /// [`lose_reply_to`](Self::lose_reply_to) the `nth` such request, counting from one.
    pub fn lose_reply_to_nth(&self, text: &str, nth: usize) {
        let trap = Trap { text: text.as_bytes().to_vec(), left: nth };
        self.change(|state| state.lose_reply_to = Some(trap));
    }

    /// Closes every connection, and discards what was in transit.
    pub fn cut(&self) {
        self.cut_where(|_| true);
    }

    /// Closes the connections that have subscribed to a channel, and returns their number.
    pub fn cut_subscribers(&self) -> usize {
        self.cut_where(|link| link.subscriber)
    }

    /// Closes every connection and refuses new ones, as a stopped server does.
    pub fn refuse(&self) {
        *self.acceptor.lock() = None;
        self.cut();
    }

    /// Answers each new connection's first request with this error, and closes it.
    pub fn turn_away(&self, error: &str) {
        self.change(|state| state.turn_away = Some(format!("-{error}\r\n")));
    }

    /// Ends every fault. What was held back is delivered; connections that lost replies are closed.
    pub fn heal(&self) {
        self.cut_where(|link| link.mute);
        self.change(|state| {
            (state.requests, state.replies) = Default::default();
            state.lose_reply_to = None;
            state.silence_replies_at = None;
            state.turn_away = None;
            state.links.values_mut().for_each(|link| link.holding = false);
        });
        self.listen();
    }

    /// How many connections clients have open.
    pub fn open_connections(&self) -> usize {
        self.read(|state| state.links.values().filter(|link| !link.client_gone).count())
    }

    /// How many of the open connections have subscribed to a channel.
    pub fn subscribers(&self) -> usize {
        self.read(|state| state.links.values().filter(|l| l.subscriber && !l.client_gone).count())
    }

    /// How many connections were ever accepted.
    pub fn total_connections(&self) -> usize {
        self.read(|state| state.accepted)
    }

    /// How many commands clients have sent, whether or not they were delivered.
    pub fn requests(&self) -> usize {
        self.read(|state| state.commands.values().sum())
    }

    /// [`requests`](Self::requests) by command name, in capitals.
    pub fn commands(&self) -> BTreeMap<String, usize> {
        self.read(|state| state.commands.clone())
    }

    /// How many commands have been sent and not yet delivered.
    pub fn held_requests(&self) -> usize {
        self.read(|state| state.links.values().map(|link| link.undelivered).sum())
    }

    /// How many times reply bytes were discarded.
    pub fn lost_replies(&self) -> usize {
        self.read(|state| state.lost_replies)
    }

    /// Replaces one port with another wherever a reply tells a client where to find a node.
    pub(crate) fn redirect(&self, from: u16, to: u16) {
        let contexts = ["0.0.1:", "0.0.1\r\n:", "0.0.1\r\n$5\r\n", "port\r\n$5\r\n"];
        let rewrite = |text| Rewrite { from: format!("{text}{from}"), to: format!("{text}{to}") };
        self.change(|state| state.rewrites.extend(contexts.map(rewrite)));
    }

    fn listen(&self) {
        let (shared, upstream) = (self.shared.clone(), self.upstream.clone());
        // With the server down, the client sees its connection closed.
        let serve = move |client| _ = link::open(&shared, client, *upstream.lock());
        self.acceptor.lock().get_or_insert_with(|| Acceptor::start(self.addr(), serve));
    }

    fn cut_where(&self, doomed: impl Fn(&Link) -> bool) -> usize {
        self.change(|state| {
            let before = state.links.len();
            state.links.retain(|_, link| !doomed(link));
            before - state.links.len()
        })
    }

    fn set(&self, direction: Direction, edit: impl Fn(&mut Faults)) {
        self.change(|state| {
            if direction != Direction::Replies {
                edit(&mut state.requests);
            }
            if direction != Direction::Requests {
                edit(&mut state.replies);
            }
        });
    }

    fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.shared.state.lock())
    }

    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let outcome = edit(&mut self.shared.state.lock());
        self.shared.changed.notify_all();
        outcome
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
    }
}
