//! Upgradable reads, among the readers and writers of their name.

use super::{
    locks::work,
    promise::{Asking, Member, UPGRADE_RIGHT},
    request::{Terms, attempt},
    task::Task,
};
use crate::history::{Entry, Mode};

/// Gives `None` unless it got to write.
pub async fn take_turn(task: &mut Task) -> Option<()> {
    let lock = task.process.client().read_write_lock(&task.name);
    let members = [
        Member { name: task.name.to_string(), mode: Mode::Shared },
        Member { name: format!("{}{UPGRADE_RIGHT}", task.name), mode: Mode::Exclusive },
    ];
    let mut asking = Asking::new(task, &members, Entry::Direct);
    let terms = Terms::draw(task);
    let read = terms.ask(lock.upgradable_read(), lock.try_upgradable_read(), None);
    let reading = attempt(task, &mut asking, terms, read).await?;
    let mut promise = asking.promise(&reading);
    task.pause(task.habits.hold, false).await;

    let mut asking = Asking::upgrading(&promise, &Member::only(&task.name, Mode::Exclusive));
    let terms = Terms::draw_patience(task);
    let upgrade = terms.ask(reading.upgrade(), reading.try_upgrade(), None);
    let writing = attempt(task, &mut asking, terms, upgrade).await;
    promise.observe(&reading);
    let mut read = promise.with(reading.into());
    let Some(writing) = writing else {
        work(task, &mut read).await;
        read.release(task).await;
        return None;
    };
    let mut write = asking.granted(writing.into());
    work(task, &mut write).await;

    let (first, mut second) = if task.rng.bool() { (write, read) } else { (read, write) };
    first.release(task).await;
    second.stay(task).await;
    second.release(task).await;
    Some(())
}
