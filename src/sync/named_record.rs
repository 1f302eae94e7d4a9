//! How a synchronizer calls its own scripts: through the client's door, about one name.

use std::{any::Any, sync::Arc, time::Duration};

use futures::FutureExt;

use crate::{
    engine::{Engine, Follower, Observed, Wait},
    env,
    redis::{keys::Keys, native::NativeLock, script::ScriptCall, server::Server},
    store::{Identity, LockStore},
    values::Result,
};

#[derive(Clone, derive_more::Debug)]
#[debug("{identity}")]
pub(crate) struct NamedRecord {
    pub engine: Arc<Engine>,
    pub server: Arc<Server>,
    pub identity: Identity,
    pub keys: Keys,
}

impl NamedRecord {
    /// The record of a lock, if it is in redbaton's own format.
    pub(super) fn of_lock(engine: &Arc<Engine>, store: &dyn LockStore) -> Option<Self> {
        let native: &NativeLock = (store as &dyn Any).downcast_ref()?;
        let identity = store.identity().clone();
        Some(Self {
            engine: engine.clone(),
            server: native.server().clone(),
            identity,
            keys: native.keys().clone(),
        })
    }

    /// The record whose one key is this one's with a suffix.
    pub(super) fn suffixed(self, suffix: &str) -> Self {
        Self { keys: self.keys.suffixed(suffix), ..self }
    }

    pub(super) async fn call<S: ScriptCall>(&self, script: S) -> Result<S::Reply> {
        self.engine.call(&self.identity, || self.server.call(&self.keys, &script)).await
    }

    /// For a write that outlives this client and is seldom made.
    pub(super) async fn call_durably<S: ScriptCall>(&self, script: S) -> Result<S::Reply> {
        let reply = self.call(script).await?;
        self.await_replicas().await;
        Ok(reply)
    }

    pub(super) async fn await_replicas(&self) {
        let waiting = || self.server.await_replicas(&self.keys).map(Ok);
        // It can only fail because the client has closed, and the write stands all the same.
        let _ = self.engine.call(&self.identity, waiting).await;
    }

    pub(super) async fn call_within<S: ScriptCall>(
        &self,
        wait: Wait,
        script: S,
    ) -> Result<S::Reply> {
        let attempt = || self.server.call(&self.keys, &script);
        self.engine.call_within(&self.identity, wait, attempt).await
    }

    /// Follows the replies of a script that asks for a hint when the second key changes. `lasts` says
    /// how soon a reply may be outdated with no hint, and `change` ends the sentence of a timeout.
    pub(super) fn follow<S: ScriptCall + Send + 'static>(
        &self,
        script: S,
        lasts: fn(&S::Reply) -> Duration,
        wait: Wait,
        change: &'static str,
    ) -> Follower<S::Reply> {
        let server = self.server.clone();
        let keys = self.keys.clone();
        let script = Arc::new(script);
        let observe = move || observe(server.clone(), keys.clone(), script.clone(), lasts).boxed();
        self.engine.follow(&self.identity, wait, change, Arc::new(observe))
    }

    /// Who is asking, for operators.
    pub(super) fn info(&self) -> String {
        self.server.client.info(None).to_string()
    }
}

async fn observe<S: ScriptCall>(
    server: Arc<Server>,
    keys: Keys,
    script: Arc<S>,
    lasts: fn(&S::Reply) -> Duration,
) -> Result<Observed<S::Reply>> {
    // Made first, or a change just after the read would be missed.
    let watch = server.inbox.watch(keys.second());
    let value = server.call(&keys, &*script).await?;
    server.inbox.listen_at_shard(keys.second());
    let due = lasts(&value);
    Ok(Observed {
        value,
        hint: env::timeout(due, async move { watch.notified().await }).map(drop).boxed(),
    })
}
