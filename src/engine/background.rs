//! A client's engine, and its own thread, which renews and releases whatever the application's
//! runtime is doing.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join},
};
use tokio::sync::{Notify, oneshot};

use super::{
    blocking::is_blocked,
    local_queue::LocalQueues,
    poller::Pollers,
    registry::{Phase, Registry, SUSPEND_CHECK, TICK},
    release::{Release, Releases},
    renewal_queue::RenewalQueue,
};
use crate::{
    env::{self, Instant, Mutex, Process, RuntimeThread, Spawner},
    store::ReleaseArgs,
    values::{Error, ErrorKind, Result, Settings, Terms},
};

/// How long dropping the last handle waits for releases that are on their way.
const FLUSH: Duration = Duration::from_secs(1);
const WARNING_GAP: Duration = Duration::from_secs(10);

/// One client's state. Background tasks own this, and users' handles own the [`Engine`] around it.
pub(super) struct Background {
    pub settings: Settings,
    /// Those of an exclusive request with no options, which very many claims may share.
    pub usual_terms: Arc<Terms>,
    pub spawner: Spawner,
    pub registry: Registry,
    pub releases: Releases,
    pub renewals: RenewalQueue,
    pub queues: Arc<LocalQueues>,
    pub pollers: Pollers,
    renewal_warned: Mutex<Option<Instant>>,
    /// Whether it runs on the application's runtime, whose clock may be paused.
    is_guest: bool,
    process: Process,
}

/// Keeps the background running. Only users' handles and guards own it, so it ends with the last.
pub(crate) struct Engine {
    pub(super) background: Arc<Background>,
    /// Takes the last work of the background, which ends after that.
    stop: Option<oneshot::Sender<BoxFuture<'static, ()>>>,
    thread: Option<JoinHandle<()>>,
    cleanup: Mutex<Cleanup>,
}

/// What the background waits for after the releases.
type Cleanup = Option<BoxFuture<'static, ()>>;

impl Background {
    /// Only a thread of its own says when it is `unparked`.
    fn start(
        settings: Settings,
        spawner: Spawner,
        unparked: Option<Arc<Notify>>,
    ) -> io::Result<Arc<Self>> {
        let is_guest = unparked.is_none();
        let background = Arc::new(Self {
            usual_terms: Terms::usual(settings.lease).into(),
            settings,
            registry: Registry::default(),
            releases: Releases::default(),
            renewals: RenewalQueue::start(&spawner),
            queues: Arc::default(),
            renewal_warned: Mutex::default(),
            pollers: Pollers::default(),
            spawner,
            is_guest,
            process: Process::current()?,
        });
        let shared = background.clone();
        // On a user's paused clock the checks would only make a long sleep slow.
        let can_suspend = !is_guest || env::is_simulated();
        let longest_sleep = if can_suspend { SUSPEND_CHECK } else { Duration::MAX };
        background.spawner.spawn(async move {
            let unparked = unparked.unwrap_or_default();
            let timers = shared.registry.run_timers(longest_sleep, &unparked);
            join(timers, shared.registry.ticker.run(TICK)).await;
        });
        Ok(background)
    }

    /// Whether the caller is a forked child. There every claim and connection is the parent's, the
    /// client's thread is missing, and any of its mutexes may be locked for good.
    pub(super) fn has_forked(&self) -> bool {
        self.process.has_forked()
    }

    /// The time that its timers go by, from any thread.
    pub(super) fn now(&self) -> Instant {
        let _entered = self.is_guest.then(|| self.spawner.enter());
        env::now()
    }

    /// An outage fails every renewal of every hold, and one warning now and then says as much.
    pub(super) fn may_warn_of_renewal(&self) -> bool {
        let mut warned = self.renewal_warned.lock();
        let is_due = warned.is_none_or(|time| env::since(time) >= WARNING_GAP);
        if is_due {
            *warned = Some(env::now());
        }
        is_due
    }

    async fn flush(self: Arc<Self>, cleanup: Cleanup) {
        let flush = async {
            self.releases.finished().await;
            OptionFuture::from(cleanup).await
        };
        let _ = env::timeout(FLUSH, flush).await;
    }
}

async fn run_until(stopped: oneshot::Receiver<BoxFuture<'static, ()>>) {
    OptionFuture::from(stopped.await.ok()).await;
}

