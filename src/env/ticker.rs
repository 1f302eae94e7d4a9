//! One timer for many users, which is set only while somebody wants it.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use tokio::sync::{Notify, futures::Notified};

#[derive(Default)]
pub(crate) struct Ticker {
    is_wanted: AtomicBool,
    wanted: Notify,
    /// How many intervals have begun.
    begun: AtomicUsize,
    /// In turn, for the users of the interval that is running and of the next.
    ticked: [Notify; 2],
}

impl Ticker {
    pub fn start(&self) {
        if !self.is_wanted.load(SeqCst) && !self.is_wanted.swap(true, SeqCst) {
            self.wanted.notify_one();
        }
    }

    /// Resolves after one to two intervals, so a user that is done sooner is never woken.
    pub fn next_tick(&self) -> Notified<'_> {
        loop {
            let begun = self.begun.load(SeqCst);
            let tick = self.ticked[begun % 2].notified();
            // Or that interval may have ended already.
            if self.begun.load(SeqCst) == begun {
                self.start();
                return tick;
            }
        }
    }

    pub fn wake_all(&self) {
        self.ticked.iter().for_each(Notify::notify_waiters);
    }

    pub async fn run(&self, interval: Duration) {
        loop {
            self.wanted.notified().await;
            // In this order, whoever misses this interval asks for the next.
            self.is_wanted.store(false, SeqCst);
            let number = self.begun.fetch_add(1, SeqCst);
            super::sleep(interval).await;
            self.ticked[number % 2].notify_waiters();
        }
    }
}
