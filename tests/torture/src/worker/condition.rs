//! Conditions, each with one waiter and one notifier, so that no other notification can hide a lost one.

use std::time::Duration;

use redbaton::{Condition, FairLock, Result};
use tokio::time::sleep;

use super::{
    GRACE,
    held::{Asking, Held, Member},
    task::{Task, patiently},
};
use crate::{
    clock::{Span, Time},
    history::{Entry, Event, Mode},
};

pub async fn run(task: &mut Task) {
    let lock = task.context.client().fair_lock(&task.name);
    let condition = lock.condition(task.context.recorder.next_id().to_string());
    loop {
        let is_last = task.is_finishing();
        let woken = sleep_and_wake(task, &lock, &condition).await;
        if let Some(held) = task.accept(woken).await.flatten() {
            held.release(task).await;
            if is_last {
                return;
            }
        }
    }
}

fn asking(task: &Task) -> Asking {
    Asking::new(
        task,
        vec![Member { name: task.name.clone(), mode: Mode::Exclusive }],
        Entry::Direct,
    )
}

async fn sleep_and_wake(
    task: &Task,
    lock: &FairLock,
    condition: &Condition,
) -> Result<Option<Held>> {
    let first = asking(task).granted(lock.lock().await?);
    let (second, from) = (asking(task), Time::now());
    let waiting = condition.wait(first.end());
    let woken = async { Ok(Some(second.granted(waiting.await?))) };
    let notify = async {
        // Granted only once the waiter has let go, which is the moment at which a notification could be missed.
        // This hold stays out of the history, as the waiter's return may drop it at any point.
        let guard = lock.lock().await?;
        condition.notify_all().await?;
        drop(guard);
        let life = Span { from, to: Time::now() };
        while !task.is_finishing() {
            sleep(Duration::from_millis(100)).await;
        }
        patiently(GRACE / 2, std::future::pending::<()>()).await;
        task.context.recorder.record(Event::Overslept { life });
        Ok(None)
    };
    tokio::select! {
        outcome = woken => outcome,
        outcome = notify => outcome,
    }
}
