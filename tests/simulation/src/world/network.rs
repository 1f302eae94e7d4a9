//! Connections that behave as TCP's do: bytes arrive in order, however late, unless the connection ends first.

use std::{collections::VecDeque, net::SocketAddr, task::Waker, time::Duration};

use redbaton::testing::unstable::{Output, SessionId, parse_request};

use super::{ClientId, Command, NodeId, World, losses::Check};
use crate::plan::Topology;

pub type LinkId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Requests,
    Replies,
}

/// One connection. It stays until both ends have closed it.
pub struct Link {
    pub client: ClientId,
    pub node: NodeId,
    /// The node whose address the client gave.
    pub dialled: NodeId,
    opened: Duration,
    /// By direction: nothing that is sent from now on arrives earlier.
    pub not_before: [Duration; 2],
    /// Whether all that the server sends is lost.
    pub is_mute: bool,
    has_greeted: bool,
    /// `None` once the server has closed its end.
    session: Option<SessionId>,
    unparsed: Vec<u8>,
    /// `None` once the client has closed its end.
    pub(super) inbox: Option<Inbox>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub bytes: VecDeque<u8>,
    pub has_ended: bool,
    pub reader: Option<Waker>,
}

/// Holds up what is sent one way, on old connections and new.
pub struct Partition {
    /// `None` stands for all.
    pub client: Option<ClientId>,
    pub nodes: Vec<NodeId>,
    pub direction: Direction,
    pub until: Duration,
}

/// Leads a client's new connections for some nodes to another.
pub struct Misroute {
    pub client: ClientId,
    pub from: Vec<NodeId>,
    pub to: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arrival {
    time: Duration,
    serial: u64,
}

pub(super) struct Packet {
    link: LinkId,
    direction: Direction,
    /// `None` ends the stream.
    bytes: Option<Vec<u8>>,
}

impl Link {
    pub fn is_open_at_client(&self) -> bool {
        self.inbox.is_some()
    }
}

impl World {
    /// `None` if nothing listens there.
    pub(super) fn open(&mut self, client: ClientId, address: SocketAddr) -> Option<LinkId> {
        let dialled = self.nodes.iter().position(|node| node.address.port == address.port())?;
        let node = match self
            .misroutes
            .iter()
            .find(|it| it.client == client && it.from.contains(&dialled))
        {
            Some(misroute) => misroute.to,
            None if self.has_balancer && self.sentinels.contains(&dialled) => {
                *self.rng.choice(&self.sentinels)?
            }
            None => dialled,
        };
        if !self.nodes[node].is_up {
            return None;
        }
        let session = self.nodes[node].instance.open();
        self.serial += 1;
        self.nodes[node].sessions.insert(session, self.serial);
        let link = Link {
            client,
            node,
            dialled,
            opened: self.now,
            not_before: [self.now; 2],
            is_mute: false,
            has_greeted: false,
            session: Some(session),
            unparsed: Vec::new(),
            inbox: Some(Inbox::default()),
        };
        self.links.insert(self.serial, link);
        Some(self.serial)
    }

    /// Cuts a client off from every node, but for those that it is left `with`.
    pub fn strand(&mut self, client: ClientId, with: &[NodeId], until: Duration) {
        let nodes: Vec<_> = (0..self.nodes.len()).filter(|node| !with.contains(node)).collect();
        for direction in [Direction::Requests, Direction::Replies] {
            self.partitions.push(Partition {
                client: Some(client),
                nodes: nodes.clone(),
                direction,
                until,
            });
        }
    }

    fn links_where(&self, is_chosen: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.iter().filter(|(_, link)| is_chosen(link)).map(|(id, _)| *id).collect()
    }

    pub fn open_links(&self, client: ClientId) -> Vec<LinkId> {
        self.links_where(|link| link.client == client && link.is_open_at_client())
    }

    pub fn reset_links(&mut self, is_chosen: impl Fn(&Link) -> bool) {
        self.links_where(is_chosen).into_iter().for_each(|id| self.reset(id));
    }

    pub(super) fn send(&mut self, id: LinkId, direction: Direction, bytes: Option<Vec<u8>>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if link.is_mute && direction == Direction::Replies {
            return;
        }
        let partitions = self.partitions.iter().filter(|it| {
            it.direction == direction
                && it.nodes.contains(&link.node)
                && it.client.is_none_or(|it| it == link.client)
        });
        let departure = partitions.fold(self.now, |time, partition| time.max(partition.until));
        // A client drops its connections in no fixed order, so closing one must not draw a number.
        let most = self.latency.as_micros() as u64;
        let delay = if bytes.is_some() { self.rng.u64(most / 8..=most) } else { most };
        let time = &mut link.not_before[direction as usize];
        *time = (*time).max(departure + Duration::from_micros(delay));
        self.serial += 1;
        self.in_flight.insert(
            Arrival { time: *time, serial: self.serial },
            Packet { link: id, direction, bytes },
        );
    }

