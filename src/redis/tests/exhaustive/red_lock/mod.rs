//! RedLock on three nodes, of which the last may restart empty. Each client makes one round.

mod cases;
mod client;

use std::{array, hash::Hash, sync::Arc, time::Duration};

use redis::Value;

use self::client::{Call, Client, LEASE, NODES, Request, process};
use super::{
    search::{Cache, Checked, Model, Shared, Steps, ensure},
    server::{Bug, Data, EPOCH, KEY, Server, TICK, time},
};
use crate::{
    redis::quorum::protocol::{Ballot, NodeProcess, RED_LIBRARY, Vote},
    values::Token,
};

const TWO_HOLDERS: &str = "two clients hold the lock";
const TOKEN_FELL: &str = "a token is not above an earlier one";
const LATE_GRANT: &str = "a late request took a node after its release";

const RESTARTING: usize = NODES - 1;

#[derive(Clone, Copy, Debug)]
struct Bounds {
    clients: usize,
    /// Whether the nodes have only just started.
    is_young: bool,
    may_restart: bool,
    /// If not, time passes a whole lease at once.
    may_renew: bool,
    ticks: u8,
    /// Lost requests, and rounds that are given up before they are decided.
    faults: u8,
    bug: Option<Bug>,
}

struct RedLock {
    bounds: Bounds,
    /// The first processes, and then a restarted one for each tick.
    servers: Vec<Server>,
    run_ids: Vec<Arc<str>>,
    calls: Cache<(Shared<Client>, Shared<Call>)>,
    deliveries: Cache<Delivered>,
    clients: Cache<Shared<Client>>,
    verdicts: Cache<Option<Verdict>>,
}

#[derive(Clone)]
struct Delivered {
    client: Option<Shared<Client>>,
    data: Data,
    has_granted: bool,
}

#[derive(Clone, Copy)]
enum Verdict {
    Won { token: Token, is_stored: bool, is_provisional: bool },
    Renewed,
    Failed,
}

#[derive(Clone, Default, Hash)]
struct State {
    tick: u8,
    faults: u8,
    restarted_at: Option<u8>,
    nodes: [Data; NODES],
    /// Which nodes have heard, within this tick, of the process that restarts.
    were_told: [bool; NODES],
    seats: Vec<Seat>,
    lost: Vec<Lost>,
    last_token: Option<Token>,
}

#[derive(Clone, Hash)]
struct Seat {
    client: Shared<Client>,
    /// The tick of the request that awaits its verdict.
    asked_at: Option<u8>,
    /// Whether a node that answered its acquire had been told by then.
    could_know: bool,
    token: Option<Token>,
    /// The tick at which it no longer counts itself the holder.
    valid_until: u8,
}

#[derive(Clone, Hash)]
struct Lost {
    client: usize,
    node: usize,
    call: Shared<Call>,
    /// Whether its node has run the release, and must still have the tombstone.
    is_released: bool,
}

impl RedLock {
    fn new(bounds: Bounds) -> Self {
        let started = if bounds.is_young { EPOCH } else { EPOCH - 100 * TICK };
        let starts = [started; NODES].into_iter().chain((0..=bounds.ticks).map(time));
        let server = |(name, started): (usize, _)| {
            Server::new(&name.to_string(), started, RED_LIBRARY, bounds.bug)
        };
        let servers: Vec<_> = starts.enumerate().map(server).collect();
        Self {
            bounds,
            run_ids: servers.iter().filter_map(|it| meet(it, EPOCH).run_id).collect(),
            servers,
            calls: Cache::new(),
            deliveries: Cache::new(),
            clients: Cache::new(),
            verdicts: Cache::new(),
        }
    }

    fn send(&self, seat: &mut Seat, request: Request, tick: u8) {
        (seat.asked_at, seat.could_know) = ((request != Request::Release).then_some(tick), false);
        self.change(seat, ("send", request), |client| client.send(request));
        if request == Request::Release {
            (seat.token, seat.valid_until) = (None, 0);
        }
    }

    fn next_call(&self, state: &mut State, client: usize, node: usize) -> Shared<Call> {
        let (client, call) = (&mut state.seats[client].client, &mut None);
        let (next, call) = self.calls.get((&*client, node), || {
            let next = changed(client, |client| *call = Some(client.next_call(node)));
            (next, Shared::new(call.take().unwrap()))
        });
        *client = next;
        call
    }

