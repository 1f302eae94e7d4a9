//! The future of a wait that gives no lock of its own.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use arcstr::Substr;

use futures::{FutureExt, future::BoxFuture};

use super::deferred::Deferred;
use crate::{engine::Wait, telemetry::Traced, values::Result};

/// A wait for a [`CountDownLatch`](crate::CountDownLatch), a [`Condition`](crate::Condition) or a
/// [`RateLimiter`](crate::RateLimiter).
///
/// It is a `Send` future that borrows nothing, so it can be spawned or collected.
#[derive(derive_more::Debug)]
#[must_use = "a wait does nothing until it is awaited"]
#[debug("Waiting {{ .. }}")]
pub struct Waiting<T = ()>(Deferred<WaitPlan<T>, BoxFuture<'static, Result<T>>>);

struct WaitPlan<T> {
    timeout: Option<Duration>,
    start: Box<dyn FnOnce(Wait) -> BoxFuture<'static, Result<T>> + Send>,
}

impl<T> Waiting<T> {
    pub(crate) fn new<F: Future<Output = Result<T>> + Send + 'static>(
        name: &Substr,
        kind: &'static str,
        start: impl FnOnce(Wait) -> F + Send + 'static,
    ) -> Self {
        let name = name.clone();
        let start = Box::new(move |wait| {
            let mut traced = Traced::wait(&name, kind);
            start(wait).inspect(move |outcome| traced.end_wait(outcome)).boxed()
        });
        Self(Deferred::Planned(WaitPlan { timeout: None, start }))
    }

    /// Gives [`Busy`](crate::ErrorKind::Busy) after this long, from when the wait is first polled.
    /// Zero looks once, and [`Duration::MAX`] waits for ever.
    ///
    /// The call ends on time whatever the server does, except that a server which has not answered
    /// at all gets 250 ms to do so, and that leaving a rate limiter's queue can take 200 ms more.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.change(|plan| plan.timeout = Some(timeout));
        self
    }

    /// Blocks the thread until the wait ends, as [`block_on`](crate::block_on) does.
    pub fn wait(self) -> Result<T> {
        crate::engine::block_on("Waiting::wait", self)
    }
}

impl<T> Future for Waiting<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll(context, |plan| Ok((plan.start)(Wait::new(plan.timeout))))
    }
}
