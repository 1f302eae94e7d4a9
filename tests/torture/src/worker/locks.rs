//! The random use of anything that gives a guard.

use std::time::Duration;

use redbaton::{Guard, Lock, MultiLock, Owner, Request, Result};
use tokio::{task::yield_now, time::sleep};

use super::{
    held::{Asking, Fence, Held, Member},
    task::{Service, Task},
};
use crate::{
    clock::Time,
    history::{Entry, Event, HoldId, Mode},
    plan::{Kind, RULES},
};

const SHORT_LEASE: Duration = Duration::from_millis(100);
/// The mean time between one task's holds that outlast their lease.
const LONG_HOLD_GAP: Duration = Duration::from_secs(40);

/// What one request asks for.
struct Target {
    lock: Lock,
    members: Vec<Member>,
    entry: Entry,
    /// Whether waiters are served in order of arrival.
    is_fifo: bool,
}

/// The options of one request.
#[derive(Clone, Copy, Default)]
struct Terms {
    timeout: Option<Duration>,
    limit: Option<Limit>,
    label: Option<HoldId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Limit {
    FixedLease,
    MaxHold,
    MinHold,
}

pub async fn run(task: &mut Task) {
    let mut next_long_hold = Time::now() + LONG_HOLD_GAP.mul_f64(2.0 * task.rng.f64());
    let mut wanted = target(task, false);
    while !task.is_finishing() {
        // A mutex has nothing to vary, and a new handle would cost about as much as a local hand-off.
        if task.kind != Kind::Mutex {
            wanted = target(task, false);
        }
        let is_long = Time::now() > next_long_hold;
        if task.kind == Kind::ReadWrite && task.one_in(8) {
            write_then_read(task).await;
        } else if cycle(task, &wanted, is_long).await && is_long {
            next_long_hold = Time::now() + LONG_HOLD_GAP.mul_f64(2.0 * task.rng.f64());
        }
    }
    let whole = target(task, true);
    take(task, &whole).await.release(task).await;
}

/// Takes the lock once, and keeps it until it is lost.
pub async fn lead(task: &mut Task) {
    let target = target(task, true);
    let mut held = take(task, &target).await;
    while held.observe() {
        task.pause(10).await;
    }
}

/// Waits for as long as it takes.
async fn take(task: &mut Task, target: &Target) -> Held {
    loop {
        let asking = Asking::new(task, target.members.clone(), target.entry);
        let result = call(task, target, Terms::default(), None, false).await;
        if let Some(guard) = task.accept(result).await.flatten() {
            return asking.granted(guard);
        }
    }
}

/// With `whole`, the request conflicts with every other on the task's names.
fn target(task: &mut Task, whole: bool) -> Target {
    let (context, name) = (task.context.clone(), task.name.clone());
    let one = |lock: Lock, mode, entry, is_fifo| Target {
        lock,
        members: vec![Member { name: name.clone(), mode }],
        entry,
        is_fifo,
    };
    let relayed = |lock: Lock| one(lock, Mode::Exclusive, Entry::Relayed, false);
    let fifo = |lock: Lock, mode| one(lock, mode, Entry::Direct, true);
    let unordered = |lock: Lock| one(lock, Mode::Exclusive, Entry::Direct, false);
    let client = match &context.service {
        Service::Client(client) => client,
        Service::Quorum(quorum) => {
            return relayed(quorum.red_lock(&name).into());
        }
    };
    let kind = task.kind;
    match kind {
        Kind::Mutex => relayed(client.mutex(&name).into()),
        // These three exclude each other on one name.
        Kind::Reentrant => match task.rng.u8(..4) {
            0 => relayed(client.mutex(&name).into()),
            1 => unordered(client.fair_lock(&name).into()),
            _ => relayed(client.reentrant_lock(&name).into()),
        },
        Kind::ReadWrite if whole || task.one_in(3) => {
            fifo(client.read_write_lock(&name).writer(), Mode::Exclusive)
        }
        Kind::ReadWrite => fifo(client.read_write_lock(&name).reader(), Mode::Shared),
        Kind::Semaphore => {
            let count = if whole {
                RULES.permits
            } else {
                task.rng.u32(1..=2 * RULES.permits).saturating_sub(RULES.permits).max(1)
            };
            fifo(client.semaphore(&name, RULES.permits).into(), Mode::Permits(count))
        }
        Kind::Simple => unordered(client.simple_lock(&name).into()),
        Kind::Redisson => unordered(client.redisson_lock(&name).into()),
        Kind::Multi => {
            let member = |suffix, mode| Member { name: format!("{name}{suffix}"), mode };
            let last = if whole || task.rng.bool() { Mode::Exclusive } else { Mode::Shared };
            let mut members =
                vec![member("a", Mode::Exclusive), member("b", Mode::Exclusive), member("c", last)];
            task.rng.shuffle(&mut members);
            members.truncate(if whole { 3 } else { task.rng.usize(2..=3) });
            let lock = |Member { name, mode }: &Member| match mode {
                Mode::Shared => client.read_write_lock(name).reader(),
                _ if name.ends_with('a') => client.mutex(name).into(),
                _ => client.fair_lock(name).into(),
            };
            let lock = MultiLock::new(members.iter().map(lock)).into();
            Target { lock, members, entry: Entry::Relayed, is_fifo: false }
        }
        _ => fifo(client.fair_lock(&name).into(), Mode::Exclusive),
    }
}

/// One request, and if it is granted, one use of the hold. Says whether it was granted.
async fn cycle(task: &mut Task, target: &Target, is_long: bool) -> bool {
    let re_enters = match task.kind {
        Kind::Reentrant => !task.one_in(4),
        Kind::Semaphore | Kind::Ticket => false,
        Kind::Mutex => task.one_in(300),
        _ => task.one_in(8),
    };
    let mut owner = re_enters.then(Owner::new);
    let limit = limit(task, is_long);
    let asking = Asking::new(task, target.members.clone(), target.entry);
    // A fixed lease can run out before its grant arrives, and the waiter then starts again at the back.
    let label = (target.is_fifo && limit != Some(Limit::FixedLease)).then_some(asking.id);
    let terms = Terms { timeout: None, limit, label };
    let Some(guard) = request(task, target, terms, owner.as_mut()).await else { return false };
    let mut held = asking.granted(guard);

    if target.is_fifo && task.one_in(6) {
        look_at_queue(task, &target.lock).await;
    }
    if limit == Some(Limit::FixedLease) && task.rng.bool() {
        let extended = held.guard.extend(2 * SHORT_LEASE).await;
        task.accept(extended).await;
        held.observe();
    }
    if let Some(owner) = &mut owner {
        held = re_enter(task, target, owner, held).await;
    }
    if is_long {
        let lease = if matches!(limit, Some(Limit::FixedLease | Limit::MaxHold)) {
            2 * SHORT_LEASE
        } else {
            task.context.lease
        };
        update_store(task, &mut held, lease.mul_f64(1.3)).await;
    } else if task.one_in(if task.kind == Kind::Mutex { 300 } else { 8 }) {
        update_store(task, &mut held, Duration::ZERO).await;
    } else if task.kind != Kind::Mutex || task.one_in(30) {
        yield_now().await;
    }
    if task.kind == Kind::Ticket && limit.is_none() {
        hand_over(task, target, held).await;
    } else {
        held.release(task).await;
    }
    true
}

fn limit(task: &mut Task, is_long: bool) -> Option<Limit> {
    // Any of these ends a run of local hand-offs, which is what a mutex is here to exercise.
    let rarity = if is_long {
        2
    } else if task.kind == Kind::Mutex {
        400
    } else {
        16
    };
    let honours_min_hold = !matches!(task.kind, Kind::Simple | Kind::Redisson | Kind::Red);
    task.one_in(rarity).then(|| match task.rng.u8(..4) {
        0 if honours_min_hold => Limit::MinHold,
        1 => Limit::MaxHold,
        _ => Limit::FixedLease,
    })
}

/// Waits, tries, waits for a time, or gives up halfway.
async fn request(
    task: &mut Task,
    target: &Target,
    mut terms: Terms,
    owner: Option<&mut Owner>,
) -> Option<Guard> {
    let rarity = if task.kind == Kind::Mutex { 300 } else { 10 };
    let (manner, limit) = (task.rng.u32(..rarity), Duration::from_millis(task.rng.u64(..100)));
    terms.timeout = matches!(manner, 1 | 2).then_some(limit);
    let call = call(task, target, terms, owner, manner < 2);
    let result = match manner {
        0 => call.await,
        1 | 2 => task.on_time(limit, call).await?,
        3 => task.cancel(call).await?,
        _ => call.await,
    };
    task.accept(result).await?
}

fn call<'a>(
    task: &Task,
    target: &'a Target,
    terms: Terms,
    owner: Option<&'a mut Owner>,
    tries: bool,
) -> impl Future<Output = Result<Option<Guard>>> + use<'a> {
    let permits = match target.members[0].mode {
        Mode::Permits(count) => {
            Some((task.context.client().semaphore(&task.name, RULES.permits), count))
        }
        _ => None,
    };
    async move {
        Ok(match (permits, tries) {
            (None, false) => Some(terms.apply(target.lock.lock(), owner).await?),
            (None, true) => terms.apply(target.lock.try_lock(), owner).await?,
            (Some((semaphore, count)), false) => {
                Some(terms.apply(semaphore.acquire_many(count), owner).await?.into())
            }
            (Some((semaphore, count)), true) => {
                terms.apply(semaphore.try_acquire_many(count), owner).await?.map(Guard::from)
            }
        })
    }
}

