//! A latch that two clients set and count down, and one waits for.

use std::collections::BTreeSet;

use super::{
    search::{Cache, Checked, Model, Steps, assert_breaks, assert_sound, ensure},
    server::{Bug, Data, KEY, Server, bug, claim_id, ticks, time},
};
use crate::{redis::reply::Words, values::ClaimId};

const APPLIED_TWICE: &str = "a change took effect twice";
const WRONG_CHANGE: &str = "a request changed the count as it should not";
const WRONG_REPLY: &str = "a reply does not say whether its change took effect";
const WRONG_END: &str = "a waiter misread how its round ended";
const NOT_WOKEN: &str = "a waiter was not told of zero";

/// In ticks: how long a round lasts. A change may be repeated for one tick.
const TTL: u8 = 2;
/// In ticks. A watch that begins within a round then keeps the record past the round's expiry.
const WATCH: u8 = 2;
const WAITER: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Call {
    Set(u8),
    CountDown,
}

#[derive(Clone, Copy, Debug)]
struct Bounds {
    /// Each client's calls.
    calls: [&'static [Call]; 2],
    ticks: u8,
    faults: u8,
    bug: Option<Bug>,
}

struct Latch {
    bounds: Bounds,
    server: Server,
    reads: Cache<(Data, Reading)>,
    changes: Cache<Changed>,
}

#[derive(Clone, Copy, Hash)]
struct Reading {
    since: u64,
    round: u64,
    count: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Change {
    client: usize,
    serial: usize,
    call: Call,
    /// What its client read, and when.
    round: u64,
    tick: u8,
    /// How many rounds had been started by then.
    generation: usize,
}

#[derive(Clone)]
struct Changed {
    data: Data,
    /// `None` if it was late.
    is_applied: Option<bool>,
    has_woken: bool,
}

#[derive(Clone, Default, Hash)]
struct State {
    tick: u8,
    faults: u8,
    data: Data,
    made: [usize; 2],
    sending: [Option<Change>; 2],
    lost: BTreeSet<Change>,
    applied: BTreeSet<Change>,
    /// For each round that was started, whether it reached zero.
    generations: Vec<bool>,
    waiter: Waiter,
}

#[derive(Clone, Copy, Default, Hash)]
enum Waiter {
    #[default]
    New,
    /// `generation` is the earliest that it can be waiting for.
    Waiting {
        seen: Reading,
        generation: usize,
        watched_at: Option<u8>,
    },
    Done,
}

impl Latch {
    fn new(bounds: Bounds) -> Self {
        let server = Server::native(bounds.bug);
        Self { bounds, server, reads: Cache::new(), changes: Cache::new() }
    }

    fn read(&self, state: &mut State, watches: bool) -> Reading {
        let (data, reading) = self.reads.get((&state.data, state.tick, watches), || {
            let client =
                if watches { claim_id(WAITER).client.simple().to_string() } else { String::new() };
            let args = format!("{client}|1 host ");
            let ran = self.server.call(&state.data, state.tick, "latch/read", &[KEY], WATCH, &args);
            let mut words = Words::of(&ran.replies[0]).unwrap();
            assert_eq!(words.word(), "latch");
            let (since, round) = (words.parse().unwrap(), words.parse().unwrap());
            let count = words.word().parse().ok();
            (ran.data, Reading { since, round, count })
        });
        state.data = data;
        reading
    }

    /// Runs a copy of a change, and judges it by the count before and after. Says if it was in time.
    fn run(&self, state: &mut State, change: Change) -> Checked {
        let before = self.read(state, false).count;
        let changed = self.changes.get((&state.data, state.tick, change), || {
            let id = ClaimId { serial: change.serial as u64, ..claim_id(change.client) };
            let deadline = time(change.tick + 1).as_millis();
            let (script, args) = match change.call {
                Call::Set(count) => {
                    ("latch/set", format!("{id}|{deadline}|{count}|{}", ticks(TTL)))
                }
                Call::CountDown => {
                    ("latch/count_down", format!("{id}|{deadline}|{}", change.round))
                }
            };
            let ran = self.server.call(&state.data, state.tick, script, &[KEY], 1, &args);
            let reply = Words::of(&ran.replies[0]).unwrap().word();
            let is_applied = (reply != "late").then_some(matches!(reply, "set" | "counted"));
            Changed { is_applied, has_woken: !ran.messages.is_empty(), data: ran.data }
        });
        state.data = changed.data;
        let after = self.read(state, false).count;
        if after != before {
            ensure(state.applied.insert(change), APPLIED_TWICE)?;
            let is_right = match change.call {
                Call::Set(count) => before.unwrap_or(0) == 0 && after == Some(count),
                Call::CountDown => {
                    after.map(|count| count + 1) == before
                        && change.generation == state.generations.len()
                }
            };
            ensure(is_right, WRONG_CHANGE)?;
            state.generations.extend(matches!(change.call, Call::Set(_)).then_some(false));
            if after == Some(0) {
                *state.generations.last_mut().unwrap() = true;
                if let Waiter::Waiting { watched_at, .. } = &mut state.waiter {
                    ensure(watched_at.take() != Some(state.tick) || changed.has_woken, NOT_WOKEN)?;
                }
            }
        }
        ensure(
            changed.is_applied.is_none_or(|is| is == state.applied.contains(&change)),
            WRONG_REPLY,
        )
    }

