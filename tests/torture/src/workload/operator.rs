//! What an operator changes: whether a job is done, whether a limiter is full, and a semaphore's size.
//!
//! The tasks only say what each call saw, and what it may have set. The simulation judges that afterwards.

use std::time::Duration;

use redbaton::{Result, Turn};

use super::task::Task;
use crate::{
    clock::{Span, Time, ms},
    history::{Access, Note, Value},
};

/// Longer than a run, so that nothing is forgotten or refilled by itself.
const HOUR: Duration = ms(3_600_000);
/// How long the faults can hold up a request that nobody waits for any more.
const LATENESS: Duration = ms(1_000);

const RUN_KEYS: [Option<&str>; 3] = [None, Some("monday"), Some("tuesday")];
/// A job that is due or a limiter that is full, and the opposite.
const FRESH: u32 = 0;
const SPENT: u32 = 1;
/// Sizes are multiples of this, which is more than is ever held.
const SIZE_STEP: u32 = 1_000;

impl Task {
    fn saw(&self, from: Time, value: Value) {
        self.note(Note::Access(Access::Saw, value, Span { from, to: self.now() }));
    }

    /// Makes a call that sets these values.
    async fn set<T>(
        &mut self,
        access: Access,
        values: &[Value],
        call: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let from = self.now();
        let output = self.call(call).await;
        // A job's success is sent again for as long as its lease.
        let doubt =
            if output.is_some() { Duration::ZERO } else { self.settings().lease + LATENESS };
        for &value in values {
            self.note(Note::Access(access, value, Span { from, to: self.now() + doubt }));
            if output.is_some() {
                self.saw(from, value);
            }
        }
        output
    }
}

/// Resets a job or one of its keys, or asks for its turn. Says whether it got an answer.
pub async fn reset_job(task: &mut Task) -> Option<()> {
    let key = RUN_KEYS[task.rng.usize(..RUN_KEYS.len())];
    let once = task.process.client().once(&task.name).remember(HOUR);
    let once = match key {
        Some(key) => once.key(key),
        None => once,
    };
    if task.rng.u8(..5) == 0 {
        let keys = if key.is_some() { &[key][..] } else { &RUN_KEYS };
        let values: Vec<_> = keys.iter().map(|&key| Value { key, number: FRESH }).collect();
        return task.set(Access::SetOnce, &values, once.reset()).await.map(drop);
    }
    let asked = task.now();
    let done = Value { key, number: SPENT };
    match task.call(once.begin()).await? {
        Turn::Yours(job) => {
            task.saw(asked, Value { key, number: FRESH });
            if task.rng.bool() {
                task.set(Access::SetOnce, &[done], job.complete()).await?;
            }
        }
        Turn::Done => task.saw(asked, done),
        _ => return None,
    }
    Some(())
}

/// Resets a limiter that has one permit, takes that, or looks whether it is there.
pub async fn reset_limiter(task: &mut Task) -> Option<()> {
    let limiter = task.process.client().rate_limiter(&task.name, 1, HOUR);
    let limiter = if task.is_of_even_group() { limiter } else { limiter.burst(1) };
    let value = |number| Value { key: None, number };
    match task.rng.u8(..12) {
        0 => task.set(Access::SetOnce, &[value(FRESH)], limiter.reset()).await,
        // Each attempt gives back what the last one took, and takes it anew.
        1..4 => task.set(Access::Set, &[value(SPENT)], limiter.try_acquire()).await.map(drop),
        _ => {
            let asked = task.now();
            let available = task.call(limiter.available()).await?;
            task.saw(asked, value(if available > 0 { FRESH } else { SPENT }));
            Some(())
        }
    }
}

/// Sets a semaphore's size, gives it back to the handles, uses the semaphore, or reads its size.
pub async fn resize(task: &mut Task) -> Option<()> {
    let semaphore = task.process.client().semaphore(&task.name, SIZE_STEP);
    let value = |number| Value { key: None, number };
    match task.rng.u8(..10) {
        0 | 1 => {
            let size = task.rng.u32(2..100) * SIZE_STEP;
            task.set(Access::SetOnce, &[value(size)], semaphore.set_permits(size)).await
        }
        2 => task.set(Access::SetOnce, &[value(SIZE_STEP)], semaphore.reset_permits()).await,
        3..6 => task.call(semaphore.try_acquire()).await.map(drop),
        _ => {
            let asked = task.now();
            let available = task.call(semaphore.available()).await?;
            task.saw(asked, value(available.next_multiple_of(SIZE_STEP)));
            Some(())
        }
    }
}
