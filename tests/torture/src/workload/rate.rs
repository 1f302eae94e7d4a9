//! A rate limiter, of which no window may admit more than the burst and the rate allow.

use std::time::Duration;

use redbaton::ErrorKind;

use super::task::Task;
use crate::clock::{Time, ms};

const PERMITS: u32 = 20;
const PERIOD: Duration = ms(100);
/// A server's clock and a client's can each be a hundredth fast.
const DRIFT: f64 = 1.025;
/// How many admissions the longest window that is checked begins with.
const REMEMBERED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Admission {
    asked: Time,
    count: u32,
}

/// Says whether it was admitted.
pub async fn take_turn(task: &mut Task) -> bool {
    let burst = task.settings().permits;
    let limiter = task.process.client().rate_limiter(&task.name, PERMITS, PERIOD).burst(burst);
    let (count, asked) = (task.rng.u32(1..=burst), task.now());
    let result = if task.rarely() {
        let result = task.maybe_cancel(limiter.try_acquire_many(count)).await;
        if let Some(Ok(admission)) = &result
            && admission.is_admitted() == admission.retry_after().is_some()
        {
            task.anomaly(format!("{admission:?} is wrong about when to try again"));
        }
        result.map(|result| result.map(|admission| admission.is_admitted()))
    } else {
        let timeout = if task.rarely() { task.up_to(ms(100)) } else { ms(10_000) };
        let result = task.maybe_cancel(limiter.acquire_many(count).timeout(timeout)).await;
        if let Some(Err(error)) = &result
            && error.kind() == ErrorKind::Busy
            && error.retry_after().is_none()
        {
            task.anomaly(format!("a refusal does not say when to try again: {error}"));
        }
        result.map(|result| result.map(|()| true))
    };
    let is_admitted = result.and_then(|result| task.accept(result)) == Some(true);
    if is_admitted {
        check_windows(task, Admission { asked, count });
    }
    is_admitted
}

/// Records the window that ends now and has the least room left.
fn check_windows(task: &Task, newest: Admission) {
    let mut state = task.state.lock();
    let (admissions, now) = (&mut state.admissions, task.now());
    admissions.insert(admissions.partition_point(|other| other.asked < newest.asked), newest);
    admissions.drain(..admissions.len().saturating_sub(REMEMBERED));
    let mut seen = 0;
    let windows = admissions.iter().rev().map(|first| {
        seen += u64::from(first.count);
        let refilled = now.since(first.asked).div_duration_f64(PERIOD) * f64::from(PERMITS) * DRIFT;
        Window {
            from: first.asked,
            seen,
            most: u64::from(task.settings().permits) + refilled.ceil() as u64,
        }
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
