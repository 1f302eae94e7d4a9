//! What a holder does with its guard: keeping it, extending it and letting it go.

use std::{pin::pin, time::Duration};

use futures::FutureExt;
use redbaton::{ErrorKind, Guard, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    promise::{Promise, at_least, at_most},
    request::{Limit, SHORTEST_LEASE},
    task::{Task, Witness, on_a_thread, patiently},
};
use crate::clock::ms;

/// How often a hold looks at its guard.
const GLANCE: Duration = ms(5);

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
            duration if task.rng.u8(..4) == 0 => {
                let work = work_while_held(task, &mut self.promise, &self.guard, duration);
                let result = self.guard.run(work).await;
                check_run(task, &self.guard, result);
            }
            duration => self.keep(task, duration).await,
        }
    }

    /// Keeps the guard for this long, even if it is lost meanwhile, as a careless holder would.
    async fn keep(&mut self, task: &Task, duration: Duration) {
        let end = Instant::now() + duration;
        let mut lost = pin!(self.guard.lost());
        while Instant::now() < end {
            let is_signalled = timeout(GLANCE.min(duration), &mut lost).await.is_ok();
            if self.observe() && !is_signalled {
                continue;
            }
            let patience = task.settings().loss_delay;
            let is_signalled = is_signalled || patiently(patience, &mut lost).await.is_some();
            if self.guard.is_held() || !is_signalled {
                task.anomaly(format!("lost() and is_held() disagree on #{}", self.promise.id()));
            }
            return sleep_until(end).await;
        }
    }

    pub async fn extend(&mut self, task: &mut Task) {
        let lease = task.up_to(task.settings().lease).max(SHORTEST_LEASE);
        let asked = task.now();
        let result = task.maybe_cancel(self.guard.extend(lease)).await;
        let extended = result.and_then(|result| task.accept_as_holder(self.promise.until, result));
        self.promise.extended_until = task.now() + at_most(lease);
        if self.observe()
            && extended.is_some()
            && task.is_simulated()
            && !matches!(self.promise.asking.limit, Some(Limit::MaxHold(_)))
            && self.promise.until < asked + at_least(lease.min(task.settings().least_trust))
        {
            task.anomaly(format!("#{} was not extended by {lease:?}", self.promise.id()));
        }
    }

    /// Gives up the guard, for the caller to release.
    pub fn end(mut self) -> Guard {
        self.observe();
        self.guard
    }

    /// Releases in one of the ways that a user can.
    pub async fn release(mut self, task: &mut Task) {
        if task.rarely() {
            self.promise.waive_min_hold(&self.guard);
        }
        let was_held = self.observe();
        let id = self.promise.id();
        let until = self.promise.until;
        let is_gone = self.promise.asking.is_own_grant() && task.process.env.has_lost_all();
        let guard = self.end();
        if task.rng.u8(..5) == 0 {
            return drop(guard);
        }
        let lost = task.rarely().then(|| guard.lost());
        let unlock = match task.may_block() {
            true => on_a_thread(|| guard.unlock_blocking()).boxed(),
            false => guard.unlock().boxed(),
        };
        let Some(result) = task.maybe_cancel(unlock).await else { return };
        match &result {
            Err(error) if error.kind() == ErrorKind::Lost && was_held => {
                task.report_loss(id, until, false)
            }
            Ok(()) if !was_held || is_gone => {
                task.anomaly(format!("#{id} was lost, but unlocking did not say so"));
            }
            Ok(()) if lost.and_then(FutureExt::now_or_never).is_some() => {
                task.anomaly(format!("lost() took the release of #{id} for a loss"));
            }
            _ => {}
        }
        task.accept_as_holder(until, result);
    }
}

/// Work for a call that must drop it, without another poll, once the hold is lost.
pub async fn work_while_held(
    task: &Witness,
    promise: &mut Promise,
    guard: &Guard,
    duration: Duration,
) {
    let end = Instant::now() + duration;
    while Instant::now() < end {
        sleep(GLANCE.min(duration)).await;
        // In real time the loss can come between that call's look and this one.
        if !promise.observe(guard) && task.is_simulated() {
            task.anomaly(format!("work went on after #{} was lost", promise.id()));
        }
    }
}

/// `run` gives `Lost` if the hold has been lost by its end, and never otherwise.
pub fn check_run(task: &Task, guard: &Guard, result: Result<()>) {
    let is_right = match &result {
        Ok(()) => guard.is_held() || !task.is_simulated(),
        Err(error) => error.kind() == ErrorKind::Lost && !guard.is_held(),
    };
    if !is_right {
        task.anomaly(format!("run gave {result:?} for {guard:?}"));
    }
}
