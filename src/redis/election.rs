//! An election on the server: the leader's value in the lock's record, and its watchers beside that.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{
    args::args,
    keys::Keys,
    procedure::{Procedure, procedure},
    reply::Words,
    server::Server,
    signal::SignalRecord,
};
use crate::{
    env,
    store::{ElectionStore, Identity, Observed, Proclaimed, Signal},
    values::{
        error::Result,
        id::{ClaimId, GrantId},
        leader::Leader,
    },
};

static READ: Procedure = procedure!("election_read", BothKeys);
static PROCLAIM: Procedure = procedure!("election_proclaim", BothKeys);

pub(super) struct RedisElection {
    identity: Identity,
    /// The lock's record and the watchers'.
    keys: Keys,
    watchers: SignalRecord,
}

struct Reading {
    leader: Option<Leader>,
    /// How long until its lease may run out.
    left: Duration,
}

impl RedisElection {
    pub fn new(server: &Arc<Server>, name: &str) -> Self {
        let keys = Keys::new(&server.settings.prefix, name).beside(":watchers");
        let watchers = SignalRecord {
            server: server.clone(),
            keys: Keys::around(keys.second()),
            format: "election/1",
        };
        Self { identity: server.identity(name), keys, watchers }
    }

    async fn read(&self, watcher: String) -> Result<Reading> {
        let server = &self.watchers.server;
        let operation =
            server.operation(&READ, &self.keys, args![watcher, server.client.info(None)]);
        let reply = self.watchers.send(operation).await?;
        let mut words = Words::of(&reply)?;
        match words.word() {
            "vacant" => Ok(Reading { leader: None, left: Duration::MAX }),
            "leader" => {
                let (token, revision, left) = (words.parse()?, words.parse()?, words.millis()?);
                let (pid, host, value) = (words.parse()?, words.word().into(), words.rest().into());
                Ok(Reading { leader: Some(Leader { token, revision, value, host, pid }), left })
            }
            _ => Err(words.unexpected()),
        }
    }
}

impl Signal<Option<Leader>> for RedisElection {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&self) -> BoxFuture<'_, Result<Observed<Option<Leader>>>> {
        Box::pin(async {
            let server = &self.watchers.server;
            let watch = server.inbox.watch(self.keys.second());
            let Reading { leader, left } = self.read(server.client.word()).await?;
            server.inbox.listen_at_shard(self.keys.second());
            // An expiry is not announced, so look again just after it is due.
            let due = left.saturating_add(Duration::from_millis(2));
            let hint = Box::pin(async move { _ = env::timeout(due, watch.notified()).await });
            Ok(Observed { value: leader, hint })
        })
    }
}

impl ElectionStore for RedisElection {
    fn leader(&self) -> BoxFuture<'_, Result<Option<Leader>>> {
        Box::pin(async { Ok(self.read(String::new()).await?.leader) })
    }

    fn request_id(&self) -> ClaimId {
        self.watchers.server.client.next_id()
    }

    fn proclaim<'a>(
        &'a self,
        hold: GrantId,
        request: ClaimId,
        value: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Proclaimed>> {
        Box::pin(async move {
            let value = value.map(|value| format!("={value}")).unwrap_or_default();
            let args = args![hold.id, hold.token, request.serial, value];
            let reply = self.watchers.change(&PROCLAIM, &self.keys, args).await?;
            let mut words = Words::of(&reply)?;
            match words.word() {
                "proclaimed" => Ok(Proclaimed::Yes),
                "lost" => Ok(Proclaimed::Lost),
                _ => Err(words.unexpected()),
            }
        })
    }
}
