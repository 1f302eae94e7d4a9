//! A condition on the server.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    args::args,
    keys::Keys,
    place,
    procedure::{Procedure, procedure},
    reply::{Words, millis},
    server::Server,
    signal::SignalRecord,
};
use crate::{
    store::{ConditionStore, Identity, Observed, Round, Signal},
    values::{error::Result, id::ClaimId},
};

static WATCH: Procedure = procedure!("condition_watch", Record);
static NOTIFY: Procedure = procedure!("condition_notify", Record);

pub(super) struct RedisCondition {
    identity: Identity,
    record: SignalRecord,
}

impl RedisCondition {
    pub fn new(server: &Arc<Server>, lock: &Identity, name: &str) -> Self {
        let of_lock = Keys::new(&server.settings.prefix, &lock.name);
        let keys = Keys::around(&format!("{}:condition:{name}", of_lock.record()));
        Self {
            identity: Identity { name: name.into(), place: place::condition(lock) },
            record: SignalRecord { server: server.clone(), keys, format: "condition/1" },
        }
    }
}

impl Signal<Round> for RedisCondition {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&self) -> BoxFuture<'_, Result<Observed<Round>>> {
        Box::pin(async {
            let SignalRecord { server, keys, .. } = &self.record;
            let watch = server.inbox.watch(keys.record());
            let args = args![server.client.word(), 0, server.client.info(None)];
            let reply = self.record.run(&WATCH, args).await?;
            server.inbox.listen_at_shard(keys.record());
            let value = Round(Words::after("round", &reply)?.parse()?);
            Ok(Observed { value, hint: Box::pin(async move { watch.notified().await }) })
        })
    }
}

impl ConditionStore for RedisCondition {
    fn request_id(&self) -> ClaimId {
        self.record.server.client.next_id()
    }

    fn notify(&self, request: ClaimId) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let args = args![request, millis(self.record.server.settings.repeat_window())];
            let reply = self.record.change(&NOTIFY, &self.record.keys, args).await?;
            Words::after("notified", &reply).map(drop)
        })
    }
}
