//! Calls one script on one server: at once for a lone task, and otherwise in batches.

use std::sync::Arc;

use anyhow::Result;
use redis::Script;
use redis::aio::MultiplexedConnection;
use tokio::sync::{Mutex, mpsc, oneshot};

/// The sizes of redbaton's batches, and how many it has in flight.
const SMALL_BATCH: usize = 48;
const LARGE_BATCH: usize = 128;
const SENDERS: usize = 3;

#[derive(Clone)]
pub struct Calls {
    script: Arc<Script>,
    connection: MultiplexedConnection,
    backlog: mpsc::UnboundedSender<Waiting>,
}

#[derive(Clone)]
pub struct Claim {
    pub key: Arc<str>,
    pub id: Arc<str>,
}

struct Waiting {
    claim: Claim,
    reply: oneshot::Sender<u64>,
}

impl Calls {
    pub fn new(source: &str, connection: &MultiplexedConnection) -> Self {
        let (backlog, waiting) = mpsc::unbounded_channel();
        let (script, connection) = (Arc::new(Script::new(source)), connection.clone());
        let (calls, waiting) =
            (Self { script, connection, backlog }, Arc::new(Mutex::new(waiting)));
        for _ in 0..SENDERS {
            tokio::spawn(calls.clone().send_batches(waiting.clone()));
        }
        calls
    }

    pub async fn alone(&mut self, claim: &Claim) -> Result<u64> {
        let mut call = self.script.key(&*claim.key);
        let (reply,) = call.arg(&*claim.id).invoke_async(&mut self.connection).await?;
        Ok(reply)
    }

    pub async fn in_batch(&self, claim: &Claim) -> Result<u64> {
        let (reply, replied) = oneshot::channel();
        let _ = self.backlog.send(Waiting { claim: claim.clone(), reply });
        Ok(replied.await?)
    }

    async fn send_batches(mut self, waiting: Arc<Mutex<mpsc::UnboundedReceiver<Waiting>>>) {
        let mut batch = Vec::new();
        loop {
            let mut backlog = waiting.lock().await;
            let room = (backlog.len() / 2).clamp(SMALL_BATCH, LARGE_BATCH);
            if backlog.recv_many(&mut batch, room).await == 0 {
                return;
            }
            drop(backlog);
            let mut call = self.script.prepare_invoke();
            for Waiting { claim, .. } in &batch {
                call.key(&*claim.key).arg(&*claim.id);
            }
            let replies: Vec<u64> =
                call.invoke_async(&mut self.connection).await.expect("a batch failed");
            for (waiting, reply) in batch.drain(..).zip(replies) {
                let _ = waiting.reply.send(reply);
            }
        }
    }
}
