//! A condition that two tasks of one client and one task of another notify, with one waiter.

use std::collections::BTreeSet;

use super::{
    search::{Cache, Checked, Model, Steps, assert_breaks, assert_sound, ensure},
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

impl Condition {
    fn new(bounds: Bounds) -> Self {
        Self { bounds, server: Server::native(bounds.bug), outcomes: Cache::new() }
    }

    fn watch(&self, data: &Data, tick: u8) -> Outcome {
        self.outcomes.get((data, tick), || self.run_watch(data, tick))
    }

    fn run_watch(&self, data: &Data, tick: u8) -> Outcome {
        let args = format!("{}|1 host ", claim_id(WAITER).client.simple());
        let ran = self.server.call(data, tick, "condition/watch", &[KEY], 1, &args);
        let mut words = Words::of(&ran.replies[0]).unwrap();
        assert_eq!(words.word(), "round");
        Outcome { round: words.parse().unwrap(), has_woken: false, data: ran.data }
    }

    fn notify(&self, state: &mut State, call: usize) -> Checked {
        let (data, tick) = (&state.data, state.tick);
        let before = self.watch(data, tick).round;
        let outcome = self.outcomes.get((data, tick, call), || {
            let id = ClaimId { serial: call as u64 + 1, ..claim_id(CLIENTS[call]) };
            let args = format!("{id}|{}", ticks(1));
            let ran = self.server.call(data, tick, "condition/notify", &[KEY], 1, &args);
            Outcome {
                round: self.run_watch(&ran.data, tick).round,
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

    fn steps(&self, state: &State, next: &mut Steps<State>) -> Checked {
        for (index, call) in state.calls.into_iter().enumerate() {
            if !call.has_begun && (index != 1 || state.calls[0].has_begun) {
                let call = &mut next.step(("begin", index)).calls[index];
                (call.has_begun, call.is_after_read) = (true, state.seen.is_some());
            }
            let is_open = call.has_begun && !call.has_returned;
            if is_open {
                let state = next.step(("send", index));
                self.notify(state, index)?;
                state.calls[index].has_returned = true;
                state.must_wake |= call.is_after_read;
            }
            if is_open && state.faults < self.bounds.faults {
                let state = next.step(("lose", index));
                state.lost.insert(index);
                state.faults += 1;
            }
            if state.lost.contains(&index) {
                self.notify(next.step(("run lost", index)), index)?;
            }
        }

        let Outcome { data, round, .. } = self.watch(&state.data, state.tick);
        let watched = next.step("watch");
        (watched.data, watched.watched_at) = (data, Some(state.tick));
        ensure(*watched.seen.get_or_insert(round) != round || !state.must_wake, MISSED)?;

        if state.tick < self.bounds.ticks {
            let state = next.step("tick");
            state.tick += 1;
            state.data = self.server.expire(&state.data, time(state.tick));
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
