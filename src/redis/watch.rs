//! Hints that something has changed, for waits that have no place in a queue.

use std::{collections::HashMap, sync::Arc};

use arcstr::Substr;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

/// Who waits for a hint about what. A topic is a key or a channel. A fixed hash keeps their order
/// the same in each run of a simulation.
#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<Substr, Watching, FixedState>>);

type Watching = SmallVec<[Arc<Notify>; 1]>;

/// Gets the hints about one topic, until it is dropped.
pub(crate) struct Watch {
    watches: Arc<Watches>,
    topic: Substr,
    notify: Arc<Notify>,
}

impl Watches {
    /// Make the watch before the request whose answer a hint may outdate.
    pub fn add(self: &Arc<Self>, topic: Substr) -> Watch {
        let notify = Arc::<Notify>::default();
        self.0.lock().entry(topic.clone()).or_default().push(notify.clone());
        Watch { watches: self.clone(), topic, notify }
    }

    pub fn notify(&self, topic: &str) {
        let watching = self.0.lock().get(topic).cloned();
        for watch in watching.iter().flatten() {
            watch.notify_one();
        }
    }

    pub fn notify_all(&self) {
        let watching: Vec<_> = self.0.lock().values().flatten().cloned().collect();
        for watch in watching.iter() {
            watch.notify_one();
        }
    }
}

impl Watch {
    /// Resolves once a hint has come since the watch was made, or since this last resolved.
    pub async fn notified(&self) {
        self.notify.notified().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watches = self.watches.0.lock();
        if let Some(watching) = watches.get_mut(&self.topic) {
            watching.retain(|other| !Arc::ptr_eq(other, &self.notify));
            if watching.is_empty() {
                watches.remove(&self.topic);
            }
        }
    }
}
