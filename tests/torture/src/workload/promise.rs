//! What a guard has promised so far: it goes into the history, and is held against what the request asked for.

use std::time::Duration;

use redbaton::{Guard, Loss};

use super::{
    Kind,
    held::Held,
    request::Limit,
    stall::{Presence, Role, patience},
    task::Witness,
};
use crate::{
    checker::RESTORE_MARGIN,
    clock::{Span, Time, ms},
    history::{Entry, Event, Grant, HoldId, Mode, Note},
};

/// The least and the most true time that a span of a client's or a server's may take.
pub fn at_least(span: Duration) -> Duration {
    span.mul_f64(0.98).saturating_sub(ms(5))
}

pub fn at_most(span: Duration) -> Duration {
    span.mul_f64(1.02) + ms(5)
}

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
    /// `None` for a hold whose lease another one decides.
    pub limit: Option<Limit>,
    /// Until then its owner holds the lock already, so it cannot be busy.
    pub owned_until: Time,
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
            limit: Some(Limit::Lease(witness.settings().lease)),
            owned_until: Time::default(),
            owner: id,
            entry,
            members: members.to_vec(),
            asked: witness.now(),
            witness: witness.clone(),
        }
    }

    /// A request by the owner of `outer`.
    pub fn within(outer: &Promise, members: &[Member]) -> Self {
        Self {
            owner: outer.id(),
            owned_until: outer.until,
            ..Self::new(&outer.asking.witness, members, Entry::Nested)
        }
    }

    /// The write of the upgradable reader `read`. It passes the queue, and has a token of its own.
    pub fn upgrading(read: &Promise, members: &[Member]) -> Self {
        Self {
            entry: Entry::Resumed,
            limit: None,
            owned_until: Time::default(),
            ..Self::within(read, members)
        }
    }

    /// Whether only the server can end the hold, as it is shared with no other guard.
    pub fn is_own_grant(&self) -> bool {
        self.entry == Entry::Direct
    }

    pub fn granted(self, guard: Guard) -> Held {
        self.promise(&guard).with(guard)
    }

    pub fn promise(self, guard: &Guard) -> Promise {
        let at = self.witness.now();
        self.promise_from(at, guard)
    }

    /// For a hold that was made smaller, which leaves no gap: it counts from when that was asked for.
    pub fn continued(self, guard: Guard) -> Held {
        let asked = self.asked;
        self.promise_from(asked, &guard).with(guard)
    }

    /// Records that the lock stays taken until then, though no guard stands for it.
    pub fn reserve(&self, until: Time) {
        let at = self.witness.now();
        for member in &self.members {
            self.witness.record(Event::Granted(Grant {
                entry: Entry::Reserved,
                ..self.grant(member, at, until)
            }));
        }
    }

    fn grant(&self, member: &Member, at: Time, until: Time) -> Grant {
        let Self { id, owner, entry, asked, .. } = *self;
        let Member { name, mode } = member.clone();
        Grant { id, owner, name, mode, entry, token: None, asked, at, until }
    }

    fn promise_from(self, at: Time, guard: &Guard) -> Promise {
        let witness = &self.witness;
        let until = promised(witness, guard).unwrap_or(at);
        let mut fence = None;
        for member in &self.members {
            let token =
                if self.members.len() > 1 { guard.token_for(&member.name) } else { guard.token() };
            if token != guard.require_token_for(&member.name).ok() {
                witness.anomaly(format!("{member:?} has two answers about its token"));
            }
            let token = token.map(u64::from);
            let is_fenced = member.mode == Mode::Exclusive
                && !matches!(witness.kind, Kind::Simple | Kind::Redisson)
                && !member.name.ends_with(UPGRADE_RIGHT);
            if token.is_some() != is_fenced {
                witness.anomaly(format!("{member:?} has the token {token:?}"));
            }
            fence = fence.or_else(|| Some(Fence { name: member.name.clone(), token: token? }));
            witness.record(Event::Granted(Grant { token, ..self.grant(member, at, until) }));
        }
        witness.process.holds.lock().insert(self.id);
        Promise {
            fence,
            until,
            lost: None,
            at,
            extended_until: at,
            _presence: Presence::new(witness, Role::Holder),
            asking: self,
        }
    }
}

/// Ends the name of a lock that does not exist. Upgradable readers exclude each other as if they held it.
pub const UPGRADE_RIGHT: &str = "+upgrade";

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
    pub asking: Asking,
    pub fence: Option<Fence>,
    /// Until when the guard has promised to hold.
    pub until: Time,
    /// When it was seen to be lost.
    pub lost: Option<Time>,
    /// The most that extensions can have given it.
    pub extended_until: Time,
    at: Time,
    _presence: Presence,
}

impl Promise {
    pub fn id(&self) -> HoldId {
        self.asking.id
    }

    pub fn with(self, guard: Guard) -> Held {
        Held { promise: self, guard }
    }

