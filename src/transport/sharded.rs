//! Subscriptions to a Cluster's shard channels, on one connection to each master that has any.
//!
//! A subscription lapses unless it is asked for again. The listener hears when one begins and when
//! one is lost, and asks again after its next call, which has found the slot's master by then.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use parking_lot::Mutex;
use redis::Cmd;

use super::{
    connection::Host,
    hash_slot::slot_of,
    listener::{Event, Push, listen},
    replies::reply_fault,
    subscriber::REFUSED_PAUSE,
    topology::{Topology, slots::Redirect},
};
use crate::{
    Result,
    env::{self, Instant},
};

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

type Listener = Box<dyn Fn(&str, Event<'_>) + Send + Sync>;

pub(crate) struct ShardChannels {
    topology: Arc<Topology>,
    /// How often a connection is pinged, and its lapsed subscriptions are ended.
    ping: Duration,
    listener: Listener,
    masters: Mutex<Vec<Arc<MasterChannels>>>,
}

struct MasterChannels {
    host: Arc<Host>,
    /// When each lapses. Requests are queued under this lock, so the server gets them in its order.
    wanted: Mutex<BTreeMap<String, Instant>>,
    requests: UnboundedSender<Cmd>,
}

impl MasterChannels {
    /// A command takes the channels of one slot only, so each has its own.
    fn send(&self, command: &str, channel: &str) {
        let _ = self.requests.unbounded_send(redis::cmd(command).arg(channel).clone());
    }
}

impl ShardChannels {
    pub fn new(
        topology: Arc<Topology>,
        ping: Duration,
        listener: impl Fn(&str, Event<'_>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { topology, ping, listener: Box::new(listener), masters: Mutex::default() })
    }

    /// Is subscribed to `channel` for the next two pings at least. It does nothing off a Cluster.
    pub fn subscribe(self: &Arc<Self>, channel: impl FnOnce() -> String) {
        let Some(cluster) = self.topology.cluster() else { return };
        let channel = channel();
        let Some(host) = cluster.known_master(Some(slot_of(channel.as_bytes()))) else { return };
        let mut masters = self.masters.lock();
        let master = match masters.iter().find(|master| Arc::ptr_eq(&master.host, &host)) {
            Some(known) => known.clone(),
            None => {
                let (requests, unsent) = mpsc::unbounded();
                let new = Arc::new(MasterChannels { host, wanted: Mutex::default(), requests });
                masters.push(new.clone());
                self.topology.context.spawn(self.clone().serve(new.clone(), unsent));
                new
            }
        };
        let mut wanted = master.wanted.lock();
        if wanted.insert(channel.clone(), env::now() + 2 * self.ping).is_none() {
            master.send("SSUBSCRIBE", &channel);
        }
    }

    async fn serve(self: Arc<Self>, master: Arc<MasterChannels>, unsent: UnboundedReceiver<Cmd>) {
        let listening = listen(&master.host, self.ping, unsent, |push| self.receive(&master, push));
        let error = tokio::select! {
            biased;
            error = self.topology.while_master(&master.host, listening) => error,
            () = self.end_lapsed(&master) => return,
        };
        tracing::debug!(%error, "the subscription to shard channels is down");
        // Redis 6 and some ACLs refuse. Scripts then find no subscriber, and broadcast.
        env::sleep(if error.is_outage() { OUTAGE_PAUSE } else { REFUSED_PAUSE }).await;
        self.masters.lock().retain(|other| !Arc::ptr_eq(other, &master));
        if error.is_outage() {
            self.lose(&master, |_| true);
        }
    }

    /// Ends the subscriptions that lapse, and returns once none is left.
    async fn end_lapsed(&self, master: &Arc<MasterChannels>) {
        loop {
            env::sleep(self.ping).await;
            // Locked first, so that no channel is added to a master that is being removed.
            let mut masters = self.masters.lock();
            let mut wanted = master.wanted.lock();
            wanted.retain(|channel, lapse| {
                let is_wanted = env::now() < *lapse;
                if !is_wanted {
                    master.send("SUNSUBSCRIBE", channel);
                }
                is_wanted
            });
            if wanted.is_empty() {
                return masters.retain(|other| !Arc::ptr_eq(other, master));
            }
        }
    }

    fn receive(&self, master: &MasterChannels, push: Push<'_>) -> Result<()> {
        let tell = |channel, event| (self.listener)(&String::from_utf8_lossy(channel), event);
        match push {
            Push::Message { channel, payload } => {
                tell(channel, Event::Message { channel, payload })
            }
            Push::Subscribed(channel) => tell(channel, Event::Gap),
            // The server also says this unasked, when the slot has moved.
            Push::Unsubscribed(channel) => {
                if master.wanted.lock().remove(&*String::from_utf8_lossy(channel)).is_some() {
                    tell(channel, Event::Gap);
                }
            }
            Push::Refused(refusal) => {
                let address = &master.host.address;
                let moved = Redirect::parse(refusal, address).zip(self.topology.cluster());
                let (redirect, cluster) = moved.ok_or_else(|| reply_fault(address, refusal))?;
                cluster.moved(&redirect);
                self.lose(master, |channel| slot_of(channel.as_bytes()) == redirect.slot);
            }
        }
        Ok(())
    }

    fn lose(&self, master: &MasterChannels, is_lost: impl Fn(&str) -> bool) {
        let lost: Vec<_> = master.wanted.lock().keys().filter(|it| is_lost(it)).cloned().collect();
        for channel in lost {
            master.wanted.lock().remove(&channel);
            (self.listener)(&channel, Event::Gap);
        }
    }
}
