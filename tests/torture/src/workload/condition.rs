//! Conditions. Each has one waiter and is notified once, so that no other notification can hide a lost one.

use std::{future::pending, sync::Arc};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    held::Held,
    promise::Asking,
    request::{Target, Terms, take},
    stall::{Presence, Role},
    task::{Task, patiently},
};
use crate::{
    clock::{Span, ms},
    history::{Entry, Event, Note},
};

pub(super) struct Sleeper {
    condition: String,
    state: Mutex<Sleep>,
}

enum Sleep {
    Asleep,
    /// By a call that took this time. Since then it waits for the lock.
    Notified(Span, #[expect(dead_code, reason = "it counts until it is dropped")] Presence),
    Over,
}

/// Ends a sleep, however its task goes on.
struct Awake(Arc<Sleeper>);

impl Drop for Awake {
    fn drop(&mut self) {
        *self.0.state.lock() = Sleep::Over;
    }
}

/// Takes the lock, and then notifies a sleeper or becomes one. Says whether it got in.
pub async fn take_turn(task: &mut Task) -> bool {
    let target = Target::draw(task);
    let Some(held) = take(task, &target, Terms::default()).await else {
        return false;
    };
    let sleeper = {
        let sleepers = &mut task.witness.state.lock().sleepers;
        sleepers.retain(|sleeper| matches!(*sleeper.state.lock(), Sleep::Asleep));
        sleepers.first().cloned()
    };
    let held = match sleeper {
        Some(sleeper) if task.rng.u8(..4) > 0 => {
            notify(task, &target, &sleeper).await;
            Some(held)
        }
        _ if task.is_finishing() => Some(held),
        _ => wait(task, &target, held).await,
    };
    if let Some(held) = held {
        held.release(task).await;
    }
    true
}

async fn notify(task: &mut Task, target: &Target, sleeper: &Sleeper) {
    task.note(Note::Remark(format!("notifies #{}", sleeper.condition)));
    let from = task.now();
    let condition = target.lock.condition(&sleeper.condition);
    let notified = task.call(condition.notify_all()).await;
    if notified.is_some() && matches!(*sleeper.state.lock(), Sleep::Asleep) {
        let call = Span { from, to: task.now() };
        let notified = Sleep::Notified(call, Presence::new(task, Role::Waiter));
        *sleeper.state.lock() = notified;
    }
}

async fn wait(task: &mut Task, target: &Target, held: Held) -> Option<Held> {
    let (witness, asking) =
        (task.witness.clone(), Asking::new(task, &target.members, Entry::Direct));
    let awake = Awake(Arc::new(Sleeper {
        condition: asking.id.to_string(),
        state: Mutex::new(Sleep::Asleep),
    }));
    witness.note(Note::Remark(format!("#{} sleeps", asking.id)));
    witness.state.lock().sleepers.push(awake.0.clone());
    let limit = task.rarely().then(|| task.up_to(ms(600)));
    let waiting = target.lock.condition(&awake.0.condition).wait(held.end());
    let woken = async {
        match limit {
            Some(limit) => witness.on_time(Some(limit), waiting.timeout(limit)).await,
            None => waiting.await,
        }
    };
    let given_up = async {
        // Nobody may be left to notify it.
        loop {
            sleep(ms(300)).await;
            let Sleep::Notified(life, _) = *awake.0.state.lock() else { return };
            if witness.is_finishing() {
                patiently(witness.settings().grace, pending::<()>()).await;
                return witness.record(Event::Overslept { life });
            }
        }
    };
    tokio::select! {
        biased;
        result = task.maybe_cancel(woken) => witness.accept(result?).map(|guard| asking.granted(guard)),
        () = given_up => None,
    }
}
