//! A store that decides nothing: it passes each call to the test, which answers or does not.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{
    engine::{Engine, Hold, Holds, Kind, LockSet, OwnedLeases, Wait},
    env::{self, Spawner},
    store::{
        Answer, Ask, Claim, Grant, Identity, InFlight, LockStore, ReleaseArgs, Released, Shard,
        Update, Validity, Watcher,
    },
    values::{ErrorKind, Holder, Options, Result, Settings, Status, Terms},
};

pub const LEASE: Duration = Duration::from_secs(30);
pub const TICK: Duration = Duration::from_millis(1);

/// An engine, and the calls that it makes. Dropping a call fails it with an outage.
pub struct Rig {
    pub handles: Handles,
    pub calls: mpsc::UnboundedReceiver<Call>,
}

#[derive(Clone)]
pub struct Handles {
    pub engine: Arc<Engine>,
    /// The keeper of each claim that became a lease.
    pub watchers: Arc<Mutex<Vec<Weak<dyn Watcher>>>>,
    calls: mpsc::UnboundedSender<Call>,
    claims: Arc<AtomicU32>,
}

/// Counts from 0, in the order that claims were made.
#[derive(Clone, Copy, PartialEq)]
pub struct ClaimNumber(pub u32);

pub enum Call {
    Acquire(AcquireCall),
    Renew(RenewCall),
    Release(ReleaseCall),
}

pub struct AcquireCall {
    pub claim: ClaimNumber,
    pub request: InFlight,
    reply: oneshot::Sender<Answer>,
}

pub struct RenewCall {
    pub claim: ClaimNumber,
    pub name: arcstr::Substr,
    pub update: Update,
    pub reply: oneshot::Sender<Validity>,
}

pub struct ReleaseCall {
    pub claim: ClaimNumber,
    pub args: ReleaseArgs,
    pub reply: oneshot::Sender<Released>,
}

/// Its shard is the first character of its name.
struct Scripted {
    identity: Identity,
    kind: Kind,
    calls: mpsc::UnboundedSender<Call>,
    claims: Arc<AtomicU32>,
    watchers: Arc<Mutex<Vec<Weak<dyn Watcher>>>>,
}

struct ScriptedClaim {
    store: Arc<Scripted>,
    number: ClaimNumber,
    terms: Arc<Terms>,
}

impl Handles {
    pub fn mutex(&self, name: &str) -> LockSet {
        self.lock(name, Kind::Mutex)
    }

    pub fn lock(&self, name: &str, kind: Kind) -> LockSet {
        let place = "a script".into();
        let Self { engine, watchers, calls, claims } = self.clone();
        let identity = Identity { name: name.into(), place };
        LockSet::One(
            engine.exclusive(Arc::new(Scripted { identity, kind, calls, claims, watchers }), kind),
        )
    }

    /// Has the first lease checked at once.
    pub fn recheck(&self) {
        let watcher = self.watchers.lock()[0].upgrade();
        watcher.into_iter().for_each(Watcher::recheck);
    }
}

impl Rig {
    pub fn new() -> Self {
        let engine = Engine::on_runtime(Settings::default(), &Spawner::current().unwrap()).unwrap();
        let (sender, calls) = mpsc::unbounded_channel();
        let (engine, watchers, claims) = (Arc::new(engine), Arc::default(), Arc::default());
        Self { handles: Handles { engine, watchers, calls: sender, claims }, calls }
    }

    pub fn mutex(&self, name: &str) -> LockSet {
        self.handles.mutex(name)
    }

    pub fn request(&self, name: &str, options: Options) -> JoinHandle<Result<Hold>> {
        tokio::spawn(acquire(self.mutex(name), options, None).map(|holds| holds.map(only)))
    }

