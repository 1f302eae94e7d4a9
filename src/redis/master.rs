//! What a client knows of one shard's master, and when it checks again.

use std::{
    borrow::Cow,
    collections::HashMap,
    mem,
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    batcher::Batcher,
    clock::{ClockReading, LEAST_STEP},
    inbox::Inbox,
    master_check::{Checker, DNS_CACHE, FRESH, Proof},
};
use crate::{
    env::{self, Instant},
    store::{Confirmation, Proofs, SharedProofs, Trust},
    telemetry,
    transport::{CheckedLinks, Replicas, ShardAddress, Topology},
    values::{Error, PauseCause, Result, Settings, Token},
};

/// How often a client checks while it takes locks, or has holds that the replicas lack.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Counts the generations of all masters.
static GENERATIONS: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
pub(super) struct Masters {
    /// Off a Cluster there is one, which spares the hot path a search.
    only: OnceLock<Arc<Master>>,
    by_shard: Mutex<HashMap<ShardAddress, Arc<Master>>>,
}

#[derive(Default)]
pub(super) struct Master {
    state: Mutex<MasterState>,
    wanted: Notify,
    checked: Notify,
}

#[derive(Default)]
struct MasterState {
    generation: Option<Arc<Generation>>,
    /// What tells that generation from the next.
    id: Option<GenerationId>,
    /// How many checks have begun, and which has ended last.
    begun: u64,
    ended: u64,
    failure: Option<Error>,
    is_checking: bool,
    /// Whether the last check failed, or some locks have moved since.
    is_in_doubt: bool,
    last_lock: Option<Instant>,
    last_confirmation: Option<Instant>,
    /// The last token that a check has found to be ahead of the clock.
    token_ahead: Duration,
}

#[derive(PartialEq)]
struct GenerationId {
    key: String,
    generation: u64,
    peer: u64,
}

/// A stretch of one master's life with no sign of loss, as of its last proof.
#[derive(Clone)]
pub(super) struct Generation {
    /// From 1. No other generation has it, of this master or another.
    pub serial: u32,
    pub proofs: SharedProofs,
    fresh_until: Instant,
    pub clock: ClockReading,
    pub links: CheckedLinks,
    pub pause: Option<PauseEnd>,
    /// When the first proof came that showed no pause.
    pub open_since: Option<Instant>,
    /// If it began with a pause: until when the last master may still grant on a proof that it has...
    pub old_grants_until: Option<Instant>,
    /// ...and, if a name has moved, until when clients may still be led to that master.
    pub old_name_until: Option<Instant>,
    /// How many replicas it should have, and whether one of them is not connected.
    replicas: u32,
    pub lacks_replica: bool,
}

#[derive(Clone, Copy)]
pub(super) struct PauseEnd {
    pub cause: PauseCause,
    pub at: Instant,
    /// The same on the server's clock.
    pub server_time: Duration,
}

impl Generation {
    pub fn is_fresh_at(&self, time: Instant) -> bool {
        self.fresh_until > time
    }
}

impl Masters {
    /// That of a Cluster's `shard`, or the only one. `start` makes it on first use.
    pub fn of(
        &self,
        shard: Option<ShardAddress>,
        start: impl FnOnce(ShardAddress) -> Arc<Master>,
    ) -> Cow<'_, Arc<Master>> {
        let Some(shard) = shard else {
            return Cow::Borrowed(self.only.get_or_init(|| start(ShardAddress::WHOLE)));
        };
        let mut by_shard = self.by_shard.lock();
        Cow::Owned(by_shard.entry(shard).or_insert_with_key(|shard| start(shard.clone())).clone())
    }
}

impl Master {
    /// Checks on the runtime of `batcher`, which must be the client's own.
    pub fn start(
        batcher: Weak<Batcher>,
        inbox: &Arc<Inbox>,
        topology: &Topology,
        settings: &Settings,
        shard: ShardAddress,
    ) -> Arc<Self> {
        let master = Arc::<Self>::default();
        let checker = Checker::new(settings.clone(), shard);
        topology.spawn(master.clone().keep_checking(batcher, Arc::downgrade(inbox), checker));
        master
    }

    pub fn current(&self) -> Option<Arc<Generation>> {
        self.state.lock().generation.clone()
    }

