//! One timer for all of a client's young waits.
//!
//! Most waits are short, and a timer of their own would cost more than they do. So a wait sets one only
//! once it has lasted until a tick.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use tokio::sync::{Notify, futures::Notified};

use crate::env;

const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Ticker {
    is_running: AtomicBool,
    wanted: Notify,
    ticked: Notify,
}

impl Ticker {
    pub fn next_tick(&self) -> Notified<'_> {
        let tick = self.ticked.notified();
        if !self.is_running.load(SeqCst) && !self.is_running.swap(true, SeqCst) {
            self.wanted.notify_one();
        }
        tick
    }

    pub fn tick(&self) {
        self.is_running.store(false, SeqCst);
        self.ticked.notify_waiters();
    }

    /// It sleeps for as long as nobody waits.
    pub async fn run(&self) {
        loop {
            self.wanted.notified().await;
            env::sleep(INTERVAL).await;
            self.tick();
        }
    }
}
