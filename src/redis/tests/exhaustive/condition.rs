//! A condition that two tasks of one client and one task of another notify, with one waiter.

use std::collections::BTreeSet;

use super::{
    search::{Cache, Checked, Model, assert_breaks, assert_sound, ensure},
    server::{Bug, Data, KEY, Server, bug, claim_id, ticks, time},
};
use crate::{redis::reply::Words, values::ClaimId};

const MISSED: &str = "a waiter missed a notification";
const REPEATED: &str = "a repeated notification started another round";
const NOT_WOKEN: &str = "a waiter was not told of a new round";

/// Each notification's client. Their serials are their indexes plus one.
const CLIENTS: [usize; 3] = [0, 0, 1];
const WAITER: usize = 9;

/// A watch lasts, and a repeat is turned away, for one tick.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    ticks: u8,
    faults: u8,
    bug: Option<Bug>,
}

struct Condition {
    bounds: Bounds,
    server: Server,
    outcomes: Cache<Outcome>,
}

#[derive(Clone)]
struct Outcome {
    data: Data,
    /// As a waiter would read it.
    round: u64,
    has_woken: bool,
}

#[derive(Clone, Default, Hash)]
struct State {
    tick: u8,
    faults: u8,
    data: Data,
    calls: [Call; CLIENTS.len()],
    lost: BTreeSet<usize>,
    /// The round that the waiter read before it released the lock.
    seen: Option<u64>,
    watched_at: Option<u8>,
    /// Whether a call that began after that read has returned.
    must_wake: bool,
}

#[derive(Clone, Copy, Default, Hash)]
struct Call {
    has_begun: bool,
    is_after_read: bool,
    has_returned: bool,
    started_round_at: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Begin(usize),
    Send(usize),
    Lose(usize),
    RunLost(usize),
    Watch,
    Tick,
}

impl Condition {
    fn new(bounds: Bounds) -> Self {
        Self { bounds, server: Server::native(bounds.bug), outcomes: Cache::new() }
    }

    fn watch(&self, data: &Data, tick: u8) -> Outcome {
        let args = format!("{}|1 host ", claim_id(WAITER).client.simple());
        let ran = self.server.call(data, tick, "condition/watch", &[KEY], 1, &args);
        let mut words = Words::of(&ran.replies[0]).unwrap();
        assert_eq!(words.word(), "round");
        Outcome { round: words.parse().unwrap(), has_woken: false, data: ran.data }
    }

    fn notify(&self, state: &mut State, call: usize) -> Checked {
        let (data, tick) = (&state.data, state.tick);
        let before = self.outcomes.get((data, tick), || self.watch(data, tick)).round;
        let outcome = self.outcomes.get((data, tick, call), || {
            let id = ClaimId { serial: call as u64 + 1, ..claim_id(CLIENTS[call]) };
            let args = format!("{id}|{}", ticks(1));
            let ran = self.server.call(data, tick, "condition/notify", &[KEY], 1, &args);
            Outcome {
                round: self.watch(&ran.data, tick).round,
                has_woken: !ran.messages.is_empty(),
                data: ran.data,
            }
        });
        state.data = outcome.data;
        if outcome.round != before {
            ensure(state.calls[call].started_round_at.replace(tick) != Some(tick), REPEATED)?;
            ensure(state.watched_at.take() != Some(tick) || outcome.has_woken, NOT_WOKEN)?;
        }
        Ok(())
    }
}

impl Model for Condition {
    type State = State;
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        let each = [Step::Begin, Step::Send, Step::Lose, Step::RunLost];
        let calls = (0..CLIENTS.len()).flat_map(|call| each.map(|step| step(call)));
        calls.chain([Step::Watch, Step::Tick]).collect()
    }

    fn allows(&self, state: &State, step: Step) -> bool {
        let is_open = |call: usize| state.calls[call].has_begun && !state.calls[call].has_returned;
        match step {
            Step::Begin(call) => {
                !state.calls[call].has_begun && (call != 1 || state.calls[0].has_begun)
            }
            Step::Send(call) => is_open(call),
            Step::Lose(call) => is_open(call) && state.faults < self.bounds.faults,
            Step::RunLost(call) => state.lost.contains(&call),
            Step::Watch => true,
            Step::Tick => state.tick < self.bounds.ticks,
        }
    }

    fn apply(&self, state: &mut State, step: Step) -> Checked {
        match step {
            Step::Begin(call) => {
                state.calls[call] = Call {
                    has_begun: true,
                    is_after_read: state.seen.is_some(),
                    ..Call::default()
                };
            }
            Step::Send(call) => {
                self.notify(state, call)?;
                state.calls[call].has_returned = true;
                state.must_wake |= state.calls[call].is_after_read;
            }
            Step::Lose(call) => {
                state.lost.insert(call);
                state.faults += 1;
            }
            Step::RunLost(call) => self.notify(state, call)?,
            Step::Watch => {
                let (data, tick) = (&state.data, state.tick);
                let Outcome { data, round, .. } =
                    self.outcomes.get((data, tick), || self.watch(data, tick));
                (state.data, state.watched_at) = (data, Some(tick));
                ensure(*state.seen.get_or_insert(round) != round || !state.must_wake, MISSED)?;
            }
            Step::Tick => {
                state.tick += 1;
                state.data = self.server.expire(&state.data, time(state.tick));
            }
        }
        Ok(())
    }
}

const SMALL: Bounds = Bounds { ticks: 2, faults: 1, bug: None };

#[mark::slow]
fn no_notification_is_missed_or_repeated() {
    assert_sound(Condition::new, &[SMALL], &[Bounds { ticks: 3, faults: 2, ..SMALL }]);
}

#[mark::slow]
fn planted_bugs_are_caught() {
    for (bug, rule) in [
        (bug("is_new = tonumber(serial) > ", "is_new = 9 > "), REPEATED),
        (bug("is_new = tonumber(serial) > ", "is_new = 0 > "), MISSED),
    ] {
        assert_breaks(&Condition::new(Bounds { bug, ..SMALL }), rule);
    }
}
