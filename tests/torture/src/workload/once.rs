//! A job that is remembered for a short time, or has a short period, and so runs again and again.

use std::time::Duration;

use redbaton::{Once, Outcome, Turn};
use tokio::time::sleep;

use super::{
    promise::{Asking, Member},
    stall::{Presence, Role},
    task::Task,
};
use crate::{
    clock::{Time, ms},
    history::{Entry, Mode},
};

/// Also the period.
const MEMORY: Duration = ms(100);

/// A success that the server has recorded.
#[derive(Clone, Copy)]
pub(super) struct Completion {
    /// When its run was asked for.
    began: Time,
    /// No run that follows it can begin within `MEMORY` of this time.
    bars_from: Option<Time>,
    returned: Time,
    /// Whether the job's lock was valid until then, so that no other run can have been under way.
    was_alone: bool,
}

fn has_period(task: &Task) -> bool {
    task.name.ends_with(['0', '2', '4', '6', '8'])
}

fn once(task: &mut Task) -> Once {
    let patience = if task.rng.bool() { Duration::ZERO } else { task.up_to(ms(600)) };
    let once = task.process.client().once(&task.name).wait_up_to(patience);
    if has_period(task) { once.every(MEMORY) } else { once.remember(MEMORY) }
}

/// Does it all in one call, which must report what became of the work. Says whether it gave an outcome.
pub async fn run(task: &mut Task) -> bool {
    let once = once(task);
    let duration = task.hold_time();
    let succeeds = task.rng.bool();
    let witness = task.witness.clone();
    let mut has_started = false;
    let work = async {
        has_started = true;
        let _holding = Presence::new(&witness, Role::Holder);
        sleep(duration).await;
        if !succeeds {
            return Err(());
        }
        witness.state.lock().completing = Some(witness.now());
        Ok(())
    };
    let Some(result) = task.maybe_cancel(once.run(work)).await else { return false };
    let is_right = match &result {
        Ok(Outcome::Ran(())) => has_started && succeeds,
        Ok(Outcome::Failed(())) => has_started && !succeeds,
        Ok(_) => !has_started,
        Err(error) => !(has_started && error.is_retryable()),
    };
    if !is_right {
        task.anomaly(format!("a job gave {result:?}, and whether it started is {has_started}"));
    }
    task.accept(result).is_some()
}

/// Says whether it ran the job, or found it done.
pub async fn take_turn(task: &mut Task) -> bool {
    let once = once(task);
    let asking = Asking::new(task, &Member::only(&task.name, Mode::Exclusive), Entry::Relayed);
    let began = task.now();
    let job = match task.maybe_cancel(once.begin()).await.and_then(|turn| task.accept(turn)) {
        Some(Turn::Yours(job)) => job,
        Some(Turn::Done) => {
            check_done(task, began);
            return true;
        }
        _ => return false,
    };
    let mut promise = asking.promise(&job);
    let last = task.state.lock().completion;
    let last = last.filter(|last| last.was_alone && job.is_held() || last.returned < began);
    if let Some(from) = last.and_then(|last| last.bars_from)
        && task.now().since(from) < MEMORY.mul_f64(0.95)
    {
        task.broken(from, "a job that was done ran again".into());
    }
    task.pause(task.habits.hold, false).await;

    if task.rng.bool() {
        promise.with(job.into()).release(task).await;
        return true;
    }
    promise.observe(&job);
    let (asked, until) = (task.now(), promise.until);
    drop(promise);
    task.state.lock().completing = Some(asked);
    if task.maybe_cancel(job.complete()).await.and_then(|result| task.accept(result)).is_some() {
        let returned = task.now();
        // Where a period ends is unknown, but a whole one lies between the last run and the next.
        let bars_from = if has_period(task) { last.map(|last| last.began) } else { Some(asked) };
        task.state.lock().completion =
            Some(Completion { began, bars_from, returned, was_alone: returned < until });
    }
    true
}

/// Only a success makes it done. A fault can hold up its report for any time.
fn check_done(task: &Task, asked: Time) {
    let is_recent = |at: Time| task.settings().has_faults || asked.since(at) < 2 * MEMORY;
    let completing = task.state.lock().completing;
    if !completing.is_some_and(is_recent) {
        task.anomaly("a job was done without a success".into());
    }
}
