//! What changes in a lease: its holds, its deadline, and how far the server is behind.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use smallvec::SmallVec;
use tokio::sync::watch;

use super::{Turn, execute::Executions, min_hold::Kept};
use crate::{
    engine::telemetry::Stopwatch,
    store::valid_until,
    values::{
        loss::Loss,
        options::{Renewal, Terms},
        status::Mode,
    },
};

pub(super) struct State {
    pub valid_until: Instant,
    /// One for each guard, until that guard goes: a lost one stays, to say so.
    pub holds: SmallVec<[HoldState; 1]>,
    last_hold: u32,
    /// How many times it was handed on locally.
    pub run: u32,
    pub turn: Option<Turn>,
    /// What the holds need, which is less than was granted after a downgrade.
    pub mode: Mode,
    pub min_hold: Option<Box<Kept>>,
    /// Made when a hold first runs commands.
    pub executions: Option<Arc<Executions>>,
    pub renewal: RenewalState,
    /// Its timer in the registry, until it ends.
    pub timer: Option<Instant>,
}

/// How far the server is behind.
pub(super) struct RenewalState {
    /// Rises with each change that the server should hear of.
    pub revision: u64,
    pub acknowledged: u64,
    /// When to renew in the background, if a hold needs that or the server is behind.
    pub due: Instant,
    pub in_background: bool,
    /// The least mode that the server has confirmed.
    pub mode: Mode,
    /// The most time that a renewal has asked for, which the server may have granted.
    pub longest: Duration,
}

/// One hold's part of the state.
pub(super) struct HoldState {
    pub id: HoldId,
    pub mode: Mode,
    pub expiry: Expiry,
    pub stopwatch: Stopwatch,
    /// When its maximum hold ends it.
    pub limit: Option<Instant>,
    pub loss: Option<Loss>,
    /// Made when someone first waits for the loss.
    pub signal: Option<watch::Sender<bool>>,
}

