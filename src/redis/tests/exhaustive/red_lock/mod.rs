//! RedLock on three nodes, of which the last may restart empty. Each client makes one round.

mod cases;
mod client;

use std::{array, sync::Arc, time::Duration};

use redis::Value;

use self::client::{Call, Client, LEASE, NODES, Request, process};
use super::{
    search::{Cache, Checked, Model, Shared, ensure},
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

#[derive(Clone, Copy, Debug)]
enum Step {
    Start,
    Deliver { client: usize, node: usize },
    Lose { client: usize, node: usize },
    RunLost(usize),
    Decide(usize),
    Renew(usize),
    Release(usize),
    Restart,
    Tick,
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
        seat.client = self.clients.get((&seat.client, "send", request), || {
            changed(&seat.client, |client| client.send(request))
        });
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
            let grants = |line: &[u8]| line.starts_with(b"granted") || line == b"renewed" || line == b"duplicate";
            Delivered {
                client: receiver.map(|it| changed(it, |it| it.receive(node, call, Some(&ran)))),
                has_granted: matches!(ran.replies.last(), Some(Value::BulkString(line)) if grants(line)),
                data: ran.data,
            }
        });
        state.nodes[node] = delivered.data;
        client
            .zip(delivered.client)
            .into_iter()
            .for_each(|(index, it)| state.seats[index].client = it);
        delivered.has_granted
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
        seat.client = self
            .clients
            .get((&seat.client, "decided"), || changed(&seat.client, Client::stop_counting));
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
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        let mut steps = vec![Step::Start, Step::Restart, Step::Tick];
        steps.extend((0..self.bounds.faults.into()).map(Step::RunLost));
        for client in 0..self.bounds.clients {
            steps.extend([Step::Decide(client), Step::Renew(client), Step::Release(client)]);
            steps
                .extend((0..NODES).flat_map(|node| {
                    [Step::Deliver { client, node }, Step::Lose { client, node }]
                }));
        }
        steps
    }

    fn allows(&self, state: &State, step: Step) -> bool {
        let (bounds, seat) = (&self.bounds, |client: usize| state.seats.get(client));
        let has_call =
            |client, node: usize| seat(client).is_some_and(|it| !it.client.queues[node].is_empty());
        let may_fail = state.faults < bounds.faults;
        match step {
            Step::Start => state.seats.len() < bounds.clients,
            Step::Deliver { client, node } => has_call(client, node),
            Step::Lose { client, node } => may_fail && has_call(client, node),
            Step::RunLost(index) => index < state.lost.len(),
            Step::Decide(client) => seat(client)
                .is_some_and(|it| it.asked_at.is_some() && self.verdict(&it.client).is_some()),
            Step::Renew(client) => seat(client).is_some_and(|it| {
                it.valid_until == state.tick + 1 && !matches!(it.client.last, Request::Renew(_))
            }),
            Step::Release(client) => seat(client)
                .is_some_and(|it| it.token.is_some() || (it.asked_at.is_some() && may_fail)),
            Step::Restart => bounds.may_restart && state.restarted_at.is_none(),
            // Calls time out within a tick, but for one acquire that may span the last.
            Step::Tick => {
                let is_slow = |seat: &&Seat| {
                    bounds.may_renew
                        && state.tick + 1 == bounds.ticks
                        && matches!(seat.client.last, Request::Acquire { .. })
                };
                let mut undecided = state.seats.iter().filter(|seat| seat.asked_at.is_some());
                state.tick < bounds.ticks
                    && undecided.next().is_none_or(|seat| is_slow(&seat))
                    && undecided.next().is_none()
            }
        }
    }

    fn apply(&self, state: &mut State, step: Step) -> Checked {
        let (tick, now) = (state.tick, state.now());
        match step {
            Step::Start => {
                let (index, servers) =
                    (state.seats.len(), array::from_fn(|node| state.server(node)));
                let client = self.clients.get((index, servers, now), || {
                    let processes: [_; NODES] =
                        servers.map(|server| meet(&self.servers[server], now));
                    Shared::new(Client::start(index, &processes, now))
                });
                state.seats.push(Seat {
                    client,
                    asked_at: Some(tick),
                    could_know: false,
                    token: None,
                    valid_until: 0,
                });
            }
            Step::Deliver { client, node } => {
                let call = self.next_call(state, client, node);
                self.deliver(state, node, &call, Some(client));
                let seat = &mut state.seats[client];
                seat.could_know |=
                    state.were_told[node] && seat.asked_at.is_some() && call.entries.is_some();
                let tells = |entries: &str| entries.contains(&*self.run_ids[RESTARTING]);
                state.were_told[node] |=
                    self.bounds.is_young && call.entries.as_deref().is_some_and(tells);
                for lost in
                    state.lost.iter_mut().filter(|it| (it.client, it.node) == (client, node))
                {
                    lost.is_released |= call.request == Request::Release;
                }
            }
            Step::Lose { client, node } => {
                let call = self.next_call(state, client, node);
                let sender = &mut state.seats[client].client;
                *sender = self.clients.get((&*sender, node, &call), || {
                    changed(sender, |sender| sender.receive(node, &call, None))
                });
                state.lost.push(Lost { client, node, call, is_released: false });
                state.faults += 1;
            }
            Step::RunLost(index) => {
                let Lost { node, call, is_released, .. } = state.lost[index].clone();
                ensure(!(self.deliver(state, node, &call, None) && is_released), LATE_GRANT)?;
            }
            Step::Decide(client) => self.decide(state, client)?,
            Step::Renew(client) => {
                let seat = &mut state.seats[client];
                self.send(seat, Request::Renew(seat.token.unwrap()), tick);
            }
            Step::Release(client) => {
                state.faults += u8::from(state.seats[client].token.is_none());
                self.send(&mut state.seats[client], Request::Release, tick);
            }
            Step::Restart => {
                state.restarted_at = Some(tick);
                (state.nodes[RESTARTING], state.were_told[RESTARTING]) =
                    (Shared::new(Default::default()), false);
                state.lost.retain(|lost| lost.node != RESTARTING);
            }
            Step::Tick => {
                (state.tick, state.were_told) =
                    (tick + if self.bounds.may_renew { 1 } else { LEASE }, [false; NODES]);
                let now = state.now();
                state.nodes.iter_mut().for_each(|data| *data = self.servers[0].expire(data, now));
                state.lost.iter_mut().for_each(|lost| lost.is_released = false);
            }
        }
        Ok(())
    }
}

fn meet(server: &Server, now: Duration) -> NodeProcess {
    let (empty, args) = (Shared::new(Default::default()), ["1", "1", "1", "status", "0"]);
    process(&server.run(&empty, now, "red/batch", &[KEY], &args.map(str::as_bytes)))
}

fn changed(client: &Client, change: impl FnOnce(&mut Client)) -> Shared<Client> {
    let mut client = client.clone();
    change(&mut client);
    Shared::new(client)
}
