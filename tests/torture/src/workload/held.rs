//! A guard whose every promise goes into the history.

use std::{pin::pin, time::Duration};

use redbaton::{ErrorKind, Guard};
use tokio::time::{Instant, timeout};

use super::{
    stall::{Presence, Role},
    task::{OVERRUN, Task, Witness, patiently},
};
use crate::{
    clock::{Time, ms},
    history::{Entry, Event, Grant, HoldId, Mode},
};

/// How often a hold looks at its guard.
const GLANCE: Duration = ms(5);

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub mode: Mode,
}

impl Member {
    pub fn only(name: &str, mode: Mode) -> [Self; 1] {
        [Self { name: name.into(), mode }]
    }
}

/// A request that is about to be made.
pub struct Asking {
    pub id: HoldId,
    owner: HoldId,
    entry: Entry,
    members: Vec<Member>,
    asked: Time,
    witness: Witness,
}

impl Asking {
    pub fn new(witness: &Witness, members: &[Member], entry: Entry) -> Self {
        let id = witness.process.env.next_id();
        Self {
            id,
            owner: id,
            entry,
            members: members.to_vec(),
            asked: witness.now(),
            witness: witness.clone(),
        }
    }

    /// A request by the owner of `outer`.
    pub fn within(outer: &Promise, members: &[Member]) -> Self {
        Self { owner: outer.id, ..Self::new(&outer.witness, members, Entry::Nested) }
    }

    /// The write of the upgradable reader `read`. It passes the queue, and has a token of its own.
    pub fn upgrading(read: &Promise, members: &[Member]) -> Self {
        Self { entry: Entry::Resumed, ..Self::within(read, members) }
    }

    pub fn granted(self, guard: Guard) -> Held {
        Held { promise: self.promise(&guard), guard }
    }

    pub fn promise(self, guard: &Guard) -> Promise {
        let at = self.witness.now();
        self.promise_from(at, guard)
    }

    /// For a downgrade, which leaves no gap: the new hold counts from when it was asked for.
    pub fn continued(self, guard: Guard) -> Held {
        let asked = self.asked;
        Held { promise: self.promise_from(asked, &guard), guard }
    }

    fn promise_from(self, at: Time, guard: &Guard) -> Promise {
        let Self { id, owner, entry, members, asked, witness } = self;
        let until = promised(&witness, guard).unwrap_or(at);
        let (mut fence, is_multi) = (None, members.len() > 1);
        for Member { name, mode } in members {
            let token = if is_multi { guard.token_for(&name) } else { guard.token() };
            let token = token.filter(|_| mode == Mode::Exclusive).map(u64::from);
            fence = fence.or_else(|| Some(Fence { name: name.clone(), token: token? }));
            witness.record(Event::Granted(Grant {
                id,
                owner,
                name,
                mode,
                entry,
                token,
                asked,
                at,
                until,
            }));
        }
        witness.process.holds.lock().insert(id);
        Promise {
            id,
            fence,
            until,
            is_lost: false,
            _presence: Presence::new(&witness, Role::Holder),
            witness,
        }
    }
}

/// Until when the guard says that it holds, if it does.
fn promised(witness: &Witness, guard: &Guard) -> Option<Time> {
    let now = witness.now();
    let until = witness.process.env.time_of(guard.valid_until());
    guard.is_held().then_some(until.max(now))
}

#[derive(Clone)]
pub struct Fence {
    pub name: String,
    pub token: u64,
}

/// What the history says of one hold so far. Drop it before anything that can release the hold.
pub struct Promise {
    pub id: HoldId,
    pub fence: Option<Fence>,
    until: Time,
    is_lost: bool,
    witness: Witness,
    _presence: Presence,
}

impl Promise {
    /// Records what the guard says now. False once it is lost.
    pub fn observe(&mut self, guard: &Guard) -> bool {
        // Converting a real time is not exact.
        let noise = if self.witness.is_simulated() { Duration::ZERO } else { ms(1) };
        match promised(&self.witness, guard) {
            Some(_) if self.is_lost => {
                self.witness.anomaly(format!("#{} was lost and is held again", self.id))
            }
            Some(_) if self.witness.process.is_closed() => {
                self.witness.anomaly(format!("#{} is held by a closed client", self.id));
            }
            Some(until) if until > self.until + noise => {
                self.until = until;
                self.witness.record(Event::Renewed { id: self.id, until });
            }
            None if !self.is_lost => {
                self.is_lost = true;
                report_loss(&self.witness, self.id, self.until);
                self.end();
            }
            _ => {}
        }
        !self.is_lost
    }

    pub fn with(self, guard: Guard) -> Held {
        Held { promise: self, guard }
    }

    /// Until when the guard has promised to hold.
    pub fn until(&self) -> Time {
        self.until
    }

    fn end(&self) {
        if self.witness.process.holds.lock().remove(&self.id) {
            self.witness.record(Event::Ended { id: self.id, at: self.witness.now() });
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.end();
    }
}

fn report_loss(witness: &Witness, id: HoldId, promised_until: Time) {
    let at = witness.now();
    if at < promised_until && !witness.settings().may_lose_votes && !witness.process.is_closed() {
        witness.record(Event::LostEarly { id, at });
    }
}

pub struct Held {
    pub promise: Promise,
    pub guard: Guard,
}

impl Held {
    pub fn observe(&mut self) -> bool {
        self.promise.observe(&self.guard)
    }

    /// Keeps the guard for as long as this turn's work takes.
    pub async fn stay(&mut self, task: &mut Task) {
        match task.hold_time() {
            Duration::ZERO => task.pause(Duration::ZERO, false).await,
            duration => self.keep(duration).await,
        }
    }

    /// Keeps the guard for this long, even if it is lost meanwhile, as a careless holder would.
    pub async fn keep(&mut self, duration: Duration) {
        let (end, mut lost) = (Instant::now() + duration, pin!(self.guard.lost()));
        while Instant::now() < end {
            let is_signalled = timeout(GLANCE.min(duration), &mut lost).await.is_ok();
            if self.observe() && !is_signalled {
                continue;
            }
            let patience = if self.promise.witness.is_simulated() { ms(2) } else { OVERRUN };
            let is_signalled = is_signalled || patiently(patience, &mut lost).await.is_some();
            if self.guard.is_held() || !is_signalled {
                self.promise
                    .witness
                    .anomaly(format!("lost() and is_held() disagree on #{}", self.promise.id));
            }
            return tokio::time::sleep_until(end).await;
        }
    }

    /// Gives up the guard, for the caller to release.
    pub fn end(mut self) -> Guard {
        self.observe();
        self.guard
    }

    /// Releases in one of the ways that a user can.
    pub async fn release(mut self, task: &mut Task) {
        let (was_held, id, until) = (self.observe(), self.promise.id, self.promise.until);
        let guard = self.end();
        if task.rng.u8(..5) == 0 {
            return drop(guard);
        }
        let Some(result) = task.maybe_cancel(guard.unlock()).await else { return };
        match result.as_ref().map_err(|error| error.kind()) {
            Err(ErrorKind::Lost) if was_held => report_loss(task, id, until),
            Ok(()) if !was_held => {
                task.anomaly(format!("#{id} was lost, but unlocking did not say so"))
            }
            _ => {}
        }
        task.accept(result);
    }
}
