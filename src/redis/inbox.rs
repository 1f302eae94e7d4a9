//! A client's own channel, and the routing of its messages to claims and watches.
//!
//! A message is only a hint that saves time. Heartbeats and renewals find whatever one misses.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    client_id::ClientId,
    keys::inbox_channel,
    mailbox::{News, Offer, Recipient},
    message::Message,
    subscription::Subscription,
    watch::{Watch, Watches},
};
use crate::{
    env::{self, Instant},
    store::Wake,
    transport::{Event, ShardChannels, Topic, Topology},
    values::{ClaimId, Mode, SerialMap},
};

pub(crate) struct Inbox {
    channel: String,
    subscription: Subscription,
    /// What follows a record's key in the name of this client's channel in its slot.
    shard_suffix: String,
    /// A quorum has none.
    shards: Option<Arc<ShardChannels>>,
    /// Stamps count milliseconds from here.
    epoch: Instant,
    /// By the serials of their ids.
    claims: Mutex<SerialMap<Weak<dyn Recipient>>>,
    pub watches: Arc<Watches>,
    subscriptions: AtomicU64,
    on_unwanted: Box<dyn Fn(Unwanted<'_>) + Send + Sync>,
}

/// A grant to a claim that has ended.
pub(super) struct Unwanted<'a> {
    pub record: &'a str,
    pub id: ClaimId,
    pub mode: Mode,
}

impl Inbox {
    pub(super) fn new(
        prefix: &str,
        client: &ClientId,
        topology: Option<&Arc<Topology>>,
        subscription: Subscription,
        on_unwanted: impl Fn(Unwanted<'_>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let shards = |topology: &Arc<Topology>, inbox: Weak<Self>, ping| {
            ShardChannels::new(topology.clone(), ping, move |channel, event| {
                if let Some(inbox) = inbox.upgrade() {
                    inbox.receive_from_shard(channel, event);
                }
            })
        };
        Arc::new_cyclic(|inbox| Self {
            shard_suffix: inbox_channel("", &client.word()),
            shards: topology.map(|topology| shards(topology, inbox.clone(), subscription.ping)),
            channel: inbox_channel(prefix, &client.word()),
            subscription,
            epoch: env::now(),
            claims: Mutex::default(),
            watches: Arc::default(),
            subscriptions: AtomicU64::new(0),
            on_unwanted: Box::new(on_unwanted),
        })
    }

    /// Subscribes, unless that was done already.
    pub fn open(self: &Arc<Self>) {
        self.subscription.open(|| Topic::Channel(self.channel.clone()), self, Self::receive);
    }

    pub fn close(&self) {
        self.subscription.close();
    }

    /// Routes the messages for the id with this serial to `claim`, which must [`forget`](Self::forget) it in the end.
    pub(super) fn register<T: Recipient + 'static>(self: &Arc<Self>, serial: u64, claim: &Arc<T>) {
        self.open();
        self.claims.lock().insert(serial, Arc::downgrade(claim) as _);
    }

    pub fn forget(&self, serial: u64) {
        self.claims.lock().remove(serial);
    }

    /// Whether this client holds or asks for any lock.
    pub fn has_claims(&self) -> bool {
        !self.claims.lock().is_empty()
    }

    /// Hears `wake <record>`, and of each new subscription.
    pub fn watch(self: &Arc<Self>, record: &str) -> Watch {
        self.open();
        self.watches.add(record.into())
    }

    /// On a Cluster, takes the messages about `record` straight from its master for a while. A
    /// waiter calls this after each of its calls. The record's watches hear when that begins or ends.
    pub fn listen_at_shard(&self, record: &str) {
        if let Some(shards) = &self.shards {
            shards.subscribe(|| [record, &self.shard_suffix].concat());
        }
    }

    fn receive_from_shard(&self, channel: &str, event: Event<'_>) {
        let Event::Gap = event else { return self.receive(event) };
        // Only this record's messages can have been missed, so no other claim is checked.
        self.subscriptions.fetch_add(1, Ordering::SeqCst);
        self.watches.notify(channel.strip_suffix(&self.shard_suffix).unwrap_or(channel));
    }

    /// Rises with each subscription. Messages from before a rise may have been missed.
    pub fn subscriptions(&self) -> u64 {
        self.subscriptions.load(Ordering::SeqCst)
    }

    /// A time as a number that the server can keep and echo. It is never 0, and rounds down.
    pub fn stamp(&self, time: Instant) -> u64 {
        (time - self.epoch).as_millis() as u64 + 1
    }

    fn time_of(&self, stamp: u64) -> Option<Instant> {
        let time = self.epoch + Duration::from_millis(stamp.checked_sub(1)?);
        (time <= env::now()).then_some(time)
    }

    fn find(&self, id: ClaimId) -> Option<Arc<dyn Recipient>> {
        self.claims.lock().get(id.serial).and_then(Weak::upgrade)
    }

    fn receive(&self, event: Event<'_>) {
        let Event::Message { payload, .. } = event else { return self.catch_up() };
        match Message::parse(payload) {
            Some(Message::Granted { id, token, stamp, mode, record }) => {
                match (self.find(id), self.time_of(stamp)) {
                    (Some(claim), Some(heartbeat)) => {
                        claim.mailbox().deliver(News::Offer(Offer { token, heartbeat }));
                    }
                    (None, _) => (self.on_unwanted)(Unwanted { record, id, mode }),
                    (Some(_), None) => {}
                }
            }
            Some(Message::Revoked { id }) => {
                if let Some(claim) = self.find(id) {
                    claim.mailbox().recheck();
                }
            }
            Some(Message::Expires { id, after }) => {
                if let Some(claim) = self.find(id) {
                    claim.expect_expiry(after);
                }
            }
            Some(Message::Again { id }) => {
                if let Some(claim) = self.find(id) {
                    claim.mailbox().deliver(News::Other(Wake::AskAgain));
                }
            }
            Some(Message::Wake { record }) => self.watches.notify(record),
            None => tracing::debug!("ignored an inbox message of an unknown form"),
        }
    }

    /// Looks for what was missed while there was no subscription.
    fn catch_up(&self) {
        self.subscriptions.fetch_add(1, Ordering::SeqCst);
        self.watches.notify_all();
        self.recheck_claims();
    }

    /// Has every hold renewed at once.
    pub fn recheck_claims(&self) {
        let claims: Vec<_> = self.claims.lock().values().cloned().collect();
        for claim in claims.iter().filter_map(Weak::upgrade) {
            claim.mailbox().recheck();
        }
    }
}
