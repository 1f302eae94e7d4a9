//! A claim on a native lock: asking, waiting in the queue, renewing, releasing and moving.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use once_cell::race::OnceBox;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{
    Native, NativeLock, Predecessor,
    heartbeat::Membership,
    scripts::{
        Acquire, Acquired, Downgrade, Ended, ReleaseClaim, Renew, Restore, TakeOver, TakenOver,
        Upgrade,
    },
};
use crate::{
    env::{self, Instant},
    redis::{
        argument::Argument,
        clock::TokenScope,
        failover::{GrantReply, LastGeneration, RenewalPlan, Renewed},
        inbox::Unwanted,
        keys::Keys,
        mailbox::{Mailbox, News, Recipient},
        server::Server,
    },
    store::{
        Answer, Ask, Claim, Executor, Grant, InFlight, LockStore, MinHold, ReleaseArgs, Released,
        Shard, Transferable, Update, Validity, Wake, Watcher, valid_until,
    },
    values::{ClaimId, Error, ErrorKind, GrantId, Loss, Mode, RUN_HOLDS, Result, Terms, Token},
};

pub(crate) struct NativeClaim {
    pub(super) lock: Arc<NativeLock>,
    pub(super) serial: u64,
    pub(super) terms: Arc<Terms>,
    pub(super) mailbox: Mailbox,
    generation: LastGeneration,
    /// Whether it has asked to be put back. That request may yet arrive, and must find it ended.
    was_restored: AtomicBool,
    /// Whether its release has begun, after which it must not ask for that.
    has_ended: AtomicBool,
    extras: OnceBox<ClaimExtras>,
    /// That of its latest grant, or 0.
    token: AtomicU64,
}

/// What few claims have.
#[derive(Default)]
struct ClaimExtras {
    /// For a ticket, what its id has in place of this client's.
    client: Option<Uuid>,
    /// A leader's last, which is put back with the hold.
    leader: Mutex<Option<Proclamation>>,
}

#[derive(derive_more::Display)]
#[display("{serial} {value}")]
struct Proclamation {
    serial: u64,
    value: String,
}

impl NativeClaim {
    fn new(lock: Arc<NativeLock>, serial: u64, terms: Arc<Terms>) -> Arc<Self> {
        Arc::new(Self {
            lock,
            serial,
            terms,
            mailbox: Mailbox::default(),
            generation: LastGeneration::default(),
            was_restored: false.into(),
            has_ended: false.into(),
            extras: OnceBox::new(),
            token: 0.into(),
        })
    }

    pub fn remember_leader(&self, serial: u64, value: &str) {
        let mut leader = self.extras.get_or_init(Box::default).leader.lock();
        let has_value = leader.as_ref().is_some_and(|known| known.value.contains('='));
        // `?` keeps the present value.
        if value != "?" || !has_value {
            *leader = Some(Proclamation { serial, value: value.into() });
        }
    }

    fn last_proclamation(&self) -> Option<String> {
        Some(self.extras.get()?.leader.lock().as_ref()?.to_string())
    }

    fn grant_id(&self) -> GrantId {
        GrantId { id: self.id(), token: Token::new(self.token.load(Ordering::Relaxed)) }
    }

    /// A new claim, which gets its messages for as long as it lives.
    pub(super) fn register(lock: Arc<NativeLock>, terms: Arc<Terms>) -> Arc<Self> {
        let serial = lock.server().client.next_id().serial;
        let claim = Self::new(lock, serial, terms);
        claim.lock.server().inbox.register(serial, &claim);
        claim
    }

    /// The token that a grant must exceed.
    fn greatest_token(&self, keys: &Keys) -> Argument {
        let scope = self.token_scope(keys);
        let token = self.lock.server().with_clock(keys, |clock| clock.greatest_token(scope));
        match scope {
            TokenScope::Server => Argument::Reading(token),
            TokenScope::Record(_) => Argument::Number(token),
        }
    }

    /// Notes a token that a caller may see, so that the client's later ones exceed it.
    fn note_token(&self, keys: &Keys, token: u64) {
        self.lock
            .server()
            .with_clock(keys, |clock| clock.note_token(self.token_scope(keys), token));
    }

