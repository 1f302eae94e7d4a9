//! Exclusive, shared and counted holds, upgrades and tickets. Each client makes one claim.

mod cases;

use std::collections::BTreeSet;

use super::{
    search::{Cache, Checked, Model, Steps, ensure},
    server::{Bug, Data, KEY, Server, TICK, claim_id, ticks, time},
};
use crate::{
    redis::{message::Message, reply::Words},
    testing::unstable::Value,
};

const TOO_MANY: &str = "more clients hold the lock than it allows";
const TOKEN_FELL: &str = "an exclusive token is not above an earlier one";
const OVERTAKEN: &str = "a live waiter was overtaken";
const STRANDED: &str = "a live waiter was left in front of a free lock";
const LATE_GRANT: &str = "a late acquire took effect after its release";
const RESUMED_TWICE: &str = "a ticket was resumed twice";

/// In ticks. It is also the waiter timeout. The retention is one tick.
const LEASE: u8 = 2;
const PERMITS: u8 = 3;
/// The owner of the ticket's id.
const TICKET: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Write,
    Read,
    Permits(u8),
    /// Writes, and may go on as a reader.
    Downgrade,
    /// Writes, and may detach.
    Detach,
    Resume,
    Upgradable,
    /// The write of the upgradable reader before it, which is a claim of its own.
    Upgrade,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    roles: &'static [Role],
    /// If not, time passes a whole lease at once.
    may_renew: bool,
    ticks: u8,
    faults: u8,
    bug: Option<Bug>,
}

struct Locks {
    bounds: Bounds,
    server: Server,
    outcomes: Cache<Outcome>,
}

/// A stamp is the tick at which the request was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Request {
    Acquire {
        stamp: u8,
    },
    Upgrade {
        stamp: u8,
        token: u64,
    },
    Heartbeat {
        stamp: u8,
    },
    Renew {
        token: u64,
    },
    Downgrade {
        token: u64,
    },
    Detach {
        token: u64,
    },
    Resume {
        token: u64,
    },
    Release {
        in_doubt: bool,
    },
    /// Gives back an offer that came after the claim had ended.
    Decline,
}