impl Terms {
    fn apply<'a, T>(
        self,
        mut request: Request<'a, T>,
        owner: Option<&'a mut Owner>,
    ) -> Request<'a, T> {
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        if let Some(id) = self.label {
            request = request.label(id.to_string());
        }
        if let Some(owner) = owner {
            request = request.owner(owner);
        }
        match self.limit {
            Some(Limit::FixedLease) => request.fixed_lease(SHORT_LEASE),
            Some(Limit::MaxHold) => request.max_hold(SHORT_LEASE),
            Some(Limit::MinHold) => request.min_hold(Duration::from_millis(5)),
            None => request,
        }
    }
}

/// Takes the lock again and releases either hold. Gives the other.
async fn re_enter(task: &mut Task, target: &Target, owner: &mut Owner, mut outer: Held) -> Held {
    let reading;
    let target = if task.kind == Kind::ReadWrite && task.rng.bool() {
        let (lock, mode) =
            (task.context.client().read_write_lock(&task.name).reader(), Mode::Shared);
        reading =
            Target { lock, members: vec![Member { name: task.name.clone(), mode }], ..*target };
        &reading
    } else {
        target
    };
    let asking = Asking::within(task, &outer.promise, target.members.clone());
    let Some(guard) = request(task, target, Terms::default(), Some(owner)).await else {
        return outer;
    };
    let mut inner = asking.granted(guard);
    outer.observe();
    if task.rng.bool() {
        std::mem::swap(&mut inner, &mut outer);
    }
    inner.release(task).await;
    outer
}

