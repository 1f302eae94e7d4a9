//! Executors whose wakers run code of their own, such as dropping a task that owns a guard.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Wake, Waker},
};

use futures::FutureExt;
use redbaton::Owner;
use tokio::sync::oneshot;

use crate::common::*;

/// Runs its action when it is woken.
#[derive(Default)]
struct OnWake(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        let action = self.0.lock().unwrap().take();
        action.into_iter().for_each(|action| action());
    }
}

/// Polls `future` until it sleeps, so that its next wake-up runs `action`.
fn on_wake(future: &mut (impl Future + Unpin), action: impl FnOnce() + Send + 'static) {
    let task = Arc::<OnWake>::default();
    let waker = Waker::from(task.clone());
    // The first poll may only yield.
    for _ in 0..2 {
        assert!(future.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    }
    *task.0.lock().unwrap() = Some(Box::new(action));
}

#[timed_test]
async fn a_loss_may_drop_its_guard() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let mut lost = Box::pin(guard.lost());
    let (dropped, is_dropped) = oneshot::channel();
    on_wake(&mut lost, || {
        drop(guard);
        dropped.send(()).unwrap();
    });

    b.mutex("x").force_unlock().await.unwrap();

    is_dropped.await.unwrap();
}

#[timed_test]
async fn a_release_may_drop_another_guard_of_its_lease() {
    let Pair { a, b, server: _server } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("x"), Owner::new());
    let outer = lock.lock(&mut owner).await.unwrap();
    let inner = lock.lock(&mut owner).await.unwrap();
    let mut lost = Box::pin(inner.lost());
    on_wake(&mut lost, || drop(outer));

    drop(inner);

    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[timed_test]
async fn a_local_waiter_that_leaves_may_drop_the_guard_that_it_waited_for() {
    let Pair { a, b, server: _server } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let mut waiter = a.mutex("x").lock();
    on_wake(&mut waiter, || drop(guard));

    drop(waiter);

    assert!(b.mutex("x").lock().await.unwrap().is_held());
}

#[timed_test]
async fn a_close_that_starts_inside_another_waits_for_its_releases() {
    let Pair { a, b, server: _server } = pair().await;
    let _guard = a.mutex("x").lock().await.unwrap();
    // A close wakes the waiters before it releases anything.
    let (mut waiter, second) = (a.mutex("x").lock(), a.clone());
    let (polled, outcome) = oneshot::channel();
    on_wake(&mut waiter, move || polled.send(second.close().now_or_never()).unwrap());

    a.close().await.unwrap();

    assert!(outcome.await.unwrap().is_none());
    assert!(!is_busy(b.mutex("x")).await);
}
