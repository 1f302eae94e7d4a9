//! A rate limiter, as a window or as a bucket. It must not admit too much, nor keep its permits from those who wait.

use std::time::Duration;

use futures::FutureExt;
use redbaton::{ErrorKind, RateLimiter, Result};
use tokio::time::{Instant, sleep};

use super::task::{SLACK, Task};
use crate::clock::{Time, ms};

const PERMITS: u32 = 20;
const PERIOD: Duration = ms(100);
/// A server's clock and a client's can each be a hundredth fast.
const DRIFT: f64 = 1.025;
/// How many admissions the longest window that is checked begins with.
const REMEMBERED: usize = 64;
/// How long a task that wakes late leaves its wait unpolled.
const OVERSLEEP: Duration = ms(400);
/// How old the permits of such a task may be.
const LATENESS: Duration = ms(100);
/// How much of a timer's lateness a bucket makes up for.
const CATCH_UP: Duration = ms(10);
/// How long a client may take to find that those ahead of it have gone.
const NOTICE: Duration = ms(150);

#[derive(Clone, Copy)]
pub(super) struct Admission {
    /// The permits were not taken before this.
    earliest: Time,
    count: u32,
}

fn is_window(task: &Task) -> bool {
    task.is_of_even_group()
}

/// Says whether it was admitted.
pub async fn take_turn(task: &mut Task) -> bool {
    let burst = task.settings().permits;
    let limiter = task.process.client().rate_limiter(&task.name, PERMITS, PERIOD);
    let limiter = if is_window(task) { limiter } else { limiter.burst(burst) };
    task.maybe_reset(limiter.reset()).await;
    let count = task.rng.u32(1..=burst);
    let asked = task.now();
    let oversleeps = task.very_rarely();
    let result = if oversleeps {
        Some(oversleep(task, &limiter, count).await)
    } else if task.rarely() {
        try_once(task, &limiter, count).await
    } else {
        wait(task, &limiter, count).await
    };
    let Some(result) = result else {
        // It may have been dropped with its permits on their way.
        note_served(task, task.now());
        return false;
    };
    if task.accept(result) != Some(true) {
        return false;
    }
    let mut earliest = asked;
    if task.is_calm() {
        let round_trip = task.settings().round_trip.unwrap_or_default();
        let catch_up = if is_window(task) { Duration::ZERO } else { CATCH_UP };
        let age =
            round_trip + SLACK + catch_up + if oversleeps { LATENESS } else { Duration::ZERO };
        earliest = asked + task.now().since(asked).saturating_sub(age);
        check_progress(task, asked, 4 * round_trip);
    }
    check_windows(task, Admission { earliest, count });
    true
}

async fn try_once(task: &mut Task, limiter: &RateLimiter, count: u32) -> Option<Result<bool>> {
    let most = if is_window(task) { PERMITS } else { task.settings().permits };
    let available = task.accept(limiter.available().await);
    if available > Some(most) {
        task.anomaly(format!("{available:?} permits are available, of {most}"));
    }
    let result = task.maybe_cancel(limiter.try_acquire_many(count)).await?;
    if let Ok(admission) = &result
        && (admission.is_admitted() == admission.retry_after().is_some()
            || admission.remaining() > most)
    {
        task.anomaly(format!("{admission:?} is wrong about what is left"));
    }
    Some(result.map(|admission| admission.is_admitted()))
}

async fn wait(task: &mut Task, limiter: &RateLimiter, count: u32) -> Option<Result<bool>> {
    let timeout = if task.rarely() { task.up_to(ms(100)) } else { ms(10_000) };
    let start = Instant::now();
    let pauses = task.process.env.pauses();
    let result = task.maybe_cancel(limiter.acquire_many(count).timeout(timeout)).await?;
    let took = start.elapsed();
    let failure = result.as_ref().err().map(|error| error.kind());
    if let Some(round_trip) = task.settings().round_trip
        && !timeout.is_zero()
        && took > task.time_allowed(timeout, failure, round_trip)
        && task.process.env.pauses() == pauses
    {
        task.anomaly(format!("a call with a timeout of {timeout:?} took {took:?}"));
    }
    if let Err(error) = &result
        && error.kind() == ErrorKind::Busy
        && error.retry_after().is_none()
    {
        task.anomaly(format!("a refusal does not say when to try again: {error}"));
    }
    Some(result.map(|()| true))
}

async fn oversleep(task: &Task, limiter: &RateLimiter, count: u32) -> Result<bool> {
    let mut waiting = limiter.acquire_many(count);
    if let Some(result) = (&mut waiting).now_or_never() {
        return result.map(|()| true);
    }
    note_served(task, task.now() + OVERSLEEP);
    sleep(OVERSLEEP).await;
    waiting.await.map(|()| true)
}

fn note_served(task: &Task, time: Time) {
    let mut state = task.state.lock();
    state.last_served = state.last_served.max(Some(time));
}

/// While anybody waits, somebody is served in each period, however many have dropped their waits.
fn check_progress(task: &Task, asked: Time, travel: Duration) {
    let last = task.state.lock().last_served.unwrap_or(asked).max(asked);
    let idle = task.now().max(last).since(last);
    if idle > PERIOD.mul_f64(DRIFT) + NOTICE + travel {
        task.anomaly(format!("a rate limiter served nobody for {idle:?}"));
    }
    note_served(task, task.now());
}

/// Records the window that ends now and has the least room left.
fn check_windows(task: &Task, newest: Admission) {
    let mut state = task.state.lock();
    let reset_until = state.reset_until;
    let admissions = &mut state.admissions;
    admissions.insert(admissions.partition_point(|other| other.earliest < newest.earliest), newest);
    admissions.retain(|admission| Some(admission.earliest) > reset_until);
    admissions.drain(..admissions.len().saturating_sub(REMEMBERED));
    let mut seen = 0;
    let windows = admissions.iter().rev().map(|first| {
        seen += u64::from(first.count);
        let periods = task.now().since(first.earliest).div_duration_f64(PERIOD) * DRIFT;
        let most = match is_window(task) {
            true => u64::from(PERMITS) * (periods as u64 + 1),
            false => {
                u64::from(task.settings().permits) + (periods * f64::from(PERMITS)).ceil() as u64
            }
        };
        Window { from: first.earliest, seen, most }
    });
    if let Some(Window { from, seen, most }) =
        windows.min_by_key(|window| window.most.cast_signed() - window.seen.cast_signed())
    {
        task.counted(from, seen, 0..=most);
    }
}

struct Window {
    from: Time,
    seen: u64,
    most: u64,
}
