//! Goes on with the work that a script left unfinished, in one task for each record.
//!
//! If the client stops first, the next call on the record goes on instead. Every waiter makes one
//! at each heartbeat.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::keys::Keys;
use crate::env::Spawner;

#[derive(Default)]
pub(super) struct Continuations(Mutex<HashMap<Keys, Continuation>>);

#[derive(Default)]
struct Continuation {
    /// Whether work was reported since the task last looked. Its own call may have run before that.
    asked: bool,
    ended: CancellationToken,
}

impl Continuations {
    /// Repeats `step` for as long as it gives `true`. The result is cancelled at the end.
    pub fn start<F: Future<Output = bool> + Send>(
        self: &Arc<Self>,
        spawner: &Spawner,
        keys: &Keys,
        step: impl Fn() -> F + Send + 'static,
    ) -> CancellationToken {
        let mut all = self.0.lock();
        if let Some(running) = all.get_mut(keys) {
            running.asked = true;
            return running.ended.clone();
        }
        let ended = all.entry(keys.clone()).or_default().ended.clone();
        drop(all);
        let this = self.clone();
        let keys = keys.clone();
        let end = ended.clone().drop_guard();
        spawner.spawn(async move {
            let _end = end;
            while step().await || this.was_asked_again(&keys) {}
        });
        ended
    }

    /// If not, it forgets the task.
    fn was_asked_again(&self, keys: &Keys) -> bool {
        let mut all = self.0.lock();
        let asked = all.get_mut(keys).is_some_and(|running| std::mem::take(&mut running.asked));
        if !asked {
            all.remove(keys);
        }
        asked
    }
}
