//! A claim on a native lock: asking, waiting in the queue, renewing, releasing and moving.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};

use super::{ADVANCE, Native, NativeLock, heartbeat::Membership};
use crate::{
    env,
    redis::{
        args::{Args, args},
        batcher::{Operation, Reply},
        clock::TokenScope,
        inbox::Unwanted,
        keys::Keys,
        mailbox::{Mailbox, News, Recipient},
        procedure::{Procedure, procedure},
        reply::{Words, manner, millis},
        server::Server,
    },
    store::{
        Answer, Ask, Claim, Executor, Grant, InFlight, LockStore, MinHold, ReleaseArgs, Released,
        Shard, TakenOver, Transferable, Update, Validity, Wake, Watcher, valid_until,
    },
    values::{
        error::{Error, ErrorKind, Result},
        id::{ClaimId, GrantId},
        loss::Loss,
        options::{RUN_HOLDS, Terms},
        status::Mode,
        token::Token,
    },
};

static ACQUIRE: Procedure = procedure!("acquire", BothKeys);
static UPGRADE: Procedure = procedure!("upgrade", BothKeys);
static RELEASE: Procedure = procedure!("release", BothKeys);
static RENEW: Procedure = procedure!("renew", Record);
static DOWNGRADE: Procedure = procedure!("downgrade", BothKeys);
static TAKE_OVER: Procedure = procedure!("take_over", BothKeys);

pub(super) struct NativeClaim {
    pub lock: Arc<NativeLock>,
    pub id: ClaimId,
    pub terms: Arc<Terms>,
    pub mailbox: Mailbox,
    /// That of its latest grant, or 0.
    token: AtomicU64,
}

impl NativeClaim {
    /// A new claim, which gets its messages for as long as it lives.
    pub fn register(lock: Arc<NativeLock>, terms: Arc<Terms>) -> Arc<Self> {
        let id = lock.server().client.next_id();
        let claim =
            Arc::new(Self { lock, id, terms, mailbox: Mailbox::default(), token: 0.into() });
        claim.lock.server().inbox.register(id.serial, &claim);
        claim
    }

