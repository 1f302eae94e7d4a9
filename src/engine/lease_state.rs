//! What changes in a lease: its holds, its deadline, and how far the server is behind.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    execute::Executions,
    group::Group,
    hold_table::{HoldExtras, HoldId, HoldTable},
    kind::Kind,
    local_queue::QueueId,
    min_hold::MinHoldState,
    timers::TimerId,
};
use crate::{
    env::Instant,
    store::{Grant, Trust, Validity},
    values::{Loss, Mode, Terms},
};

pub(super) struct LeaseState {
    /// Until when it can be relied on. It never moves back.
    pub valid_until: Instant,
    pub holds: HoldTable,
    /// How many times it was handed on locally.
    pub run: u32,
    /// The local queue whose turn it has, until it ends.
    pub turn: Option<QueueId>,
    /// What the holds need, which is less than was granted after a downgrade.
    pub mode: Mode,
    pub extras: Option<Box<LeaseExtras>>,
    /// Rises with each change that the server should hear of.
    pub revision: u64,
    /// Whether the server has yet to confirm that revision.
    pub is_behind: bool,
    /// When to renew in the background, if a hold needs that or the server is behind.
    pub renewal_due: Instant,
    pub is_renewing: bool,
    /// The most time that a renewal has asked for, which the server may have granted. 30 days fit.
    pub longest_millis: u32,
    /// Whether an acquire under the claim's id went unanswered.
    pub in_doubt: bool,
    pub kind: Kind,
    /// Its timer in the registry, until it ends.
    pub timer: Option<Instant>,
    pub timer_id: TimerId,
}

/// What few leases have.
#[derive(Default)]
pub(super) struct LeaseExtras {
    /// While a failover could lose the last confirmation, this keeps `valid_until` short of `lease_end`.
    trust: Option<Trust>,
    /// Where it can differ from `valid_until`.
    lease_end: Option<Instant>,
    /// The least mode that the server has confirmed, if that is less than it granted.
    pub downgraded: Option<Mode>,
    pub min_hold: Option<MinHoldState>,
    /// Made when a hold first runs commands.
    pub executions: Option<Arc<Executions>>,
    /// To be delivered once the mutex is free.
    pub notices: Vec<LossNotice>,
}

/// Who must hear that a hold was lost.
pub(super) struct LossNotice {
    pub loss: Loss,
    pub signal: Option<watch::Sender<bool>>,
    pub group: Option<Arc<Group>>,
}

impl LeaseExtras {
    fn is_empty(&self) -> bool {
        let Self { trust, lease_end, downgraded, min_hold, executions, notices } = self;
        trust.is_none()
            && lease_end.is_none()
            && downgraded.is_none()
            && min_hold.is_none()
            && executions.is_none()
            && notices.is_empty()
    }
}

impl LeaseState {
    /// A grant with no hold yet.
    pub fn new(kind: Kind, terms: &Terms, grant: &Grant, now: Instant) -> Self {
        let limit = grant.trust.as_ref().and_then(Trust::limit);
        Self {
            valid_until: limit.map_or(grant.valid_until, |limit| limit.min(grant.valid_until)),
            holds: HoldTable::default(),
            run: 0,
            turn: None,
            mode: terms.mode,
            extras: limit.map(|_| {
                Box::new(LeaseExtras {
                    trust: grant.trust.clone(),
                    lease_end: Some(grant.valid_until),
                    ..LeaseExtras::default()
                })
            }),
            revision: 0,
            is_behind: false,
            renewal_due: Self::renewal_time(grant.valid_until, now),
            is_renewing: false,
            longest_millis: 0,
            in_doubt: false,
            kind,
            timer: None,
            timer_id: TimerId::default(),
        }
    }

    /// Adds a hold to those of the grant.
    pub fn add_hold(&mut self, terms: &Terms, now: Instant) -> HoldId {
        self.revise();
        self.holds.add(self.revision as u32, terms, now)
    }

    pub fn extras(&mut self) -> &mut LeaseExtras {
        self.extras.get_or_insert_default()
    }

    pub fn min_hold(&self) -> Option<&MinHoldState> {
        self.extras.as_ref()?.min_hold.as_ref()
    }

    pub fn min_hold_mut(&mut self) -> Option<&mut MinHoldState> {
        self.extras.as_mut()?.min_hold.as_mut()
    }

    /// A minimum hold, or commands that may yet arrive, belong to the present holder. Only a release on
    /// the server keeps them from the next.
    pub fn is_bound_to_holder(&self) -> bool {
        self.extras.as_deref().is_some_and(|LeaseExtras { min_hold, executions, .. }| {
            min_hold.is_some() || executions.as_ref().is_some_and(|calls| calls.is_in_doubt())
        })
    }

    /// Until when the master that last confirmed it will keep it.
    pub fn lease_end(&self) -> Instant {
        self.extras.as_ref().and_then(|extras| extras.lease_end).unwrap_or(self.valid_until)
    }

    /// Takes in what has been proved of its master. It comes before every reading of `valid_until`, so
    /// that a proof need not touch each hold.
    pub fn settle(&mut self, now: Instant) {
        let Some(extras) = &mut self.extras else { return };
        let Some(trust) = &extras.trust else { return };
        let limit = trust.limit();
        let lease_end = extras.lease_end.unwrap_or(self.valid_until);
        let trusted = limit.map_or(lease_end, |limit| limit.min(lease_end));
        self.valid_until = self.valid_until.max(trusted);
        // Once it has been seen to lapse, a late proof must not bring it back.
        if limit.is_none() || now >= self.valid_until {
            extras.trust = None;
            extras.lease_end.take_if(|end| *end == self.valid_until);
            self.extras.take_if(|extras| extras.is_empty());
        }
    }