    /// Runs a call, and gives its reply to `client` if there is one.
    fn deliver(
        &self,
        state: &mut State,
        node: usize,
        call: &Shared<Call>,
        client: Option<usize>,
    ) -> bool {
        let (server, now, data) = (state.server(node), state.now(), &state.nodes[node]);
        let receiver = client.map(|client| &state.seats[client].client);
        let delivered = self.deliveries.get((server, now, data, call, receiver), || {
            let ran = call.run(&self.servers[server], data, now);
            let grants = |line: &[u8]| {
                line.starts_with(b"granted") || line == b"renewed" || line == b"duplicate"
            };
            Delivered {
                client: receiver.map(|it| changed(it, |it| it.receive(node, call, Some(&ran)))),
                has_granted: matches!(call.reply(&ran), Value::BulkString(line) if grants(line)),
                data: ran.data,
            }
        });
        state.nodes[node] = delivered.data;
        if let Some((index, client)) = client.zip(delivered.client) {
            state.seats[index].client = client;
        }
        delivered.has_granted
    }

    fn deliver_next(&self, state: &mut State, client: usize, node: usize) {
        let call = self.next_call(state, client, node);
        self.deliver(state, node, &call, Some(client));
        let seat = &mut state.seats[client];
        seat.could_know |=
            state.were_told[node] && seat.asked_at.is_some() && call.entries.is_some();
        let tells = |entries: &str| entries.contains(&*self.run_ids[RESTARTING]);
        state.were_told[node] |= self.bounds.is_young && call.entries.as_deref().is_some_and(tells);
        for lost in state.lost.iter_mut().filter(|it| (it.client, it.node) == (client, node)) {
            lost.is_released |= call.request == Request::Release;
        }
    }

    fn lose_next(&self, state: &mut State, client: usize, node: usize) {
        let call = self.next_call(state, client, node);
        self.change(&mut state.seats[client], (node, &call), |it| it.receive(node, &call, None));
        state.lost.push(Lost { client, node, call, is_released: false });
        state.faults += 1;
    }

    /// Changes a seat's client in a way that depends only on `inputs`.
    fn change(&self, seat: &mut Seat, inputs: impl Hash, change: impl FnOnce(&mut Client)) {
        seat.client = self.clients.get((&seat.client, inputs), || changed(&seat.client, change));
    }

    /// Calls time out within a tick, but for one acquire that may span the last.
    fn may_tick(&self, state: &State) -> bool {
        let may_span = self.bounds.may_renew && state.tick + 1 == self.bounds.ticks;
        let is_slow = |seat: &Seat| may_span && matches!(seat.client.last, Request::Acquire { .. });
        let mut undecided = state.seats.iter().filter(|seat| seat.asked_at.is_some());
        state.tick < self.bounds.ticks
            && undecided.next().is_none_or(is_slow)
            && undecided.next().is_none()
    }

    fn verdict(&self, client: &Shared<Client>) -> Option<Verdict> {
        self.verdicts.get(client, || match client.last {
            Request::Acquire { .. } => {
                Some(client.election()?.map_or(Verdict::Failed, |win| Verdict::Won {
                    token: win.token,
                    is_stored: win.is_stored,
                    is_provisional: win.is_provisional,
                }))
            }
            _ => client.is_renewed().map(|is| if is { Verdict::Renewed } else { Verdict::Failed }),
        })
    }

    /// The case that `docs/redlock.md` leaves open: a young majority with the restarted node in it,
    /// a node that did not answer in time, and no trace of the earlier process.
    fn is_undetectable(&self, state: &State, seat: &Seat, is_provisional: bool) -> bool {
        let client = &seat.client;
        let [first, second] = [RESTARTING, state.server(RESTARTING)].map(|it| &*self.run_ids[it]);
        let is_silent = |node| client.vote(node).map_or(is_provisional, Result::is_err);
        let rests_on_restart = matches!(client.vote(RESTARTING),
            Some(Ok(Ballot { vote: Vote::Granted(_), process: Some(process) })) if process.run_id.as_deref() == Some(second));
        self.bounds.is_young
            && first != second
            && rests_on_restart
            && !client.has_met(first)
            && (0..NODES).any(is_silent)
            && !seat.could_know
    }