impl Engine {
    pub fn on_thread(settings: Settings) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let RuntimeThread { spawner, thread, unparked } =
            env::spawn_thread("redbaton", || run_until(stopped)).map_err(cannot_start)?;
        let background =
            Background::start(settings, spawner, Some(unparked)).map_err(cannot_start)?;
        Ok(Self { background, stop: Some(stop), thread: Some(thread), cleanup: Mutex::default() })
    }

    /// Runs on the application's runtime, so as to share its clock.
    #[cfg(any(test, feature = "testing"))]
    pub fn on_runtime(settings: Settings, runtime: &Spawner) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let mut spawner = runtime.clone();
        let scope = spawner.scope();
        let background = Background::start(settings, spawner, None).map_err(cannot_start)?;
        runtime.spawn(async move {
            let _scope = scope;
            run_until(stopped).await;
        });
        Ok(Self { background, stop: Some(stop), thread: None, cleanup: Mutex::default() })
    }

    /// Makes `work` the end of the flush, for a store whose releases go on after they are confirmed.
    /// What it owns is never dropped in a forked child.
    pub fn finish_with(&self, work: impl Future<Output = ()> + Send + 'static) {
        *self.cleanup.lock() = Some(Box::pin(work));
    }

    pub fn spawner(&self) -> &Spawner {
        &self.background.spawner
    }

    pub fn settings(&self) -> &Settings {
        &self.background.settings
    }

    pub fn check_process(&self) -> Result<()> {
        if self.background.has_forked() { Err(forked()) } else { Ok(()) }
    }

    /// Runs `work` on the caller's tokio runtime, or with this one's timers and I/O if it has none.
    pub fn host<T>(
        &self,
        mut work: impl Future<Output = Result<T>> + Unpin,
    ) -> impl Future<Output = Result<T>> {
        poll_fn(move |context| {
            self.check_process()?;
            let has_runtime = env::is_in_runtime() && !is_blocked();
            let _entered = (!has_runtime).then(|| self.spawner().enter());
            work.poll_unpin(context)
        })
    }

    pub fn is_draining(&self) -> bool {
        self.background.has_forked() || self.background.registry.has_reached(Phase::Draining)
    }

    /// It owns only the background, so it does not keep the client alive.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let background = self.background.clone();
        async move {
            if !background.has_forked() {
                background.registry.reached(Phase::Draining).await;
            }
        }
    }

    /// Ends the waits of all but holders, and gives the holds until `timeout` to end. The caller closes next.
    pub async fn drain(&self, timeout: Duration) -> Result<()> {
        let work = pin!(async {
            let start = env::now();
            self.background.registry.begin_drain();
            self.background.queues.rouse(u64::MAX);
            env::timeout(timeout, self.background.registry.drained()).await.map_err(|_| {
                Error::new(ErrorKind::Busy, format!("a lock was still held after {timeout:?}"))
            })?;
            // A close would cut short an `unlock` that has yet to get its answer.
            let time_left = timeout.saturating_sub(env::since(start));
            let _ = env::timeout(time_left, self.background.releases.unattended()).await;
            Ok(())
        });
        self.host(work).await
    }

    /// Ends every hold and every wait, and waits until the server has been told.
    pub async fn close(&self) -> Result<()> {
        let background = &self.background;
        let work = pin!(async {
            // Another close must not find everything released before this one has begun.
            let listing = background.releases.hold_open();
            let open = background.registry.close();
            background.queues.rouse(u64::MAX);
            for lease in open.leases {
                lease.close();
            }
            // Their requests may never be polled again, or may be about to send.
            for claim in open.attempts {
                let args = ReleaseArgs { in_doubt: true, ..ReleaseArgs::default() };
                drop(Release::new(background, claim, args));
            }
            drop(listing);
            let limit = background.call_limit();
            if background.releases.confirmed_within(limit).await {
                return Ok(());
            }
            let message =
                format!("not every release was confirmed within {limit:?}: the rest will expire");
            Err(Error::new(ErrorKind::Unavailable, message))
        });
        self.host(work).await
    }
}

pub(crate) fn forked() -> Error {
    let message = "the client belongs to the parent process: make a new one after a fork";
    Error::new(ErrorKind::Closed, message)
}

impl Drop for Engine {
    /// Blocks for the flush, or a program that returns from `main` would leave its locks taken.
    fn drop(&mut self) {
        if self.background.has_forked() {
            let parts = (self.stop.take(), self.thread.take(), self.cleanup.get_mut().take());
            return std::mem::forget((parts, self.background.clone()));
        }
        if let Some(stop) = self.stop.take() {
            let _ =
                stop.send(Box::pin(self.background.clone().flush(self.cleanup.get_mut().take())));
        }
        // A waker that is dropped on the client's thread can own the last handle.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}

fn cannot_start(cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot start the client's thread: {cause}"))
}
