//! Keeping locks through a failover, a restart or the loss of the server's data.
//!
//! A master that may have forgotten is not used until the holders have put their locks back, or can no
//! longer believe that they hold. `tests/recovery_model` checks these rules, and shows two holders
//! when any one is left out.
//!
//! # Invariants
//!
//! - **Nothing is granted or renewed on a connection that no check covers.** A *check* compares the
//!   master with a marker that it keeps, and starts a pause if the two differ.
//! - **A grant is accepted only on a fresh proof that showed no pause.** A check is a *proof* if every
//!   replica acknowledged it, or else the sentinels, the Cluster or DNS still name that master. So a
//!   master that has been replaced stops granting within a second.
//! - **A grant whose token shows that the clock has stepped forward waits for a new check.**
//! - **A hold that the replicas lack is trusted only until a new master's pause could end.** So every
//!   hold is on the new master already, is put back during the pause, or has ended.
//! - **A hold moves to a new master only while the old one cannot yet grant it again.**
//! - **A claim whose grant was not accepted is never used again.** That grant may be on record.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{
    call::CallOptions,
    keys::Keys,
    master::{Generation, Master, PauseEnd},
    master_check::{FRESH, marker_keys},
    reply::{FromReply, Unfinished, reply},
    script::{ScriptCall, script},
    server::Server,
};
use crate::{
    env::{self, Instant},
    store::{Confirmation, Grant, InFlight, TRUST, Trust, Update, Validity, valid_until},
    values::{Error, ErrorKind, Pause, PauseCause, Result, Token},
};

/// A request is made again after a check of its connection, or on a new generation.
const MOST_ROUNDS: usize = 32;
/// How often a write that waits for the replicas looks whether they have it.
const REPLICA_POLL: Duration = Duration::from_millis(100);

script! {
    struct ReadPause {}
    runs "failover/read_pause" on Record -> PauseReply;
}

reply! {
    enum PauseReply {
        "paused" => Paused { cause: PauseCause, time_left: Duration },
        "open" => Open,
    }
}

reply! {
    #[derive(PartialEq)]
    pub(super) enum Renewed {
        "renewed" => Yes,
        "lost" => Lost,
    }

    fn is_refusal(&self) -> bool {
        *self == Self::Lost
    }

    /// The lease is running out meanwhile.
    fn if_unfinished(&self) -> Unfinished {
        Unfinished::Return
    }
}

/// The serial of the generation that a claim last asked or was last confirmed by.
#[derive(Default)]
pub(super) struct LastGeneration(AtomicU32);

/// The outcome of a script that can grant.
pub(super) struct GrantReply<R> {
    pub reply: R,
    /// A grant's lease counts from here, and not from before the checks that the script waited for.
    pub sent: Instant,
    pub trust: Option<Trust>,
}

/// How to make one attempt at a renewal.
pub(super) struct RenewalPlan {
    pub options: CallOptions,
    pub lease: Duration,
    /// If the master may have forgotten the hold: until when, on its clock, that may be put back.
    pub restore_until: Option<Duration>,
}

/// Whether it is about 2 s old, which leaves too little of a pause in which to put a grant back. A caller
/// can leave its request unpolled for any time, and only a lease is put back.
fn is_outdated(proof: Instant) -> bool {
    valid_until(proof, TRUST - FRESH) <= env::now()
}

