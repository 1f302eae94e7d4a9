//! Redisson's `RLock`, whose waiters wake on a channel named after the key.

use std::{sync::Arc, time::Duration};

use arcstr::{ArcStr, Substr};

use super::Format;
use crate::{
    redis::{
        server::Server,
        subscription::Subscription,
        watch::{Watch, Watches},
    },
    transport::{Event, ShardChannels, Topic},
};

const CHANNEL_PREFIX: &str = "redisson_lock__channel:";

pub(in crate::redis) struct Redisson {
    channels: Arc<Channels>,
    channel: String,
}

/// A client's one subscription to all of Redisson's lock channels, and who listens to which.
pub(in crate::redis) struct Channels {
    subscription: Subscription,
    /// On a Cluster, Redisson publishes to a shard channel unless it is told otherwise.
    shards: Arc<ShardChannels>,
    watches: Arc<Watches>,
}

impl Format for Redisson {
    const NAME: ArcStr = arcstr::literal!("redisson");

    fn channel(&self) -> Option<&str> {
        Some(&self.channel)
    }

    /// In case a message is missed.
    fn poll_interval(&self, server: &Server) -> Duration {
        server.settings.heartbeat()
    }

    fn watch(&self, _: &Substr) -> Watch {
        self.channels.watches.add(self.channel.as_str().into())
    }

    /// A client that never waits hears no one's releases.
    fn begin_wait(&self) {
        let topic = || Topic::Pattern(format!("{CHANNEL_PREFIX}*"));
        self.channels.subscription.open(topic, &self.channels, Channels::receive);
        self.channels.shards.subscribe(|| self.channel.clone());
    }

    fn released(&self, _: &str) {
        self.channels.watches.notify(&self.channel);
    }
}

impl Channels {
    pub fn new(server: &Server) -> Arc<Self> {
        let topologies = vec![server.topology.clone()];
        let subscription = Subscription::new(topologies, &server.settings, &server.background);
        let watches = Arc::<Watches>::default();
        let hearers = watches.clone();
        let shards =
            ShardChannels::new(server.topology.clone(), subscription.ping, move |channel, _| {
                hearers.notify(channel);
            });
        Arc::new(Self { subscription, shards, watches })
    }

    pub fn format(self: &Arc<Self>, key: &str) -> Redisson {
        // Any opening brace makes Redisson take the key to have a hash tag of its own.
        let tagged = if key.contains('{') { key.to_owned() } else { format!("{{{key}}}") };
        Redisson { channels: self.clone(), channel: format!("{CHANNEL_PREFIX}{tagged}") }
    }

    pub fn close(&self) {
        self.subscription.close();
    }

    fn receive(&self, event: Event<'_>) {
        match event {
            Event::Gap => self.watches.notify_all(),
            Event::Message { channel, .. } => {
                self.watches.notify(&String::from_utf8_lossy(channel))
            }
        }
    }
}