    /// A hold that is valid for exactly its lease, or for a little less if that is fixed.
    pub async fn hold(&mut self, name: &str, options: Options) -> Hold {
        let lease = options.lease.or(options.fixed_lease).unwrap_or(LEASE);
        let is_fixed = options.fixed_lease.is_some();
        let request = self.request(name, options);
        let margin = if is_fixed { lease / 50 } else { Duration::ZERO };
        self.acquire().await.grant(lease - margin);
        request.await.unwrap().unwrap()
    }

    /// The next call, if one comes within `span`.
    pub async fn call_within(&mut self, span: Duration) -> Option<Call> {
        env::timeout(span, self.calls.recv()).await.ok().flatten()
    }

    pub async fn assert_silent(&mut self) {
        assert!(self.call_within(10 * LEASE).await.is_none());
    }

    pub async fn acquire(&mut self) -> AcquireCall {
        let Some(Call::Acquire(call)) = self.call_within(LEASE).await else { panic!("no acquire") };
        call
    }

    pub async fn renewal(&mut self) -> RenewCall {
        let Some(Call::Renew(call)) = self.call_within(LEASE).await else { panic!("no renewal") };
        call
    }

    pub async fn release(&mut self) -> ReleaseCall {
        let Some(Call::Release(call)) = self.call_within(LEASE).await else { panic!("no release") };
        call
    }
}

pub async fn acquire(
    locks: LockSet,
    options: Options,
    owner: Option<&mut OwnedLeases>,
) -> Result<Holds> {
    let wait = Wait::new(options.timeout);
    crate::engine::acquire(locks, &options, wait, owner)?.await
}

pub fn only(holds: Holds) -> Hold {
    let Holds::One(hold) = holds else { panic!("not one hold") };
    hold
}

pub fn grant(lease: Duration) -> Grant {
    Grant {
        token: Some("1000".parse().unwrap()),
        valid_until: env::now() + lease,
        min_hold_left: None,
        trust: None,
    }
}

impl AcquireCall {
    pub fn answer(mut self, answer: Answer) {
        self.request.may_run = self.reply.send(answer).is_err();
    }

    pub fn grant(self, lease: Duration) {
        self.answer(Answer::Granted(grant(lease)));
    }
}

impl RenewCall {
    pub fn confirm(self) {
        let _ = self.reply.send(Validity::Until(env::now() + self.update.lease));
    }
}

impl ReleaseCall {
    pub fn confirm(self) -> ReleaseArgs {
        self.reply.send(Released::Yes).unwrap();
        self.args
    }
}

impl Scripted {
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(oneshot::Sender<T>) -> Call,
    ) -> BoxFuture<'static, Result<T>> {
        let (reply, replied) = oneshot::channel();
        let _ = self.calls.send(call(reply));
        replied.map(|reply| reply.map_err(|_| ErrorKind::Unavailable.into())).boxed()
    }
}

impl LockStore for Scripted {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, _: &Terms) -> Result<()> {
        Ok(())
    }

    fn poll_interval(&self) -> Option<Duration> {
        (self.kind == Kind::Red).then_some(LEASE)
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        let number = ClaimNumber(self.claims.fetch_add(1, Ordering::SeqCst));
        Arc::new(ScriptedClaim { store: self, number, terms })
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        unreachable!()
    }

    fn evict<'a>(&'a self, _: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        unreachable!()
    }
}

impl Claim for ScriptedClaim {
    fn store(&self) -> &dyn LockStore {
        &*self.store
    }

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn shard(&self) -> Option<Shard> {
        Some(Shard::of(self.store.identity.name.chars().next()))
    }

    fn acquire(
        self: Arc<Self>,
        _: Ask,
        request: InFlight,
        _: env::Instant,
    ) -> BoxFuture<'static, Result<Answer>> {
        self.store.call(|reply| Call::Acquire(AcquireCall { claim: self.number, request, reply }))
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        let name = self.store.identity.name.clone();
        self.store.call(|reply| Call::Renew(RenewCall { claim: self.number, name, update, reply }))
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        self.store.call(|reply| Call::Release(ReleaseCall { claim: self.number, args, reply }))
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.store.watchers.lock().push(watcher);
    }
}
