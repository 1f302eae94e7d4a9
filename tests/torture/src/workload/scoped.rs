//! A turn that locks, works and releases in one call.

use redbaton::{Guard, Run};

use super::{
    held::work_while_held,
    promise::Asking,
    request::{Target, Terms},
    stall::{Presence, Role},
    task::Task,
};
use crate::clock::Time;

/// How far the work came, and until when its guard had promised to hold by then.
#[derive(Clone, Copy, Debug)]
enum Progress {
    NotStarted,
    Started { until: Time },
    Finished { until: Time, was_held: bool },
}

/// Says whether the work started. The call must report what really happened.
pub async fn take_turn(task: &mut Task, target: &Target, terms: Terms) -> bool {
    let mut asking = Asking::new(task, &target.members, target.entry);
    asking.limit = terms.limit.or(asking.limit);
    let id = asking.id;
    let duration = task.hold_time();
    let witness = task.witness.clone();
    let waiting = Presence::new(task, Role::Waiter);
    let mut progress = Progress::NotStarted;
    let work = async |guard: &Guard| {
        let mut promise = asking.promise(guard);
        drop(waiting);
        progress = Progress::Started { until: promise.until };
        work_while_held(&witness, &mut promise, guard, duration).await;
        let was_held = promise.observe(guard);
        progress = Progress::Finished { until: promise.until, was_held };
    };
    let call = terms.apply(target.lock.lock(), None).run(work);
    let Some(result) = task.maybe_cancel(call).await else { return false };
    match (task.accept(result), progress) {
        (None, Progress::NotStarted) => return false,
        (Some(Run::Finished { loss: None, .. }), Progress::Finished { was_held: true, .. }) => {}
        (Some(Run::Finished { loss: Some(_), .. }), Progress::Finished { until, .. })
        | (Some(Run::Interrupted(_)), Progress::Started { until }) => {
            task.report_loss(id, until, false)
        }
        (run, _) => {
            task.anomaly(format!("the work of #{id} is {progress:?}, but run gave {run:?}"))
        }
    }
    true
}