/// Adds one to the name's counter, without asking whether the lock is still held: that is the token's job.
async fn update_store(task: &mut Task, held: &mut Held, pause: Duration) {
    let (context, id) = (&task.context, held.promise.id);
    let Some(Fence { name, token }) = held.promise.fence.clone() else {
        return held.keep(pause).await;
    };
    let read = context.store.access(&name, token, None).await;
    held.keep(pause).await;
    let mut event = None;
    if let Some(read) = read {
        let replaced = context.store.access(&name, token, Some(read + 1)).await;
        event = replaced.map(|replaced| Event::Wrote { id, at: Time::now(), read, replaced });
    }
    context.recorder.record(event.unwrap_or(Event::Refused { id, at: Time::now() }));
}

/// Records the order of the waiters, whose labels are their ids.
async fn look_at_queue(task: &mut Task, lock: &Lock) {
    // A holder that waited out an outage here would stall the name.
    let status = tokio::select! {
        status = lock.status() => status,
        () = sleep(SHORT_LEASE) => return,
    };
    if let Some(status) = task.accept(status).await {
        let ids =
            status.waiters().iter().filter_map(|waiter| waiter.label()?.parse().ok()).collect();
        task.context.recorder.record(Event::Queued {
            name: task.name.clone(),
            at: Time::now(),
            ids,
        });
    }
}

async fn write_then_read(task: &mut Task) {
    let member = |mode| vec![Member { name: task.name.clone(), mode }];
    let (writer, reader) = (member(Mode::Exclusive), member(Mode::Shared));
    let asking = Asking::new(task, writer, Entry::Direct);
    let write = task.context.client().read_write_lock(&task.name).write().await;
    let Some(write) = task.accept(write).await else { return };
    let mut promise = asking.granted_at(Time::now(), &write);
    let asking = Asking::within(task, &promise, reader);
    promise.end(&write);
    let read = if task.one_in(4) {
        task.cancel(write.downgrade()).await
    } else {
        Some(write.downgrade().await)
    };
    let Some(read) = read else { return };
    if let Some(read) = task.accept(read).await {
        let held = asking.continued(read);
        yield_now().await;
        held.release(task).await;
    }
}

/// Detaches the hold, and resumes its ticket twice at once, as a job queue that delivers twice would.
async fn hand_over(task: &mut Task, target: &Target, held: Held) {
    let context = task.context.clone();
    let guard = held.end();
    let ticket = guard.detach(context.lease).await;
    drop(guard);
    let Some(ticket) = task.accept(ticket).await else { return };
    let resume = || {
        let (asking, request) = (
            Asking::new(task, target.members.clone(), Entry::Resumed),
            context.client().resume(&ticket),
        );
        async { request.await.map(|guard| asking.granted(guard)) }
    };
    let (first, second) = tokio::join!(resume(), resume());
    for result in [first, second] {
        match result {
            Ok(held) => held.release(task).await,
            Err(error) => context.recorder.error(&error),
        }
    }
}
