//! The record of whatever is not held, whose watchers are woken when it changes.

use std::sync::Arc;

use redis::Value;

use super::{
    args::Args,
    batcher::Operation,
    keys::Keys,
    procedure::{Procedure, procedure},
    reply::{Words, conflict},
    server::Server,
};
use crate::values::error::Result;

static WAKE_WATCHERS: Procedure = procedure!("wake_watchers", Record);

pub(super) struct SignalRecord {
    pub server: Arc<Server>,
    pub keys: Keys,
    /// What its `format` field says.
    pub format: &'static str,
}

impl SignalRecord {
    pub async fn run(&self, procedure: &'static Procedure, args: Args) -> Result<Value> {
        self.send(self.server.operation(procedure, &self.keys, args)).await
    }

    /// Runs a script on `keys`, and waits for the replicas that the client asks for.
    pub async fn change(
        &self,
        procedure: &'static Procedure,
        keys: &Keys,
        args: Args,
    ) -> Result<Value> {
        let operation = self.server.operation(procedure, keys, args);
        self.send(Operation { replicas: self.server.replicas, ..operation }).await
    }

    /// Gives any reply but a conflict, once the watchers have been told of a change.
    pub async fn send(&self, operation: Operation) -> Result<Value> {
        let Self { server, keys, format } = self;
        let (named, is_replicated) = (operation.keys.clone(), operation.replicas.is_some());
        let reply = server.run(operation).await?;
        if reply.is_unfinished {
            server.finish(&WAKE_WATCHERS, keys, (*format).into()).await;
        }
        match Words::of(&reply.value)?.word() {
            "conflict" => Err(conflict(named.record())),
            _ if is_replicated => server.check_replicated(&reply).map(|()| reply.value),
            _ => Ok(reply.value),
        }
    }
}
