//! One timer for many users, which is set only while somebody wants it.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use tokio::sync::{Notify, futures::Notified};

#[derive(Default)]
pub(crate) struct Ticker {
    is_running: AtomicBool,
    wanted: Notify,
    ticked: Notify,
}

impl Ticker {
    pub fn start(&self) {
        if !self.is_running.load(SeqCst) && !self.is_running.swap(true, SeqCst) {
            self.wanted.notify_one();
        }
    }

    pub fn next_tick(&self) -> Notified<'_> {
        let tick = self.ticked.notified();
        self.start();
        tick
    }

    pub fn tick(&self) {
        self.is_running.store(false, SeqCst);
        self.ticked.notify_waiters();
    }

    /// It sleeps from each tick until the next start.
    pub async fn run(&self, interval: Duration) {
        loop {
            self.wanted.notified().await;
            super::sleep(interval).await;
            self.tick();
        }
    }
}
