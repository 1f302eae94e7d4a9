//! What every task has, and the ways that it can wait, give up and dawdle.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use redbaton::{Client, Quorum, Result};
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};

use super::{recorder::Recorder, store::Store};
use crate::plan::Kind;

/// How far past its timeout a call may run. The shortest timeouts wait 250 ms for a first answer.
const OVERRUN: Duration = Duration::from_millis(750);
const TICK: Duration = Duration::from_millis(50);

pub enum Service {
    Client(Client),
    Quorum(Quorum),
}

pub struct Context {
    pub service: Service,
    pub url: String,
    pub lease: Duration,
    pub recorder: Arc<Recorder>,
    pub store: Store,
    /// Set once every fault has healed.
    pub finishing: AtomicBool,
}

impl Context {
    pub fn client(&self) -> &Client {
        match &self.service {
            Service::Client(client) => client,
            Service::Quorum(_) => unreachable!("a quorum runs only red locks"),
        }
    }
}

pub struct Task {
    pub kind: Kind,
    pub name: String,
    pub rng: Rng,
    pub context: Arc<Context>,
}

impl Task {
    pub fn new(kind: Kind, name: String, rng: Rng, context: Arc<Context>) -> Self {
        Self { kind, name, rng, context }
    }

    pub fn is_finishing(&self) -> bool {
        self.context.finishing.load(Ordering::Relaxed)
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub async fn pause(&mut self, most_millis: u64) {
        sleep(Duration::from_millis(self.rng.u64(1..=most_millis))).await;
    }

    /// Gives a call's value, or takes note of its error and backs off.
    pub async fn accept<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.context.recorder.error(error);
            self.pause(10).await;
        }
        result.ok()
    }

    /// Drops `future` at a random await point, unless it finishes first.
    pub async fn cancel<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let (polls, millis) = (self.rng.u8(..4), self.rng.u64(..30).saturating_sub(15));
        let impatience = async {
            for _ in 0..polls {
                yield_now().await;
            }
            if millis > 0 {
                sleep(Duration::from_millis(millis)).await;
            }
        };
        tokio::select! {
            biased;
            output = future => Some(output),
            () = impatience => None,
        }
    }

    /// Awaits a call that was given `limit` as its timeout, which it must keep.
    pub async fn on_time<F: Future>(&mut self, limit: Duration, call: F) -> Option<F::Output> {
        let output = patiently(limit + OVERRUN, call).await;
        if output.is_none() {
            self.context
                .recorder
                .anomaly(format!("a call on {} overran its timeout of {limit:?}", self.name));
        }
        output
    }
}

/// A timeout that counts ticks of this task rather than time, so that a frozen or starved worker does not use it up.
pub async fn patiently<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    for _ in 0..=limit.as_millis() / TICK.as_millis() {
        if let Ok(output) = timeout(TICK, &mut future).await {
            return Some(output);
        }
    }
    None
}
