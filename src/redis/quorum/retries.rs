//! Releases that a node missed or refused, which it is sent again until their holds have expired.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::broadcast::Broadcast;
use crate::{Error, env};

/// How often to try when there is nothing else for the node.
const PAUSE: Duration = Duration::from_millis(50);
/// A node that refuses writes tends to do so for long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct FailedReleases {
    /// By the serials of their rounds, since the engine may repeat a release too.
    releases: BTreeMap<u64, Arc<Broadcast>>,
    /// Whether the node has refused one since the last were taken.
    was_refused: bool,
}

impl FailedReleases {
    pub fn push(&mut self, serial: u64, release: &Arc<Broadcast>, error: &Error) {
        self.releases.entry(serial).or_insert_with(|| release.clone());
        self.was_refused |= error.is_refusal();
    }

    /// Forgets the oldest once the node has expired their rounds by itself.
    pub fn expire(&mut self, max_lease: Duration) {
        while let Some(oldest) = self.releases.first_entry()
            && env::since(oldest.get().created) >= max_lease
        {
            oldest.remove();
        }
    }

    /// How long until the next attempt, unless there is nothing to send.
    pub fn pause(&self) -> Option<Duration> {
        let pause = if self.was_refused { PAUSE_AFTER_REFUSAL } else { PAUSE };
        (!self.releases.is_empty()).then_some(pause)
    }

    /// After a refusal it gives one, which is enough to find out whether the node still refuses.
    pub fn take(&mut self, most: usize) -> impl Iterator<Item = Arc<Broadcast>> {
        let count = if mem::take(&mut self.was_refused) { 1 } else { most };
        std::iter::from_fn(|| Some(self.releases.pop_first()?.1)).take(count)
    }
}