    /// One turn of the engine's `until_zero`.
    fn watch(&self, state: &mut State) -> Checked {
        let now = self.read(state, true);
        let current = state.generations.len() - usize::from(now.count.is_some());
        let mut generation = current;
        if let Waiter::Waiting { seen, generation: awaited, .. } = state.waiter {
            let ends = state.generations.get(awaited..).unwrap_or_default();
            let has_ended = (now.since..now.round).contains(&seen.round);
            if has_ended || (now.round != seen.round && seen.count.is_some()) {
                state.waiter = Waiter::Done;
                // Once the record has expired, nothing remembers how the round ended.
                let is_forgotten = now.since > seen.round + 100;
                return ensure(
                    ends.first() == Some(&has_ended) || (is_forgotten && !has_ended),
                    WRONG_END,
                );
            }
            generation = if now.round == seen.round { awaited } else { current };
        }
        state.waiter = match now.count {
            Some(0) => Waiter::Done,
            _ => Waiter::Waiting { seen: now, generation, watched_at: Some(state.tick) },
        };
        Ok(())
    }
}

impl Model for Latch {
    type State = State;

    fn steps(&self, state: &State, next: &mut Steps<State>) -> Checked {
        for (client, calls) in self.bounds.calls.into_iter().enumerate() {
            let (serial, tick) = (state.made[client], state.tick);
            if let Some(change) = state.sending[client] {
                let sent = next.step(("send", client));
                sent.sending[client] = None;
                self.run(sent, change)?;
                if state.faults < self.bounds.faults {
                    let state = next.step(("lose", client));
                    state.lost.insert(change);
                    state.faults += 1;
                }
            } else if let Some(&call) = calls.get(serial) {
                let state = next.step(("read", client));
                let Reading { round, count, .. } = self.read(state, false);
                let generation = state.generations.len();
                let is_needed = (count.unwrap_or(0) > 0) == (call == Call::CountDown);
                state.sending[client] =
                    is_needed.then_some(Change { client, serial, call, round, tick, generation });
                state.made[client] += 1;
            }
        }
        for (index, &change) in state.lost.iter().enumerate() {
            self.run(next.step(("run lost", index)), change)?;
        }
        if !matches!(state.waiter, Waiter::Done) {
            self.watch(next.step("watch"))?;
        }
        if state.tick < self.bounds.ticks {
            let state = next.step("tick");
            state.tick += 1;
            state.data = self.server.expire(&state.data, time(state.tick));
        }
        Ok(())
    }
}

const SMALL: Bounds = Bounds {
    calls: [&[Call::Set(2), Call::CountDown], &[Call::CountDown, Call::Set(1)]],
    ticks: 3,
    faults: 1,
    bug: None,
};

#[mark::slow]
fn changes_count_once_and_a_waiter_knows_how_its_round_ended() {
    assert_sound(Latch::new, &[SMALL], &[Bounds { ticks: 4, faults: 2, ..SMALL }]);
}

#[mark::slow]
fn planted_bugs_are_caught() {
    for (bug, rule) in [
        (
            bug(
                "reply = reply or change(self)",
                "reply = reply == 'set' and reply or change(self)",
            ),
            APPLIED_TWICE,
        ),
        (bug("self.since = self.round", ""), WRONG_END),
        (bug("self.count == 0 and before ~= 0", "false"), NOT_WOKEN),
    ] {
        assert_breaks(&Latch::new(Bounds { bug, ..SMALL }), rule);
    }
}