    fn decide(&self, state: &mut State, index: usize) -> Checked {
        let (tick, seat) = (state.tick, &state.seats[index]);
        let (asked_at, last) = (seat.asked_at.unwrap(), seat.client.last);
        let token = match (self.verdict(&seat.client).unwrap(), last) {
            (Verdict::Won { is_provisional, .. }, _)
                if self.is_undetectable(state, seat, is_provisional) =>
            {
                None
            }
            _ if asked_at + LEASE <= tick => None,
            (Verdict::Won { token, is_stored, .. }, _) if !is_stored || asked_at < tick => {
                let request = Request::Confirm { token, was_slow: asked_at < tick };
                self.send(&mut state.seats[index], request, asked_at);
                return Ok(());
            }
            (Verdict::Won { token, .. }, _)
            | (Verdict::Renewed, Request::Confirm { token, .. }) => {
                ensure(state.seats.iter().all(|other| other.valid_until <= tick), TWO_HOLDERS)?;
                ensure(state.last_token.replace(token) < Some(token), TOKEN_FELL)?;
                Some(token)
            }
            (Verdict::Renewed, _) => seat.token.filter(|_| seat.valid_until > tick),
            (Verdict::Failed, _) => None,
        };
        let seat = &mut state.seats[index];
        (seat.token, seat.asked_at, seat.valid_until) = (token, None, asked_at + LEASE);
        seat.could_know = false;
        self.change(seat, "decided", Client::stop_counting);
        if token.is_none() {
            self.send(seat, Request::Release, tick);
        }
        Ok(())
    }
}

impl State {
    /// A restart takes a moment.
    fn now(&self) -> Duration {
        EPOCH
            + TICK * self.tick.into()
            + Duration::from_micros(self.restarted_at.map_or(0, |_| 100))
    }

    fn server(&self, node: usize) -> usize {
        self.restarted_at
            .filter(|_| node == RESTARTING)
            .map_or(node, |tick| NODES + usize::from(tick))
    }
}

impl Model for RedLock {
    type State = State;

    fn steps(&self, state: &State, next: &mut Steps<State>) -> Checked {
        let (bounds, tick, now) = (&self.bounds, state.tick, state.now());
        if state.seats.len() < bounds.clients {
            let (index, servers) = (state.seats.len(), array::from_fn(|node| state.server(node)));
            let client = self.clients.get((index, servers, now), || {
                let processes: [_; NODES] = servers.map(|server| meet(&self.servers[server], now));
                Shared::new(Client::start(index, &processes, now))
            });
            let seat = Seat {
                client,
                asked_at: Some(tick),
                could_know: false,
                token: None,
                valid_until: 0,
            };
            next.step("start").seats.push(seat);
        }
        if bounds.may_restart && state.restarted_at.is_none() {
            let state = next.step("restart");
            state.restarted_at = Some(tick);
            (state.nodes[RESTARTING], state.were_told[RESTARTING]) = Default::default();
            state.lost.retain(|lost| lost.node != RESTARTING);
        }
        if self.may_tick(state) {
            let state = next.step("tick");
            state.tick += if bounds.may_renew { 1 } else { LEASE };
            state.were_told = [false; NODES];
            let now = state.now();
            state.nodes.iter_mut().for_each(|data| *data = self.servers[0].expire(data, now));
            state.lost.iter_mut().for_each(|lost| lost.is_released = false);
        }
        for (index, lost) in state.lost.iter().enumerate() {
            let has_granted =
                self.deliver(next.step(("run lost", index)), lost.node, &lost.call, None);
            ensure(!(has_granted && lost.is_released), LATE_GRANT)?;
        }

        let may_fail = state.faults < bounds.faults;
        for (client, seat) in state.seats.iter().enumerate() {
            if seat.asked_at.is_some() && self.verdict(&seat.client).is_some() {
                self.decide(next.step(("decide", client)), client)?;
            }
            if seat.valid_until == tick + 1 && !matches!(seat.client.last, Request::Renew(_)) {
                let request = Request::Renew(seat.token.unwrap());
                self.send(&mut next.step(("renew", client)).seats[client], request, tick);
            }
            if seat.token.is_some() || (seat.asked_at.is_some() && may_fail) {
                let state = next.step(("release", client));
                state.faults += u8::from(seat.token.is_none());
                self.send(&mut state.seats[client], Request::Release, tick);
            }
            for node in (0..NODES).filter(|node| !seat.client.queues[*node].is_empty()) {
                self.deliver_next(next.step(("deliver", client, node)), client, node);
                if may_fail {
                    self.lose_next(next.step(("lose", client, node)), client, node);
                }
            }
        }
        Ok(())
    }
}

fn meet(server: &Server, now: Duration) -> NodeProcess {
    let (empty, args) = (Shared::new(Default::default()), ["1 1 noeviction ", "1", "status"]);
    process(&server.run(&empty, now, "red/batch", &[KEY], &args.map(str::as_bytes)))
}

fn changed(client: &Client, change: impl FnOnce(&mut Client)) -> Shared<Client> {
    let mut client = client.clone();
    change(&mut client);
    Shared::new(client)
}
