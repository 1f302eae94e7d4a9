//! A latch on the server.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{
    args::{Args, args},
    keys::Keys,
    procedure::{Procedure, procedure},
    reply::{Words, millis},
    server::Server,
    signal::SignalRecord,
};
use crate::{
    store::{Change, Effect, Identity, LatchState, LatchStore, Observed, Round, Signal},
    values::error::Result,
};

static READ: Procedure = procedure!("latch_read", Record);
static SET: Procedure = procedure!("latch_set", Record);
static DELETE: Procedure = procedure!("latch_delete", Record);
static COUNT_DOWN: Procedure = procedure!("latch_count_down", Record);

pub(super) struct RedisLatch {
    identity: Identity,
    record: SignalRecord,
}

impl Signal<LatchState> for RedisLatch {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&self) -> BoxFuture<'_, Result<Observed<LatchState>>> {
        Box::pin(async {
            let (watch, client) = (
                self.record.server.inbox.watch(self.record.keys.record()),
                &self.record.server.client,
            );
            let args = args![client.word(), 0, client.info(None)];
            let value = self.state(args).await?;
            self.record.server.inbox.listen_at_shard(self.record.keys.record());
            Ok(Observed { value, hint: Box::pin(async move { watch.notified().await }) })
        })
    }
}

impl LatchStore for RedisLatch {
    fn read(&self) -> BoxFuture<'_, Result<LatchState>> {
        self.state(args!["", 0, ""]).boxed()
    }

    fn change(&self, state: &LatchState) -> Change {
        let deadline = state.time + self.record.server.settings.repeat_window();
        Change { id: self.record.server.client.next_id(), deadline, round: state.round }
    }

    fn set(&self, change: Change, count: u64, ttl: Duration) -> BoxFuture<'_, Result<Effect>> {
        self.apply(&SET, args_of(change).and(&count).and(&millis(ttl))).boxed()
    }

    fn count_down(&self, change: Change) -> BoxFuture<'_, Result<Effect>> {
        self.apply(&COUNT_DOWN, args_of(change).and(&change.round.0)).boxed()
    }

    fn delete(&self, change: Change) -> BoxFuture<'_, Result<Effect>> {
        self.apply(&DELETE, args_of(change).and(&change.round.0)).boxed()
    }
}

impl RedisLatch {
    pub fn new(server: &Arc<Server>, name: &str) -> Self {
        let keys = Keys::new(&server.settings.prefix, name);
        let record = SignalRecord { server: server.clone(), keys, format: "latch/1" };
        Self { identity: server.identity(name), record }
    }

    async fn state(&self, args: Args) -> Result<LatchState> {
        let reply = self.record.run(&READ, args).await?;
        let mut words = Words::after("latch", &reply)?;
        Ok(LatchState {
            since: Round(words.parse()?),
            round: Round(words.parse()?),
            count: words.count()?,
            time: words.millis()?,
            deleted: Round(words.parse()?),
        })
    }

    async fn apply(&self, procedure: &'static Procedure, args: Args) -> Result<Effect> {
        let reply = self.record.change(procedure, &self.record.keys, args).await?;
        let mut words = Words::of(&reply)?;
        match words.word() {
            "set" | "counted" | "deleted" => Ok(Effect::Applied),
            "running" | "over" => Ok(Effect::Needless),
            "expired" => Ok(Effect::Expired),
            "late" => Ok(Effect::Late),
            _ => Err(words.unexpected()),
        }
    }
}

/// Those with which every change begins.
fn args_of(change: Change) -> Args {
    args![change.id, millis(change.deadline)]
}
