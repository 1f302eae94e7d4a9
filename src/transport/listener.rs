//! One subscribed connection, for as long as it lasts.

use std::time::Duration;

use futures::StreamExt;
use redis::{
    Value,
    aio::{PubSub, PubSubSink},
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{self, Host, Login, ServerKind},
    fault::unavailable,
    replies::reply_error,
};
use crate::{Error, ErrorKind, Result, env};

pub(crate) enum Topic {
    Channel(String),
    Channels(&'static [&'static str]),
    #[cfg_attr(not(feature = "redisson"), allow(dead_code))]
    Pattern(String),
}

pub(crate) enum Event<'a> {
    /// Messages arrive from now on. Earlier ones may have been missed.
    Subscribed,
    /// Some locks are now on another server, which may lack them. It comes even without pub/sub.
    Moved,
    Message {
        #[cfg_attr(not(feature = "redisson"), allow(dead_code))]
        channel: &'a [u8],
        payload: &'a [u8],
    },
}

/// Passes on what `host` publishes, and gives the reason why that ended.
pub(super) async fn listen(
    host: &Host,
    topic: &Topic,
    ping: Duration,
    on_event: &(impl Fn(Event<'_>) + Sync),
) -> Error {
    let patience = ping.max(host.patience());
    let down = |cause| unavailable(&host.address, cause);
    let (pubsub, left, login) = match env::timeout(patience, open(host, topic)).await {
        Ok(Ok(opened)) => opened,
        Ok(Err(error)) => return error,
        Err(_) => return down("timed out subscribing"),
    };
    let (sink, mut messages) = pubsub.split();
    on_event(Event::Subscribed);
    let forward = async {
        while let Some(message) = messages.next().await {
            if let Ok(channel) = message.get_channel::<Vec<u8>>() {
                on_event(Event::Message {
                    channel: &channel,
                    payload: message.get_payload_bytes(),
                });
            }
        }
    };
    tokio::select! {
        biased;
        () = left.cancelled() => down("it has been replaced"),
        () = forward => down("it closed the connection"),
        () = host.outdated(&login) => down("there are new credentials"),
        () = fall_silent(sink, ping, patience) => down("it did not answer a ping"),
    }
}

async fn open(host: &Host, topic: &Topic) -> Result<(PubSub, CancellationToken, Login)> {
    let (address, session) = (&host.address, host.connect().await?);
    if session.kind == ServerKind::Twemproxy {
        return Err(Error::new(ErrorKind::Server, format!("{address} is a proxy without pub/sub")));
    }
    let opened = connection::pubsub(session.stream).await;
    let mut pubsub = opened.map_err(|cause| unavailable(address, cause))?;
    let subscribed = match topic {
        Topic::Channel(channel) => pubsub.subscribe(channel).await,
        Topic::Channels(channels) => pubsub.subscribe(channels).await,
        Topic::Pattern(pattern) => pubsub.psubscribe(pattern).await,
    };
    subscribed.map(|()| (pubsub, session.left, session.login)).map_err(|cause| match cause.code() {
        Some(code) => {
            reply_error(address, &format!("{code} {}", cause.detail().unwrap_or_default()))
        }
        None => unavailable(address, cause),
    })
}

/// Ends when a ping goes unanswered. A refusal, as by an ACL, is an answer.
async fn fall_silent(mut sink: PubSubSink, interval: Duration, patience: Duration) {
    loop {
        env::sleep(interval).await;
        match env::timeout(patience, sink.ping::<Value>()).await {
            Ok(Ok(_)) => {}
            Ok(Err(refusal)) if refusal.code().is_some() => {}
            _ => return,
        }
    }
}
