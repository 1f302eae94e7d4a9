//! One open connection, which many requests can share.

use std::{collections::HashSet, sync::Arc, time::Instant};

use parking_lot::Mutex;
use redis::{
    Arg, AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, Value,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::task::yield_now;

use super::{
    handshake::ServerKind,
    host::{Host, Session},
    login::Login,
    rotation::RETRY_PAUSE,
};
use crate::{
    env::{self, Task},
    transport::{
        address::Address,
        connector::Stream,
        fault::{Fault, failed, unavailable},
        message::{Call, ConnectionId, Response},
        replies::text_of,
    },
};

/// The connection closes with the last clone.
#[derive(Clone)]
pub(super) struct Link {
    connection: MultiplexedConnection,
    driver: Arc<Task>,
    pub kind: ServerKind,
    id: ConnectionId,
    /// Whether its login comes from a provider, and so can expire.
    rotates: bool,
    loading: Loading,
}

/// The digests of the scripts whose source is on its way to the server.
type Loading = Arc<Mutex<HashSet<String>>>;

struct Load<'a> {
    loading: Loading,
    sha: &'a str,
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.loading.lock().remove(self.sha);
    }
}

fn is_noscript(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.code() == "NOSCRIPT")
}

/// Settings with which the redis crate sends nothing of its own.
fn logged_in() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_skip_set_lib_name()
}

pub(in crate::transport) async fn pubsub(stream: Stream) -> RedisResult<PubSub> {
    PubSub::new(&logged_in(), stream).await
}

/// A command, and what to send in its place if the server has not cached the script.
#[derive(Clone, Copy)]
pub(in crate::transport) struct Request<'a> {
    pub cmd: &'a Cmd,
    pub script: Option<&'a Call<'a>>,
    /// Whether it follows an `ASK` redirect.
    pub asking: bool,
}

impl<'a> Request<'a> {
    pub fn plain(cmd: &'a Cmd) -> Self {
        Self { cmd, script: None, asking: false }
    }

    /// Whether its keys belong to several names, which a proxy may keep on different shards.
    pub(super) fn mixes_names(&self) -> bool {
        self.script.is_some_and(|call| call.names > 1)
    }

    /// Whether it is a script that declares a key. The library's other commands have none.
    pub(super) fn has_key(&self) -> bool {
        let word = |at| match self.cmd.args_iter().nth(at) {
            Some(Arg::Simple(word)) => word,
            _ => &[],
        };
        word(0).starts_with(b"EVAL") && word(2) != b"0"
    }
}

impl Link {
    pub async fn new(host: &Arc<Host>, session: Session) -> RedisResult<Self> {
        let Session { stream, kind, left, login } = session;
        // The caller's deadline is the only timer.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&logged_in(), stream, config).await?;
        let logins = keep_logged_in(host.clone(), connection.clone(), login);
        let driver = env::spawn(async move {
            tokio::select! {
                biased;
                () = left.cancelled() => {}
                () = driver => {}
                () = logins => {}
            }
        });
        Ok(Self {
            connection,
            driver: Arc::new(Task(driver)),
            kind,
            id: ConnectionId::next(),
            rotates: host.rotation().is_some(),
            loading: Loading::default(),
        })
    }

    pub fn response(&self, reply: Value, acknowledged: u32) -> Response {
        let connection = (self.kind == ServerKind::Single).then_some(self.id);
        Response { reply, acknowledged, connection }
    }

    /// An error reply is `Ok`. After `Err`, the connection must not be used again.
    pub async fn exchange(
        &mut self,
        address: &Address,
        request: Request<'_>,
        deadline: Instant,
    ) -> Result<Value, Fault> {
        let reply = async {
            match (self.send(request.cmd, request.asking).await?, request.script) {
                (reply, Some(call)) if is_noscript(&reply) => {
                    Box::pin(self.send_uncached(request, call)).await
                }
                (reply, _) => Ok(reply),
            }
        };
        match env::timeout_at(deadline, reply).await {
            Ok(Ok(Value::ServerError(reply))) if self.rotates && reply.code() == "NOAUTH" => {
                Err(Fault::not_run(unavailable(address, "the connection's login has expired")))
            }
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(cause)) => Err(Fault::unknown(failed(address, cause))),
            Err(_) => Err(Fault::unknown(unavailable(address, "it did not answer in time"))),
        }
    }

    /// A whole pipeline can meet an empty script cache. One call then carries the source, and the
    /// others follow it by digest.
    async fn send_uncached(&mut self, request: Request<'_>, call: &Call<'_>) -> RedisResult<Value> {
        let loading = self.loading.clone();
        let is_first = loading.lock().insert(call.script.sha.clone());
        let _load = is_first.then(|| Load { loading, sha: &call.script.sha });
        if !is_first {
            let reply = self.send(request.cmd, request.asking).await?;
            // A proxy may have sent the source to another shard.
            if !is_noscript(&reply) {
                return Ok(reply);
            }
        }
        self.send(&call.by_source(), request.asking).await
    }

    async fn send(&mut self, cmd: &Cmd, asking: bool) -> RedisResult<Value> {
        if !asking {
            return self.connection.send_packed_command(cmd).await;
        }
        // ASKING covers only the next command, so nothing may come between the two.
        let mut pair = redis::pipe();
        pair.cmd("ASKING").add_command(cmd.clone());
        let replies = Box::pin(self.connection.send_packed_commands(&pair, 0, 2)).await?;
        let mut replies = replies.into_iter();
        Ok(match (replies.next(), replies.next()) {
            (Some(denied @ Value::ServerError(_)), Some(Value::ServerError(_))) => denied,
            (_, reply) => reply.unwrap_or(Value::Nil),
        })
    }

    /// Whether the server has closed the connection, without a round trip.
    pub async fn is_closed(&self) -> bool {
        // A runtime that was blocked or parked needs one turn to poll its sockets, and another
        // to run the task that reads this one.
        yield_now().await;
        yield_now().await;
        !self.is_open()
    }

    /// As far as its runtime has noticed.
    pub fn is_open(&self) -> bool {
        !self.driver.0.is_finished()
    }
}

/// Logs in again whenever the provider has new credentials. While the server refuses them, the
/// connection keeps its old login. It ends only if the connection does.
async fn keep_logged_in(host: Arc<Host>, mut connection: MultiplexedConnection, mut used: Login) {
    let Some(rotation) = host.rotation() else { return std::future::pending().await };
    let mut warned = false;
    loop {
        let login = rotation.successor(&used).await;
        let reply = match login.command() {
            Some(auth) => connection.send_packed_command(&auth).await,
            None => Ok(Value::Okay),
        };
        match reply {
            Ok(Value::ServerError(reply)) => {
                if !std::mem::replace(&mut warned, true) {
                    let error = login.refused(&host.address, &text_of(&reply));
                    tracing::warn!(%error, "new credentials were refused, so the old ones stay in use");
                }
                env::sleep(RETRY_PAUSE).await;
                let _ = rotation.ask().await;
            }
            Ok(_) => (used, warned) = (login, false),
            Err(_) => return,
        }
    }
}