    fn token_scope<'a>(&self, keys: &'a Keys) -> TokenScope<'a> {
        match self.lock.server().topology.may_hide_shards() {
            true => TokenScope::Record(keys.record()),
            false => TokenScope::Server,
        }
    }

    fn grant(&self, keys: &Keys, token: Token, sent: Instant, left: Duration) -> Grant {
        self.token.store(token.into(), Ordering::Relaxed);
        self.note_token(keys, token.into());
        // A minimum hold can make the grant outlast its lease, but promises the holder nothing.
        let valid_until = valid_until(sent, left.min(self.terms.lease));
        Grant { token: Some(token), valid_until, min_hold_left: None, trust: None }
    }

    /// The rarer calls have boxes of their own, since `malloc` is much slower from 1 KiB up.
    async fn ask(self: Arc<Self>, ask: Ask, request: InFlight, now: Instant) -> Result<Answer> {
        let Self { lock, terms, .. } = &*self;
        let id = self.id();
        let Terms { mode, lease, min_hold, .. } = **terms;
        let server = lock.server();
        let keys = lock.keys();
        let subscriptions = server.inbox.subscriptions();
        let stamp = (ask == Ask::Wait).then(|| Argument::Reading(server.inbox.stamp(now)));
        let info = server.client.info(terms.label.as_deref());
        let seen = self.greatest_token(keys);
        let generation = &self.generation;
        let is_ticket = id.serial == 0;
        let outlives = is_ticket || min_hold.is_some();
        let GrantReply { reply, sent, trust } = match lock.predecessor() {
            None => {
                let permits = lock.permits();
                let contended = stamp.is_some()
                    && matches!(mode, Mode::Exclusive | Mode::Shared)
                    && lock.native.heartbeats.is_running(keys);
                let acquire =
                    Acquire { id, mode, lease, min_hold, permits, stamp, info, seen, contended };
                server.call_granting(keys, &acquire, request, generation, outlives, now).await?
            }
            Some(&Predecessor::Read(GrantId { id: from, token })) => {
                let upgrade = Upgrade { from, token, id, lease, min_hold, stamp, info, seen };
                Box::pin(server.call_granting(keys, &upgrade, request, generation, outlives, now))
                    .await?
            }
            Some(&Predecessor::Moving(GrantId { id: from, token }, min_hold_kept)) => {
                let take_over =
                    TakeOver { from, token, id, mode, lease, min_hold, info, min_hold_kept, seen };
                let call =
                    server.call_granting(keys, &take_over, request, generation, outlives, now);
                let GrantReply { reply, sent, trust } = Box::pin(call).await?;
                let grant = self.taken_over(keys, sent, reply)?;
                return Ok(Answer::Granted(Grant { trust, ..grant }));
            }
        };
        match reply {
            Acquired::Granted { token, left } => {
                Ok(Answer::Granted(Grant { trust, ..self.grant(keys, token, sent, left) }))
            }
            Acquired::Queued { place, next_expiry } => {
                let membership = Membership::join(&self, keys.clone(), place);
                lock.native.expect_expiry(keys, next_expiry);
                // An offer may have been published while there was no subscription.
                if server.inbox.subscriptions() != subscriptions {
                    self.expect_expiry(Duration::ZERO);
                }
                Ok(Answer::Queued(self.wait(membership, subscriptions).boxed()))
            }
            // A waiting claim was evicted unawares, or the queue was lost. A new one can queue.
            Acquired::Busy => Ok(Answer::Busy(async {}.boxed())),
            Acquired::Oversized { permits } => Err(Error::invalid(format!(
                "asked for {} permits of {:?}, which has {permits}",
                mode.word(),
                lock.identity.name,
            ))),
            Acquired::ReadEnded => {
                let message = format!("the upgradable read of {} has ended", lock.identity);
                Err(Error::new(ErrorKind::Lost, message).with_loss(Loss::Revoked))
            }
        }
    }

    fn taken_over(&self, keys: &Keys, sent: Instant, reply: TakenOver) -> Result<Grant> {
        let identity = &self.lock.identity;
        match reply {
            TakenOver::Granted { token, left, min_hold_left } => {
                let min_hold_left = Some(min_hold_left).filter(|left| !left.is_zero());
                Ok(Grant { min_hold_left, ..self.grant(keys, token, sent, left) })
            }
            TakenOver::Overfull => {
                let message = format!(
                    "{identity} is over its size after a failover, until some permits expire"
                );
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            TakenOver::Lost => {
                let message = format!("the ticket for {identity} has expired, or was used already");
                Err(Error::new(ErrorKind::Lost, message))
            }
        }
    }

    /// Waits in the queue. An offer lasts one waiter timeout from its heartbeat, so it can be used as
    /// it is when that leaves time to renew it, and the terms need nothing more of the server.
    async fn wait(self: Arc<Self>, membership: Membership, subscriptions: u64) -> Wake {
        let server = self.lock.server();
        let mut check = Fuse::terminated();
        let offer = loop {
            let news = tokio::select! {
                biased;
                news = self.mailbox.news() => news,
                _ = &mut check => return Wake::AskAgain,
            };
            match news {
                News::Offer(offer) => break offer,
                // If the holder was lost with the queue, asking before a check would take its lock.
                News::Missing if check.is_terminated() => {
                    check = server.check_master(&membership.keys).boxed().fuse();
                }
                News::Missing => {}
                News::Other(wake) => return wake,
            }
        };
        let lasts = server.settings.waiter_timeout;
        // An upgrade is offered only when its read has gone, which asking again finds out.
        if self.terms.is_plain()
            && self.lock.predecessor().is_none()
            && self.terms.lease >= lasts
            && server.replicas.is_none()
            && !server.eviction.refuses_grants(membership.keys.record().as_bytes())
            && env::since(offer.heartbeat) < lasts / 2
            // A new subscription may be to a server that has restarted, and has yet to be checked.
            && server.inbox.subscriptions() == subscriptions
        {
            let keys = &membership.keys;
            let grant = self.grant(keys, offer.token, offer.heartbeat, lasts);
            let trusted = server.trust_offer(keys, grant, offer.heartbeat, &self.generation).await;
            return trusted.map_or(Wake::AskAgain, Wake::Granted);
        }
        Wake::AskAgain
    }

    /// Whether a writer has had the lock since before `time`. If one has, a release that was sent
    /// then cannot be why this claim is gone.
    async fn had_rival_before(&self, time: Instant) -> Result<bool> {
        // The writer beside an upgradable read is its own upgrade.
        if !matches!(self.terms.mode, Mode::Exclusive | Mode::Shared) {
            return Ok(false);
        }
        let status = self.lock.read_status().await?;
        let is_older = |age| valid_until(time, age) > env::now();
        let mut writers = status.holders.iter().filter(|holder| holder.mode == Mode::Exclusive);
        Ok(writers.any(|writer| writer.held_for.is_some_and(is_older)))
    }

    async fn update(&self, update: Update) -> Result<Validity> {
        let Some(token) = update.token else { return Ok(Validity::Lost) };
        let server = self.lock.server();
        let keys = self.lock.keys();
        let renew = |plan| self.renew_as_planned(keys, token, &update, plan);
        let validity = server.call_renewing(keys, &update, &self.generation, renew).await?;
        if update.min_hold.is_some() && update.min_hold > self.terms.min_hold {
            server.await_replicas(keys).await;
        }
        Ok(validity)
    }

    async fn renew_as_planned(
        &self,
        keys: &Keys,
        token: Token,
        update: &Update,
        RenewalPlan { options, lease, restore_until }: RenewalPlan,
    ) -> Result<Renewed> {
        let Update { min_hold, holds, revision, tokens_used: spent, .. } = *update;
        let server = self.lock.server();
        let id = self.id();
        // A ticket's handle has no size.
        let kind = match self.terms.mode {
            Mode::Permits(_) => Mode::Permits(self.lock.permits().unwrap_or(0)),
            mode => mode,
        };
        if let Some(paused_until) = restore_until {
            self.was_restored.store(true, Ordering::SeqCst);
            if self.has_ended.load(Ordering::SeqCst) {
                return Ok(Renewed::Lost);
            }
            let restore = Restore {
                id,
                kind,
                token,
                lease,
                min_hold,
                spent,
                holds,
                revision,
                mode: update.mode.unwrap_or(self.terms.mode),
                info: server.client.info(self.terms.label.as_deref()),
                read: match self.lock.predecessor() {
                    Some(Predecessor::Read(read)) => read.id.to_string(),
                    _ => String::new(),
                },
                leader: self.last_proclamation().unwrap_or_default(),
                paused_until,
            };
            return Box::pin(server.call_with(keys, &restore, options)).await;
        }
        if let Some(mode) = update.downgrade
            && server.call(keys, &Downgrade { id, token, mode }).await? == Renewed::Lost
        {
            return Ok(Renewed::Lost);
        }
        let renew = Renew { id, kind, token, lease, min_hold, spent, holds, revision };
        server.call_with(keys, &renew, options).await
    }

    async fn end(&self, args: ReleaseArgs) -> Result<Released> {
        let keys = self.lock.keys();
        if args.tokens_used > 0 {
            self.note_token(keys, self.grant_id().token.plus(args.tokens_used).into());
        }
        let release = ReleaseClaim {
            id: self.id(),
            mode: self.terms.mode,
            spent: args.tokens_used,
            min_hold_kept: args.min_hold,
            doubt: args.in_doubt,
        };
        let server = self.lock.server();
        let was_granted = self.token.load(Ordering::SeqCst) != 0;
        Ok(match (server.call(keys, &release).await?, args.unanswered_since) {
            (Ended::Released, _) => Released::Yes,
            (Ended::Forced, _) => Released::Forced,
            (Ended::Absent, Some(sent)) if !Box::pin(self.had_rival_before(sent)).await? => {
                Released::Yes
            }
            (Ended::Absent, _)
                if was_granted && server.has_forgotten(keys, &self.generation).await =>
            {
                Released::Yes
            }
            (Ended::Absent, _) => Released::Absent,
        })
    }
}

