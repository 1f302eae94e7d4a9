//! One subscribed connection, for as long as it lasts. Every kind of subscription runs on this.
//!
//! It reads the stream itself, since the redis crate's `PubSub` knows no shard channels.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::{Stream, StreamExt, channel::mpsc, stream};
use redis::{Cmd, ServerError, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    address::Address,
    connection::{Host, ServerKind},
    fault::{failed, unavailable},
    replies::reply_fault,
};
use crate::{Error, ErrorKind, Result, env};

/// The most requests that are written at once.
const BATCH: usize = 256;
const READ_BYTES: usize = 4096;

pub(crate) enum Topic {
    Channel(String),
    Channels(&'static [&'static str]),
    #[cfg_attr(not(feature = "redisson"), allow(dead_code))]
    Pattern(String),
}

pub(crate) enum Event<'a> {
    /// Messages may have been missed: a subscription has begun, or that of a shard channel was lost. It
    /// also comes, even without pub/sub, when some locks are on another server that may lack them.
    Gap,
    Message {
        #[cfg_attr(not(feature = "redisson"), allow(dead_code))]
        channel: &'a [u8],
        payload: &'a [u8],
    },
}

/// What a server sends on a subscribed connection.
pub(super) enum Push<'a> {
    Subscribed(&'a [u8]),
    Unsubscribed(&'a [u8]),
    Message { channel: &'a [u8], payload: &'a [u8] },
    Refused(&'a ServerError),
}

impl<'a> Push<'a> {
    /// `None` for anything else, such as the answer to a ping.
    fn parse(reply: &'a Value) -> Option<Self> {
        use Value::BulkString as Word;

        if let Value::ServerError(refusal) = reply {
            return Some(Self::Refused(refusal));
        }
        // A message for a pattern has the pattern before the channel.
        let [Word(kind), .., Word(channel), last] = reply.as_sequence()? else { return None };
        match last {
            Word(payload) if kind.ends_with(b"message") => Some(Self::Message { channel, payload }),
            _ if kind.ends_with(b"unsubscribe") => Some(Self::Unsubscribed(channel)),
            _ if kind.ends_with(b"subscribe") => Some(Self::Subscribed(channel)),
            _ => None,
        }
    }
}

/// Passes on what `host` publishes about `topic`, and gives the reason why that ended.
pub(super) async fn listen_to(
    host: &Host,
    topic: &Topic,
    ping: Duration,
    on_event: &(impl Fn(Event<'_>) + Sync),
) -> Error {
    let mut request = Cmd::new();
    match topic {
        Topic::Channel(channel) => request.arg("SUBSCRIBE").arg(channel),
        Topic::Channels(channels) => request.arg("SUBSCRIBE").arg(channels),
        Topic::Pattern(pattern) => request.arg("PSUBSCRIBE").arg(pattern),
    };
    let mut is_subscribed = false;
    let on_push = |push: Push<'_>| {
        match push {
            Push::Message { channel, payload } => on_event(Event::Message { channel, payload }),
            Push::Subscribed(_) if !is_subscribed => {
                is_subscribed = true;
                on_event(Event::Gap);
            }
            // A later refusal is that of a ping, as by an ACL, and shows that the server is there.
            Push::Refused(refusal) if !is_subscribed => {
                return Err(reply_fault(&host.address, refusal).error);
            }
            _ => {}
        }
        Ok(())
    };
    listen(host, ping, stream::iter([request]), on_push).await
}

/// Connects, sends `requests` as they come, and passes on what the server sends. It pings after a
/// silence of `ping`, and gives the reason why the connection ended.
pub(super) async fn listen(
    host: &Host,
    ping: Duration,
    requests: impl Stream<Item = Cmd>,
    on_push: impl FnMut(Push<'_>) -> Result<()>,
) -> Error {
    let address = &host.address;
    let session = match env::timeout(ping.max(host.patience()), host.connect()).await {
        Ok(Ok(session)) => session,
        Ok(Err(error)) => return error,
        Err(_) => return host.timed_out(),
    };
    if session.kind == ServerKind::Twemproxy {
        return Error::new(ErrorKind::Server, format!("{address} is a proxy without pub/sub"));
    }
    // A connection within the process cannot die unnoticed, and pings would slow a paused clock.
    let ping = if let Address::Memory(_) = address { Duration::from_secs(24 * 3600) } else { ping };
    let (reader, writer) = tokio::io::split(session.stream);
    let (ping_sender, pings) = mpsc::unbounded();
    tokio::select! {
        biased;
        () = host.left(&session.peer) => unavailable(address, "it has been replaced"),
        Err(error) = read(host, reader, ping, ping_sender, on_push) => error,
        Err(cause) = write(writer, stream::select(requests, pings)) => failed(address, cause),
        () = host.outdated(&session.login) => unavailable(address, "there are new credentials"),
    }
}

async fn read(
    host: &Host,
    reader: impl AsyncRead + Unpin,
    ping: Duration,
    pings: mpsc::UnboundedSender<Cmd>,
    mut on_push: impl FnMut(Push<'_>) -> Result<()>,
) -> Result<Infallible> {
    // The decoder reads only as much as its longest word so far has needed, which would take several
    // system calls for each message. So it first gets one long word, which is no push and is ignored.
    let padding = redis::cmd(&" ".repeat(READ_BYTES)).get_packed_command();
    let mut reader = padding.as_slice().chain(reader);
    let mut decoder = Default::default();
    // To put one timer off costs far less than to set one for each message.
    let mut silence = pin!(env::sleep(ping));
    loop {
        let mut next = pin!(redis::parse_redis_value_async(&mut decoder, &mut reader));
        silence.as_mut().reset(env::awake_now() + ping);
        let reply = tokio::select! {
            biased;
            reply = &mut next => reply,
            // The server's time starts with the ping, so a pause of this process is not held against it.
            () = &mut silence => {
                let _ = pings.unbounded_send(redis::cmd("PING"));
                let answer = env::timeout(ping.max(host.patience()), next).await;
                answer.map_err(|_| unavailable(&host.address, "it did not answer a ping"))?
            }
        };
        let reply = reply.map_err(|cause| failed(&host.address, cause))?;
        if let Some(push) = Push::parse(&reply) {
            on_push(push)?;
        }
    }
}

async fn write(
    mut writer: impl AsyncWrite + Unpin,
    requests: impl Stream<Item = Cmd>,
) -> std::io::Result<()> {
    let mut batches = pin!(requests.ready_chunks(BATCH));
    while let Some(batch) = batches.next().await {
        let packed: Vec<_> = batch.iter().flat_map(Cmd::get_packed_command).collect();
        writer.write_all(&packed).await?;
        writer.flush().await?;
    }
    Ok(())
}