#[derive(Clone)]
struct Outcome {
    data: Data,
    reply: Reply,
    offers: Vec<Offer>,
    has_holder: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reply {
    Granted { token: u64, ticks: u8 },
    Queued { place: u64 },
    Waiting { first: u64, last: u64 },
    Renewed,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Offer {
    client: usize,
    token: u64,
    stamp: u8,
}

#[derive(Clone, Default, Hash)]
struct State {
    tick: u8,
    faults: u8,
    data: Data,
    claims: Vec<Claim>,
    lost: BTreeSet<(usize, Request)>,
    /// A message may arrive at any time, or never.
    offers: BTreeSet<Offer>,
    ticket: Option<u64>,
    is_resumed: bool,
    last_token: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
struct Claim {
    phase: Phase,
    in_doubt: bool,
    is_downgraded: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
enum Phase {
    #[default]
    Asking,
    Waiting {
        place: u64,
        until: u8,
    },
    Holding {
        token: u64,
        until: u8,
    },
    Detaching {
        token: u64,
    },
    /// With the tick at which the server ran its release.
    Ended {
        at: Option<u8>,
    },
}

impl Request {
    fn can_grant(self) -> bool {
        matches!(self, Self::Acquire { .. } | Self::Upgrade { .. } | Self::Resume { .. })
    }
}

impl Locks {
    fn new(bounds: Bounds) -> Self {
        let server = Server::native(bounds.bug);
        Self { bounds, server, outcomes: Cache::new() }
    }

    /// The requests that a client can make in its claim's present phase.
    fn requests(&self, state: &State, client: usize) -> Vec<Request> {
        let (claim, role, stamp) = (state.claims[client], self.bounds.roles[client], state.tick);
        let previous = client.checked_sub(1).map(|it| (self.bounds.roles[it], state.claims[it]));
        // Clients that have one role are alike, so they may as well start in order.
        if previous == Some((role, Claim::default())) {
            return Vec::new();
        }
        let acquire = match (role, previous.map(|(_, claim)| claim.phase)) {
            (Role::Upgrade, Some(Phase::Holding { token, .. })) => {
                Some(Request::Upgrade { stamp, token })
            }
            (Role::Upgrade, _) => None,
            (Role::Resume, _) => state.ticket.map(|token| Request::Resume { token }),
            _ => Some(Request::Acquire { stamp }),
        };
        let release = Some(Request::Release { in_doubt: claim.in_doubt });
        let requests = match claim.phase {
            Phase::Asking => vec![acquire, release.filter(|_| claim.in_doubt)],
            Phase::Waiting { .. } => vec![acquire, Some(Request::Heartbeat { stamp }), release],
            Phase::Holding { token, until } => vec![
                (until == stamp + 1).then_some(Request::Renew { token }),
                (role == Role::Downgrade).then_some(Request::Downgrade { token }),
                (role == Role::Detach).then_some(Request::Detach { token }),
                release,
            ],
            Phase::Detaching { token } => vec![Some(Request::Detach { token }), release],
            Phase::Ended { at } => vec![
                release.filter(|_| at.is_none()),
                state.offer(client).and(Some(Request::Decline)),
            ],
        };
        requests.into_iter().flatten().collect()
    }

    fn run(&self, state: &mut State, client: usize, request: Request) -> Checked<Reply> {
        let inputs = (&state.data, state.tick, client, request);
        let outcome = self.outcomes.get(inputs, || self.call(state, client, request));
        state.data = outcome.data;
        state.offers.extend(&outcome.offers);
        for offer in &outcome.offers {
            state.check_turn(offer.client)?;
        }
        let passes_on = matches!(request, Request::Release { .. } | Request::Heartbeat { .. });
        let is_stranded =
            passes_on && !outcome.has_holder && state.waiters().any(|(it, _)| it != client);
        ensure(!is_stranded, STRANDED)?;
        Ok(outcome.reply)
    }

    fn call(&self, state: &State, client: usize, request: Request) -> Outcome {
        let (mode, permits) = match self.bounds.roles[client] {
            Role::Read => ("shared".into(), 0),
            Role::Upgradable => ("upgradable".into(), 0),
            Role::Permits(count) => (count.to_string(), PERMITS),
            _ => ("exclusive".into(), 0),
        };
        let kind = if permits > 0 { permits.to_string() } else { mode.clone() };
        let (id, ticket, lease) = (claim_id(client), claim_id(TICKET), ticks(LEASE));
        let take_over =
            |from, token, to| format!("{from}|{token}|{to}|{mode}|{lease}|0|1 host |unlock|0");
        let (script, args) = match request {
            Request::Acquire { stamp } => {
                // The first client takes the general way into the queue, and the others the fast one.
                let contended = u8::from(matches!(&*mode, "exclusive" | "shared") && client > 0);
                let stamp = stamp + 1;
                (
                    "lock/acquire",
                    format!("{id}|{mode}|{lease}|{stamp}|1 host |0|0|{permits}|{contended}"),
                )
            }
            Request::Upgrade { stamp, token } => {
                let read = claim_id(client - 1);
                ("lock/upgrade", format!("{read}|{token}|{id}|{lease}|0|{}|1 host |0", stamp + 1))
            }
            Request::Heartbeat { stamp } => {
                ("lock/heartbeat", format!("{}|{kind}|{}", id.client.simple(), stamp + 1))
            }
            Request::Renew { token } => {
                ("lock/renew", format!("{id}|{kind}|{token}|{lease}|0|0|1|0"))
            }
            Request::Downgrade { token } => ("lock/downgrade", format!("{id}|{token}|shared")),
            Request::Detach { token } => ("lock/take_over", take_over(id, token, ticket)),
            Request::Resume { token } => ("lock/take_over", take_over(ticket, token, id)),
            Request::Release { in_doubt } => {
                ("lock/release", format!("{id}|{mode}|0|unlock|{}", u8::from(in_doubt)))
            }
            Request::Decline => ("lock/release", format!("{id}|{mode}|256|unlock|0")),
        };
        let keys = &[KEY, "p:{name}:queue"][..if script == "lock/renew" { 1 } else { 2 }];
        let ran = self.server.call(&state.data, state.tick, script, keys, LEASE, &args);

        let mut words = Words::of(&ran.replies[0]).unwrap();
        let (first, mut number) = (words.word(), || words.parse::<u64>().unwrap());
        let reply = match first {
            "granted" => Reply::Granted {
                token: number(),
                ticks: (number() / TICK.as_millis() as u64) as u8,
            },
            "queued" => Reply::Queued { place: number() },
            "waiting" => Reply::Waiting { first: number(), last: number() },
            "renewed" => Reply::Renewed,
            "busy" | "lost" | "released" | "absent" => Reply::Other,
            other => panic!("{script} answered {other}"),
        };
        let offers =
            ran.messages.iter().filter_map(|message| match Message::parse(message.as_bytes())? {
                Message::Granted { id, token, stamp, .. } => Some(Offer {
                    client: id.client.as_u128() as usize,
                    token: token.into(),
                    stamp: stamp as u8 - 1,
                }),
                _ => None,
            });
        let has_holder = ran.data.entries.values().any(|entry| {
            matches!(&*entry.value, Value::Hash(fields) if fields.keys().any(|it| it.starts_with(b"holder:")))
        });
        Outcome { reply, offers: offers.collect(), has_holder, data: ran.data }
    }

    fn receive(&self, state: &mut State, client: usize, request: Request, reply: Reply) -> Checked {
        let (tick, phase) = (state.tick, state.claims[client].phase);
        state.claims[client].phase = match (request, reply, phase) {
            (Request::Detach { .. }, Reply::Granted { token, .. }, _) => {
                state.ticket = Some(token);
                Phase::Ended { at: Some(tick) }
            }
            (_, Reply::Granted { token, ticks }, _) => {
                match request {
                    Request::Resume { .. } => {
                        ensure(!std::mem::replace(&mut state.is_resumed, true), RESUMED_TWICE)?
                    }
                    // It passes the queue.
                    Request::Upgrade { .. } => {}
                    _ if state.offer(client).is_none() => state.check_turn(client)?,
                    _ => {}
                }
                return self.enter(state, client, token, tick + ticks);
            }
            (_, Reply::Queued { place }, _) => Phase::Waiting { place, until: tick + LEASE },
            (_, Reply::Waiting { first, last }, Phase::Waiting { place, .. }) => Phase::Waiting {
                place,
                until: if (first..=last).contains(&place) { tick + LEASE } else { 0 },
            },
            (Request::Renew { token }, Reply::Renewed, _) => {
                Phase::Holding { token, until: tick + LEASE }
            }
            (Request::Downgrade { .. }, Reply::Renewed, _) | (Request::Decline, ..) => phase,
            (Request::Release { .. }, ..) => Phase::Ended { at: Some(tick) },
            _ => Phase::Ended { at: None },
        };
        Ok(())
    }

    fn enter(&self, state: &mut State, client: usize, token: u64, until: u8) -> Checked {
        state.claims[client].phase = Phase::Holding { token, until };
        let holds = |client: usize| matches!(state.claims[client].phase, Phase::Holding { until, .. } if until > state.tick);
        let roles = self.bounds.roles;
        // An upgradable reader leaves room for a plain one, but not for its own kind.
        let weight = |client: usize| match roles[client] {
            _ if !holds(client) => 0,
            Role::Permits(count) => count,
            Role::Upgradable
                if roles.get(client + 1) == Some(&Role::Upgrade) && holds(client + 1) =>
            {
                0
            }
            Role::Upgradable => PERMITS - 1,
            role if role == Role::Read || state.claims[client].is_downgraded => 1,
            _ => PERMITS,
        };
        ensure((0..roles.len()).map(weight).sum::<u8>() <= PERMITS, TOO_MANY)?;
        let is_exclusive =
            !matches!(roles[client], Role::Read | Role::Upgradable | Role::Permits(_));
        ensure(!is_exclusive || token > state.last_token, TOKEN_FELL)?;
        state.last_token = state.last_token.max(token);
        Ok(())
    }
}

impl State {
    /// The latest.
    fn offer(&self, client: usize) -> Option<Offer> {
        self.offers.iter().rfind(|offer| offer.client == client).copied()
    }

    /// The clients that are sure to be in the queue, and their places.
    fn waiters(&self) -> impl Iterator<Item = (usize, u64)> {
        self.claims.iter().enumerate().filter_map(|(client, claim)| match claim.phase {
            Phase::Waiting { place, until }
                if until > self.tick && self.offer(client).is_none() =>
            {
                Some((client, place))
            }
            _ => None,
        })
    }

    /// A lost acquire may have given its claim a place that nobody knows.
    fn check_turn(&self, client: usize) -> Checked {
        let own = match self.claims[client] {
            Claim { phase: Phase::Waiting { place, .. }, .. } => place,
            Claim { phase: Phase::Asking, in_doubt: false, .. } => u64::MAX,
            _ => 0,
        };
        ensure(self.waiters().all(|(_, place)| place >= own), OVERTAKEN)
    }

    /// What a client gives up before it sends a request.
    fn prepare(&mut self, client: usize, request: Request) {
        let claim = &mut self.claims[client];
        match request {
            Request::Downgrade { .. } => claim.is_downgraded = true,
            Request::Detach { token } => claim.phase = Phase::Detaching { token },
            Request::Release { .. } => claim.phase = Phase::Ended { at: None },
            _ => {}
        }
    }
}

impl Model for Locks {
    type State = State;

    fn start(&self) -> State {
        State { claims: vec![Claim::default(); self.bounds.roles.len()], ..State::default() }
    }

    fn steps(&self, state: &State, next: &mut Steps<State>) -> Checked {
        if state.tick < self.bounds.ticks {
            let state = next.step("tick");
            state.tick += if self.bounds.may_renew { 1 } else { LEASE };
            state.data = self.server.expire(&state.data, time(state.tick));
        }
        for &(client, request) in &state.lost {
            let reply = self.run(next.step(("run lost", client, request)), client, request)?;
            let has_effect = request.can_grant() && reply != Reply::Other;
            let is_released = state.claims[client].phase == Phase::Ended { at: Some(state.tick) };
            ensure(!(has_effect && is_released), LATE_GRANT)?;
        }
        for (client, &role) in self.bounds.roles.iter().enumerate() {
            // An upgrade is offered only when its read has gone, so its client asks again.
            if role != Role::Upgrade
                && matches!(state.claims[client].phase, Phase::Waiting { .. })
                && let Some(offer) = state.offer(client).filter(|it| it.stamp + LEASE > state.tick)
            {
                let state = next.step(("accept", client));
                self.enter(state, client, offer.token, offer.stamp + LEASE)?;
            }
            for request in self.requests(state, client) {
                let sent = next.step(("send", client, request));
                sent.prepare(client, request);
                let reply = self.run(sent, client, request)?;
                if request == Request::Decline {
                    sent.offers.retain(|offer| offer.client != client);
                }
                self.receive(sent, client, request, reply)?;

                if state.faults < self.bounds.faults {
                    let state = next.step(("lose", client, request));
                    state.prepare(client, request);
                    state.claims[client].in_doubt |= request.can_grant();
                    state.lost.insert((client, request));
                    state.faults += 1;
                }
            }
        }
        Ok(())
    }
}
