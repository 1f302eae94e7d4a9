//! Calls from code that is not async.

use std::{
    cell::Cell,
    task::{Context, Poll, Waker},
};

use tokio::task::coop;

use crate::values::{Error, Result};

/// Several times what tokio gives a task.
const BEYOND_ANY_BUDGET: usize = 512;

thread_local! {
    static IS_BLOCKED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the thread is in [`block_on`], where nothing may be driving the runtime that it has entered.
pub(super) fn is_blocked() -> bool {
    IS_BLOCKED.get()
}

struct Blocked;

impl Drop for Blocked {
    fn drop(&mut self) {
        IS_BLOCKED.set(false);
    }
}

/// Runs `work` to its end, unless that would stall other tasks.
pub(crate) fn block_on<T>(call: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    if is_in_tokio_task() || futures::executor::enter().is_err() {
        return Err(Error::invalid(format!(
            "{call} would stall other tasks: use the async form, or call it in spawn_blocking"
        )));
    }
    IS_BLOCKED.set(true);
    let _blocked = Blocked;
    futures::executor::block_on(work)
}

/// tokio has no way to ask. But it limits how much a task may do in one poll, and lifts that limit
/// exactly where blocking is allowed: in `spawn_blocking` and `block_in_place`, and outside it.
fn is_in_tokio_task() -> bool {
    let context = &mut Context::from_waker(Waker::noop());
    // Dropping the first step without progress gives back all the budget that is used here.
    let Poll::Ready(_first) = coop::poll_proceed(context) else { return true };
    (0..BEYOND_ANY_BUDGET)
        .any(|_| coop::poll_proceed(context).map(|step| step.made_progress()).is_pending())
}
