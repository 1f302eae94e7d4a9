//! Tasks that use a client at random, and record what they see. They run in real time in the torture suite's workers,
//! and in virtual time in the simulation.

mod condition;
mod election;
mod execute;
mod held;
mod inspect;
mod kind;
mod latch;
mod locks;
mod once;
mod operator;
mod process;
mod promise;
mod rate;
mod request;
mod scoped;
mod semaphore;
mod stall;
mod task;
mod ticket;
mod upgradable;

pub use self::{
    kind::Kind,
    latch::LATCH_TTL,
    process::{Board, Environment, Process, Service, Settings},
    stall::patience,
    task::{Habits, Task, Witness, patiently},
};

/// Whether this is the key by which clients tell that a master may have forgotten. It never expires.
pub fn is_marker(key: &[u8]) -> bool {
    key == b"redbaton:master" || (key.starts_with(b"redbaton:master:{") && key.ends_with(b"}"))
}

/// Whether this is one of the other keys that stay where the server evicts.
pub fn is_kept_by_a_cache(key: &[u8]) -> bool {
    key == b"redbaton:roster" || key.strip_suffix(b":sweep").is_some_and(is_marker)
}

impl Task {
    /// Takes turns. Once the faults have healed, it stops after it has got in once more.
    pub async fn run(mut self) {
        let kind = self.kind;
        let task = &mut self;
        while !task.process.is_stopping() {
            let is_last = task.is_finishing();
            task.is_long_turn = task.very_rarely();
            let got_in = match kind {
                Kind::Latch => latch::take_turn(task).await,
                Kind::Condition => condition::take_turn(task).await,
                Kind::Election => election::take_turn(task).await,
                Kind::Execute => execute::take_turn(task).await,
                Kind::Once if task.rarely() => once::run(task).await,
                Kind::Once => once::take_turn(task).await,
                Kind::Schedule => once::keep_schedule(task).await,
                Kind::ResetJob => operator::reset_job(task).await.is_some(),
                Kind::ResetLimiter => operator::reset_limiter(task).await.is_some(),
                Kind::Resize => operator::resize(task).await.is_some(),
                Kind::Rate => rate::take_turn(task).await,
                Kind::Upgradable if task.rng.bool() => upgradable::take_turn(task).await.is_some(),
                Kind::Semaphore if task.is_calm() && task.rarely() => semaphore::resize(task).await,
                Kind::Semaphore if task.rarely() => semaphore::take_turn(task).await.is_some(),
                Kind::Leader => locks::lead(task).await,
                _ => locks::take_turn(task).await,
            };
            if is_last && got_in {
                return;
            }
            // A turn that fails can take no time at all.
            task.pause(task.habits.pause, !got_in).await;
        }
    }

    pub async fn force_unlock(mut self) {
        if !matches!(self.kind, Kind::Latch | Kind::Rate) {
            let evicted = request::Target::draw(&mut self).lock.force_unlock().await;
            self.accept(evicted);
        }
    }
}
