//! Subscriptions to a Cluster's shard channels, on one connection to each master that has any.
//!
//! A subscription lapses unless it is asked for again. The listener hears when one begins and when
//! one is lost, and asks again after its next call, which has found the slot's master by then.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::Value;
use tokio::{
    io::{AsyncWriteExt, ReadHalf, WriteHalf},
    sync::Notify,
};

use super::{
    connection::Host,
    connector::Stream,
    fault::unavailable,
    hash_slot::slot_of,
    replies::reply_fault,
    subscriber::REFUSED_PAUSE,
    topology::{Topology, slots::Redirect},
};
use crate::{Result, env};

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

pub(crate) enum ShardEvent<'a> {
    /// The subscription has begun or was lost, so messages may have been missed.
    Changed,
    Message(&'a [u8]),
}

type Listener = Box<dyn Fn(&str, ShardEvent<'_>) + Send + Sync>;

pub(crate) struct ShardChannels {
    topology: Arc<Topology>,
    /// How often a connection is pinged, and its lapsed subscriptions are ended.
    ping: Duration,
    listener: Listener,
    masters: Mutex<Vec<Arc<Master>>>,
}

struct Master {
    host: Arc<Host>,
    channels: Mutex<Channels>,
    has_unsent: Notify,
}

#[derive(Default)]
struct Channels {
    /// When each lapses.
    wanted: BTreeMap<String, Instant>,
    unsent: Vec<String>,
}

impl Channels {
    fn remove(&mut self, picks: impl Fn(&str, Instant) -> bool) -> Vec<String> {
        let mut removed = Vec::new();
        self.wanted.retain(|channel, lapse| {
            let is_picked = picks(channel, *lapse);
            removed.extend(is_picked.then(|| channel.clone()));
            !is_picked
        });
        removed
    }
}

impl ShardChannels {
    pub fn new(
        topology: Arc<Topology>,
        ping: Duration,
        listener: impl Fn(&str, ShardEvent<'_>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { topology, ping, listener: Box::new(listener), masters: Mutex::default() })
    }

    /// Is subscribed to `channel` for the next two pings at least. It does nothing off a Cluster.
    pub fn subscribe(self: &Arc<Self>, channel: impl FnOnce() -> String) {
        let Some(cluster) = self.topology.cluster() else { return };
        let channel = channel();
        let Some(host) = cluster.known_master(Some(slot_of(channel.as_bytes()))) else { return };
        let mut masters = self.masters.lock();
        let known = masters.iter().find(|master| Arc::ptr_eq(&master.host, &host)).cloned();
        let master = known.clone().unwrap_or_else(|| {
            Arc::new(Master { host, channels: Mutex::default(), has_unsent: Notify::new() })
        });
        masters.extend(known.is_none().then(|| master.clone()));
        let mut channels = master.channels.lock();
        let is_new = channels.wanted.insert(channel.clone(), env::now() + 2 * self.ping).is_none();
        channels.unsent.extend(is_new.then_some(channel));
        drop((channels, masters));
        if known.is_none() {
            self.topology.spawn(self.clone().serve(master));
        } else if is_new {
            master.has_unsent.notify_one();
        }
    }

    async fn serve(self: Arc<Self>, master: Arc<Master>) {
        let Err(error) = self.session(&master).await else { return };
        tracing::debug!(%error, "the subscription to shard channels is down");
        // Redis 6 and some ACLs refuse. Scripts then find no subscriber, and broadcast.
        env::sleep(if error.is_outage() { OUTAGE_PAUSE } else { REFUSED_PAUSE }).await;
        self.masters.lock().retain(|other| !Arc::ptr_eq(other, &master));
        if error.is_outage() {
            self.lose(&master, |_| true);
        }
    }

    /// Ends well once no channel is wanted.
    async fn session(&self, master: &Arc<Master>) -> Result<()> {
        let host = &master.host;
        let down = |cause| unavailable(&host.address, cause);
        let connected = env::timeout(self.ping.max(host.patience()), host.connect()).await;
        let session = connected.map_err(|_| down("timed out connecting"))??;
        let (mut replies, mut requests) = tokio::io::split(session.stream);
        tokio::select! {
            biased;
            () = session.left.cancelled() => Err(down("it has been replaced")),
            () = self.topology.replaced(None, host) => Err(down("it is no longer a master")),
            () = host.outdated(&session.login) => Err(down("there are new credentials")),
            Err(error) = self.read(master, &mut replies) => Err(error),
            ended = self.write(master, &mut requests) => ended,
        }
    }

    async fn write(&self, master: &Arc<Master>, stream: &mut WriteHalf<Stream>) -> Result<()> {
        let mut next_ping = env::now() + self.ping;
        loop {
            // A command takes the channels of one slot only.
            let mut requests = redis::pipe();
            for channel in std::mem::take(&mut master.channels.lock().unsent) {
                requests.cmd("SSUBSCRIBE").arg(channel);
            }
            if next_ping <= env::now() {
                next_ping = env::now() + self.ping;
                let (mut masters, mut channels) = (self.masters.lock(), master.channels.lock());
                for channel in channels.remove(|_, lapse| lapse <= env::now()) {
                    requests.cmd("SUNSUBSCRIBE").arg(channel);
                }
                if channels.wanted.is_empty() {
                    masters.retain(|other| !Arc::ptr_eq(other, master));
                    return Ok(());
                }
                requests.cmd("PING");
            }
            let failed = |cause| unavailable(&master.host.address, cause);
            stream.write_all(&requests.get_packed_pipeline()).await.map_err(failed)?;
            stream.flush().await.map_err(failed)?;
            let _ = env::timeout_at(next_ping, master.has_unsent.notified()).await;
        }
    }

    async fn read(&self, master: &Master, stream: &mut ReadHalf<Stream>) -> Result<Infallible> {
        let (address, mut decoder) = (&master.host.address, Default::default());
        loop {
            let reply = redis::parse_redis_value_async(&mut decoder, stream);
            let reply =
                env::timeout(self.ping + self.ping.max(master.host.patience()), reply).await;
            let reply = reply.map_err(|_| unavailable(address, "it did not answer a ping"))?;
            match reply.map_err(|cause| unavailable(address, cause))? {
                Value::ServerError(refusal) => {
                    let moved = Redirect::parse(&refusal, address).zip(self.topology.cluster());
                    let Some((redirect, cluster)) = moved else {
                        return Err(reply_fault(address, &refusal).error);
                    };
                    cluster.moved(&redirect);
                    self.lose(master, |channel| slot_of(channel.as_bytes()) == redirect.slot);
                }
                Value::Array(words) => self.receive(master, &words),
                _ => {}
            }
        }
    }

    fn receive(&self, master: &Master, words: &[Value]) {
        let [Value::BulkString(kind), Value::BulkString(channel), last] = words else { return };
        let channel = &*String::from_utf8_lossy(channel);
        match (&kind[..], last) {
            (b"smessage", Value::BulkString(payload)) => {
                (self.listener)(channel, ShardEvent::Message(payload));
            }
            (b"ssubscribe", _) => (self.listener)(channel, ShardEvent::Changed),
            // The server also says this unasked, when the slot has moved.
            (b"sunsubscribe", _) => {
                let was_wanted = master.channels.lock().wanted.remove(channel).is_some();
                was_wanted.then(|| (self.listener)(channel, ShardEvent::Changed));
            }
            _ => {}
        }
    }

    fn lose(&self, master: &Master, is_lost: impl Fn(&str) -> bool) {
        let lost = master.channels.lock().remove(|channel, _| is_lost(channel));
        lost.iter().for_each(|channel| (self.listener)(channel, ShardEvent::Changed));
    }
}