impl Server {
    fn master(self: &Arc<Self>, keys: &Keys) -> Result<Cow<'_, Arc<Master>>> {
        let mut shard = None;
        if self.target.is_cluster() {
            let known = self.batcher()?.transport.shard(keys.record().as_bytes());
            shard = Some(known.ok_or_else(|| self.unsettled("has no node for the lock's slot"))?);
        }
        Ok(self.masters.of(shard, |shard| {
            // There is none once the client is closed, and every call then fails by itself.
            let batcher = self.batcher_on(&self.background).map(|it| Arc::downgrade(&it));
            Master::start(
                batcher.unwrap_or_default(),
                &self.inbox,
                &self.topology,
                &self.settings,
                shard,
            )
        }))
    }

    fn unsettled(&self, why: &str) -> Error {
        Error::new(ErrorKind::Unavailable, format!("{} {why}", self.target))
    }

    /// Makes one attempt at a script that can grant. A grant comes with its trust. If it
    /// `outlives_client`, as a ticket or a minimum hold does, the replicas get a moment to have it.
    pub(super) async fn call_granting<S: ScriptCall>(
        self: &Arc<Self>,
        keys: &Keys,
        script: &S,
        mut request: InFlight,
        last: &LastGeneration,
        outlives_client: bool,
        mut now: Instant,
    ) -> Result<GrantReply<S::Reply>> {
        if !self.settings.failover_protection {
            self.prepare_renewal(keys.record()).await?;
            let options = CallOptions { request: Some(request), ..CallOptions::default() };
            let sent = env::now();
            let reply = self.call_with(keys, script, options).await?;
            return Ok(GrantReply { reply, sent, trust: None });
        }
        let mut needs_check = false;
        for _ in 0..MOST_ROUNDS {
            let master = self.master(keys).ok();
            let mut sent = now;
            let known = master.as_ref().and_then(|master| master.for_lock(now));
            // A fresh check has come by the connection that renews.
            if !known.as_ref().is_some_and(|known| known.is_fresh_at(now)) {
                Box::pin(self.prepare_renewal(keys.record())).await?;
                sent = env::now();
            }
            let master = master.map_or_else(|| self.master(keys), Ok)?;
            let is_usable = |known: &Generation| known.pause.is_none_or(|end| now < end.at);
            let suffices = |it: &Generation| !needs_check && is_usable(it) && it.is_fresh_at(now);
            let generation = match known.filter(|known| is_usable(known)) {
                Some(known) if !needs_check => known,
                _ => {
                    let checked = Box::pin(master.check_until(suffices)).await?;
                    sent = env::now();
                    checked
                }
            };
            if last.0.swap(generation.serial, SeqCst) != generation.serial
                && request.follows_doubt()
            {
                return Err(self.unsettled("has changed").on_stale_connection().spending_claim());
            }
            if let Some(PauseEnd { cause, at, .. }) = generation.pause {
                let pause = Pause { cause, time_left: at.saturating_duration_since(env::now()) };
                let message = format!("{}: {pause}", self.target);
                return Err(Error::new(ErrorKind::Unavailable, message).with_pause(pause));
            }
            let only_on = Some(generation.links);
            let options = CallOptions { request: Some(request.another()), timeout: None, only_on };
            match self.call_with(keys, script, options).await {
                Err(error) if error.is_unchecked_connection() => {
                    needs_check = true;
                    now = env::now();
                }
                Err(error) => return Err(error),
                Ok(reply) if reply.is_refusal() => {
                    return Ok(GrantReply { reply, sent, trust: None });
                }
                Ok(reply) => {
                    request.may_run = true;
                    let accept = || self.accept(&master, &generation, reply.token());
                    let mut trust = accept().await.map_err(Error::spending_claim)?;
                    // The request stays in doubt meanwhile, so that a caller who gives up releases it.
                    if outlives_client {
                        self.await_replicas(keys).await;
                        if is_outdated(trust.proofs.lock().proved_at) {
                            trust = accept().await.map_err(Error::spending_claim)?;
                        }
                    }
                    request.answered();
                    return Ok(GrantReply { reply, sent, trust: Some(trust) });
                }
            }
        }
        Err(self.unsettled("keeps changing"))
    }

    async fn accept(
        &self,
        master: &Master,
        generation: &Generation,
        token: Option<Token>,
    ) -> Result<Trust> {
        let received = env::now();
        let mut now = received;
        if let Some(token) = token.filter(|token| master.doubts(generation, *token, received)) {
            Box::pin(master.check_after(token)).await?;
            now = env::now();
        }
        if !generation.is_fresh_at(now) {
            // The check went beside the request, so this is seldom a further round trip.
            let proof = |now| Box::pin(master.check_until(move |it| it.is_fresh_at(now)));
            while is_outdated(proof(now).await?.clock.received) {
                now = env::now();
            }
        }
        let trust = master.confirm(generation.serial, received, self.replicas);
        trust.ok_or_else(|| self.unsettled("has changed").on_stale_connection())
    }

    /// Gives an offered grant its trust, or `None` if the claim must ask again. The offer lives on a
    /// heartbeat that was sent at `heartbeat`.
    pub(super) async fn trust_offer(
        self: &Arc<Self>,
        keys: &Keys,
        offered: Grant,
        heartbeat: Instant,
        last: &LastGeneration,
    ) -> Option<Grant> {
        if !self.settings.failover_protection {
            return Some(offered);
        }
        let master = self.master(keys).ok()?;
        let now = env::now();
        let is_fresh = |known: &Generation| known.is_fresh_at(now);
        let generation = match master.for_lock(now).filter(|known| is_fresh(known)) {
            Some(known) => known,
            // One check serves all who have waited long, where each would otherwise ask again.
            None => Box::pin(master.check_until(is_fresh)).await.ok()?,
        };
        let is_sound = generation.serial == last.0.load(SeqCst)
            && !is_outdated(generation.clock.received)
            && generation.open_since.is_some_and(|open| open <= heartbeat)
            && offered.token.is_none_or(|token| !master.doubts(&generation, token, now));
        let trust = Trust { proofs: generation.proofs.clone(), confirmation: Confirmation::None };
        is_sound.then_some(Grant { trust: Some(trust), ..offered })
    }

    /// Makes one attempt at renewing a hold, or at putting it back, through `renew`.
    pub(super) async fn call_renewing<F: Future<Output = Result<Renewed>>>(
        self: &Arc<Self>,
        keys: &Keys,
        update: &Update,
        last: &LastGeneration,
        renew: impl Fn(RenewalPlan) -> F,
    ) -> Result<Validity> {
        let options =
            |only_on| CallOptions { timeout: Some(update.timeout), request: None, only_on };
        if !self.settings.failover_protection {
            let sent = env::now();
            let plan =
                RenewalPlan { options: options(None), lease: update.lease, restore_until: None };
            return Ok(match renew(plan).await? {
                Renewed::Yes => Validity::Until(valid_until(sent, update.lease)),
                Renewed::Lost => Validity::Lost,
            });
        }
        let mut needs_check = false;
        let mut lost_in = None;
        for _ in 0..MOST_ROUNDS {
            let master = self.master(keys)?;
            let generation = match master.current() {
                Some(known) if !needs_check => known,
                _ => Box::pin(master.check()).await?,
            };
            let has_moved = last.0.load(SeqCst) != generation.serial;
            // If its record on the old master expired first, that master could grant it once more.
            let is_too_late = update.valid_until < generation.old_grants_until
                || update.lease_end < generation.old_name_until;
            if has_moved && is_too_late {
                // It runs out, as that of a holder who is cut off would. Until then it stands.
                return Err(self.unsettled("has changed too near the end of the hold"));
            }
            if lost_in == Some(generation.serial) {
                return Ok(Validity::Lost);
            }
            let sent = env::now();
            let mut plan = RenewalPlan {
                options: options(Some(generation.links)),
                lease: update.lease,
                restore_until: None,
            };
            if let Some(end) = update.lease_end.filter(|_| has_moved) {
                // The new master may have less of a fixed lease. This undoes the margin for drift.
                let left = end.saturating_duration_since(sent);
                plan.lease = plan.lease.max(left + left / 98 + Duration::from_millis(4));
                plan.restore_until = generation.pause.map(|end| end.server_time);
            }
            let until = valid_until(sent, plan.lease);
            let is_fresh = |known: &Generation| known.is_fresh_at(sent);
            // A short lease that the last proof covers has no time to wait for a new one.
            let is_covered = valid_until(generation.proofs.lock().proved_at, TRUST) >= until;
            let needs_proof = !is_fresh(&generation) && !is_covered;
            if needs_proof {
                master.refresh();
            }
            match renew(plan).await {
                Err(error) if error.is_unchecked_connection() => needs_check = true,
                Err(error) => return Err(error),
                // Only a check can tell an eviction from a master that has forgotten.
                Ok(Renewed::Lost) => {
                    lost_in = Some(generation.serial);
                    needs_check = true;
                }
                Ok(Renewed::Yes) => {
                    let received = env::now();
                    // Without a proof it stands, but is not yet trusted for any longer.
                    if needs_proof {
                        let proof = env::timeout(update.timeout, master.check_until(is_fresh));
                        if !matches!(Box::pin(proof).await, Ok(Ok(_))) && update.is_extension {
                            return Err(self.unsettled("cannot be shown to be the master still"));
                        }
                    }
                    if let Some(trust) = master.confirm(generation.serial, received, self.replicas)
                    {
                        last.0.store(generation.serial, SeqCst);
                        return Ok(Validity::Trusted { until, trust, has_moved });
                    }
                }
            }
        }
        Err(self.unsettled("keeps changing"))
    }

    /// Checks the master of `keys` from now on. It gives `None` if that fails or protection is off.
    pub(super) async fn check_master(self: &Arc<Self>, keys: &Keys) -> Option<Arc<Generation>> {
        if !self.settings.failover_protection {
            return None;
        }
        self.master(keys).ok()?.check().await.ok()
    }

    /// Whether a hold's master has failed over, and is still paused. If it lacks the hold, nobody else has
    /// had the lock. After a loss of data, somebody may have come before the pause.
    pub(super) async fn has_forgotten(
        self: &Arc<Self>,
        keys: &Keys,
        last: &LastGeneration,
    ) -> bool {
        Box::pin(self.check_master(keys)).await.is_some_and(|now| {
            now.serial != last.0.load(SeqCst)
                && now.pause.is_some_and(|end| end.cause == PauseCause::Failover)
        })
    }

    /// Gives the replicas up to a response timeout to get what was just written. It is for what
    /// outlives its client, which nobody would put back.
    pub async fn await_replicas(self: &Arc<Self>, keys: &Keys) {
        let written = env::now();
        let is_replicated = |known: &Generation| known.proofs.lock().replicated_at >= Some(written);
        let replication = async {
            let master = self.master(keys)?;
            loop {
                let generation = master.check_until(is_replicated).await?;
                if is_replicated(&generation) || generation.lacks_replica {
                    return Result::<()>::Ok(());
                }
                env::sleep(REPLICA_POLL).await;
            }
        };
        if self.settings.failover_protection {
            let _ = Box::pin(env::timeout(self.settings.response_timeout, replication)).await;
        }
    }

    /// The pause of the master that has `keys`, as its marker shows it. It writes nothing.
    pub async fn read_pause(self: &Arc<Self>, keys: &Keys) -> Result<Option<Pause>> {
        let transport = &self.batcher()?.transport;
        let deadline = env::now() + self.settings.response_timeout;
        let node = transport.master_for(keys.record().as_bytes(), deadline).await?;
        let Some(marker) = marker_keys(&self.settings.prefix, transport, &node).next() else {
            return Ok(None);
        };
        match self.call(&Keys::single(&marker), &ReadPause {}).await {
            Ok(PauseReply::Paused { cause, time_left }) => Ok(Some(Pause { cause, time_left })),
            Err(error) if error.is_outage() => Err(error),
            // A user who may only look at some locks may not be let see the marker.
            Ok(PauseReply::Open) | Err(_) => Ok(None),
        }
    }
}
