//! One task for each value that a client waits to see change, which reads it for all the waiters.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::future::{BoxFuture, select};
use tokio::sync::Notify;

use super::background::Background;
use crate::{
    env::{self, Backoff, Instant, Mutex, Task},
    store::Identity,
    values::Result,
};

pub(crate) struct Observed<T> {
    pub value: T,
    /// Resolves when the value may have changed. It can miss a change.
    pub hint: BoxFuture<'static, ()>,
}

/// Reads a value, and asks for a hint at its next change. It must not own the engine.
pub(crate) type Observe<T> = Arc<dyn Fn() -> BoxFuture<'static, Result<Observed<T>>> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Pollers(Arc<Mutex<HashMap<PollerKey, Weak<dyn Any + Send + Sync>>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct PollerKey {
    identity: Identity,
    value: TypeId,
}

/// Its subscribers own it, so it ends with the last.
struct Poller<T> {
    pollers: Pollers,
    key: PollerKey,
    readings: Arc<Readings<T>>,
    _task: Task,
}

struct Readings<T> {
    state: Mutex<ReadingsState<T>>,
    published: Notify,
    wanted: Notify,
}

#[derive(Clone)]
struct ReadingsState<T> {
    /// How many reads have begun.
    begun: u64,
    latest: Option<Reading<T>>,
    /// For those who have subscribed since the last read began.
    first: First<T>,
}

/// The first value that was read for a subscriber. Its wait counts from there, so it is never skipped.
type First<T> = Arc<OnceLock<Reading<T>>>;

#[derive(Clone)]
pub(super) struct Reading<T> {
    number: u64,
    pub began: Instant,
    pub outcome: Result<T>,
}

/// Gets the readings that began after it was made, in order. A slow subscriber skips later ones.
pub(super) struct Subscriber<T> {
    poller: Arc<Poller<T>>,
    first: First<T>,
    seen: u64,
}

impl Background {
    pub(super) fn subscribe<T: Clone + Send + Sync + 'static>(
        &self,
        identity: &Identity,
        observe: &Observe<T>,
    ) -> Subscriber<T> {
        let key = PollerKey { identity: identity.clone(), value: TypeId::of::<T>() };
        let mut pollers = self.pollers.0.lock();
        let running = pollers.get(&key).and_then(Weak::upgrade);
        if let Some(poller) = running.and_then(|poller| poller.downcast::<Poller<T>>().ok()) {
            let ReadingsState { begun, first, .. } = poller.readings.state.lock().clone();
            poller.readings.wanted.notify_one();
            return Subscriber { poller, first, seen: begun };
        }
        let first = First::default();
        let state = Mutex::new(ReadingsState { begun: 0, latest: None, first: first.clone() });
        let readings =
            Arc::new(Readings { state, published: Notify::new(), wanted: Notify::new() });
        let polling = poll(observe.clone(), readings.clone(), self.settings.heartbeat());
        let _task = Task(self.spawner.spawn(polling));
        let poller = Arc::new(Poller { pollers: self.pollers.clone(), key, readings, _task });
        pollers.insert(poller.key.clone(), Arc::downgrade(&poller) as _);
        Subscriber { poller, first, seen: 0 }
    }
}

/// Reads at each hint, for each new subscriber, and after `interval` without either.
async fn poll<T: Clone + 'static>(
    observe: Observe<T>,
    readings: Arc<Readings<T>>,
    interval: Duration,
) {
    let mut backoff = Backoff::default();
    let mut unfilled = Vec::new();
    for number in 1.. {
        {
            let mut state = readings.state.lock();
            state.begun = number;
            unfilled.push(std::mem::take(&mut state.first));
        }
        // Drops those whose subscribers have gone, or they would pile up during an outage.
        unfilled.retain(|first| Arc::strong_count(first) > 1);
        let began = env::now();
        let mut publish = |outcome| {
            let reading = Reading { number, began, outcome };
            if reading.outcome.is_ok() {
                for first in unfilled.drain(..) {
                    let _ = first.set(reading.clone());
                }
            }
            readings.state.lock().latest = Some(reading);
            readings.published.notify_waiters();
        };
        match observe().await {
            Ok(Observed { value, hint }) => {
                publish(Ok(value));
                backoff = Backoff::default();
                let wanted = std::pin::pin!(readings.wanted.notified());
                let _ = env::timeout(interval, select(wanted, hint)).await;
            }
            Err(error) => {
                publish(Err(error));
                env::sleep(backoff.pause()).await;
            }
        }
    }
}

impl<T: Clone> Subscriber<T> {
    pub async fn next(&mut self) -> Reading<T> {
        loop {
            let published = self.poller.readings.published.notified();
            let latest = self.poller.readings.state.lock().latest.clone();
            let mut readings = self.first.get().cloned().into_iter().chain(latest);
            if let Some(reading) = readings.find(|reading| reading.number > self.seen) {
                self.seen = reading.number;
                return reading;
            }
            published.await;
        }
    }
}

impl<T> Drop for Poller<T> {
    fn drop(&mut self) {
        let mut pollers = self.pollers.0.lock();
        // A new subscriber may already have started another in its place.
        if pollers.get(&self.key).is_some_and(|poller| poller.strong_count() == 0) {
            pollers.remove(&self.key);
        }
    }
}