    /// What the client has sent still arrives.
    pub fn close_at_client(&mut self, id: LinkId) {
        if self.links.get_mut(&id).is_some_and(|link| link.inbox.take().is_some()) {
            self.send(id, Direction::Requests, None);
        }
    }

    /// Ends a connection at both ends at once, and loses what is on its way.
    pub fn reset(&mut self, id: LinkId) {
        self.close_at_server(id);
        let reader = self.links.remove(&id).and_then(|link| link.inbox?.reader);
        reader.into_iter().for_each(Waker::wake);
    }

    pub fn close_sessions(&mut self, node: NodeId) {
        for id in self.nodes[node].sessions.clone().into_values() {
            self.close_at_server(id);
            self.send(id, Direction::Replies, None);
        }
    }

    fn close_at_server(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id)
            && let Some(session) = link.session.take()
        {
            self.nodes[link.node].instance.close(session);
            self.nodes[link.node].sessions.remove(&session);
        }
    }

    pub(super) fn deliver_until(&mut self, time: Duration) {
        while let Some(next) = self.in_flight.first_entry().filter(|next| next.key().time <= time) {
            self.now = next.key().time;
            let Packet { link: id, direction, bytes } = next.remove();
            let Some(link) = self.links.get_mut(&id) else { continue };
            match (direction, bytes, &mut link.inbox) {
                (Direction::Requests, None, _) => self.reset(id),
                (Direction::Requests, Some(bytes), _) => {
                    let node = link.node;
                    link.unparsed.extend(bytes);
                    self.serve(id);
                    self.flush(node);
                }
                (Direction::Replies, _, None) => {}
                (Direction::Replies, bytes, Some(inbox)) => {
                    inbox.has_ended |= bytes.is_none();
                    inbox.bytes.extend(bytes.unwrap_or_default());
                    inbox.reader.take().into_iter().for_each(Waker::wake);
                }
            }
        }
    }

    /// Runs the whole requests that have arrived, until one of them blocks.
    fn serve(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some(session) = link.session else { return };
        let Link { client, node: index, opened, mut has_greeted, .. } = *link;
        let mut unparsed = std::mem::take(&mut link.unparsed);
        let mut rest = &unparsed[..];
        let time = self.nodes[index].clock.read(self.now);
        let mut has_script = false;
        while !self.nodes[index].instance.is_blocked(session)
            && let Ok(words) = parse_request(&mut rest)
        {
            let node = &mut self.nodes[index];
            let check = Check::of(&node.instance, &words);
            node.instance.execute(session, &words, time);
            node.has_changed = true;
            if let Some(check) = check {
                self.note_check(client, index, &check);
            }
            self.commands += 1;
            has_greeted |= *words[0] == *b"HELLO";
            has_script |= words[0].starts_with(b"EVAL");
            if let (Some(capture), 0) = (&mut self.capture, index) {
                capture.push(Command { time, words });
            }
        }
        unparsed.drain(..unparsed.len() - rest.len());
        if let Some(link) = self.links.get_mut(&id) {
            link.unparsed = unparsed;
            link.has_greeted = has_greeted;
        }
        if has_script {
            // Resets that strike only the connections that have sent `HELLO` are just what twemproxy does.
            if !has_greeted && !self.has_resets {
                self.anomalies.push(format!("c{client} took n{index} for twemproxy"));
            }
            self.last_script = self.now;
            if self.topology == Topology::Sentinel {
                self.check_master(client, index, opened);
            }
        }
    }

    /// Ends a node's waits that are over, and sends all that it has to say.
    pub(super) fn flush(&mut self, node: NodeId) {
        let time = self.nodes[node].clock.read(self.now);
        while let Some(session) = self.nodes[node].instance.unblock_one(time) {
            self.serve(self.nodes[node].sessions[&session]);
        }
        for Output { to, reply } in self.nodes[node].instance.take_output() {
            let Some(&link) = self.nodes[node].sessions.get(&to) else { continue };
            let mut bytes = Vec::with_capacity(128);
            reply.encode(&mut bytes);
            self.send(link, Direction::Replies, Some(bytes));
        }
        for message in self.nodes[node].instance.take_broadcasts() {
            for other in (0..self.nodes.len()).filter(|other| *other != node) {
                self.nodes[other].instance.announce(&message);
            }
        }
    }
}
