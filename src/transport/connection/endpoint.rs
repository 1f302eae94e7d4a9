//! One runtime's connections to one server: one that all calls share, and a pool for those that
//! block theirs.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::{Cmd, Value};

use super::{
    handshake::ServerKind,
    host::Host,
    link::{Link, Request},
    pool::Pool,
};
use crate::{
    Error, ErrorKind, Result,
    env::{self, Backoff, watch},
    transport::{
        fault::{Fault, malformed, unavailable},
        message::{Replicas, Response},
        replies::{code, reply_fault, text_of},
    },
};

/// A connection that was unused for this long may have been closed meanwhile.
const IDLE: Duration = Duration::from_millis(2);
/// Connecting may outlast a hasty caller by up to this, so that a slow link still comes up.
const PATIENCE_STEP: Duration = Duration::from_millis(250);
const MAX_PATIENCE: Duration = Duration::from_secs(1);

pub(in crate::transport) struct Endpoint {
    pub host: Arc<Host>,
    pool: Pool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Counts connections, so that a late failure does not retire its successor.
    generation: u64,
    backoff: Backoff,
    patience: Duration,
}

#[derive(Default)]
enum Phase {
    #[default]
    Closed,
    Connecting(Outcome),
    Open {
        link: Link,
        used: Instant,
    },
    Failed {
        error: Error,
        retry_at: Instant,
    },
}

/// A handle on the shared connection.
#[derive(Clone)]
struct Shared {
    link: Link,
    generation: u64,
    /// Whether it was made for this call.
    is_new: bool,
}

/// How the attempt to connect ended, once it has.
type Outcome = watch::Receiver<Option<Result<Shared>>>;

enum Checkout {
    Fresh(Shared),
    Idle(Shared),
    Pending(Outcome),
}