    /// The token that a grant must exceed.
    fn greatest_token(&self, keys: &Keys) -> u64 {
        self.lock.server().with_clock(keys, |clock| clock.greatest_token(self.token_scope(keys)))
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

    /// An operation that can grant.
    fn granting(&self, operation: Operation, request: InFlight) -> Operation {
        Operation { replicas: self.lock.server().replicas, request: Some(request), ..operation }
    }

    fn request(&self, keys: &Keys, ask: Ask, sent: Instant) -> Operation {
        let Self { lock, terms, id, .. } = self;
        let (server, seen) = (lock.server(), self.greatest_token(keys));
        let (lease, min_hold) = (millis(terms.lease), millis(terms.min_hold.unwrap_or_default()));
        let stamp = if ask == Ask::Wait { server.inbox.stamp(sent) } else { 0 };
        let info = server.client.info(terms.label.as_deref());
        if let Some(read) = &lock.upgraded {
            let args = args![read.id, read.token, id, lease, min_hold, stamp, info, seen];
            return server.operation(&UPGRADE, keys, args);
        }
        let (mode, permits) = (terms.mode.word(), lock.permits.unwrap_or(0));
        let is_contended = ask == Ask::Wait
            && terms.mode == Mode::Exclusive
            && lock.native.heartbeats.is_running(keys);
        let args =
            args![id, mode, lease, min_hold, permits, stamp, info, seen, u8::from(is_contended)];
        server.operation(&ACQUIRE, keys, args)
    }

    fn grant(&self, keys: &Keys, token: Token, valid_until: Instant) -> Grant {
        self.token.store(token.into(), Ordering::Relaxed);
        self.note_token(keys, token.into());
        Grant { token: Some(token), valid_until }
    }

    /// Reads the rest of a `granted` reply.
    fn granted(&self, keys: &Keys, sent: Instant, reply: &Reply, words: &mut Words) -> Answer {
        let grant = self.lock.server().check_replicated(reply).and_then(|()| {
            let token = words.parse()?;
            let left = words.millis()?.min(self.terms.lease);
            Ok(self.grant(keys, token, valid_until(sent, left)))
        });
        grant.map_or_else(Answer::Unusable, Answer::Granted)
    }

    async fn ask(
        self: Arc<Self>,
        ask: Ask,
        request: InFlight,
        second_try: Option<InFlight>,
    ) -> Result<Answer> {
        let Self { lock, terms, .. } = &*self;
        let (inbox, keys) = (&lock.server().inbox, lock.keys());
        lock.server().prepare_renewal(keys.record()).await?;
        let (sent, subscriptions) = (env::now(), inbox.subscriptions());
        let reply =
            lock.server().run(self.granting(self.request(&keys, ask, sent), request)).await?;
        let finished = lock.finish(&reply);
        let mut words = Words::of(&reply.value)?;
        match words.word() {
            "granted" => Ok(self.granted(&keys, sent, &reply, &mut words)),
            "queued" => {
                let (place, expiry) = (words.parse()?, words.millis()?);
                let membership = Membership::join(&self, keys.clone(), place);
                lock.native.expect_expiry(&keys, expiry);
                if inbox.subscriptions() != subscriptions {
                    self.expect_expiry(Duration::ZERO);
                }
                Ok(Answer::Queued(self.wait(membership).boxed()))
            }
            "busy" => Ok(match (finished, second_try) {
                // Those in the way may all have expired.
                (Some(finished), Some(request)) => {
                    finished.await;
                    return Box::pin(self.ask(ask, request, None)).await;
                }
                // A waiting claim was evicted unawares, or the queue was lost. A new one can queue.
                (finished, _) => Answer::Busy(finished.unwrap_or_else(|| async {}.boxed())),
            }),
            "oversized" => Err(Error::invalid(format!(
                "asked for {} permits of {:?}, which has {}",
                terms.mode.word(),
                lock.identity.name,
                words.rest(),
            ))),
            "lost" => {
                let message = format!("the upgradable read of {} has ended", lock.identity);
                Err(Error::new(ErrorKind::Lost, message).with_loss(Loss::Revoked))
            }
            other => Err(lock.refusal(other, &words)),
        }
    }

    /// Waits in the queue. An offer lasts one waiter timeout from its heartbeat, so it can be used as
    /// it is when that leaves time to renew it, and the terms need nothing more of the server.
    async fn wait(self: Arc<Self>, membership: Membership) -> Wake {
        let offer = match self.mailbox.news().await {
            News::Offer(offer) => offer,
            News::Other(wake) => return wake,
        };
        let server = self.lock.server();
        let lasts = server.settings.waiter_timeout;
        // The first release may have offered an upgradable read as a write, and an upgrade is offered
        // only when its read has gone.
        if self.terms.is_plain()
            && self.terms.mode != Mode::Upgradable
            && self.lock.upgraded.is_none()
            && self.terms.lease >= lasts
            && server.replicas.is_none()
            && env::since(offer.heartbeat) < lasts / 2
        {
            let until = valid_until(offer.heartbeat, lasts);
            return Wake::Granted(self.grant(&membership.keys, offer.token, until));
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
        let status = self.lock.status().await?;
        let is_older = |age| valid_until(time, age) > env::now();
        let mut writers = status.holders.iter().filter(|holder| holder.mode == Mode::Exclusive);
        Ok(writers.any(|writer| writer.held_for.is_some_and(is_older)))
    }

    async fn update(&self, update: Update) -> Result<Validity> {
        let Some(token) = update.token else { return Ok(Validity::Lost) };
        let (server, keys) = (self.lock.server(), self.lock.keys());
        let (id, sent) = (self.id, env::now());
        if let Some(mode) = update.downgrade {
            let args = args![id, token, mode.word()];
            let reply = server.run(server.operation(&DOWNGRADE, &keys, args)).await?;
            self.lock.finish(&reply);
            if !is_renewed(&reply)? {
                return Ok(Validity::Lost);
            }
        }
        // A ticket's handle has no size.
        let kind = match self.terms.mode {
            Mode::Permits(_) => Mode::Permits(self.lock.permits.unwrap_or(0)),
            mode => mode,
        };
        let args = args![
            id,
            kind.word(),
            token,
            millis(update.lease),
            millis(update.min_hold.unwrap_or_default()),
            update.tokens_used,
            update.holds,
            update.revision,
        ];
        let operation = Operation {
            timeout: update.timeout,
            replicas: server.replicas,
            ..server.operation(&RENEW, &keys, args)
        };
        let reply = server.run(operation).await?;
        if !is_renewed(&reply)? {
            return Ok(Validity::Lost);
        }
        server.check_replicated(&reply)?;
        Ok(Validity::Until(valid_until(sent, update.lease)))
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

    fn acquire(self: Arc<Self>, ask: Ask, request: InFlight) -> BoxFuture<'static, Result<Answer>> {
        let second_try = (ask == Ask::Try).then(|| request.another());
        self.ask(ask, request, second_try).boxed()
    }

    fn renew(&self, update: Update) -> BoxFuture<'_, Result<Validity>> {
        self.update(update).boxed()
    }

    fn release(&self, args: ReleaseArgs) -> BoxFuture<'_, Result<Released>> {
        Box::pin(async move {
            if args.tokens_used > 0 {
                let last = self.token.load(Ordering::Relaxed) + u64::from(args.tokens_used);
                self.note_token(&self.lock.keys(), last);
            }
            let reply =
                self.lock.run(&RELEASE, release_args(self.id, self.terms.mode, args)).await?;
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "released" => Ok(Released::Yes),
                "absent" | "conflict" => match args.unanswered_since {
                    Some(sent) if !self.had_rival_before(sent).await? => Ok(Released::Yes),
                    _ => Ok(Released::Absent),
                },
                "forced" => Ok(Released::Forced),
                _ => Err(words.unexpected()),
            }
        })
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.mailbox.watch(watcher);
    }

    fn upgrades(&self) -> Option<Arc<dyn LockStore>> {
        let NativeLock { native, identity, .. } = &*self.lock;
        let read = GrantId { id: self.id, token: Token::new(self.token.load(Ordering::Relaxed)) };
        (self.terms.mode == Mode::Upgradable).then(|| {
            let (native, identity) = (native.clone(), identity.clone());
            Arc::new(NativeLock { native, identity, permits: None, upgraded: Some(read.into()) })
                as _
        })
    }

    fn executor(&self) -> Option<&dyn Executor> {
        Some(self)
    }

    /// The first release would resume an upgradable read beside its write, and let readers in.
    fn transferable(&self) -> Option<&dyn Transferable> {
        (self.terms.mode != Mode::Upgradable).then_some(self)
    }
}