    /// The current generation, for a lock that is being taken. That keeps the proof fresh for the next.
    ///
    /// There is none while it is in doubt. A server that was demoted and promoted again would make a
    /// grant that is never accepted, and yet displaces a hold that is put back.
    pub fn for_lock(&self, now: Instant) -> Option<Arc<Generation>> {
        let mut state = self.state.lock();
        state.last_lock = Some(now);
        let current =
            state.generation.clone().filter(|it| !state.is_in_doubt || it.is_fresh_at(now));
        self.keep_awake(state);
        current
    }

    /// Has a check go beside the request that is about to be sent.
    pub fn refresh(&self) {
        self.keep_awake(self.state.lock());
    }

    /// Notes a grant or a renewal that `acknowledged` have, and gives its trust unless the generation
    /// has ended.
    pub fn confirm(
        &self,
        serial: u32,
        confirmed_at: Instant,
        acknowledged: Option<Replicas>,
    ) -> Option<Trust> {
        let mut state = self.state.lock();
        let generation = state.generation.as_ref().filter(|current| current.serial == serial)?;
        let proofs = generation.proofs.clone();
        if acknowledged.is_some_and(|replicas| replicas.count >= generation.replicas) {
            return Some(Trust { proofs, confirmation: Confirmation::Replicated });
        }
        let trust = Trust { proofs, confirmation: Confirmation::At(confirmed_at) };
        state.last_confirmation = state.last_confirmation.max(Some(confirmed_at));
        if trust.limit().is_some() {
            self.keep_awake(state);
        }
        Some(trust)
    }

    fn keep_awake(&self, mut state: parking_lot::MutexGuard<'_, MasterState>) {
        if !mem::replace(&mut state.is_checking, true) {
            drop(state);
            self.wanted.notify_one();
        }
    }

    /// Whether the clock may have stepped forward before `token` was read from it. That would have
    /// expired holds which their holders still rely on.
    pub fn doubts(&self, generation: &Generation, token: Token, now: Instant) -> bool {
        // After a step back, or behind a proxy, tokens can be ahead for hours. That costs a check a second at most.
        token.time() > generation.clock.latest_at(now)
            && token.time() > self.state.lock().token_ahead + LEAST_STEP
    }

    /// Makes the check that a token in [doubt](Self::doubts) calls for. A step ends the generation.
    pub async fn check_after(&self, token: Token) -> Result<()> {
        if token.time() > self.check().await?.clock.latest_at(env::now()) {
            self.state.lock().token_ahead = token.time();
        }
        Ok(())
    }

    /// The generation as a check finds it that begins from now on.
    pub async fn check(&self) -> Result<Arc<Generation>> {
        self.check_until(|_| false).await
    }

    /// As [`check`](Self::check), but an earlier check will do if its result `suffices`.
    pub async fn check_until(
        &self,
        suffices: impl Fn(&Generation) -> bool,
    ) -> Result<Arc<Generation>> {
        let (begun, ended) = {
            let state = self.state.lock();
            (state.begun, state.ended)
        };
        loop {
            let checked = self.checked.notified();
            {
                let state = self.state.lock();
                match (&state.failure, &state.generation) {
                    (Some(error), _) if state.ended > ended => return Err(error.clone()),
                    (_, Some(current)) if state.ended > begun || suffices(current) => {
                        return Ok(current.clone());
                    }
                    _ => {}
                }
                // One that is under way may suffice, and the next is asked for only if it does not.
                if state.begun == state.ended {
                    self.wanted.notify_one();
                }
            }
            checked.await;
        }
    }

    async fn keep_checking(
        self: Arc<Self>,
        batcher: Weak<Batcher>,
        inbox: Weak<Inbox>,
        mut checker: Checker,
    ) {
        let mut may_reconnect = true;
        self.wanted.notified().await;
        while let (Some(batcher), Some(inbox)) = (batcher.upgrade(), inbox.upgrade()) {
            let topology = batcher.transport.topology();
            let began = env::now();
            let mut moved = pin!(topology.moved());
            {
                let mut state = self.state.lock();
                state.begun += 1;
                state.is_checking = true;
            }
            // This check serves all who have asked so far.
            pin!(self.wanted.notified()).enable();
            let outcome = tokio::select! {
                biased;
                // The old master may be silent, and the holders have little time to reach the new one.
                () = &mut moved => continue,
                outcome = checker.check(&batcher.transport) => outcome,
            };
            // A connection that had died unnoticed says nothing about the server.
            if outcome.as_ref().is_err_and(Error::is_stale_connection)
                && mem::take(&mut may_reconnect)
            {
                continue;
            }
            may_reconnect = true;
            let before = self.current().map(|it| it.serial);
            self.publish(topology, outcome);
            // No further proof prolongs the holds of a generation that has ended, even with no pause.
            let is_news = |now: Arc<Generation>| match before {
                Some(serial) => serial != now.serial,
                None => now.pause.is_some(),
            };
            if self.current().is_some_and(is_news) {
                inbox.recheck_claims();
            }
            drop((batcher, inbox));
            let next = env::timeout_at(began + CHECK_INTERVAL, self.wanted.notified());
            if next.await.is_err() && !self.is_needed() {
                tokio::select! {
                    biased;
                    () = self.wanted.notified() => continue,
                    () = moved => self.state.lock().is_in_doubt = true,
                }
                self.wanted.notified().await;
            }
        }
    }

