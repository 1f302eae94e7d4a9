//! Asking for a lock of any kind, in any manner.

use std::time::Duration;

use redbaton::{ErrorKind, Guard, Lock, MultiLock, Owner, Request, Result};

use super::{
    Kind, Service,
    held::Held,
    promise::{Asking, Member},
    stall::{Presence, Role},
    task::{Task, on_a_thread},
};
use crate::{
    clock::ms,
    history::{Entry, HoldId, Mode, Note},
};

pub const SHORTEST_LEASE: Duration = ms(100);
/// The longest `min_hold` that a request asks for.
const MIN_HOLD: Duration = ms(100);

/// What one request asks for.
pub struct Target {
    pub lock: Lock,
    pub members: Vec<Member>,
    pub entry: Entry,
    /// Whether waiters are served in order of arrival.
    pub is_fifo: bool,
}

/// The options of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub limit: Option<Limit>,
    pub label: Option<HoldId>,
    timeout: Option<Duration>,
    is_try: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Lease(Duration),
    FixedLease(Duration),
    MaxHold(Duration),
    MinHold(Duration),
}

impl Target {
    pub fn draw(task: &mut Task) -> Self {
        let (process, name, permits) =
            (task.process.clone(), task.name.clone(), task.settings().least_permits);
        let one = |lock: Lock, mode, entry, is_fifo| Self {
            lock,
            members: vec![Member { name: name.to_string(), mode }],
            entry,
            is_fifo,
        };
        let relayed = |lock: Lock| one(lock, Mode::Exclusive, Entry::Relayed, false);
        let unordered = |lock: Lock| one(lock, Mode::Exclusive, Entry::Direct, false);
        let fifo = |lock: Lock, mode| one(lock, mode, Entry::Direct, true);
        let client = match &process.service {
            Service::Client(client) => client,
            Service::Quorum(quorum) => return relayed(quorum.red_lock(&name).into()),
        };
        // The last request conflicts with every other, so it shows whatever was leaked.
        let choice = if task.is_finishing() { 0 } else { task.rng.u8(..4) };
        match (task.kind, choice) {
            (Kind::Mutex, _) | (Kind::Reentrant, 0) | (Kind::Execute, 1..) => {
                relayed(client.mutex(&name).into())
            }
            (Kind::Reentrant, 1) | (Kind::Execute, 0) => unordered(client.fair_lock(&name).into()),
            (Kind::Reentrant, _) => relayed(client.reentrant_lock(&name).into()),
            (Kind::ReadWrite | Kind::Upgradable, 0) => {
                fifo(client.read_write_lock(&name).writer(), Mode::Exclusive)
            }
            (Kind::ReadWrite | Kind::Upgradable, _) => Self::reader(task),
            (Kind::Semaphore, choice) => {
                let count = match choice {
                    0 if task.is_finishing() => permits,
                    0 => task.rng.u32(1..=permits),
                    _ => 1,
                };
                fifo(client.semaphore(&name, task.settings().permits).into(), Mode::Permits(count))
            }
            (Kind::Simple, _) => unordered(client.simple_lock(&name).into()),
            (Kind::Redisson, _) => unordered(client.redisson_lock(&name).into()),
            (Kind::Multi, choice) => {
                let member = |suffix, mode| Member { name: format!("{name}{suffix}"), mode };
                let last = if choice < 2 { Mode::Exclusive } else { Mode::Shared };
                let mut members = vec![
                    member("a", Mode::Exclusive),
                    member("b", Mode::Exclusive),
                    member("c", last),
                ];
                task.rng.shuffle(&mut members);
                members.truncate(task.rng.usize(2..=3));
                let lock = |Member { name, mode }: &Member| match mode {
                    Mode::Shared => client.read_write_lock(name).reader(),
                    _ if name.ends_with('a') => client.mutex(name).into(),
                    _ => client.fair_lock(name).into(),
                };
                let lock = MultiLock::new(members.iter().map(lock)).into();
                Self { lock, members, entry: Entry::Relayed, is_fifo: false }
            }
            _ => fifo(client.fair_lock(&name).into(), Mode::Exclusive),
        }
    }

    pub fn reader(task: &Task) -> Self {
        let lock = task.process.client().read_write_lock(&task.name).reader();
        let members = vec![Member { name: task.name.to_string(), mode: Mode::Shared }];
        Self { lock, members, entry: Entry::Direct, is_fifo: true }
    }
}