impl Claim for NativeClaim {
    fn store(&self) -> &dyn LockStore {
        &*self.lock
    }

    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn shard(&self) -> Option<Shard> {
        self.lock.server().shard(self.lock.keys().record())
    }

    fn acquire(
        self: Arc<Self>,
        ask: Ask,
        request: InFlight,
        now: Instant,
    ) -> BoxFuture<'static, Result<Answer>> {
        self.ask(ask, request, now).boxed()
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        self.update(update).boxed()
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        self.end(args).boxed()
    }

    fn stop_restoring(&self) -> bool {
        self.has_ended.store(true, Ordering::SeqCst);
        self.was_restored.load(Ordering::SeqCst)
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.mailbox.watch(watcher);
    }

    fn upgrades(&self) -> Option<Arc<dyn LockStore>> {
        let is_upgradable = self.terms.mode == Mode::Upgradable;
        is_upgradable.then(|| self.lock.after(Predecessor::Read(self.grant_id())) as _)
    }

    fn executor(&self) -> Option<&dyn Executor> {
        Some(self)
    }

    fn transferable(&self) -> Option<&dyn Transferable> {
        Some(self)
    }
}

impl Transferable for NativeClaim {
    fn id(&self) -> ClaimId {
        let unowned = self.extras.get().and_then(|extras| extras.client);
        ClaimId { client: unowned.unwrap_or(self.lock.server().client.uuid), serial: self.serial }
    }

