//! Races between callers' threads and the client's own, in orders that `shuttle` draws from a seed.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::FutureExt;
use parking_lot::Mutex;
use shuttle::{
    Config, FailurePersistence, Runner, future::block_on, scheduler::PctScheduler, thread,
};
use tokio::{runtime::Builder, task::yield_now};

use super::scripted::{Call, ClaimNumber, Handles, LEASE, Rig, TICK, acquire, only};
use crate::{
    engine::Hold,
    env::switching::IS_CHECKING,
    store::{Released, Validity},
    values::{ErrorKind, Options, Result},
};

const ORDERS: usize = 1000;
/// The scheduler looks for faults that take up to this many switches at the wrong moment.
const DEPTH: usize = 4;

/// What the store has done.
#[derive(Default)]
struct Log {
    granted: Vec<ClaimNumber>,
    released: Vec<ClaimNumber>,
    /// The claims whose renewals it refuses.
    revoked: Vec<ClaimNumber>,
}

#[derive(Clone)]
struct Scene {
    handles: Handles,
    log: Arc<Mutex<Log>>,
}

impl Scene {
    fn request(&self) -> impl Future<Output = Result<Hold>> + Unpin + use<> {
        Box::pin(acquire(self.handles.mutex("a"), Options::default(), None))
            .map(|holds| holds.map(only))
    }

    fn close(&self) -> Result<()> {
        block_on(self.handles.engine.close())
    }

    fn spawn(&self, body: impl FnOnce(Self) + Send + 'static) -> thread::JoinHandle<()> {
        let scene = self.clone();
        thread::spawn(move || body(scene))
    }

    fn until(&self, condition: impl Fn(&Log) -> bool) {
        while !condition(&self.log.lock()) {
            thread::yield_now();
        }
    }
}

impl Log {
    fn answer(&mut self, call: Call) {
        match call {
            // A release that came first has left its tombstone.
            Call::Acquire(call) if self.released.contains(&call.claim) => {}
            Call::Acquire(mut call) => {
                self.granted.push(call.claim);
                call.request.may_run = true;
                call.grant(LEASE);
            }
            Call::Renew(call)
                if self.revoked.iter().chain(&self.released).any(|gone| *gone == call.claim) =>
            {
                let _ = call.reply.send(Validity::Lost);
            }
            Call::Renew(call) => call.confirm(),
            Call::Release(call) => {
                self.released.push(call.claim);
                let _ = call.reply.send(Released::Yes);
            }
        }
    }

    fn is_all_released(&self) -> bool {
        self.granted.iter().all(|claim| self.released.contains(claim))
    }
}

/// Runs `caller` beside the client's thread. In the end, every grant must have been released.
fn check(caller: fn(Scene)) {
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, FailurePersistence::Print);
    Runner::new(PctScheduler::new_from_seed(1, DEPTH, ORDERS), config).run(move || {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _entered = runtime.enter();
        let (mut rig, done) = (Rig::new(), Arc::new(AtomicBool::new(false)));
        let (scene, finished) =
            (Scene { handles: rig.handles.clone(), log: Arc::default() }, done.clone());
        IS_CHECKING.set(true);
        let caller = scene.spawn(move |scene| {
            caller(scene.clone());
            scene.until(Log::is_all_released);
            finished.store(true, Ordering::SeqCst);
        });
        // A grant is then a millisecond old, so that a local hand-off need not wait for its token.
        let mut grants = 0;
        while !done.load(Ordering::SeqCst) {
            runtime.block_on(yield_now());
            while let Ok(call) = rig.calls.try_recv() {
                scene.log.lock().answer(call);
                thread::yield_now();
            }
            if scene.handles.watchers.lock().len() > grants {
                grants += 1;
                runtime.block_on(tokio::time::advance(TICK));
            }
            thread::yield_now();
        }
        caller.join().unwrap();
        IS_CHECKING.set(false);
    });
}

#[test]
fn a_local_hand_off_does_not_escape_a_loss() {
    check(|scene| {
        let first = block_on(scene.request()).unwrap();
        let mut second = scene.request();
        assert!((&mut second).now_or_never().is_none());
        scene.log.lock().revoked.push(ClaimNumber(0));
        let store = scene.spawn(|scene| scene.handles.recheck());

        drop(first);
        let second = block_on(second).unwrap();

        store.join().unwrap();
        if scene.log.lock().granted.len() == 1 {
            block_on(second.lost());
            assert!(!second.is_held());
        } else {
            assert!(second.is_held());
        }
    });
}

#[test]
fn a_renewal_that_a_release_overtakes_reports_no_loss() {
    check(|scene| {
        let hold = block_on(scene.request()).unwrap();
        let (lost, store) = (hold.lost(), scene.spawn(|scene| scene.handles.recheck()));

        block_on(hold.unlock()).unwrap();

        store.join().unwrap();
        scene.close().unwrap();
        assert!(lost.now_or_never().is_none());
        assert_eq!(scene.log.lock().released.len(), 1);
    });
}

#[test]
fn a_close_returns_only_when_a_grant_that_races_it_is_released() {
    check(|scene| {
        let close = |scene: Scene| {
            scene.until(|log| !log.granted.is_empty());
            scene.close().unwrap();
            assert!(scene.log.lock().is_all_released());
        };
        let closers = [scene.spawn(close), scene.spawn(close)];

        let outcome = block_on(scene.request());

        closers.into_iter().for_each(|closer| closer.join().unwrap());
        assert_eq!(outcome.and_then(|hold| hold.check()).unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn a_close_returns_only_when_a_drop_that_races_it_is_released() {
    check(|scene| {
        let hold = block_on(scene.request()).unwrap();
        let holder = scene.spawn(|_| drop(hold));

        scene.close().unwrap();

        assert_eq!(scene.log.lock().released.len(), 1);
        holder.join().unwrap();
    });
}

/// No time passes here, so a waiter that missed the drain would never be roused.
#[test]
fn a_drain_ends_a_local_wait_that_races_it() {
    check(|scene| {
        let hold = block_on(scene.request()).unwrap();
        let drain = scene.spawn(|scene| block_on(scene.handles.engine.drain(LEASE)).unwrap());

        let outcome = block_on(scene.request());

        assert_eq!(outcome.err().unwrap().kind(), ErrorKind::Closed);
        drop(hold);
        drain.join().unwrap();
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_served_passes_the_lock_on() {
    check(|scene| {
        let first = block_on(scene.request()).unwrap();
        let [mut leaver, mut last] = [scene.request(), scene.request()];
        assert!((&mut leaver).now_or_never().is_none() && (&mut last).now_or_never().is_none());
        let holder = scene.spawn(|_| drop(first));

        drop(leaver);

        assert!(block_on(last).unwrap().is_held());
        holder.join().unwrap();
    });
}

#[test]
fn a_hold_that_is_dropped_once_a_drain_has_begun_passes_to_nobody() {
    check(|scene| {
        let hold = block_on(scene.request()).unwrap();
        let mut waiter = scene.request();
        assert!((&mut waiter).now_or_never().is_none());
        let drain = scene.spawn(|scene| block_on(scene.handles.engine.drain(LEASE)).unwrap());
        scene.until(|_| scene.handles.engine.is_draining());

        drop(hold);

        assert_eq!(block_on(waiter).err().unwrap().kind(), ErrorKind::Closed);
        drain.join().unwrap();
    });
}