impl Endpoint {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self { host, pool: Pool::new(), state: Mutex::default() })
    }

    /// What the server has shown itself to be, while there is a connection.
    pub fn kind(&self) -> Option<ServerKind> {
        match &self.state.lock().phase {
            Phase::Open { link, .. } => Some(link.kind),
            _ => None,
        }
    }

    pub async fn connect(self: &Arc<Self>, deadline: Instant) -> Result<ServerKind> {
        Ok(self.shared(deadline).await?.link.kind)
    }

    /// Has the next call connect anew.
    pub fn disconnect(&self) {
        let generation = self.state.lock().generation;
        self.retire(generation);
    }

    pub fn is_ready(&self, replicas: Option<Replicas>) -> bool {
        let is_open =
            matches!(&self.state.lock().phase, Phase::Open { link, .. } if link.is_open());
        is_open && (replicas.is_none() || self.pool.has_connection())
    }

    /// Opens the shared connection, and one for the pool if calls are to wait for replicas.
    pub async fn prepare(
        self: &Arc<Self>,
        replicas: Option<Replicas>,
        deadline: Instant,
    ) -> Result<()> {
        self.connect(deadline).await?;
        if replicas.is_none() {
            return Ok(());
        }
        let fill = async {
            // Very many requests may come here at once, and one connection serves them all.
            let _opening = self.pool.opening.lock().await;
            if !self.pool.has_connection() {
                self.pool.put(self.open().await?);
            }
            Ok(())
        };
        env::timeout_at(deadline, fill).await.map_err(|_| self.host.timed_out())?
    }

    /// Sends a command, and makes an error reply a fault.
    pub async fn command(self: &Arc<Self>, cmd: &Cmd, deadline: Instant) -> Result<Value, Fault> {
        self.checked(self.send(Request::plain(cmd), deadline).await?.reply)
    }

    pub fn checked(&self, reply: Value) -> Result<Value, Fault> {
        match reply {
            Value::ServerError(reply) => Err(reply_fault(&self.host.address, &reply)),
            reply => Ok(reply),
        }
    }

    /// Sends a request on the shared connection. An error reply is `Ok`.
    pub async fn send(
        self: &Arc<Self>,
        request: Request<'_>,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        let mut shared = self.shared(deadline).await.map_err(Fault::not_run)?;
        self.admit(&shared.link, request)?;
        let reply = shared.link.exchange(&self.host.address, request, deadline).await;
        if reply.as_ref().map_or(true, is_demotion) {
            self.retire(shared.generation);
        }
        let reply = reply.map_err(|fault| blame(fault, shared.is_new))?;
        Ok(shared.link.response(reply, 0))
    }

    /// Keeps from a proxy what it would send to the wrong shard, or hang up on.
    fn admit(&self, link: &Link, request: Request<'_>) -> Result<(), Fault> {
        let why = match link.kind {
            ServerKind::Single => return Ok(()),
            _ if request.mixes_names() => "may be a proxy, so it gets one name in each call",
            ServerKind::Twemproxy if !request.has_key() => {
                "is a proxy like twemproxy, which passes on only commands that have a key"
            }
            _ => return Ok(()),
        };
        Err(Fault::not_run(Error::new(ErrorKind::Server, format!("{} {why}", self.host.address))))
    }

    /// Sends a request and then `WAIT`, which counts only its own connection's writes and blocks it.
    pub async fn send_replicated(
        self: &Arc<Self>,
        request: Request<'_>,
        replicas: Replicas,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        // The shared connection vouches for the server's role, and paces reconnection.
        let generation = self.shared(deadline).await.map_err(Fault::not_run)?.generation;
        let _turn = env::timeout_at(deadline, self.pool.turns.acquire()).await.map_err(|_| {
            Fault::not_run(unavailable(
                &self.host.address,
                "every connection is waiting for replicas",
            ))
        })?;
        let spare = self.pool.take().await;
        let is_new = spare.is_none();
        let mut link = match spare {
            Some(link) => link,
            None => env::timeout_at(deadline, self.open())
                .await
                .map_err(|_| self.host.timed_out())
                .flatten()
                .inspect_err(|_| {
                    // A server that is only full must not cost the connections that it still serves.
                    if self.pool.in_use() == 1 {
                        self.retire(generation);
                    }
                })
                .map_err(Fault::not_run)?,
        };
        self.admit(&link, request)?;
        self.admit(&link, Request::plain(&redis::cmd("WAIT")))?;
        let reply = link.exchange(&self.host.address, request, deadline).await;
        // The other spares are no younger, and so no likelier to be alive.
        let reply =
            reply.map_err(|fault| blame(fault, is_new)).inspect_err(|_| self.pool.clear())?;
        if is_demotion(&reply) {
            self.retire(generation);
            return Ok(link.response(reply, 0));
        }
        let mut acknowledged = 0;
        if !matches!(reply, Value::ServerError(_)) {
            // The script has run, whatever becomes of the `WAIT`.
            acknowledged =
                self.wait(&mut link, replicas, deadline).await.map_err(Fault::unknown)?;
        }
        let response = link.response(reply, acknowledged);
        self.pool.put(link);
        Ok(response)
    }

    async fn wait(&self, link: &mut Link, replicas: Replicas, deadline: Instant) -> Result<u32> {
        let address = &self.host.address;
        let wait = wait_command(replicas, deadline);
        let count = self.checked(link.exchange(address, Request::plain(&wait), deadline).await?)?;
        redis::from_redis_value(count).map_err(|_| malformed(address, "WAIT"))
    }

    async fn shared(self: &Arc<Self>, deadline: Instant) -> Result<Shared> {
        loop {
            match self.check_out(deadline)? {
                Checkout::Fresh(shared) => return Ok(shared),
                Checkout::Idle(shared) => {
                    if shared.link.is_closed().await {
                        self.retire(shared.generation);
                        continue;
                    }
                    if let Phase::Open { used, .. } = &mut self.state.lock().phase {
                        *used = env::now();
                    }
                    return Ok(shared);
                }
                Checkout::Pending(mut outcome) => {
                    let settled = env::timeout_at(deadline, outcome.wait_for(Option::is_some));
                    let settled = Box::pin(settled).await.ok().and_then(|seen| seen.ok()?.clone());
                    return settled.unwrap_or_else(|| Err(self.host.timed_out()));
                }
            }
        }
    }

    fn check_out(self: &Arc<Self>, deadline: Instant) -> Result<Checkout> {
        let now = env::now();
        if now >= deadline {
            return Err(unavailable(&self.host.address, "no time was left to ask it"));
        }
        let mut guard = self.state.lock();
        let state = &mut *guard;
        match &mut state.phase {
            Phase::Open { link, used } => {
                let shared =
                    Shared { link: link.clone(), generation: state.generation, is_new: false };
                if now.saturating_duration_since(*used) >= IDLE {
                    return Ok(Checkout::Idle(shared));
                }
                *used = now;
                Ok(Checkout::Fresh(shared))
            }
            Phase::Connecting(outcome) => Ok(Checkout::Pending(outcome.clone())),
            Phase::Failed { error, retry_at } if now < *retry_at => Err(error.clone()),
            Phase::Failed { .. } | Phase::Closed => {
                let report = watch::Sender::new(None);
                let outcome = report.subscribe();
                let attempt = self.clone().dial(deadline.max(now + state.patience));
                state.phase = Phase::Connecting(outcome.clone());
                drop(guard);
                // A task of its own, since the caller that starts it may be cancelled.
                env::spawn(async move { drop(report.send_replace(Some(attempt.await))) });
                Ok(Checkout::Pending(outcome))
            }
        }
    }

    async fn dial(self: Arc<Self>, deadline: Instant) -> Result<Shared> {
        let started = env::now();
        // Whatever ended the shared connection has probably ended the spare ones too.
        self.pool.clear();
        let attempt = env::timeout_at(deadline, self.open()).await;
        let mut state = self.state.lock();
        if attempt.is_err() {
            state.patience = (state.patience + PATIENCE_STEP).min(MAX_PATIENCE);
        }
        match attempt.unwrap_or_else(|_| Err(self.host.timed_out())) {
            Ok(link) => {
                let generation = state.generation + 1;
                let phase = Phase::Open { link: link.clone(), used: env::now() };
                *state = State { phase, generation, ..State::default() };
                drop(state);
                tracing::debug!(server = %self.host.address, "connected");
                Ok(Shared { link, generation, is_new: true })
            }
            Err(error) => {
                let retry_at = started + state.backoff.pause();
                state.phase = Phase::Failed { error: error.clone(), retry_at };
                drop(state);
                tracing::debug!(%error, "could not connect");
                Err(error)
            }
        }
    }

    async fn open(&self) -> Result<Link> {
        let session = self.host.connect().await?;
        Link::new(&self.host, session).await.map_err(|cause| unavailable(&self.host.address, cause))
    }

    /// Calls in flight keep the connection until their own deadlines; new ones get another.
    fn retire(&self, generation: u64) {
        let mut state = self.state.lock();
        if state.generation == generation && matches!(state.phase, Phase::Open { .. }) {
            let _closed = mem::take(&mut state.phase);
            drop(state);
        }
    }
}

/// A connection that was made before the call may have died unnoticed, as behind a NAT gateway.
fn blame(fault: Fault, is_new: bool) -> Fault {
    if is_new { fault } else { Fault { error: fault.error.on_stale_connection(), ..fault } }
}

/// Whether the server has become a replica. Connecting anew may find the master under its name.
fn is_demotion(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(reply) if code(&text_of(reply)) == "READONLY")
}

/// Ends before the deadline, so that a lagging replica is not taken for a silent master.
fn wait_command(replicas: Replicas, deadline: Instant) -> Cmd {
    // The server looks at a blocked client's timeout only ten times a second.
    const SERVER_TICK: Duration = Duration::from_millis(150);
    let left = deadline.saturating_duration_since(env::now());
    let timeout = replicas.timeout.min(left.saturating_sub(SERVER_TICK).max(left / 2));
    let mut wait = redis::cmd("WAIT");
    // Zero would mean for ever.
    wait.arg(replicas.count).arg(timeout.as_millis().max(1).to_string());
    wait
}
