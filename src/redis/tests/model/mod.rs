//! The model test: the real scripts, on a real server, must answer as a plain reference does. Every reply, every
//! published message and the status after every call are compared.

mod pattern;
mod reference;
mod request;
mod rig;
mod steps;
mod stored;

use std::{cell::RefCell, collections::BTreeSet};

use proptest::{
    prop_assert, prop_assert_eq,
    test_runner::{Config, TestCaseResult, TestRunner},
};
use redbaton_testkit::Server;

use self::{
    pattern::check_lines,
    reference::{Key, RETENTION, Reference},
    request::{Claim, Id, Request, Verb},
    rig::{Limits, Output, Rig},
    steps::{Action, Step, steps},
};
use super::{lua54::Lua54, seeded};
use crate::values::Mode;

const LONGEST_LEASE: u64 = 2000;

#[mark::slow]
fn a_lock_behaves_as_its_model() {
    let seen = explore_whole_calls(None);
    assert_eq!(seen, "absent busy forced granted lost queued released renewed waiting");
}

#[mark::slow]
fn a_semaphore_behaves_as_its_model() {
    let seen = explore_whole_calls(Some(3));
    assert_eq!(
        seen,
        "absent busy forced granted lost oversized queued released renewed resized waiting"
    );
}

#[mark::slow]
fn both_behave_as_their_models_under_lua_5_4() {
    let server = Server::start();
    for permits in [None, Some(3)] {
        let mut rig = Rig::new(server.connection().unwrap(), Limits::Lifted);
        rig.lua54 = Some(Lua54::start());
        let seen = explore(rig, permits, Config { cases: seeded().cases / 16, ..seeded() });
        assert!(seen.contains("granted lost"), "{seen}");
    }
}

#[mark::slow]
fn a_record_stays_sound_while_calls_leave_work_unfinished() {
    // Otherwise a small hash comes in one page.
    let server = Server::builder().config("hash-max-ziplist-entries 0").start();
    for permits in [None, Some(6)] {
        let rig = Rig::new(server.connection().unwrap(), Limits::Tiny);
        let seen = explore(rig, permits, Config { cases: seeded().cases / 2, ..seeded() });
        assert!(seen.contains("unfinished"), "{seen}");
    }
}

fn explore_whole_calls(permits: Option<u32>) -> String {
    let server = Server::start();
    explore(Rig::new(server.connection().unwrap(), Limits::Lifted), permits, seeded())
}