    /// Whether to go on checking unasked. If not, the next lock or renewal starts that again.
    fn is_needed(&self) -> bool {
        let mut state = self.state.lock();
        let is_locking = state.last_lock.is_some_and(|time| env::since(time) < FRESH);
        let lags = state.generation.as_ref().zip(state.last_confirmation).is_some_and(
            |(generation, confirmed_at)| {
                let has_holds = Arc::strong_count(&generation.proofs) > 1;
                has_holds && !generation.proofs.lock().has_replicated(confirmed_at)
            },
        );
        state.is_checking = is_locking || lags;
        state.is_checking
    }

    fn publish(&self, topology: &Topology, outcome: Result<Proof>) {
        let mut state = self.state.lock();
        state.ended = state.begun;
        state.is_in_doubt = outcome.is_err();
        state.failure = outcome.as_ref().err().cloned();
        // The check may have been asked for on a sign of loss, which the last proof does not answer.
        if let (Err(_), Some(generation)) = (&outcome, &mut state.generation) {
            let generation = Arc::make_mut(generation);
            generation.fresh_until = generation.fresh_until.min(env::now());
        }
        let new_pause = outcome.ok().and_then(|proof| state.take_in(topology, proof));
        drop(state);
        self.checked.notify_waiters();
        if let Some(PauseEnd { cause, at, .. }) = new_pause {
            let lasts = at.saturating_duration_since(env::now());
            tracing::warn!(server = %topology.target, %cause, ?lasts, "locking is paused while holders put their locks back");
            telemetry::paused(cause);
        }
    }
}

impl MasterState {
    /// Gives the pause that a new generation begins with.
    fn take_in(&mut self, topology: &Topology, proof: Proof) -> Option<PauseEnd> {
        let Proof { key, marker, clock, links, replicated_at, lacks_replica } = proof;
        let sent = clock.sent;
        let now = env::now();
        let pause = (marker.paused_until > marker.written).then(|| PauseEnd {
            cause: marker.cause,
            at: now + (marker.paused_until - marker.written),
            server_time: marker.paused_until,
        });
        let id = GenerationId { key, generation: marker.generation, peer: links.peer };
        let old_peer = self.id.as_ref().map(|old| old.peer);
        if self.id.as_ref() == Some(&id)
            && let Some(current) = &mut self.generation
        {
            let current = Arc::make_mut(current);
            let mut proofs = current.proofs.lock();
            // What was assumed ahead, while there was no replica, ends once there is one.
            let earlier = proofs.replicated_at.min(Some(sent));
            *proofs = Proofs { proved_at: sent, replicated_at: earlier.max(replicated_at) };
            current.fresh_until = sent + FRESH;
            current.clock = clock;
            current.links = links;
            current.pause = pause;
            current.replicas = marker.replicas;
            current.lacks_replica = lacks_replica;
            current.open_since = current.open_since.or(Some(now)).filter(|_| pause.is_none());
            return None;
        }
        let has_name_moved = topology.is_behind_name() && old_peer != Some(links.peer);
        self.id = Some(id);
        self.generation = Some(Arc::new(Generation {
            serial: GENERATIONS.fetch_add(1, Ordering::Relaxed) + 1,
            proofs: Arc::new(Mutex::new(Proofs { proved_at: sent, replicated_at })),
            fresh_until: sent + FRESH,
            clock,
            links,
            pause,
            open_since: pause.is_none().then_some(now),
            old_grants_until: pause.map(|_| now + FRESH),
            old_name_until: pause.filter(|_| has_name_moved).map(|_| now + FRESH + DNS_CACHE),
            replicas: marker.replicas,
            lacks_replica,
        }));
        pause
    }
}
