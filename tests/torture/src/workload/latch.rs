//! Latches that the tasks on one board count down, read, wait for and delete. Those tasks must not run in parallel.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use redbaton::{CountDownLatch, ErrorKind};

use super::task::Task;
use crate::{
    clock::{Span, Time, ms},
    history::Note,
};

pub const LATCH_TTL: Duration = ms(3_000);
/// Stands for the count of a latch that is not set.
const UNSET: u64 = u64::MAX;

/// One use of a latch.
pub(super) struct Round {
    name: String,
    /// When the name was first used.
    born: Time,
    began: Time,
    size: u64,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    is_set: bool,
    /// Count-downs that were begun, and those known to have counted.
    started: u64,
    counted: u64,
    finished: Option<Time>,
    /// When it was asked to be deleted, and when that was confirmed.
    deleting: Option<Time>,
    deleted: Option<Time>,
    /// Whether the name has begun another round.
    is_reused: bool,
}

/// Says whether a call succeeded.
pub async fn take_turn(task: &mut Task) -> bool {
    let round = task.state.lock().round.clone();
    let round = round.filter(|round| task.now().since(round.began) < LATCH_TTL / 8);
    let Some(round) = round else { return begin(task, None).await };
    let (latch, before) = (round.latch(task), *round.progress.lock());
    match task.rng.u8(..4) {
        _ if !before.is_set => false,
        0 => {
            let count = task.accept(latch.count().await);
            count.inspect(|count| round.saw(task, count.unwrap_or(UNSET), before)).is_some()
        }
        1 => wait(task, &round).await,
        2 if task.rarely() => delete(task, &round).await.is_some(),
        _ if before.finished.is_some() => begin(task, Some(&round)).await,
        _ if before.started == round.size => false,
        _ => {
            round.progress.lock().started += 1;
            let Some(result) = task.maybe_cancel(latch.count_down()).await else { return false };
            let (has_counted, mut progress) =
                (task.accept(result).is_some(), round.progress.lock());
            progress.counted += u64::from(has_counted);
            progress.finished = (progress.counted == round.size).then(|| task.now());
            has_counted
        }
    }
}

/// After a failure the count is unknown, so only a name that has certainly `finished` is used again.
async fn begin(task: &mut Task, finished: Option<&Round>) -> bool {
    let began = task.now();
    finished.inspect(|round| round.progress.lock().is_reused = true);
    let round = Arc::new(Round {
        name: finished.map_or_else(
            || format!("{}-{}", task.name, task.process.env.next_id()),
            |it| it.name.clone(),
        ),
        born: finished.map_or(began, |round| round.born),
        began,
        size: task.rng.u64(1..=5),
        progress: Mutex::default(),
    });
    task.state.lock().round = Some(round.clone());
    task.note(Note::Remark(format!("sets {} to {}", round.name, round.size)));
    let Some(is_set) = task.accept(round.latch(task).try_set_count(round.size).await) else {
        return false;
    };
    round.progress.lock().is_set = is_set;
    if !is_set {
        round.record(task, 1, 0..=0);
    }
    is_set
}

/// The name is not used again.
async fn delete(task: &mut Task, round: &Round) -> Option<()> {
    task.state.lock().round = None;
    round.progress.lock().deleting = Some(task.now());
    let latch = round.latch(task);
    let was_set = task.call(latch.delete()).await?;
    round.progress.lock().deleted = Some(task.now());
    round.record(task, was_set.into(), 1..=1);
    let count = task.accept(latch.count().await)?;
    round.record(task, count.unwrap_or(UNSET), UNSET..=UNSET);
    Some(())
}

async fn wait(task: &mut Task, round: &Round) -> bool {
    let (witness, limit, asked) = (task.witness.clone(), task.up_to(ms(600)), task.now());
    let waiting = witness.on_time(Some(limit), round.latch(task).wait().timeout(limit));
    let Some(result) = task.maybe_cancel(waiting).await else { return false };
    let (progress, to) = (*round.progress.lock(), witness.now());
    let failure = result.as_ref().err().map(|error| error.kind());
    // A wait that begins after the deletion goes on, as for any latch that is not set.
    let is_in_time = progress.deleting.is_none_or(|time| asked + task.longest_call() < time);
    if let Some(from) = progress.finished.or(progress.deleted).map(|end| end.max(asked))
        && is_in_time
        && !progress.is_reused
        && matches!(failure, None | Some(ErrorKind::Busy | ErrorKind::Deleted))
    {
        witness.waited(Span { from, to });
    }
    match failure {
        Some(ErrorKind::Deleted) if progress.is_reused => false,
        Some(ErrorKind::Deleted) => {
            let was_running = progress
                .deleting
                .is_some_and(|time| progress.finished.is_none_or(|finished| finished > time));
            round.record(task, was_running.into(), 1..=1);
            false
        }
        Some(ErrorKind::Lost) if task.is_calm() => {
            task.anomaly(format!("a waiter takes {} for expired", round.name));
            false
        }
        _ => witness.accept(result).inspect(|()| round.saw(task, 0, Progress::default())).is_some(),
    }
}

impl Round {
    fn latch(&self, task: &Task) -> CountDownLatch {
        task.process.client().count_down_latch(&self.name).ttl(LATCH_TTL)
    }

    /// Records a count that was read after `before`.
    fn saw(&self, task: &Task, seen: u64, before: Progress) {
        let after = *self.progress.lock();
        if !after.is_reused && (seen != UNSET || after.deleting.is_none()) {
            self.record(task, seen, self.size - after.started..=self.size - before.counted);
        }
    }

    fn record(&self, task: &Task, seen: u64, possible: std::ops::RangeInclusive<u64>) {
        // Later than this, the latch may have expired.
        if task.now().since(self.began) < LATCH_TTL / 2 {
            task.counted(self.born, seen, possible);
        }
    }
}
