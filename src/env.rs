//! The library's only source of time, randomness, ids and tasks. `clippy.toml` keeps it so.
//!
//! Time is tokio's, which a test may pause, plus the time for which the host was suspended. So an
//! [`Instant`] goes through [`to_monotonic`] before a user or a timer gets it.

#![allow(clippy::disallowed_methods)]

mod instant;
pub(crate) mod suspend;
#[cfg(test)]
#[path = "env/tests/switching.rs"]
pub(crate) mod switching;
mod ticker;
pub(crate) mod watch;

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    sync::Arc,
    task::Poll,
    thread::JoinHandle,
    time::{self, Duration, SystemTime},
};

use futures::FutureExt;
use tokio::{
    runtime::{self, EnterGuard, Handle},
    sync::Notify,
    task::AbortHandle,
    time::{Sleep, Timeout},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::{instant::Instant, ticker::Ticker};

/// The engine's mutex. In tests it is where a model checker switches threads.
#[cfg(test)]
pub(crate) type Mutex<T> = switching::Mutex<T>;
#[cfg(not(test))]
pub(crate) type Mutex<T> = parking_lot::Mutex<T>;

pub(crate) fn now() -> Instant {
    Instant::from_std(awake_now().into_std()) + suspend::suspended()
}

/// For a timer, or a time that is only shown. It is quicker than [`now`], and leaves out a suspend.
pub(crate) fn awake_now() -> tokio::time::Instant {
    tokio::time::Instant::now()
}

/// The same moment on the clock of std's `Instant`, unless the host is suspended before it comes.
pub(crate) fn to_monotonic(time: Instant) -> time::Instant {
    (time - suspend::suspended()).into_std()
}

pub(crate) fn since(earlier: Instant) -> Duration {
    now() - earlier
}

/// The wall clock, which can step. Nothing is timed by it.
pub(crate) fn unix_time() -> Duration {
    simulated_time().unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

thread_local! {
    /// The wall clock of a thread that runs a simulation, where `fastrand`'s seed decides ids too.
    pub(crate) static SIMULATED_TIME: Cell<Option<Duration>> = const { Cell::new(None) };
}

fn simulated_time() -> Option<Duration> {
    if cfg!(feature = "testing") { SIMULATED_TIME.get() } else { None }
}

pub(crate) fn is_simulated() -> bool {
    simulated_time().is_some()
}

pub(crate) fn sleep(duration: Duration) -> Sleep {
    tokio::time::sleep(duration)
}

pub(crate) fn sleep_until(deadline: Instant) -> Sleep {
    tokio::time::sleep_until(to_monotonic(deadline).into())
}

pub(crate) fn timeout<F: IntoFuture>(duration: Duration, work: F) -> Timeout<F::IntoFuture> {
    tokio::time::timeout(duration, work)
}

pub(crate) fn timeout_at<F: IntoFuture>(deadline: Instant, work: F) -> Timeout<F::IntoFuture> {
    tokio::time::timeout_at(to_monotonic(deadline).into(), work)
}

/// Waits until `condition` holds. Whatever can make it hold must then call `changed.notify_waiters()`.
pub(crate) async fn until(changed: &Notify, condition: impl Fn() -> bool) {
    loop {
        // Made first, or a change just after the check would be missed.
        let notified = changed.notified();
        if condition() {
            return;
        }
        notified.await;
    }
}

/// Goes to the back of the runtime's queue. After tokio's `yield_now` no other worker can take the task,
/// so it would wait for one that is blocked.
pub(crate) async fn requeue() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// From 0 up to 1.
pub(crate) fn random() -> f64 {
    fastrand::f64()
}

pub(crate) fn shuffle<T>(items: &mut [T]) {
    fastrand::shuffle(items);
}

/// Between half of `delay` and all of it, so that clients do not return in step.
pub(crate) fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + random() / 2.0)
}

pub(crate) fn unique_id() -> Uuid {
    if is_simulated() {
        return Uuid::from_u128(fastrand::u128(..));
    }
    // With uuid's feature `fast-rng`, which any crate may turn on, a forked child repeats its parent.
    Uuid::from_u128(Uuid::new_v4().as_u128() ^ u128::from(std::process::id()))
}

/// Pauses between attempts, which double from 10 ms to 250 ms.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and gives the pause that follows it.
    pub fn pause(&mut self) -> Duration {
        let ceiling = Duration::from_millis(10).saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        jitter(ceiling.min(Duration::from_millis(250)))
    }
}

/// The process that something was made in.
pub(crate) struct Process(forkguard::Guard);

