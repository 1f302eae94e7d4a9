//! The least scripts and round trips that could keep redbaton's guarantees, as a limit on its speed.
//!
//! This is no lock to use. It has the commands and messages that a cycle needs, and nothing for
//! renewal, cancellation, faults, inspection or older clients.

mod calls;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use redis::aio::{MultiplexedConnection, PubSubStream};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::calls::{Calls, Claim};
use crate::order::Order;
use crate::{Access, Library, Lock, bare};

/// How many tasks of one process may hold in turn under one grant, as in redbaton.
const RUN: u32 = 257;

pub struct Least {
    fenced: Vec<Scripts>,
    simple: Vec<Scripts>,
    /// Also the name of its channel.
    id: Arc<str>,
    grants: Arc<Mutex<PubSubStream>>,
    queues: std::sync::Mutex<HashMap<String, Arc<LocalQueue>>>,
}

/// For one server.
#[derive(Clone)]
struct Scripts {
    take: Calls,
    release: Calls,
}

#[derive(Default)]
struct LocalQueue {
    /// How many more holds the grant allows. With none, there is no grant.
    holds_left: Arc<Mutex<u32>>,
    waiting: AtomicUsize,
}

pub struct LeastLock {
    servers: Vec<Scripts>,
    claim: Claim,
    is_batched: bool,
    queue: Arc<LocalQueue>,
    grants: Arc<Mutex<PubSubStream>>,
}

impl Library for Least {
    type Lock = LeastLock;

    async fn connect(_: &Order, urls: &[&str]) -> Result<Self> {
        let clients = urls.iter().map(|url| bare::client(url)).collect::<Result<Vec<_>>>()?;
        let connections =
            try_join_all(clients.iter().map(|it| it.get_multiplexed_async_connection())).await?;
        let scripts = |take, release| {
            let on = |connection: &MultiplexedConnection| Scripts {
                take: Calls::new(take, connection),
                release: Calls::new(release, connection),
            };
            connections.iter().map(on).collect()
        };
        let id: Arc<str> = format!("{:032x}", fastrand::u128(..)).into();
        let mut subscriber = clients[0].get_async_pubsub().await?;
        subscriber.subscribe(&*id).await?;
        Ok(Self {
            fenced: scripts(include_str!("take.lua"), include_str!("release.lua")),
            simple: scripts(include_str!("take_simple.lua"), include_str!("release_simple.lua")),
            id,
            grants: Arc::new(Mutex::new(subscriber.into_on_message())),
            queues: Default::default(),
        })
    }

    fn lock(&self, order: &Order, name: String) -> Result<LeastLock> {
        let is_simple = order.get::<String>("kind")? == "simple";
        let mut queues = self.queues.lock().ok().context("a task has panicked")?;
        Ok(LeastLock {
            servers: if is_simple { &self.simple } else { &self.fenced }.clone(),
            claim: Claim { key: name.as_str().into(), id: self.id.clone() },
            is_batched: order.get::<u8>("own")? == 1 && order.get::<usize>("tasks")? > 1,
            queue: queues.entry(name).or_default().clone(),
            grants: self.grants.clone(),
        })
    }
}

impl LeastLock {
    /// Says whether every server agreed.
    async fn call(&mut self, script: fn(&mut Scripts) -> &mut Calls) -> Result<bool> {
        let (claim, is_batched) = (&self.claim, self.is_batched);
        let calls = self.servers.iter_mut().map(script).map(|calls| async move {
            if is_batched { calls.in_batch(claim).await } else { calls.alone(claim).await }
        });
        Ok(!try_join_all(calls).await?.contains(&0))
    }
}

impl Lock for LeastLock {
    type Held = OwnedMutexGuard<u32>;

    async fn acquire(&mut self, _: Access) -> Result<Self::Held> {
        self.queue.waiting.fetch_add(1, SeqCst);
        let mut holds_left = self.queue.holds_left.clone().lock_owned().await;
        self.queue.waiting.fetch_sub(1, SeqCst);
        if *holds_left == 0 {
            if !self.call(|scripts| &mut scripts.take).await? {
                self.grants.lock().await.next().await.context("the subscription ended")?;
            }
            *holds_left = RUN;
        }
        Ok(holds_left)
    }

    async fn release(&mut self, mut holds_left: Self::Held) -> Result<()> {
        *holds_left -= 1;
        if *holds_left == 0 || self.queue.waiting.load(SeqCst) == 0 {
            *holds_left = 0;
            ensure!(self.call(|scripts| &mut scripts.release).await?, "the lock was not held");
        }
        Ok(())
    }
}
