//! A job that is remembered for a short time, or has a short period, and so runs again and again. Some of its
//! runs have keys, each of which is remembered for as long. Now and then a caller has far longer terms, which
//! must not bind the others.

use std::time::Duration;

use redbaton::{ErrorKind, Job, Once, Outcome, Turn};
use tokio::time::{Instant, sleep};

use super::{
    promise::{Asking, Member},
    stall::{Presence, Role},
    task::{Task, Witness},
};
use crate::{
    clock::{Time, ms},
    history::{Entry, Mode},
};

/// Also the period.
const MEMORY: Duration = ms(100);
const LONG_MEMORY: Duration = ms(1_000);

type RunKey = Option<&'static str>;

/// When a completion was last asked for, and the last that is known to have been recorded.
#[derive(Default)]
pub(super) struct Successes {
    completing: Option<Time>,
    /// The server's time by which every run that may have succeeded had begun.
    begun_by: Option<Duration>,
    completion: Option<Completion>,
}

/// A success that the server has recorded.
#[derive(Clone, Copy)]
struct Completion {
    call: Call,
    asked: Time,
    returned: Time,
    /// Whether the job's lock was valid until then, so that no other run can have been under way.
    was_alone: bool,
}

/// One caller's terms.
#[derive(Clone, Copy, Debug)]
struct Call {
    key: RunKey,
    has_period: bool,
    /// The period, or else for how long a success is remembered.
    span: Duration,
    patience: Duration,
    began: Time,
    /// The server's time from which its run may begin, if the job has a period and that clock is known.
    due: Option<Duration>,
}

impl Call {
    fn draw(task: &mut Task) -> Self {
        let key = [None, None, Some("monday"), Some("tuesday")][task.rng.usize(..4)];
        let has_period = key.is_none() && task.is_of_even_group();
        let span = if key.is_none() && task.rarely() { LONG_MEMORY } else { MEMORY };
        let patience = if task.rng.bool() { Duration::ZERO } else { task.up_to(ms(600)) };
        let mut call = Self { key, has_period, span, patience, began: task.now(), due: None };
        // A call in the last third of a period is a fast clock's tick for the next.
        let due = |now: Duration| now.max(call.period_at(now + span / 3 - ms(1)));
        call.due = task.process.env.server_time().filter(|_| has_period).map(due);
        call
    }

    fn once(self, task: &Task) -> Once {
        let once = task.process.client().once(&task.name).wait_up_to(self.patience);
        match self.key {
            Some(key) => once.key(key).remember(self.span),
            None if self.has_period => once.every(self.span),
            None => once.remember(self.span),
        }
    }

    /// The start of the period that has this time.
    fn period_at(self, server_time: Duration) -> Duration {
        let millis = server_time.as_millis();
        ms((millis - millis % self.span.as_millis()) as u64)
    }

    fn note_success(self, task: &Witness) {
        let mut state = task.state.lock();
        let successes = state.successes.entry(self.key).or_default();
        successes.completing = Some(task.now());
        successes.begun_by = task.process.env.server_time();
    }
}

/// Does it all in one call, which must report what became of the work. Says whether it gave an outcome.
pub async fn run(task: &mut Task) -> bool {
    let call = Call::draw(task);
    let once = call.once(task);
    let duration = task.hold_time();
    let succeeds = task.rng.bool();
    let witness = task.witness.clone();
    let mut has_started = false;
    let work = async {
        has_started = true;
        let _holding = Presence::new(&witness, Role::Holder);
        sleep(duration).await;
        if !succeeds {
            return Err(());
        }
        call.note_success(&witness);
        Ok(())
    };
    let Some(result) = task.maybe_cancel(once.run(work)).await else { return false };
    let is_right = match &result {
        Ok(Outcome::Ran(())) => has_started && succeeds,
        Ok(Outcome::Failed(())) => has_started && !succeeds,
        Ok(_) => !has_started,
        Err(error) => !(has_started && error.is_retryable()),
    };
    if !is_right {
        task.anomaly(format!("a job gave {result:?}, and whether it started is {has_started}"));
    }
    task.accept(result).is_some()
}