/// Gives the kinds of reply that came up, to show that the steps reach them all.
fn explore(rig: Rig, permits: Option<u32>, config: Config) -> String {
    let (rig, seen) = (RefCell::new(rig), RefCell::new(BTreeSet::new()));
    let outcome = TestRunner::new(config).run(&steps(), |steps| {
        let (rig, seen) = (&mut *rig.borrow_mut(), &mut *seen.borrow_mut());
        rig.clear();
        let mut run =
            Run { rig, reference: Reference::new(), permits, claims: vec![], made: vec![], seen };
        steps.iter().try_for_each(|step| run.step(step))?;
        run.leaves_no_key()
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    Vec::from_iter(seen.take()).join(" ")
}

struct Run<'a> {
    rig: &'a mut Rig,
    reference: Reference,
    permits: Option<u32>,
    /// The request that began each claim.
    claims: Vec<Request>,
    made: Vec<Request>,
    seen: &'a mut BTreeSet<String>,
}

fn by_age(requests: &[Request], age: usize) -> Option<Request> {
    requests.iter().rev().cycle().nth(age).copied()
}

impl Run<'_> {
    fn step(&mut self, step: &Step) -> TestCaseResult {
        match *step {
            Step::Send(ref actions) => {
                let requests: Vec<_> =
                    actions.iter().filter_map(|action| self.make(*action)).collect();
                self.send(&requests)
            }
            Step::Withhold(action) => {
                self.make(action);
                Ok(())
            }
            Step::Deliver { age } => self.send(by_age(&self.made, age).as_slice()),
            Step::Churn => self.churn(),
            Step::Finish => self.finish(),
            Step::Pass { millis } => self.pass(millis),
            Step::LoseRecord => self.lose(Key::Record),
            Step::LoseQueue => self.lose(Key::Queue),
        }
    }

    /// The request that a client would make now. `None` if it has nothing to make it about.
    fn make(&mut self, action: Action) -> Option<Request> {
        let (serial, stamp, permits) = (self.made.len(), self.reference.now(), self.permits);
        let claim = |age| by_age(&self.claims, age).map(|request| request.claim);
        let holder = |age| {
            let granted = self.claims.iter().rev().map(|request| request.claim);
            granted
                .filter_map(|claim| Some((claim, *self.reference.tokens.get(&claim.id)?)))
                .cycle()
                .nth(age / 2)
        };
        let (claim, verb) = match action {
            Action::Claim { client, size, lease, min_hold, waits } => {
                let (id, mode) = (Id { client, serial }, self.mode(size));
                let stamp = waits.then_some(stamp);
                (Claim { id, mode, lease, min_hold }, Verb::Acquire { permits, stamp })
            }
            Action::AskAgain { age } => {
                let Request { claim, verb } = by_age(&self.claims, age)?;
                let Verb::Acquire { stamp: old, .. } = verb else { return None };
                (claim, Verb::Acquire { permits, stamp: old.and(Some(stamp)) })
            }
            Action::Release { age, spent, honour_min_hold, doubt } => {
                let claim = if spent > 0 || honour_min_hold { holder(age)?.0 } else { claim(age)? };
                (claim, Verb::Release { spent, honour_min_hold, doubt })
            }
            Action::Renew { age, lease, min_hold, holds } => {
                let ((claim, token), revision) = (holder(age)?, serial as u64);
                (Claim { lease, min_hold, ..claim }, Verb::Renew { token, holds, revision })
            }
            Action::Downgrade { age } => {
                let (claim, token) = holder(age).filter(|_| permits.is_none())?;
                (claim, Verb::Downgrade { token })
            }
            Action::Heartbeat { age } => (claim(age)?, Verb::Heartbeat { stamp }),
            Action::Evict { age } => (holder(age)?.0, Verb::Evict),
            Action::TakeOver { age, client, lease, min_hold } => {
                let ((from, token), id) = (holder(age)?, Id { client, serial });
                (Claim { id, lease, min_hold, ..from }, Verb::TakeOver { from: from.id, token })
            }
            Action::Resize { permits: size } => {
                let (id, mode) = (Id { client: 0, serial }, Mode::Permits(permits?));
                (Claim { id, mode, lease: 0, min_hold: 0 }, Verb::Resize { permits: size })
            }
        };
        let request = Request { claim, verb };
        if let Action::Claim { .. } | Action::TakeOver { .. } = action {
            self.claims.push(request);
        }
        self.made.push(request);
        Some(request)
    }

    fn mode(&self, size: u32) -> Mode {
        match self.permits {
            Some(_) => Mode::Permits(size),
            None if size <= 2 => Mode::Exclusive,
            None => Mode::Shared,
        }
    }

    fn send(&mut self, requests: &[Request]) -> TestCaseResult {
        for batch in requests.chunk_by(|a, b| a.script() == b.script()) {
            let batch: Vec<_> =
                batch.iter().copied().filter(|it| self.reference.allows(it)).collect();
            if batch.is_empty() {
                continue;
            }
            self.reference.micros += 1;
            let output = self.rig.send(&batch, self.reference.micros);
            let kinds = output.replies.iter().filter_map(|reply| reply.split(' ').next());
            self.seen.extend(kinds.map(str::to_owned));
            if self.rig.limits == Limits::Lifted {
                self.compare_output(&batch, output)?;
            }
            self.compare_status()?;
        }
        Ok(())
    }

    fn compare_output(&mut self, batch: &[Request], output: Output<String>) -> TestCaseResult {
        let Output { replies, mut messages } = output;
        let expected: Vec<_> = batch.iter().map(|it| self.reference.apply(*it)).collect();
        check_lines(batch, &replies, &expected)?;
        // Whether these are sent depends on the summary, which the reference does not have.
        let reminders: Vec<_> = messages.extract_if(.., |it| it.contains(" expires ")).collect();
        if batch.len() == 1 && !reminders.is_empty() {
            check_lines(batch, &reminders, self.reference.reminder().as_slice())?;
        }
        check_lines(batch, &messages, &self.reference.take_messages())
    }

    /// Does what a client does after an unfinished reply.
    fn finish(&mut self) -> TestCaseResult {
        if self.rig.limits == Limits::Lifted {
            return Ok(());
        }
        let micros = self.reference.micros;
        prop_assert!((0..1000).any(|_| self.rig.advance(micros) == "done"), "it never ends");
        self.rig.stored().check_finished(self.reference.now())?;
        self.compare_status()
    }

    /// The reference cannot follow unfinished work, so it only learns the tokens.
    fn check_stored(&mut self) -> TestCaseResult {
        let stored = self.rig.stored();
        for (id, token) in stored.tokens() {
            let (client, serial) = id.split_once('-').unwrap();
            let id = Id { client: u8::from_str_radix(client, 16)?, serial: serial.parse()? };
            self.reference.tokens.insert(id, token);
        }
        stored.check(self.reference.now())
    }

    fn compare_status(&mut self) -> TestCaseResult {
        if self.rig.limits == Limits::Tiny {
            return self.check_stored();
        }
        let mut lines = self.rig.status(self.mode(1), self.reference.micros);
        lines.sort();
        check_lines("the status", &lines, &self.reference.status())
    }

    fn churn(&mut self) -> TestCaseResult {
        let (permits, stamp, mode) = (self.permits, Some(self.reference.now()), self.mode(1));
        let first = 100 * (self.reference.micros % 1000) as usize;
        let claims = (first..first + 80).map(|serial| Claim {
            id: Id { client: 1, serial },
            mode,
            lease: 100,
            min_hold: 0,
        });
        let cancel = Verb::Release { spent: 0, honour_min_hold: false, doubt: false };
        let cancel = |claim| Request { claim, verb: cancel };
        let joins =
            claims.clone().map(|claim| Request { claim, verb: Verb::Acquire { permits, stamp } });
        // The first few stay, so that the list's head does not move.
        self.send(&joins.chain(claims.skip(5).map(cancel)).collect::<Vec<_>>())
    }

    fn pass(&mut self, millis: u64) -> TestCaseResult {
        self.reference.pass(millis);
        for key in [Key::Queue, Key::Record] {
            if self.rig.expiry(key).is_some_and(|expiry| expiry < self.reference.now()) {
                prop_assert!(self.reference.can_spare(key), "the {key:?} expired too soon");
                self.rig.delete(key);
                self.reference.lose(key);
            }
        }
        self.compare_status()
    }

    /// As by eviction, or by hand.
    fn lose(&mut self, key: Key) -> TestCaseResult {
        self.rig.delete(key);
        self.reference.lose(key);
        self.compare_status()
    }

    fn leaves_no_key(&mut self) -> TestCaseResult {
        self.pass(LONGEST_LEASE + RETENTION + 10)?;
        prop_assert_eq!([Key::Record, Key::Queue].map(|key| self.rig.expiry(key)), [None, None]);
        Ok(())
    }
}