    /// No claim of this client has the serial 0, so its drop forgets none of them.
    fn unowned_successor(&self, terms: Arc<Terms>, min_hold: MinHold) -> Arc<dyn Claim> {
        let lock = self.lock.after(Predecessor::Moving(self.grant_id(), min_hold));
        let claim = Self::new(lock, 0, terms);
        let client = Some(env::unique_id());
        claim.extras.get_or_init(|| Box::new(ClaimExtras { client, ..ClaimExtras::default() }));
        claim
    }
}

impl Recipient for NativeClaim {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn expect_expiry(&self, after: Duration) {
        self.lock.native.expect_expiry(self.lock.keys(), after);
    }
}

impl Drop for NativeClaim {
    fn drop(&mut self) {
        self.lock.server().inbox.forget(self.serial);
    }
}

impl Native {
    /// Gives back a grant whose claim has ended. If this fails, the offer soon expires by itself.
    pub(in crate::redis) fn decline(
        server: Arc<Server>,
        Unwanted { record, id, mode }: Unwanted<'_>,
    ) {
        // The message may be a late one, for a claim that was held and whose release never arrived.
        let min_hold_kept = MinHold::Honoured;
        let release = ReleaseClaim { id, mode, spent: RUN_HOLDS, min_hold_kept, doubt: false };
        let keys = Keys::with_queue(record);
        server.background.clone().spawn(async move { drop(server.call(&keys, &release).await) });
    }
}
