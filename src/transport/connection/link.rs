//! One open connection, which many requests can share.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use redis::{
    Arg, AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, Value,
    aio::MultiplexedConnection,
};
use tokio::task::yield_now;

use super::{
    host::{Host, ServerKind},
    login::Login,
    rotation::RETRY_PAUSE,
};
use crate::{
    Result,
    env::{self, Instant, Task, Ticker},
    transport::{
        fault::{Fault, failed, unavailable},
        message::{Call, CheckedLinks, ConnectionId, Response},
        replies::text_of,
    },
};

/// Shorter than any usual response timeout.
const STANDING_TIMER: Duration = Duration::from_millis(200);

/// The connection closes with the last clone.
#[derive(Clone)]
pub(super) struct Link {
    connection: MultiplexedConnection,
    driver: Arc<Task>,
    /// To set a timer that is earlier than all others, tokio wakes the thread that sleeps in its driver.
    /// Each request's deadline would be such a timer, so a connection in use keeps an earlier one set.
    standing_timer: Arc<Ticker>,
    pub kind: ServerKind,
    pub id: ConnectionId,
    peer: u64,
    host: Arc<Host>,
    loading: Loading,
    /// Whether it was made for the call that has this clone.
    pub is_new: bool,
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

/// A command, and what to send in its place if the server has not cached the script.
#[derive(Clone, Copy)]
pub(in crate::transport) struct LinkRequest<'a> {
    pub cmd: &'a Cmd,
    pub script: Option<&'a Call<'a>>,
    /// Whether it follows an `ASK` redirect.
    pub asking: bool,
}

impl<'a> LinkRequest<'a> {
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
    pub async fn open(host: &Arc<Host>) -> Result<Self> {
        let session = host.connect().await?;
        // The handshake is done, so the redis crate must send nothing of its own.
        let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        // The caller's deadline is the only timer.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let made = MultiplexedConnection::new_with_config(&settings, session.stream, config).await;
        let (connection, driver) = made.map_err(|cause| unavailable(&host.address, cause))?;
        let logins = keep_logged_in(host.clone(), connection.clone(), session.login);
        let server = host.clone();
        let peer = BuildHasherDefault::<DefaultHasher>::default().hash_one(&session.peer);
        let standing_timer = Arc::new(Ticker::default());
        let ticker = standing_timer.clone();
        let driver = env::spawn(async move {
            tokio::select! {
                biased;
                () = server.left(&session.peer) => {}
                () = driver => {}
                () = logins => {}
                () = ticker.run(STANDING_TIMER) => {}
            }
        });
        Ok(Self {
            connection,
            driver: Arc::new(Task(driver)),
            standing_timer,
            kind: session.kind,
            id: ConnectionId::next(),
            peer,
            host: host.clone(),
            loading: Loading::default(),
            is_new: true,
        })
    }

    pub fn links(&self) -> CheckedLinks {
        CheckedLinks { peer: self.peer, newest: self.id }
    }

    /// An error reply is `Ok`. After `Err`, the connection must not be used again.
    pub async fn exchange(
        &mut self,
        request: LinkRequest<'_>,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        self.standing_timer.start();
        let reply = {
            // Pinned here, or the timeout would copy it several times.
            let reply = pin!(async {
                match (self.send(request.cmd, request).await?, request.script) {
                    (reply, Some(call)) if is_noscript(&reply) => {
                        Box::pin(self.send_uncached(request, call)).await
                    }
                    (reply, _) => Ok(reply),
                }
            });
            env::timeout_at(deadline, reply).await
        };
        let address = &self.host.address;
        let mut fault = match reply {
            // Only a provider's login can expire, and a new connection will have the next.
            Ok(Ok(Value::ServerError(reply)))
                if reply.code() == "NOAUTH" && self.host.rotation().is_some() =>
            {
                Fault::not_run(unavailable(address, "the connection's login has expired"))
            }
            Ok(Ok(reply)) => {
                let connection = (self.kind == ServerKind::Single).then_some(self.id);
                return Ok(Response { reply, acknowledged: 0, connection, links: self.links() });
            }
            Ok(Err(cause)) => Fault::unknown(failed(address, cause)),
            Err(_) => Fault::unknown(unavailable(address, "it did not answer in time")),
        };
        // A connection that was made before the call may have died unnoticed, as behind a NAT gateway.
        if !self.is_new {
            fault.error = fault.error.on_stale_connection();
        }
        Err(fault)
    }

    /// A whole pipeline can meet an empty script cache. One call then carries the source, and the
    /// others follow it by digest.
    async fn send_uncached(
        &mut self,
        request: LinkRequest<'_>,
        call: &Call<'_>,
    ) -> RedisResult<Value> {
        let loading = self.loading.clone();
        let is_first = loading.lock().insert(call.script.sha.clone());
        if is_first {
            let _load = Load { loading, sha: &call.script.sha };
            return self.send(&call.by_source(), request).await;
        }
        let reply = self.send(request.cmd, request).await?;
        if !is_noscript(&reply) {
            return Ok(reply);
        }
        // A proxy may have sent the source to another shard.
        self.send(&call.by_source(), request).await
    }

    async fn send(&mut self, cmd: &Cmd, request: LinkRequest<'_>) -> RedisResult<Value> {
        let reads = request.script.and_then(|call| call.reads);
        if !request.asking && reads.is_none() {
            return self.connection.send_packed_command(cmd).await;
        }
        // ASKING and MULTI cover what comes next, so no other call may come between.
        let mut together = redis::pipe();
        if request.asking {
            together.cmd("ASKING");
        }
        if let Some(reads) = reads {
            together.cmd("MULTI").add_command(cmd.clone());
            for read in reads.cmd_iter() {
                together.add_command(read.clone());
            }
            together.cmd("EXEC");
        } else {
            together.add_command(cmd.clone());
        }
        let sending = self.connection.send_packed_commands(&together, 0, together.len());
        let mut replies = Box::pin(sending).await?;
        let is_error = |reply: &Value| matches!(reply, Value::ServerError(_));
        if reads.is_some()
            && let [multi, script, ..] = replies.get(usize::from(request.asking)..).unwrap_or(&[])
            && is_error(multi)
            // The refused `MULTI` has used up an `ASKING`, so a redirect then leads back.
            && !(request.asking && is_error(script))
        {
            replies = vec![Value::Array(vec![script.clone()])];
        }
        Ok(match replies.pop().unwrap_or(Value::Nil) {
            // The first error is the cause of the rest.
            last if is_error(&last) => replies.into_iter().find(is_error).unwrap_or(last),
            Value::Array(mut ran) if reads.is_some() && ran.first().is_some_and(is_error) => {
                ran.swap_remove(0)
            }
            last => last,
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
            Ok(_) => {
                used = login;
                warned = false;
            }
            Err(_) => return,
        }
    }
}
