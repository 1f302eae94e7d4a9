//! Spare connections for requests that block theirs.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::link::Link;
use crate::env::{self, Instant, Task};

/// The most connections that are in use at once.
const SIZE: usize = 32;
/// A connection that was unused for this long is closed, unless it is the last.
const SURPLUS: Duration = Duration::from_secs(3);

pub(super) struct Pool {
    pub turns: Semaphore,
    pub opening: tokio::sync::Mutex<()>,
    /// Last in, first out leaves a burst's connections unused, to be trimmed.
    spares: Arc<Mutex<Vec<Spare>>>,
    spare_added: Arc<Notify>,
    trimmer: OnceLock<Task>,
}

struct Spare {
    link: Link,
    since: Instant,
}

impl Pool {
    pub fn new() -> Self {
        Self {
            turns: Semaphore::new(SIZE),
            opening: ().into(),
            spares: Arc::default(),
            spare_added: Arc::default(),
            trimmer: OnceLock::new(),
        }
    }

    pub fn in_use(&self) -> usize {
        SIZE - self.turns.available_permits()
    }

    pub fn has_connection(&self) -> bool {
        self.in_use() > 0 || self.spares.lock().iter().any(|spare| spare.link.is_open())
    }

    pub async fn take(&self) -> Option<Link> {
        loop {
            let Spare { link, .. } = self.spares.lock().pop()?;
            if !link.is_closed().await {
                return Some(link);
            }
        }
    }

    /// Only for a connection whose requests have all been answered.
    pub fn put(&self, mut link: Link) {
        link.is_new = false;
        self.trimmer
            .get_or_init(|| Task(env::spawn(trim(self.spares.clone(), self.spare_added.clone()))));
        self.spares.lock().push(Spare { link, since: env::now() });
        self.spare_added.notify_waiters();
    }

    pub fn clear(&self) {
        let _closed = std::mem::take(&mut *self.spares.lock());
    }
}

async fn trim(spares: Arc<Mutex<Vec<Spare>>>, added: Arc<Notify>) {
    loop {
        env::until(&added, || spares.lock().len() > 1).await;
        env::sleep(SURPLUS).await;
        let mut spares = spares.lock();
        // The next renewal needs one, and the server may have stopped taking new ones by then.
        let all_but_last = ..spares.len().saturating_sub(1);
        let is_surplus = |spare: &mut Spare| env::since(spare.since) >= SURPLUS;
        let _closed: Vec<_> = spares.extract_if(all_but_last, is_surplus).collect();
        drop(spares);
    }
}
