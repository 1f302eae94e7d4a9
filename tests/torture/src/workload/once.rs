//! A job that is remembered for a short time, or has a short period, and so runs again and again. Some of its
//! runs have keys, each of which is remembered for as long.

use std::time::Duration;

use redbaton::{ErrorKind, Once, Outcome, Turn};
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

type RunKey = Option<&'static str>;

/// When a completion was last asked for, and the last that is known to have been recorded.
#[derive(Default)]
pub(super) struct Successes {
    completing: Option<Time>,
    completion: Option<Completion>,
}

/// A success that the server has recorded.
#[derive(Clone, Copy)]
struct Completion {
    /// When its run was asked for.
    began: Time,
    /// No run that follows it can begin within `MEMORY` of this time.
    bars_from: Option<Time>,
    returned: Time,
    /// Whether the job's lock was valid until then, so that no other run can have been under way.
    was_alone: bool,
}

fn has_period(task: &Task, key: RunKey) -> bool {
    key.is_none() && task.is_of_even_group()
}

fn draw_key(task: &mut Task) -> RunKey {
    [None, None, Some("monday"), Some("tuesday")][task.rng.usize(..4)]
}

fn once(task: &mut Task, key: RunKey) -> Once {
    let patience = if task.rng.bool() { Duration::ZERO } else { task.up_to(ms(600)) };
    let once = task.process.client().once(&task.name).wait_up_to(patience);
    match key {
        Some(key) => once.key(key).remember(MEMORY),
        None if has_period(task, key) => once.every(MEMORY),
        None => once.remember(MEMORY),
    }
}

/// Does it all in one call, which must report what became of the work. Says whether it gave an outcome.
pub async fn run(task: &mut Task) -> bool {
    let key = draw_key(task);
    let once = once(task, key);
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
        witness.state.lock().successes.entry(key).or_default().completing = Some(witness.now());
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
    let key = draw_key(task);
    let once = once(task, key);
    task.maybe_reset(once.reset()).await;
    let asking = Asking::new(task, &Member::only(&task.name, Mode::Exclusive), Entry::Relayed);
    let began = task.now();
    let job = match task.maybe_cancel(once.begin()).await.and_then(|turn| task.accept(turn)) {
        Some(Turn::Yours(job)) => job,
        Some(Turn::Done) => {
            check_done(task, key, began);
            return true;
        }
        _ => return false,
    };
    let mut promise = asking.promise(&job);
    let last = task.state.lock().successes.entry(key).or_default().completion;
    let last = last.filter(|last| last.was_alone && job.is_held() || last.returned < began);
    if let Some(from) = last.and_then(|last| last.bars_from)
        && task.state.lock().reset_until < Some(from)
        && task.now().since(from) < MEMORY.mul_f64(0.95)
    {
        task.broken(from, format!("a job that was done ran again, with the key {key:?}"));
    }
    task.pause(task.habits.hold, false).await;

    if task.rng.bool() {
        promise.with(job.into()).release(task).await;
        return true;
    }
    promise.observe(&job);
    let (asked, until) = (task.now(), promise.until);
    drop(promise);
    task.state.lock().successes.entry(key).or_default().completing = Some(asked);
    let result = task.maybe_cancel(job.complete()).await;
    let returned = task.now();
    if let Some(Err(error)) = &result
        && error.kind() == ErrorKind::Unavailable
        && task.is_simulated()
        && !task.process.is_stopping()
        && returned.since(asked) < task.settings().lease.mul_f64(0.95)
    {
        task.anomaly(format!("a success was given up before its lease had passed: {error}"));
    }
    if result.and_then(|result| task.accept(result)).is_some() {
        // Where a period ends is unknown, but a whole one lies between the last run and the next.
        let bars_from =
            if has_period(task, key) { last.map(|last| last.began) } else { Some(asked) };
        task.state.lock().successes.entry(key).or_default().completion =
            Some(Completion { began, bars_from, returned, was_alone: returned < until });
    }
    true
}

/// Only a success makes it done. A fault can hold up its report for any time.
fn check_done(task: &Task, key: RunKey, asked: Time) {
    let is_recent = |at: Time| task.settings().has_faults || asked.since(at) < 2 * MEMORY;
    let completing = task.state.lock().successes.entry(key).or_default().completing;
    if !completing.is_some_and(is_recent) {
        task.anomaly("a job was done without a success".into());
    }
}