/// Runs a job that always succeeds. Whatever the server's clock showed then, a success keeps it done for no
/// longer than the caller's terms. Says whether it ran the job, or found it done.
pub async fn keep_schedule(task: &mut Task) -> bool {
    let call = Call { span: MEMORY, ..Call::draw(task) };
    let work = async {
        call.note_success(task);
        Ok::<_, ()>(())
    };
    let outcome = task.accept(call.once(task).run(work).await);
    let completing = task.state.lock().successes.entry(call.key).or_default().completing;
    let age = completing.map_or(Duration::MAX, |at| call.began.since(at));
    if outcome == Some(Outcome::Done) && age > 2 * MEMORY + task.longest_call() {
        task.anomaly(format!("{call:?} was still done {age:?} after its success"));
    }
    matches!(outcome, Some(Outcome::Ran(()) | Outcome::Done))
}

/// Says whether it ran the job, or found it done.
pub async fn take_turn(task: &mut Task) -> bool {
    let call = Call::draw(task);
    let once = call.once(task);
    let was_reset = task.maybe_reset(once.reset()).await;
    let asking = Asking::new(task, &Member::only(&task.name, Mode::Exclusive), Entry::Relayed);
    let start = Instant::now();
    let pauses = task.process.env.pauses();
    let Some(turn) = task.maybe_cancel(once.begin()).await else { return false };
    let has_given_up = match &turn {
        Ok(turn) => matches!(turn, Turn::Running),
        Err(error) => task.needs_timeout(error.kind()),
    };
    if has_given_up && start.elapsed() < call.patience && task.process.env.pauses() == pauses {
        task.anomaly(format!("{call:?} gave {turn:?} after only {:?}", start.elapsed()));
    }
    match task.accept(turn) {
        Some(Turn::Yours(job)) => work(task, call, asking, job).await,
        Some(Turn::Done) => check_done(task, call, was_reset),
        _ => return false,
    }
    true
}

async fn work(task: &mut Task, call: Call, asking: Asking, job: Job) {
    let mut promise = asking.promise(&job);
    check_turn(task, call, &job);
    task.pause(task.habits.hold, false).await;

    if task.rng.bool() {
        return promise.with(job.into()).release(task).await;
    }
    promise.observe(&job);
    let (asked, until) = (task.now(), promise.until);
    drop(promise);
    call.note_success(task);
    let result = task.maybe_cancel(job.complete()).await;
    let returned = task.now();
    if let Some(Err(error)) = &result
        && error.kind() == ErrorKind::Unavailable
        && !task.process.is_closed()
        && returned.since(asked) < task.settings().lease.mul_f64(0.95)
    {
        task.anomaly(format!("a success was given up before its lease had passed: {error}"));
    }
    if result.and_then(|result| task.accept_as_holder(until, result)).is_some() {
        task.state.lock().successes.entry(call.key).or_default().completion =
            Some(Completion { call, asked, returned, was_alone: returned < until });
    }
}

/// A job starts neither before its period, nor while it is done.
fn check_turn(task: &Task, call: Call, job: &Job) {
    let now = task.process.env.server_time();
    if now < call.due {
        task.anomaly(format!("{call:?} ran before its period, at {now:?}"));
    }
    let last = task.state.lock().successes.entry(call.key).or_default().completion;
    let last = last.filter(|last| last.was_alone && job.is_held() || last.returned < call.began);
    // The mark of a success on short terms may be gone before long ones end.
    let Some(last) = last.filter(|_| call.span == MEMORY) else { return };
    let is_done = match now.zip(last.call.due) {
        Some((now, due)) => call.period_at(now) <= call.period_at(due),
        None => !call.has_period && task.now().since(last.asked) < MEMORY.mul_f64(0.95),
    };
    if is_done && task.state.lock().reset_until < Some(last.asked) {
        task.broken(last.asked, format!("{call:?} ran again after {:?}", last.call));
    }
}

/// Only a success on the caller's own terms makes it done. A fault can hold up its report for any time.
fn check_done(task: &Task, call: Call, was_reset: bool) {
    let mut state = task.state.lock();
    let Successes { completing, begun_by, .. } = *state.successes.entry(call.key).or_default();
    let memory = if was_reset { Duration::ZERO } else { call.span.mul_f64(1.02) };
    let is_recent = |at| !task.is_calm() || call.began.since(at) < memory + task.longest_call();
    let is_skipped = begun_by
        .zip(call.due)
        .is_some_and(|(begun_by, due)| call.period_at(begun_by) < call.period_at(due));
    if is_skipped || !completing.is_some_and(is_recent) {
        task.anomaly(format!("{call:?} was done without a success"));
    }
}