/// How long a hold needs its lease.
#[derive(Clone, Copy)]
pub(super) enum Expiry {
    /// It keeps a lease of this length renewed.
    Renewed(Duration),
    Fixed(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HoldId(u32);

impl HoldState {
    fn new(id: HoldId, terms: &Terms, now: Instant) -> Self {
        let expiry = match terms.renewal {
            Renewal::Automatic => Expiry::Renewed(terms.lease),
            Renewal::Manual => Expiry::Fixed(valid_until(now, terms.lease)),
        };
        let (stopwatch, limit) = (Stopwatch::start(now), terms.max_hold.map(|span| now + span));
        Self { id, mode: terms.mode, expiry, stopwatch, limit, loss: None, signal: None }
    }

    /// Puts it on new terms, which count from now.
    pub fn set_terms(&mut self, terms: &Terms, now: Instant) {
        Self { expiry: self.expiry, limit: self.limit, .. } = Self::new(self.id, terms, now);
    }

    /// The server has confirmed that the lease lasts until then.
    pub fn extend(&mut self, until: Instant) {
        if let Expiry::Fixed(end) = &mut self.expiry {
            *end = until.max(*end);
        }
    }
}

impl State {
    /// A grant with no hold yet.
    pub fn new(terms: &Terms, valid_until: Instant, turn: Option<Turn>, now: Instant) -> Self {
        Self {
            valid_until,
            holds: SmallVec::new(),
            last_hold: 0,
            run: 0,
            turn,
            mode: terms.mode,
            min_hold: None,
            executions: None,
            renewal: RenewalState {
                revision: 0,
                acknowledged: 0,
                due: Self::renewal_time(valid_until, now),
                in_background: false,
                mode: terms.mode,
                longest: Duration::ZERO,
            },
            timer: None,
        }
    }

    /// Says whether any hold was still live.
    pub fn lose_all(&mut self, loss: Loss) -> bool {
        let live = self.holds.iter_mut().filter(|hold| hold.loss.is_none());
        live.map(|hold| hold.loss = Some(loss)).count() > 0
    }

    /// Applies the passing of time, and gives the losses that it brings.
    pub fn expire(&mut self, now: Instant) -> Vec<Loss> {
        if now >= self.end() && self.lose_all(Loss::Expired) {
            return vec![Loss::Expired];
        }
        let mut losses = Vec::new();
        for hold in &mut self.holds {
            if hold.loss.is_none() && hold.limit.is_some_and(|limit| limit <= now) {
                hold.loss = Some(Loss::MaxHold);
                losses.push(Loss::MaxHold);
            }
        }
        if !losses.is_empty() {
            self.recount();
            self.renewal.due = now;
        }
        losses
    }

    /// When every hold ends unless the lease is renewed or extended. A fixed hold lasts for as long
    /// as any other hold needs the lease, but gains nothing from one that has gone.
    pub fn end(&self) -> Instant {
        let needed = self.live().map(|hold| match hold.expiry {
            Expiry::Renewed(_) => self.valid_until,
            Expiry::Fixed(end) => end.min(self.valid_until),
        });
        needed.max().unwrap_or(self.valid_until)
    }

    /// The signals of the holds that were just lost.
    pub fn take_signals(&mut self) -> Vec<watch::Sender<bool>> {
        let lost = self.holds.iter_mut().filter(|hold| hold.loss.is_some());
        lost.filter_map(|hold| hold.signal.take()).collect()
    }

    pub fn live(&self) -> impl Iterator<Item = &HoldState> {
        self.holds.iter().filter(|hold| hold.loss.is_none())
    }

    pub fn hold(&mut self, id: HoldId) -> Option<&mut HoldState> {
        self.holds.iter_mut().find(|hold| hold.id == id)
    }

    pub fn add_hold(&mut self, terms: &Terms, now: Instant) -> HoldId {
        self.last_hold = self.last_hold.wrapping_add(1);
        let id = HoldId(self.last_hold);
        self.holds.push(HoldState::new(id, terms, now));
        id
    }

    /// Has the next renewal ask for the minimum hold of `terms`, on behalf of `hold`.
    pub fn ask_min_hold(&mut self, hold: HoldId, terms: &Terms, now: Instant) {
        if let Some(span) = terms.min_hold {
            self.min_hold.get_or_insert_default().ask(hold, now + span);
        }
    }

    /// The longest lease that a hold keeps renewed.
    pub fn renewed_lease(&self) -> Option<Duration> {
        let renewed = |hold: &HoldState| match hold.expiry {
            Expiry::Renewed(lease) => Some(lease),
            Expiry::Fixed(_) => None,
        };
        self.live().filter_map(renewed).max()
    }

    pub fn is_behind(&self) -> bool {
        self.renewal.acknowledged < self.renewal.revision
    }

    /// Notes that a hold has gone while others stay.
    pub fn recount(&mut self) {
        self.renewal.revision += 1;
        let needed = self
            .live()
            .map(|hold| hold.mode)
            .reduce(|most, mode| if most.covers(mode) { most } else { mode });
        // The server keeps an upgradable read as one until it ends.
        if self.mode != Mode::Upgradable {
            self.mode = needed.unwrap_or(self.mode);
        }
    }

    /// When to renew next: two more tries fit in before the lease runs out.
    pub fn renewal_time(valid_until: Instant, now: Instant) -> Instant {
        now + valid_until.saturating_duration_since(now) / 3
    }

    pub fn wants_renewal(&self) -> bool {
        !self.renewal.in_background && (self.is_behind() || self.renewed_lease().is_some())
    }

    pub fn next_event(&self) -> Instant {
        let limits = self.live().filter_map(|hold| hold.limit);
        limits
            .chain(self.wants_renewal().then_some(self.renewal.due))
            .fold(self.end(), Instant::min)
    }
}
