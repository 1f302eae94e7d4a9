//! Latches, each counted down by one task, so that its count is known exactly.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use redbaton::{CountDownLatch, Error, ErrorKind, Result};

use super::{recorder::Recorder, task::Task};
use crate::{
    clock::{Span, Time},
    history::Event,
};

const TTL: Duration = Duration::from_secs(2);
/// Stands for the count of a latch that is not set.
const UNSET: u64 = u64::MAX;

/// One use of a latch.
struct Round<'a> {
    latch: &'a CountDownLatch,
    recorder: &'a Recorder,
    /// When the name was first used.
    born: Time,
    began: Time,
    size: u64,
    /// How many count-downs have been started.
    started: AtomicU64,
}

pub async fn run(task: &mut Task) {
    let context = task.context.clone();
    let recorder = &*context.recorder;
    loop {
        // After an error the count is unknown, so only a name that reached zero is used again.
        let latch = context
            .client()
            .count_down_latch(format!("{}-{}", task.name, recorder.next_id()))
            .ttl(TTL);
        let born = Time::now();
        for _ in 0..4 {
            let (is_last, size) = (task.is_finishing(), task.rng.u64(1..=4));
            let round = Round {
                latch: &latch,
                recorder,
                born,
                began: Time::now(),
                size,
                started: AtomicU64::new(0),
            };
            if task.accept(round.play().await).await.is_none() {
                break;
            }
            if is_last {
                return;
            }
            task.pause(100).await;
        }
    }
}

impl Round<'_> {
    async fn play(&self) -> Result<()> {
        if !self.latch.try_set_count(self.size).await? {
            self.saw(self.size, 0, 0);
            return Err(Error::from(ErrorKind::Busy));
        }
        tokio::try_join!(self.wait(), self.count_down()).map(drop)
    }

    async fn wait(&self) -> Result<()> {
        self.latch.wait().timeout(TTL).await?;
        self.saw(0, self.size - self.started.load(Ordering::Relaxed), self.size);
        Ok(())
    }

    async fn count_down(&self) -> Result<()> {
        for left in (0..self.size).rev() {
            self.started.fetch_add(1, Ordering::Relaxed);
            self.latch.count_down().await?;
            self.saw(self.latch.count().await?.unwrap_or(UNSET), left, left);
        }
        Ok(())
    }

    fn saw(&self, seen: u64, least: u64, most: u64) {
        let life = Span { from: self.born, to: Time::now() };
        // Later than this, the latch may have expired.
        if life.to.since(self.began) < TTL / 2 {
            self.recorder.record(Event::Counted { life, seen, least, most });
        }
    }
}