impl Transferable for NativeClaim {
    fn id(&self) -> ClaimId {
        self.id
    }

    /// No claim of this client has the serial 0, so its drop forgets none of them.
    fn unowned(&self, terms: Arc<Terms>) -> Arc<dyn Claim> {
        let id = ClaimId { client: env::unique_id(), serial: 0 };
        Arc::new(Self {
            lock: self.lock.clone(),
            id,
            terms,
            mailbox: Mailbox::default(),
            token: 0.into(),
        })
    }

    fn take_over(
        &self,
        from: GrantId,
        min_hold: MinHold,
        request: InFlight,
    ) -> BoxFuture<'_, Result<TakenOver>> {
        Box::pin(async move {
            let (server, keys) = (self.lock.server(), self.lock.keys());
            server.prepare_renewal(keys.record()).await?;
            let (terms, sent) = (&self.terms, env::now());
            let args = args![
                from.id,
                from.token,
                self.id,
                terms.mode.word(),
                millis(terms.lease),
                millis(terms.min_hold.unwrap_or_default()),
                server.client.info(terms.label.as_deref()),
                manner(min_hold),
                self.greatest_token(&keys),
            ];
            let operation = self.granting(server.operation(&TAKE_OVER, &keys, args), request);
            let reply = server.run(operation).await?;
            let mut words = Words::of(&reply.value)?;
            let answer = match words.word() {
                "granted" => self.granted(&keys, sent, &reply, &mut words),
                "lost" => Answer::Busy(async {}.boxed()),
                _ => return Err(words.unexpected()),
            };
            Ok(TakenOver { answer, kept_for: words.millis().unwrap_or_default() })
        })
    }
}

impl Recipient for NativeClaim {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn expect_expiry(&self, after: Duration) {
        self.lock.native.expect_expiry(&self.lock.keys(), after);
    }
}

impl Drop for NativeClaim {
    fn drop(&mut self) {
        self.lock.server().inbox.forget(self.id.serial);
    }
}

impl Native {
    /// Gives back a grant whose claim has ended. If this fails, the offer soon expires by itself.
    pub(in crate::redis) fn decline(
        server: Arc<Server>,
        Unwanted { record, id, mode }: Unwanted<'_>,
    ) {
        // The message may be a late one, for a claim that was held and whose release never arrived.
        let args = ReleaseArgs {
            tokens_used: RUN_HOLDS,
            min_hold: MinHold::Honoured,
            ..ReleaseArgs::default()
        };
        let keys = Keys::around(record);
        let operation = server.operation(&RELEASE, &keys, release_args(id, mode, args));
        server.background.clone().spawn(async move {
            if server.run(operation).await.is_ok_and(|reply| reply.is_unfinished) {
                drop(server.finish(&ADVANCE, &keys, mode.word()));
            }
        });
    }
}

fn is_renewed(reply: &Reply) -> Result<bool> {
    let mut words = Words::of(&reply.value)?;
    match words.word() {
        "renewed" => Ok(true),
        "lost" => Ok(false),
        _ => Err(words.unexpected()),
    }
}

fn release_args(id: ClaimId, mode: Mode, args: ReleaseArgs) -> Args {
    let doubt = if args.in_doubt { "1" } else { "0" };
    args![id, mode.word(), args.tokens_used, manner(args.min_hold), doubt]
}
