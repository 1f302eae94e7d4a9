//! A request for a lock: its options, and the future that takes it.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use super::{deferred::Deferred, guard::Guard, owner::Owner};
use crate::{
    engine::{self, Acquisition, Holds, LockSet, Wait, acquire},
    values::{ErrorKind, Options, Result},
};

/// A request for a lock. Set its options, then [`run`](Self::run) work under it, or `.await` it for
/// its guard, or [`wait`](Self::wait) in blocking code.
///
/// It is a `Send` future that does not borrow the lock, so it can be spawned or collected. `'o` is
/// the borrow of an [`Owner`], and `T` is the guard, or an `Option` of it for a `try_` call.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
/// let request = client.mutex("report").lock().timeout(Duration::from_secs(5)).label("nightly");
/// let guard = request.await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// - [`Busy`](ErrorKind::Busy) when the timeout runs out. A `try_` call gives `None` instead.
/// - [`Unavailable`](ErrorKind::Unavailable) when the server is unreachable or [paused](crate::Pause)
///   at the timeout, or unreachable for the client's [`outage_limit`](crate::ClientBuilder::outage_limit).
///   A `try_` call without a timeout makes one attempt.
/// - [`InvalidInput`](ErrorKind::InvalidInput), before any I/O, for an empty name or one over 1,024
///   bytes, an option out of range, or an option that this kind of lock cannot honour.
///
/// # Cancel safety
///
/// Drop it at any point: its place in the queue, or a grant on its way, is given up in the background.
#[must_use = "a request does nothing until it is awaited"]
pub struct Request<'o, T = Guard> {
    future: Deferred<RequestPlan<'o>, Acquisition<'o>>,
    finish: fn(Result<Guard>) -> Result<T>,
}

struct RequestPlan<'o> {
    /// Or the bad input that kept them from being named.
    locks: Result<LockSet>,
    options: Options,
    owner: Option<&'o mut Owner>,
}

impl<T> Request<'static, T> {
    pub(crate) fn waiting(locks: Result<LockSet>) -> Self
    where
        T: Wrap,
    {
        let plan = RequestPlan { locks, options: Options::default(), owner: None };
        Self { future: Deferred::Planned(plan), finish: |outcome| outcome.map(T::wrap) }
    }
}

impl<T> Request<'static, Option<T>> {
    pub(crate) fn trying(locks: Result<LockSet>) -> Self
    where
        T: Wrap,
    {
        let options = Options { timeout: Some(Duration::ZERO), ..Options::default() };
        let finish = |outcome: Result<Guard>| match outcome {
            Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
            outcome => outcome.map(T::wrap).map(Some),
        };
        Self { future: Deferred::Planned(RequestPlan { locks, options, owner: None }), finish }
    }
}

/// A type of guard.
pub(crate) trait Wrap {
    fn wrap(guard: Guard) -> Self;
}

impl Wrap for Guard {
    fn wrap(guard: Guard) -> Self {
        guard
    }
}

impl<'o, T> Request<'o, T> {
    /// Waits at most this long, from when the request is first polled. Zero makes one attempt, and
    /// [`Duration::MAX`] waits for ever.
    ///
    /// The call ends on time whatever the server does, except that a server which has not answered
    /// at all gets 250 ms to do so, and that leaving the queue can take 200 ms more.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.timeout = Some(timeout))
    }

    /// How long the lock outlives a holder that crashes or is cut off: 100 ms to 30 days. It is
    /// renewed in the background, so it does not limit the work. The default is the client's, 30 s.
    ///
    /// A lock that was waited for arrives with at most the client's
    /// [`waiter_timeout`](crate::ClientBuilder::waiter_timeout) to live. The client confirms it about
    /// 10 ms later, unless it is released by then, and from that point it has its whole lease.
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|options| options.lease = Some(lease))
    }

    /// A lease that is not renewed: the hold is lost after this long, unless you
    /// [`extend`](Guard::extend) it. 100 ms to 30 days.
    pub fn fixed_lease(self, lease: Duration) -> Self {
        self.with(|options| options.fixed_lease = Some(lease))
    }

    /// Ends the hold this long after it began, as lost, and frees the lock. It guards against work
    /// that hangs while renewal goes on. 1 ms to 30 days.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.with(|options| options.max_hold = Some(max_hold))
    }

    /// Keeps the lock taken for at least this long after the hold began, across unlock, drop and
    /// crash, so that a quick job which several hosts start at about the same time runs once.
    /// Unlocking does not wait for it. 1 ms to 30 days.
    pub fn min_hold(self, min_hold: Duration) -> Self {
        self.with(|options| options.min_hold = Some(min_hold))
    }

    /// Says what the lock is for, to whoever reads its status. Up to 256 bytes.
    pub fn label(self, label: impl AsRef<str>) -> Self {
        self.with(|options| options.label = Some(label.as_ref().into()))
    }

    /// Makes the lock reentrant: if `owner` holds it already, this adds a hold without waiting.
    pub fn owner(mut self, owner: &'o mut Owner) -> Self {
        self.future.change(|plan| plan.owner = Some(owner));
        self
    }

    /// Blocks the thread until the request ends, in code that is not async, such as `spawn_blocking`.
    ///
    /// # Errors
    ///
    /// As for `.await`, and [`InvalidInput`](ErrorKind::InvalidInput) in async code.
    pub fn wait(self) -> Result<T> {
        engine::block_on("Request::wait", self)
    }

    pub(super) fn with(mut self, set: impl FnOnce(&mut Options)) -> Self {
        self.future.change(|plan| set(&mut plan.options));
        self
    }
}

impl<T> Future for Request<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let outcome = ready!(poll_holds(&mut self.future, context));
        Poll::Ready((self.finish)(outcome.map(Guard::new)))
    }
}

/// With no type parameter it is compiled here, where the engine's steps can be inlined.
fn poll_holds<'o>(
    future: &mut Deferred<RequestPlan<'o>, Acquisition<'o>>,
    context: &mut Context<'_>,
) -> Poll<Result<Holds>> {
    future.poll(context, |RequestPlan { locks, options, owner }| {
        acquire(locks?, &options, Wait::new(options.timeout), owner.map(|owner| &mut owner.0))
    })
}

impl<T> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        if let Deferred::Planned(RequestPlan { locks: Ok(locks), options, .. }) = &self.future {
            request.field("lock", locks).field("options", options);
        }
        request.finish_non_exhaustive()
    }
}