    /// Records what the guard says now. False once it is lost.
    pub fn observe(&mut self, guard: &Guard) -> bool {
        let Asking { id, ref witness, .. } = self.asking;
        // Converting a real time is not exact.
        let noise = if witness.is_simulated() { Duration::ZERO } else { ms(1) };
        match promised(witness, guard) {
            Some(_) if self.lost.is_some() => {
                witness.anomaly(format!("#{id} was lost and is held again"))
            }
            Some(_) if witness.process.is_closed() => {
                witness.anomaly(format!("#{id} is held by a closed client"))
            }
            Some(until) => {
                self.check_lease(guard, until);
                if until > self.until + noise {
                    self.until = until;
                    witness.record(Event::Renewed { id, until });
                }
            }
            None if self.lost.is_none() => {
                self.lost = Some(witness.now());
                self.check_loss(guard);
                let is_native = !matches!(witness.kind, Kind::Simple | Kind::Redisson);
                witness.report_loss(id, self.until, is_native);
                self.end();
            }
            None => {}
        }
        self.lost.is_none()
    }

    /// The guard says that it holds `until` then.
    fn check_lease(&self, guard: &Guard, until: Time) {
        let Asking { id, limit, ref witness, .. } = self.asking;
        let Some(round_trip) = witness.settings().round_trip else { return };
        let now = witness.now();
        if until + ms(2) < self.until {
            witness.anomaly(format!("#{id} took back time that it had promised"));
        }
        if witness.process.env.time_of(guard.lease_end()) + ms(2) < until {
            witness.anomaly(format!("#{id} is valid beyond the end of its lease"));
        }
        let latest = match limit {
            Some(Limit::MaxHold(span)) => self.at + at_most(span),
            // While its owner has another guard it may last from moment to moment.
            Some(Limit::FixedLease(lease)) => {
                (self.at + at_most(lease)).max(self.extended_until).max(now + ms(5))
            }
            _ => until,
        };
        if until > latest {
            witness.anomaly(format!("#{id} outlasts its {limit:?}"));
        }
        // From then on the holder may freeze for most of its lease, even if it waited for the lock.
        let confirmed = self.at + patience(round_trip, "");
        if let Some(Limit::Lease(lease) | Limit::FixedLease(lease)) = limit
            && now > confirmed
            && until < self.at + (lease / 4).min(witness.settings().least_trust)
        {
            let what = format!("#{id} has far less than its lease of {lease:?}");
            witness.note(Note::Suspect(Span { from: self.asking.asked, to: confirmed }, what));
        }
    }

    fn check_loss(&self, guard: &Guard) {
        let Asking { id, limit, asked, ref witness, .. } = self.asking;
        let loss = guard.loss();
        let now = witness.now();
        let is_possible = match (loss, limit) {
            (Some(Loss::MaxHold), Some(Limit::MaxHold(span))) => now > asked + at_least(span),
            (Some(Loss::Closed), _) => witness.process.is_stopping(),
            (Some(Loss::Expired | Loss::Revoked), _) => true,
            _ => false,
        };
        if !is_possible || witness.process.env.time_of(guard.valid_until()) > now + ms(2) {
            witness.anomaly(format!(
                "#{id} with {limit:?} is not held, and says {loss:?}, {:?}",
                guard.valid_until()
            ));
        }
        if let (Some(Loss::Expired), Some(Limit::Lease(lease))) = (loss, limit) {
            let what = format!("#{id} was not renewed in time");
            witness.note(Note::Suspect(Span { from: self.until - at_most(lease), to: now }, what));
        }
    }

    /// Takes back the minimum hold, if there is one.
    pub fn waive_min_hold(&mut self, guard: &Guard) {
        if self.asking.limit.take_if(|limit| matches!(limit, Limit::MinHold(_))).is_some() {
            guard.waive_min_hold();
        }
    }

    fn end(&self) {
        let Asking { id, limit, asked, ref members, ref witness, .. } = self.asking;
        match limit {
            Some(Limit::MinHold(span)) => witness.keeps_taken(self.at + at_most(span)),
            // A guard gives up before its server does, by the margin for drift.
            Some(Limit::FixedLease(lease)) if witness.now() >= self.until => {
                witness.keeps_taken((self.at + at_most(lease)).max(self.extended_until));
            }
            _ => {}
        }
        if !witness.process.holds.lock().remove(&id) {
            return;
        }
        witness.record(Event::Ended { id, at: witness.now() });
        // A ticket takes the minimum hold along to another owner.
        if let Some(Limit::MinHold(span)) = limit
            && self.lost.is_none()
            && witness.kind != Kind::Ticket
        {
            Asking::within(self, members).reserve(asked + at_least(span));
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.end();
    }
}

impl Witness {
    pub(super) fn report_loss(&self, id: HoldId, until: Time, is_restorable: bool) {
        let at = self.now();
        if at >= until || self.settings().may_lose_votes || self.process.is_closed() {
            return;
        }
        self.record(match is_restorable || until.since(at) < RESTORE_MARGIN {
            true => Event::LostEarly { id, at, until },
            false => Event::Forgotten { id, at },
        });
    }
}
