//! redbaton's own format: a record and a fair queue, for exclusive, shared and counted holds.

mod claim;
mod commands;
mod execute;
mod heartbeat;
mod local_waiters;
mod plan;
mod status;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use self::{claim::NativeClaim, heartbeat::Heartbeats};
use super::{
    args::{Args, args},
    batcher::Reply,
    condition::RedisCondition,
    election::RedisElection,
    keys::Keys,
    pages::read_pages,
    procedure::{Procedure, procedure},
    reply::{Words, conflict},
    server::Server,
};
use crate::{
    store::{Claim, ConditionStore, ElectionStore, Identity, LockStore, SemaphoreStore, Size},
    values::{
        error::{Error, Result},
        id::{ClaimId, GrantId},
        options::{Terms, check_permits},
        status::{Holder, Mode, Status},
    },
};

static ADVANCE: Procedure = procedure!("advance", BothKeys);
static AVAILABLE: Procedure = procedure!("available", Record);
static EVICT: Procedure = procedure!("evict", BothKeys);
static RESIZE: Procedure = procedure!("resize", BothKeys);
static STATUS: Procedure = procedure!("status", Record);

/// What a client's native locks share.
pub(super) struct Native {
    pub server: Arc<Server>,
    heartbeats: Heartbeats,
}

pub(super) struct NativeLock {
    native: Arc<Native>,
    identity: Identity,
    /// For a semaphore, the size to give it if the server has none.
    permits: Option<u32>,
    /// The upgradable read that its claims write beside. Boxed, as there may be very many locks.
    upgraded: Option<Box<GrantId>>,
}

impl Native {
    pub fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server: server.clone(), heartbeats: Heartbeats::default() })
    }

    pub fn lock(self: &Arc<Self>, name: &str, permits: Option<u32>) -> Arc<NativeLock> {
        let identity = self.server.identity(name);
        Arc::new(NativeLock { native: self.clone(), identity, permits, upgraded: None })
    }
}

impl NativeLock {
    fn server(&self) -> &Arc<Server> {
        &self.native.server
    }

    /// Made for each call, as a client may keep very many locks.
    fn keys(&self) -> Keys {
        Keys::new(&self.server().settings.prefix, &self.identity.name)
    }

    /// Tells a script which kind of record to expect.
    fn any_mode(&self) -> Mode {
        self.permits.map_or(Mode::Exclusive, Mode::Permits)
    }

    /// Waits a while for what the script leaves unfinished, as the caller may end its process next.
    fn run(
        &self,
        procedure: &'static Procedure,
        args: Args,
    ) -> impl Future<Output = Result<Reply>> {
        let reply = self.server().run(self.server().operation(procedure, &self.keys(), args));
        async move {
            let reply = reply.await?;
            if let Some(finished) = self.finish(&reply) {
                finished.await;
            }
            Ok(reply)
        }
    }

    /// Goes on with what `reply` left unfinished, if anything. The result need not be awaited.
    fn finish(&self, reply: &Reply) -> Option<BoxFuture<'static, ()>> {
        let finish = || self.server().finish(&ADVANCE, &self.keys(), self.any_mode().word());
        reply.is_unfinished.then(|| finish().boxed())
    }

    fn refusal(&self, word: &str, words: &Words) -> Error {
        if word == "conflict" { conflict(self.keys().record()) } else { words.unexpected() }
    }
}

impl LockStore for NativeLock {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn check(&self, _: &Terms) -> Result<()> {
        self.permits.map_or(Ok(()), check_permits)
    }

    fn claim(self: Arc<Self>, terms: Arc<Terms>) -> Arc<dyn Claim> {
        NativeClaim::register(self, terms)
    }

    fn status(&self) -> BoxFuture<'_, Result<Status>> {
        Box::pin(async move {
            let args = args![self.any_mode().word()];
            let mut status =
                status::parse(&read_pages(self.server(), &STATUS, &self.keys(), args).await?)?;
            if self.permits.is_none() && !status.holders.is_empty() {
                status.local_waiters = self.read_local_waiters().await?;
            }
            Ok(status)
        })
    }

    fn report_local_waiters(&self, count: usize) -> BoxFuture<'_, Result<()>> {
        self.write_local_waiters(count).boxed()
    }

    fn evict<'a>(&'a self, holder: &'a Holder) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let token = holder.token.map_or(0, u64::from);
            let reply = self.run(&EVICT, args![holder.id, self.any_mode().word(), token]).await?;
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "forced" => Ok(true),
                "absent" => Ok(false),
                other => Err(self.refusal(other, &words)),
            }
        })
    }

    fn election(&self) -> Option<Arc<dyn ElectionStore>> {
        Some(Arc::new(RedisElection::new(self.server(), &self.identity.name)))
    }

    fn condition(&self, name: &str) -> Option<Arc<dyn ConditionStore>> {
        Some(Arc::new(RedisCondition::new(self.server(), &self.identity, name)))
    }
}

impl SemaphoreStore for NativeLock {
    fn available(&self) -> BoxFuture<'_, Result<u32>> {
        Box::pin(async {
            let count = || self.run(&AVAILABLE, args![self.any_mode().word()]);
            let mut reply = count().await?;
            if reply.is_unfinished {
                reply = count().await?;
            }
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "available" => words.parse(),
                other => Err(self.refusal(other, &words)),
            }
        })
    }

    fn request_id(&self) -> ClaimId {
        self.server().client.next_id()
    }

    fn resize(&self, request: ClaimId, size: Size) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (permits, pinned) = match size {
                Size::Pinned(permits) => (permits, "1"),
                Size::WhileInUse(permits) => (permits, "0"),
            };
            let args = args![request, permits, pinned];
            let reply = self.run(&RESIZE, args).await?;
            let mut words = Words::of(&reply.value)?;
            match words.word() {
                "resized" => Ok(()),
                other => Err(self.refusal(other, &words)),
            }
        })
    }
}
