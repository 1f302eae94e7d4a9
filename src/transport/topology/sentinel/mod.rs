//! Follows the master that the sentinels name: the one with the highest failover epoch.
//!
//! # Invariants
//!
//! - **Every sentinel is heard all the time,** not only after a failure. A master that is cut off from
//!   the sentinels goes on answering its clients, and so may a sentinel that is cut off with it. The client
//!   subscribes to each and asks it every four seconds, or four times a second while the master is
//!   failing or it may not subscribe.
//! - **A sentinel is known by its id, not its address.** The client discovers the rest from those in the
//!   URL, so all can be replaced one by one, and ignores one of another group at a reused address. It
//!   changes groups only if most of the URL leads there, or its own sentinels and their master are all gone.
//! - **A sentinel that missed a failover does not lead back.** It has a lower epoch, but so do sentinels that
//!   were set up afresh. Those are followed once the older claims have expired, after seven seconds, and a
//!   majority of their group agrees. Fewer can lead away from a dead master, but not to one that was replaced.
//! - **One sentinel is no majority,** even if the URL has one address and it knows no peer: the address
//!   may be a load balancer's. It is followed to a lower epoch only if it had itself named the current
//!   master, or that has been dead for 30 seconds. Meanwhile the client connects anew for each question,
//!   to find a better informed one.

mod poller;
mod report;
mod tally;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Once},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::{
    poller::{SentinelReply, watch_sentinel},
    report::Questions,
    tally::{START_WAIT, SentinelTally},
};
use super::{authority::count_votes, context::Context};
use crate::{
    Result,
    env::{self, Instant, watch},
    transport::{
        address::Address,
        connection::{Endpoint, Host, ServerRole},
    },
};

pub(super) struct Sentinels {
    context: Arc<Context>,
    service: Arc<str>,
    tally: Mutex<SentinelTally>,
    /// For each sentinel that is watched.
    questions: Mutex<BTreeMap<Address, Questions>>,
    /// The greatest in the last answers of a majority.
    confirmed_epoch: Mutex<u64>,
    started: Once,
    /// `None` until enough sentinels have been heard.
    master: watch::Sender<Option<Result<Arc<Host>>>>,
}

impl Sentinels {
    pub fn new(context: &Arc<Context>, addresses: &[Address], service: &str) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            service: service.into(),
            tally: Mutex::new(SentinelTally::new(addresses)),
            questions: Mutex::default(),
            confirmed_epoch: Mutex::default(),
            started: Once::new(),
            master: watch::Sender::new(None),
        })
    }

    pub async fn master(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Host>> {
        if let Some(master) = self.master.borrow().clone() {
            return master;
        }
        self.started.call_once(|| self.context.spawn(self.clone().run()));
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

    /// It never falls behind what a majority has confirmed, though the polls may.
    pub fn epoch(&self) -> u64 {
        let followed = self.tally.lock().epoch();
        followed.max(*self.confirmed_epoch.lock())
    }

    /// Whether a majority of the group names `host` when asked now.
    pub async fn most_name(&self, host: &Host) -> bool {
        let (voters, majority) = self.tally.lock().electorate(env::now());
        let ask = |address| self.questions.lock().get(address).cloned();
        let asked: Vec<_> = voters.iter().filter_map(ask).collect();
        let epoch = Mutex::new(0);
        let votes = asked.iter().map(async |questions| {
            let claim = questions.claim().await.ok().filter(|claim| claim.master == host.address);
            let mut epoch = epoch.lock();
            *epoch = claim.as_ref().map_or(0, |claim| claim.epoch).max(*epoch);
            claim.is_some()
        });
        let is_named =
            count_votes(votes.collect::<Vec<_>>().into_iter(), majority).await == majority;
        if is_named {
            *self.confirmed_epoch.lock() = *epoch.lock();
        }
        is_named
    }

    pub async fn down_after(&self) -> Option<Duration> {
        let asked: Vec<_> = self.questions.lock().values().cloned().collect();
        join_all(asked.iter().map(Questions::down_after)).await.into_iter().flatten().max()
    }

    /// Watches the sentinels that the tally knows, and no others.
    fn watch_sentinels(&self, heard: &mpsc::UnboundedSender<SentinelReply>) {
        let sentinels = self.tally.lock().sentinels();
        let mut watched = self.questions.lock();
        watched.retain(|address, questions| {
            let retired = &questions.sentinel.host.retired;
            if !sentinels.contains(address) {
                retired.cancel();
            }
            !retired.is_cancelled()
        });
        for address in sentinels {
            let Entry::Vacant(entry) = watched.entry(address) else { continue };
            let host = self.context.host(entry.key(), ServerRole::Sentinel, None);
            let questions =
                Questions { sentinel: Endpoint::new(host), service: self.service.clone() };
            let watch = watch_sentinel(
                self.context.clone(),
                entry.insert(questions).clone(),
                heard.clone(),
            );
            self.context.spawn(watch);
        }
    }

    /// Lets go of the sentinels' connections.
    pub fn close(&self) {
        let _closed = std::mem::take(&mut *self.questions.lock());
    }

    async fn run(self: Arc<Self>) {
        let (sender, mut heard) = mpsc::unbounded_channel();
        loop {
            self.watch_sentinels(&sender);
            // The first claim is accepted after a wait, even if no other report comes.
            let is_starting = !matches!(*self.master.borrow(), Some(Ok(_)));
            let next = match is_starting {
                true => env::timeout(START_WAIT / 2, heard.recv()).await.ok().flatten(),
                false => heard.recv().await,
            };
            let mut tally = self.tally.lock();
            if let Some(SentinelReply { sentinel, report }) = next {
                // A load balancer may have a better informed one behind the same address.
                if report.as_ref().is_ok_and(|report| tally.is_outdated(report)) {
                    sentinel.retire(None);
                }
                tally.record(&sentinel.host.address, report, env::now());
            }
            let master = tally.decide(env::now(), self.context.outage());
            let failure = tally.all_failed().then(|| tally.failure(&self.service));
            drop(tally);
            match (master, failure) {
                (Some(address), _) => self.follow(&address),
                // Once a master is known, the client stays with it while no sentinel answers.
                (None, Some(error)) if is_starting => {
                    self.master.send_replace(Some(Err(error)));
                }
                _ => {}
            }
        }
    }

    fn follow(&self, address: &Address) {
        if matches!(&*self.master.borrow(), Some(Ok(now)) if now.address == *address) {
            return;
        }
        let master = self.context.host(address, ServerRole::Master, None);
        if let Some(Ok(old)) = self.master.send_replace(Some(Ok(master))) {
            tracing::info!(service = &*self.service, old = %old.address, new = %address, "the master has changed");
            old.retired.cancel();
            self.context.moves.send_replace(());
        }
    }
}