impl Terms {
    /// Mostly it waits for as long as it takes, on the client's lease.
    pub fn draw(task: &mut Task) -> Self {
        let lease = task.up_to(task.settings().lease).max(SHORTEST_LEASE);
        let is_limited = task.rarely() || task.is_long_turn && task.rng.bool();
        let limit = is_limited.then(|| match task.rng.u8(..4) {
            0 if !matches!(task.kind, Kind::Simple | Kind::Redisson) => {
                Limit::MinHold(task.up_to(MIN_HOLD))
            }
            1 => Limit::MaxHold(task.up_to(lease)),
            2 => Limit::Lease(lease),
            _ => Limit::FixedLease(lease),
        });
        Self { limit, ..Self::draw_patience(task) }
    }

    pub fn draw_patience(task: &mut Task) -> Self {
        let timeout = task.rarely().then(|| task.up_to(ms(600)));
        Self { timeout, is_try: timeout.is_none() && task.rarely(), ..Self::default() }
    }

    pub fn apply<'a, T>(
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
            Some(Limit::Lease(lease)) => request.lease(lease),
            Some(Limit::FixedLease(lease)) => request.fixed_lease(lease),
            Some(Limit::MaxHold(span)) => request.max_hold(span),
            Some(Limit::MinHold(span)) => request.min_hold(span),
            None => request,
        }
    }

    /// Makes whichever form of a request these terms call for.
    pub async fn ask<'a, T>(
        self,
        wait: Request<'a, T>,
        try_once: Request<'a, Option<T>>,
        owner: Option<&'a mut Owner>,
    ) -> Result<T> {
        match self.is_try {
            true => self.apply(try_once, owner).await?.ok_or_else(|| ErrorKind::Busy.into()),
            false => self.apply(wait, owner).await,
        }
    }
}

/// Makes a [`request`] that has no owner and no label.
pub async fn take(task: &mut Task, target: &Target, terms: Terms) -> Option<Held> {
    let asking = Asking::new(task, &target.members, target.entry);
    request(task, asking, target, terms, None).await
}

/// Makes one request, which may be dropped halfway.
pub async fn request(
    task: &mut Task,
    mut asking: Asking,
    target: &Target,
    terms: Terms,
    owner: Option<&mut Owner>,
) -> Option<Held> {
    let witness = task.witness.clone();
    let blocks = owner.is_none() && task.may_block();
    let call = async {
        let semaphore =
            || witness.process.client().semaphore(&witness.name, witness.settings().permits);
        match target.members[0].mode {
            Mode::Permits(count) => {
                let (wait, try_once) =
                    (semaphore().acquire_many(count), semaphore().try_acquire_many(count));
                terms.ask(wait, try_once, owner).await.map(Guard::from)
            }
            _ if blocks && !terms.is_try => {
                let request = terms.apply(target.lock.lock(), None);
                on_a_thread(|| request.wait()).await
            }
            _ => terms.ask(target.lock.lock(), target.lock.try_lock(), owner).await,
        }
    };
    attempt(task, &mut asking, terms, call).await.map(|guard| asking.granted(guard))
}

/// Awaits a call that was made on these terms, or drops it halfway.
pub async fn attempt<T>(
    task: &mut Task,
    asking: &mut Asking,
    terms: Terms,
    call: impl Future<Output = Result<T>>,
) -> Option<T> {
    let witness = task.witness.clone();
    asking.limit = terms.limit.or(asking.limit);
    witness.note(Note::Remark(describe(asking.id, terms)));
    let waiting = Presence::new(&witness, Role::Waiter);
    let result = task.maybe_cancel(witness.on_time(terms.timeout, call)).await?;
    let is_busy = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy);
    if is_busy && terms.is_try {
        waiting.was_refused();
    }
    if is_busy && witness.now() < asking.owned_until && !witness.settings().may_lose_votes {
        witness.broken(witness.now(), format!("#{} found its own lock busy", asking.id));
    }
    witness.accept(result)
}

fn describe(id: HoldId, terms: Terms) -> String {
    let verb = if terms.is_try { "tries" } else { "waits" };
    let timeout = terms.timeout.map(|timeout| format!(" for {timeout:?}")).unwrap_or_default();
    let limit = terms.limit.map(|limit| format!(" with {limit:?}")).unwrap_or_default();
    format!("#{id} {verb}{timeout}{limit}")
}