impl Process {
    pub fn current() -> io::Result<Self> {
        forkguard::Guard::try_new().map(Self).map_err(io::Error::other)
    }

    /// Whether the caller is a forked child of that process. It makes no system call.
    #[inline]
    pub fn has_forked(&self) -> bool {
        self.0.clone().detected_fork()
    }
}

pub(crate) fn is_in_runtime() -> bool {
    Handle::try_current().is_ok()
}

/// Runs `work` on the caller's runtime.
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    match current_scope() {
        None => tokio::spawn(work).abort_handle(),
        scope => Spawner { handle: Handle::current(), scope }.spawn(work),
    }
}

tokio::task_local! {
    /// Passes a spawner's scope on to the tasks that its tasks start.
    static SCOPE: CancellationToken;
}

fn current_scope() -> Option<CancellationToken> {
    if cfg!(feature = "testing") { SCOPE.try_with(Clone::clone).ok() } else { None }
}

/// Tells runtimes apart. A scope counts as one, so it has its own connections as a thread would.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RuntimeId {
    pub runtime: runtime::Id,
    is_scope: bool,
}

/// A thread with a runtime of its own.
pub(crate) struct RuntimeThread {
    pub spawner: Spawner,
    pub thread: JoinHandle<()>,
    /// Notified when the thread wakes, once in a few milliseconds at most. It is for work that
    /// is not worth waking it for.
    pub unparked: Arc<Notify>,
}

/// Runs `work` on a new thread, whose other tasks end with it.
pub(crate) fn spawn_thread<F: Future<Output = ()>>(
    name: &str,
    work: impl FnOnce() -> F + Send + 'static,
) -> io::Result<RuntimeThread> {
    let (started, outcome) = std::sync::mpsc::channel();
    let unparked = Arc::new(Notify::new());
    let notify = unparked.clone();
    let notified = parking_lot::Mutex::new(time::Instant::now());
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_all().on_thread_unpark(move || {
        let mut last = notified.lock();
        if last.elapsed() >= Duration::from_millis(4) {
            *last = time::Instant::now();
            notify.notify_waiters();
        }
    });
    // Built on its thread, because a runtime must not be dropped in async code.
    let run = move || match builder.build() {
        Ok(runtime) => {
            let _ = started.send(Ok(Spawner::from(runtime.handle())));
            runtime.block_on(work());
            // A plain drop would wait for a name lookup that hangs.
            runtime.shutdown_background();
        }
        Err(cause) => drop(started.send(Err(cause))),
    };
    let thread = std::thread::Builder::new().name(name.into()).spawn(run)?;
    Ok(RuntimeThread { spawner: outcome.recv().map_err(io::Error::other)??, thread, unparked })
}

/// Starts tasks on one runtime, from any thread.
#[derive(Clone)]
pub(crate) struct Spawner {
    handle: Handle,
    scope: Option<CancellationToken>,
}

impl From<&Handle> for Spawner {
    fn from(handle: &Handle) -> Self {
        Self { handle: handle.clone(), scope: None }
    }
}

impl Spawner {
    /// The caller's runtime, if it has one.
    pub fn current() -> Option<Self> {
        Handle::try_current().ok().map(|handle| Self { handle, scope: current_scope() })
    }

    /// Makes this spawner's tasks end when the result is dropped, though the runtime goes on.
    #[cfg(any(test, feature = "testing"))]
    pub fn scope(&mut self) -> tokio_util::sync::DropGuard {
        self.scope.insert(CancellationToken::new()).clone().drop_guard()
    }

    pub fn runtime_id(&self) -> RuntimeId {
        RuntimeId { runtime: self.handle.id(), is_scope: self.scope.is_some() }
    }

    /// Gives the calling thread this runtime's clock, timers and I/O.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        match self.scope.clone() {
            None => self.handle.spawn(work).abort_handle(),
            Some(scope) => {
                // Boxed, or every task would be compiled twice over.
                let work = SCOPE.scope(scope.clone(), work.boxed());
                self.handle.spawn(scope.run_until_cancelled_owned(work)).abort_handle()
            }
        }
    }
}

/// A task that ends with its owner.
pub(crate) struct Task(pub AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn pauses_grow_to_a_cap_and_vary() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.pause().as_micros()).collect();
        assert!(pauses[0] <= 10_000);
        assert!(pauses[5..].iter().all(|pause| (125_000..=250_000).contains(pause)));
        assert!(pauses[5..].iter().collect::<HashSet<_>>().len() > 50);
    }
}
