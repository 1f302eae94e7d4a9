//! Follows the master that the sentinels name.
//!
//! Every sentinel is heard all the time, not only after a failure: a master that is cut off from
//! the sentinels goes on answering its clients, and so may a sentinel that is cut off with it.

mod poller;
mod report;
mod tally;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::{
    poller::{Heard, Poller},
    tally::{START_WAIT, Tally},
};
use super::context::Context;
use crate::{
    Result, env,
    env::watch,
    transport::{
        address::Address,
        connection::{Host, Role},
    },
};

pub(super) struct Sentinels {
    context: Arc<Context>,
    service: Arc<str>,
    tally: Mutex<Tally>,
    started: AtomicBool,
    /// `None` until enough sentinels have been heard.
    master: watch::Sender<Option<Result<Arc<Host>>>>,
}

impl Sentinels {
    pub fn new(context: &Arc<Context>, addresses: &[Address], service: &str) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            service: service.into(),
            tally: Mutex::new(Tally::new(addresses)),
            started: false.into(),
            master: watch::Sender::new(None),
        })
    }

    pub async fn master(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Host>> {
        if let Some(master) = self.master.borrow().clone() {
            return master;
        }
        if !self.started.swap(true, Relaxed) {
            self.context.spawn(self.clone().run());
        }
        let mut master = self.master.subscribe();
        let known = Box::pin(env::timeout_at(deadline, master.wait_for(Option::is_some))).await;
        let known = known.ok().and_then(|seen| seen.ok()?.clone());
        known.unwrap_or_else(|| Err(self.tally.lock().failure(&self.service)))
    }

    /// Ends once `host` is no longer the master.
    pub async fn replaced(&self, host: &Arc<Host>) {
        let mut current = self.master.subscribe();
        let _ =
            current.wait_for(|now| !matches!(now, Some(Ok(now)) if Arc::ptr_eq(now, host))).await;
    }

    async fn run(self: Arc<Self>) {
        let (sender, mut heard) = mpsc::unbounded_channel();
        let mut pollers = BTreeMap::<_, Poller>::new();
        loop {
            let sentinels = self.tally.lock().sentinels();
            pollers.retain(|address, _| sentinels.contains(address));
            for address in sentinels {
                pollers.entry(address).or_insert_with_key(|address| {
                    Poller::start(&self.context, address, &self.service, sender.clone())
                });
            }
            let is_starting = !matches!(*self.master.borrow(), Some(Ok(_)));
            let next = match is_starting {
                true => env::timeout(START_WAIT / 2, heard.recv()).await.ok().flatten(),
                false => heard.recv().await,
            };
            let mut tally = self.tally.lock();
            if let Some(Heard { sentinel, report }) = next {
                // A load balancer may have a better informed one behind the same address.
                if let (Ok(report), Some(poller)) = (&report, pollers.get(&sentinel))
                    && tally.is_outdated(report)
                {
                    poller.reconnect();
                }
                tally.record(&sentinel, report, env::now());
            }
            let master = tally.decide(env::now(), self.context.outage());
            let failure = tally.all_failed().then(|| tally.failure(&self.service));
            drop(tally);
            match (master, failure) {
                (Some(address), _) => self.follow(&address),
                (None, Some(error)) if is_starting => {
                    drop(self.master.send_replace(Some(Err(error))))
                }
                _ => {}
            }
        }
    }

    fn follow(&self, address: &Address) {
        if matches!(&*self.master.borrow(), Some(Ok(now)) if now.address == *address) {
            return;
        }
        let master = self.context.host(address, Role::Master);
        if let Some(Ok(old)) = self.master.send_replace(Some(Ok(master))) {
            tracing::info!(service = &*self.service, old = %old.address, new = %address, "the master has changed");
            old.retire();
            self.context.moves.send_replace(());
        }
    }
}
