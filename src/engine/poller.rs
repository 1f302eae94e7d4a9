//! One task for each value that a client waits to see change, which reads it for all the waiters.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures::future::{BoxFuture, select};
use tokio::sync::Notify;

use super::background::Background;
use crate::{
    env::{self, Backoff, Mutex, Task},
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
pub(super) struct Pollers(Arc<Mutex<HashMap<PollerKey, Poller>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct PollerKey {
    identity: Identity,
    value: TypeId,
}

struct Poller {
    readings: Arc<dyn Any + Send + Sync>,
    subscribers: usize,
    _task: Task,
}

struct Readings<T> {
    state: Mutex<ReadingsState<T>>,
    published: Notify,
    wanted: Notify,
}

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
    pollers: Pollers,
    key: PollerKey,
    readings: Arc<Readings<T>>,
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
        let running = pollers.get_mut(&key).and_then(|poller| {
            let readings = poller.readings.clone().downcast::<Readings<T>>().ok()?;
            poller.subscribers += 1;
            Some(readings)
        });
        let join = |readings: &Arc<Readings<T>>| {
            let state = readings.state.lock();
            let pollers = self.pollers.clone();
            let key = key.clone();
            let readings = readings.clone();
            Subscriber { pollers, key, readings, first: state.first.clone(), seen: state.begun }
        };
        if let Some(readings) = running {
            let subscriber = join(&readings);
            readings.wanted.notify_one();
            return subscriber;
        }
        let state = Mutex::new(ReadingsState { begun: 0, latest: None, first: First::default() });
        let readings =
            Arc::new(Readings { state, published: Notify::new(), wanted: Notify::new() });
        let subscriber = join(&readings);
        let task =
            self.spawner.spawn(poll(observe.clone(), readings.clone(), self.settings.heartbeat()));
        pollers.insert(key, Poller { readings, subscribers: 1, _task: Task(task) });
        subscriber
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
            let published = self.readings.published.notified();
            let latest = self.readings.state.lock().latest.clone();
            let mut readings = self.first.get().cloned().into_iter().chain(latest);
            if let Some(reading) = readings.find(|reading| reading.number > self.seen) {
                self.seen = reading.number;
                return reading;
            }
            published.await;
        }
    }
}

impl<T> Drop for Subscriber<T> {
    fn drop(&mut self) {
        let mut pollers = self.pollers.0.lock();
        let Some(poller) = pollers.get_mut(&self.key) else { return };
        poller.subscribers -= 1;
        if poller.subscribers == 0 {
            let _poller = pollers.remove(&self.key);
            drop(pollers);
        }
    }
}
