//! Keeps one subscription alive, on a connection of its own.

use std::{sync::Arc, time::Duration};

use futures::future::join;

use super::{
    listener::{Event, Topic, listen_to},
    topology::Topology,
};
use crate::{
    Error,
    env::{self, Backoff},
};

/// The pause after a refusal, which lasts until someone changes the server's settings.
pub(super) const REFUSED_PAUSE: Duration = Duration::from_secs(30);

/// Runs until dropped, subscribing again whenever the connection dies or the master changes.
///
/// On Cluster any master will do, since `PUBLISH` reaches them all.
pub(crate) fn subscribe(
    topology: Arc<Topology>,
    topic: Topic,
    ping: Duration,
    on_event: impl Fn(Event<'_>) + Send + Sync,
) -> impl Future<Output = ()> + Send {
    // Taken before the task starts, so that no move after this call is missed.
    let mut moves = topology.context.moves.subscribe();
    async move {
        let report_moves = async {
            while moves.changed().await.is_ok() {
                on_event(Event::Gap);
            }
        };
        join(report_moves, keep_subscribed(&topology, &topic, ping, &on_event)).await;
    }
}

/// Subscribes once, only to learn whether that works.
pub(crate) async fn try_subscribe(topology: &Topology, topic: &Topic) -> Result<(), Error> {
    let subscribed = tokio::sync::Notify::new();
    let on_event = |_: Event<'_>| subscribed.notify_one();
    tokio::select! {
        biased;
        () = subscribed.notified() => Ok(()),
        error = session(topology, topic, Duration::ZERO, &on_event) => Err(error),
    }
}

async fn keep_subscribed(
    topology: &Topology,
    topic: &Topic,
    ping: Duration,
    on_event: &(impl Fn(Event<'_>) + Sync),
) {
    let mut backoff = Backoff::default();
    let mut warned = false;
    loop {
        let started = env::now();
        let mut moves = topology.context.moves.subscribe();
        let error = session(topology, topic, ping, on_event).await;
        // One that lasted has worked, so its end is a new outage.
        if env::since(started) > topology.target.options.patience {
            backoff = Backoff::default();
        }
        if error.is_outage() {
            tracing::debug!(%error, "the subscription is down");
            env::sleep(backoff.pause()).await;
            continue;
        }
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!(%error, "cannot subscribe, so waiters wake only by polling");
        }
        // Another server may have other settings.
        let _ = env::timeout(REFUSED_PAUSE, moves.changed()).await;
    }
}

async fn session(
    topology: &Topology,
    topic: &Topic,
    ping: Duration,
    on_event: &(impl Fn(Event<'_>) + Sync),
) -> Error {
    match topology.master(None, env::now() + topology.target.options.patience).await {
        Ok(host) => topology.while_master(&host, listen_to(&host, topic, ping, on_event)).await,
        Err(error) => error,
    }
}
