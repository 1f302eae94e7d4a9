//! A guard whose every promise goes into the history.

use std::{sync::Arc, time::Duration};

use redbaton::{ErrorKind, Guard, Token};
use tokio::time::sleep;

use super::{recorder::Recorder, task::Task};
use crate::{
    clock::Time,
    history::{Entry, Event, Grant, HoldId, Mode},
};

/// How often a long hold looks at its guard.
const GLANCE: Duration = Duration::from_millis(10);
/// Less than this is noise from converting a time, not a renewal.
const NOISE: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub mode: Mode,
}

/// A request that is about to be made.
pub struct Asking {
    pub id: HoldId,
    pub owner: HoldId,
    pub entry: Entry,
    pub members: Vec<Member>,
    asked: Time,
    recorder: Arc<Recorder>,
}

impl Asking {
    pub fn new(task: &Task, members: Vec<Member>, entry: Entry) -> Self {
        let recorder = task.context.recorder.clone();
        let id = recorder.next_id();
        Self { id, owner: id, entry, members, asked: Time::now(), recorder }
    }

    /// A request by the owner of `outer`.
    pub fn within(task: &Task, outer: &Promise, members: Vec<Member>) -> Self {
        Self { owner: outer.id, ..Self::new(task, members, Entry::Nested) }
    }

    pub fn granted(self, guard: Guard) -> Held {
        Held { promise: self.granted_at(Time::now(), &guard), guard }
    }

    /// For a downgrade, which leaves no gap: the new hold counts from when it was asked for.
    pub fn continued(self, guard: Guard) -> Held {
        let asked = self.asked;
        Held { promise: self.granted_at(asked, &guard), guard }
    }

    pub fn granted_at(self, at: Time, guard: &Guard) -> Promise {
        let Self { id, owner, entry, members, asked, recorder } = self;
        let until = promised(guard).unwrap_or(at);
        let mut fence = None;
        let is_multi = members.len() > 1;
        for Member { name, mode } in members {
            let token = if is_multi { guard.token_for(&name) } else { guard.token() };
            let token = token.filter(|_| mode == Mode::Exclusive).map(<u64 as From<Token>>::from);
            fence = fence.or_else(|| Some(Fence { name: name.clone(), token: token? }));
            recorder.record(Event::Granted(Grant {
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
        Promise { id, until, fence, lost: false, recorder }
    }
}

/// Until when the guard says that it holds, if it does.
fn promised(guard: &Guard) -> Option<Time> {
    let (now, until) = (Time::now(), Time::no_later_than(guard.valid_until()));
    guard.is_held().then_some(until.max(now))
}

#[derive(Clone)]
pub struct Fence {
    pub name: String,
    pub token: u64,
}

/// What the history says of one hold so far.
pub struct Promise {
    pub id: HoldId,
    pub fence: Option<Fence>,
    until: Time,
    lost: bool,
    recorder: Arc<Recorder>,
}

impl Promise {
    /// Records what the guard says now. False once it is lost.
    pub fn observe(&mut self, guard: &Guard) -> bool {
        match promised(guard) {
            Some(_) if self.lost => {
                self.recorder.anomaly(format!("hold {} was lost and is held again", self.id))
            }
            Some(until) if until > self.until + NOISE => {
                self.until = until;
                self.recorder.record(Event::Renewed { id: self.id, until });
            }
            None if !self.lost => {
                self.lost = true;
                self.reported_lost();
                self.recorder.record(Event::Ended { id: self.id, at: Time::now() });
            }
            _ => {}
        }
        !self.lost
    }

    /// Must come before anything that can release the hold.
    pub fn end(&mut self, guard: &Guard) {
        if self.observe(guard) {
            self.recorder.record(Event::Ended { id: self.id, at: Time::now() });
        }
    }

    fn reported_lost(&self) {
        let at = Time::now();
        if at < self.until {
            self.recorder.record(Event::LostEarly { id: self.id, at });
        }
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

    /// Keeps the guard for this long, even if it is lost meanwhile, as a careless holder would.
    pub async fn keep(&mut self, duration: Duration) {
        let end = Time::now() + duration;
        while Time::now() < end {
            sleep(GLANCE.min(duration)).await;
            self.observe();
        }
    }

    /// Gives up the guard, for the caller to release.
    pub fn end(mut self) -> Guard {
        self.promise.end(&self.guard);
        self.guard
    }

    /// Releases in one of the ways that a user can.
    pub async fn release(self, task: &mut Task) {
        let Self { mut promise, guard } = self;
        promise.end(&guard);
        let result = match task.rng.u8(..10) {
            0 | 1 => return drop(guard),
            2 => task.cancel(guard.unlock()).await.unwrap_or(Ok(())),
            _ => guard.unlock().await,
        };
        if !promise.lost && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost) {
            promise.reported_lost();
        }
        task.accept(result).await;
    }
}