    /// Notes the answer to a renewal.
    pub fn confirm(&mut self, validity: Validity, now: Instant) {
        match validity {
            Validity::Until(until) => {
                self.valid_until = self.lease_end().max(until);
                if let Some(extras) = &mut self.extras {
                    extras.lease_end = None;
                }
            }
            Validity::Trusted { until, trust, has_moved } => {
                let end = if has_moved { until } else { self.lease_end().max(until) };
                self.extras().lease_end = Some(end);
                self.extras().trust = Some(trust);
                self.settle(now);
            }
            Validity::Lost => {}
        }
    }

    /// Whether any hold still stands.
    pub fn is_live(&self) -> bool {
        self.holds.needs().holds > 0
    }

    pub fn stands(&self, id: HoldId) -> bool {
        self.holds.get(id).is_some_and(|hold| hold.loss().is_none())
    }

    pub fn has_other_holds(&self, id: HoldId) -> bool {
        self.holds.needs().holds > u32::from(self.stands(id))
    }

    fn mark_lost(&mut self, id: HoldId, loss: Loss) {
        let notice = self.holds.update(id, |hold| {
            let HoldExtras { loss: kept, signal, group, .. } = hold.extras();
            *kept = Some(loss);
            let is_awaited = signal.is_some() || group.is_some();
            is_awaited.then(|| LossNotice { loss, signal: signal.take(), group: group.clone() })
        });
        if let Some(notice) = notice.flatten() {
            self.extras().notices.push(notice);
        }
    }

    /// Says whether any hold was still live.
    pub fn lose_all(&mut self, loss: Loss) -> bool {
        if !self.is_live() {
            return false;
        }
        let live = self.holds.iter().filter(|hold| hold.loss().is_none());
        for id in live.map(|hold| hold.id).collect::<Vec<_>>() {
            self.mark_lost(id, loss);
        }
        true
    }

    /// Ends one hold if it stands. The owner's others go on.
    pub fn lose_one(&mut self, id: HoldId, loss: Loss, now: Instant) {
        if self.stands(id) {
            self.mark_lost(id, loss);
            self.recount();
            self.renewal_due = now;
        }
    }

    /// Applies the passing of time, and gives the losses that it brings.
    #[inline]
    pub fn expire(&mut self, now: Instant) -> Vec<Loss> {
        self.settle(now);
        if now >= self.end() && self.lose_all(Loss::Expired) {
            return vec![Loss::Expired];
        }
        if self.write_kept_until().is_some_and(|until| until <= now) {
            self.mode = Mode::Shared;
            self.revise();
            self.renewal_due = now;
        }
        let mut losses = Vec::new();
        while let Some(limit) = self.holds.needs().limit.filter(|limit| limit.at <= now) {
            self.lose_one(limit.hold, Loss::MaxHold, now);
            losses.push(Loss::MaxHold);
        }
        losses
    }

    /// When every hold ends unless the lease is renewed or extended. A fixed hold lasts for as long
    /// as any other hold needs the lease, but gains nothing from one that has gone.
    pub fn end(&self) -> Instant {
        self.end_within(self.valid_until)
    }

    pub fn end_within(&self, bound: Instant) -> Instant {
        let needs = self.holds.needs();
        match needs.fixed_end {
            Some(end) if needs.renewed_lease.is_none() => end.min(bound),
            _ => bound,
        }
    }

    /// Has the next renewal ask for the minimum hold of `terms`, on behalf of `hold`.
    pub fn ask_min_hold(&mut self, hold: HoldId, terms: &Terms, now: Instant) {
        if let Some(span) = terms.min_hold {
            self.extras().min_hold.get_or_insert_default().ask(hold, now + span);
        }
    }

    /// Notes a change that the server should hear of.
    pub fn revise(&mut self) {
        self.revision += 1;
        self.is_behind = true;
    }

    /// Notes that a hold has gone while others stay.
    pub fn recount(&mut self) {
        self.revise();
        // The server keeps an upgradable read as one until it ends.
        if self.mode != Mode::Upgradable && self.write_kept_until().is_none() {
            self.mode = self.holds.needs().mode.unwrap_or(self.mode);
        }
    }

    /// The end of a writer's minimum hold, if that is all that keeps the lease exclusive.
    fn write_kept_until(&self) -> Option<Instant> {
        let until = self.min_hold()?.write_until?;
        let only_reads = self.holds.needs().mode == Some(Mode::Shared);
        (self.mode == Mode::Exclusive && only_reads).then_some(until)
    }

    /// When to renew next: two more tries fit in before the lease runs out.
    pub fn renewal_time(valid_until: Instant, now: Instant) -> Instant {
        now + valid_until.saturating_duration_since(now) / 3
    }

    pub fn wants_renewal(&self) -> bool {
        let is_renewed = self.holds.needs().renewed_lease.is_some();
        !self.is_renewing && (self.is_behind || is_renewed)
    }

    #[inline]
    pub fn next_event(&self) -> Instant {
        let mut next = self.end();
        if let Some(limit) = self.holds.needs().limit {
            next = next.min(limit.at);
        }
        if let Some(until) = self.write_kept_until() {
            next = next.min(until);
        }
        if self.wants_renewal() {
            next = next.min(self.renewal_due);
        }
        next
    }
}
