//! One runtime's connections to one server: one that all calls share, and a pool for those that
//! block theirs.

use std::{mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{Cmd, Value};

use super::{
    host::{Host, ServerKind},
    link::{Link, LinkRequest},
    pool::Pool,
};
use crate::{
    Error, ErrorKind, Result,
    env::{self, Backoff, Instant, watch},
    transport::{
        fault::{Fault, malformed, unavailable},
        message::{ConnectionId, Replicas, Response},
        replies::{code, reply_fault, text_of},
    },
};

/// A connection that was unused for this long may have been closed meanwhile.
const IDLE: Duration = Duration::from_millis(2);
/// Connecting may outlast a hasty caller by up to this, so that a slow link still comes up.
const OVERTIME_STEP: Duration = Duration::from_millis(250);
const MAX_OVERTIME: Duration = Duration::from_secs(1);

pub(in crate::transport) struct Endpoint {
    pub host: Arc<Host>,
    pool: Pool,
    state: Mutex<EndpointState>,
}

#[derive(Default)]
struct EndpointState {
    phase: LinkPhase,
    backoff: Backoff,
    overtime: Duration,
}

#[derive(Default)]
enum LinkPhase {
    #[default]
    Closed,
    Connecting(Dialing),
    Open {
        link: Link,
        used: Instant,
    },
    Failed {
        error: Error,
        retry_at: Instant,
    },
}

/// How the attempt to connect ended, once it has.
type Dialing = watch::Receiver<Option<Result<Link>>>;

enum Checkout {
    Fresh(Link),
    Idle(Link),
    Pending(Dialing),
}

impl Endpoint {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self { host, pool: Pool::new(), state: Mutex::default() })
    }

    /// What the server has shown itself to be, while there is a connection.
    pub fn kind(&self) -> Option<ServerKind> {
        match &self.state.lock().phase {
            LinkPhase::Open { link, .. } => Some(link.kind),
            _ => None,
        }
    }

    pub async fn connect(self: &Arc<Self>, deadline: Instant) -> Result<ServerKind> {
        Ok(self.shared(deadline).await?.kind)
    }

    pub fn is_ready(&self, replicas: Option<Replicas>) -> bool {
        let is_open =
            matches!(&self.state.lock().phase, LinkPhase::Open { link, .. } if link.is_open());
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
                self.pool.put(Link::open(&self.host).await?);
            }
            Ok(())
        };
        env::timeout_at(deadline, fill).await.map_err(|_| self.host.timed_out())?
    }

    /// Sends a command, and makes an error reply a fault.
    pub async fn command(self: &Arc<Self>, cmd: &Cmd, deadline: Instant) -> Result<Value, Fault> {
        self.checked(self.send(LinkRequest::plain(cmd), deadline).await?.reply)
    }

    fn checked(&self, reply: Value) -> Result<Value, Fault> {
        match reply {
            Value::ServerError(reply) => Err(reply_fault(&self.host.address, &reply)),
            reply => Ok(reply),
        }
    }

    /// Sends a request on the shared connection. An error reply is `Ok`.
    pub async fn send(
        self: &Arc<Self>,
        request: LinkRequest<'_>,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        let mut link = self.shared(deadline).await.map_err(Fault::not_run)?;
        self.admit(&link, request)?;
        let response = link.exchange(request, deadline).await;
        if response.as_ref().map_or(true, is_demotion) {
            self.retire(Some(link.id));
        }
        response
    }

    /// Keeps a call off a connection that it may not use, and keeps from a proxy what it would send to
    /// the wrong shard, or hang up on.
    fn admit(&self, link: &Link, request: LinkRequest<'_>) -> Result<(), Fault> {
        // A node that imports a slot acts for the slot's owner, which has been checked.
        let only_on = request.script.and_then(|call| call.only_on).filter(|_| !request.asking);
        if only_on.is_some_and(|checked| !checked.includes(link.links())) {
            let error =
                unavailable(&self.host.address, "it has yet to be checked on a new connection");
            return Err(Fault::not_run(error.on_unchecked_connection()));
        }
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
        request: LinkRequest<'_>,
        replicas: Replicas,
        deadline: Instant,
    ) -> Result<Response, Fault> {
        // The shared connection vouches for the server's role, and paces reconnection.
        let shared = self.shared(deadline).await.map_err(Fault::not_run)?.id;
        let Ok(_turn) = env::timeout_at(deadline, self.pool.turns.acquire()).await else {
            let cause = "every connection is waiting for replicas";
            return Err(Fault::not_run(unavailable(&self.host.address, cause)));
        };
        let spare = match self.pool.take().await {
            Some(link) => Ok(link),
            None => self.open_by(deadline).await,
        };
        // A server that is only full must not cost the connections that it still serves.
        if spare.is_err() && self.pool.in_use() == 1 {
            self.retire(Some(shared));
        }
        let mut link = spare.map_err(Fault::not_run)?;
        let wait = redis::cmd("WAIT");
        let admitted = self.admit(&link, request).and(self.admit(&link, LinkRequest::plain(&wait)));
        if let Err(refusal) = admitted {
            self.pool.put(link);
            return Err(refusal);
        }
        let response = link.exchange(request, deadline).await;
        if response.is_err() {
            // The other spares are no younger, and so no likelier to be alive.
            self.pool.clear();
        }
        let mut response = response?;
        if is_demotion(&response) {
            self.retire(Some(shared));
            return Ok(response);
        }
        if !matches!(response.reply, Value::ServerError(_)) {
            // The script has run, whatever becomes of the `WAIT`.
            let count = self.wait(&mut link, replicas, deadline).await;
            response.acknowledged = count.map_err(Fault::unknown)?;
        }
        self.pool.put(link);
        Ok(response)
    }

    /// It ends before the deadline, so that a lagging replica is not taken for a silent master.
    async fn wait(&self, link: &mut Link, replicas: Replicas, deadline: Instant) -> Result<u32> {
        // The server looks at a blocked client's timeout only ten times a second.
        const SERVER_TICK: Duration = Duration::from_millis(150);
        let left = deadline.saturating_duration_since(env::now());
        let timeout = replicas.timeout.min(left.saturating_sub(SERVER_TICK).max(left / 2));
        let mut wait = redis::cmd("WAIT");
        // Zero would mean for ever.
        wait.arg(replicas.count).arg(timeout.as_millis().max(1).to_string());
        // It has just answered, so a failure now is not that of a connection which died unnoticed.
        link.is_new = true;
        let count =
            self.checked(link.exchange(LinkRequest::plain(&wait), deadline).await?.reply)?;
        redis::from_redis_value(count).map_err(|_| malformed(&self.host.address, "WAIT"))
    }

    async fn shared(self: &Arc<Self>, deadline: Instant) -> Result<Link> {
        loop {
            match self.check_out(deadline)? {
                Checkout::Fresh(shared) => return Ok(shared),
                Checkout::Idle(shared) => {
                    if shared.is_closed().await {
                        self.retire(Some(shared.id));
                        continue;
                    }
                    if let LinkPhase::Open { used, .. } = &mut self.state.lock().phase {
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
            LinkPhase::Open { link, used } => {
                if now.saturating_duration_since(*used) >= IDLE {
                    return Ok(Checkout::Idle(link.clone()));
                }
                *used = now;
                Ok(Checkout::Fresh(link.clone()))
            }
            LinkPhase::Connecting(outcome) => Ok(Checkout::Pending(outcome.clone())),
            // A server that is down gets one attempt in each pause, however many calls there are.
            LinkPhase::Failed { error, retry_at } if now < *retry_at => Err(error.clone()),
            LinkPhase::Failed { .. } | LinkPhase::Closed => {
                let report = watch::Sender::new(None);
                let outcome = report.subscribe();
                let attempt = self.clone().dial(deadline.max(now + state.overtime));
                state.phase = LinkPhase::Connecting(outcome.clone());
                drop(guard);
                // A task of its own, since the caller that starts it may be cancelled.
                env::spawn(async move { drop(report.send_replace(Some(attempt.await))) });
                Ok(Checkout::Pending(outcome))
            }
        }
    }

    async fn dial(self: Arc<Self>, deadline: Instant) -> Result<Link> {
        let started = env::now();
        // Whatever ended the shared connection has probably ended the spare ones too.
        self.pool.clear();
        let attempt = env::timeout_at(deadline, Link::open(&self.host)).await;
        let mut state = self.state.lock();
        if attempt.is_err() {
            state.overtime = (state.overtime + OVERTIME_STEP).min(MAX_OVERTIME);
        }
        match attempt.unwrap_or_else(|_| Err(self.host.timed_out())) {
            Ok(link) => {
                let mut kept = link.clone();
                kept.is_new = false;
                let phase = LinkPhase::Open { link: kept, used: env::now() };
                *state = EndpointState { phase, ..EndpointState::default() };
                drop(state);
                tracing::debug!(server = %self.host.address, "connected");
                Ok(link)
            }
            Err(error) => {
                let retry_at = started + state.backoff.pause();
                state.phase = LinkPhase::Failed { error: error.clone(), retry_at };
                drop(state);
                tracing::debug!(%error, "could not connect");
                Err(error)
            }
        }
    }

    async fn open_by(&self, deadline: Instant) -> Result<Link> {
        env::timeout_at(deadline, Link::open(&self.host))
            .await
            .map_err(|_| self.host.timed_out())?
    }

    /// Has the next call connect anew. Calls in flight keep the connection until their own deadlines.
    /// One that failed names its connection, so that a late failure does not cost the successor.
    pub fn retire(&self, failed: Option<ConnectionId>) {
        let mut state = self.state.lock();
        if matches!(&state.phase, LinkPhase::Open { link, .. } if failed.is_none_or(|id| id == link.id))
        {
            let _closed = mem::take(&mut state.phase);
            drop(state);
        }
    }
}

/// Whether the server has become a replica. Connecting anew may find the master under its name.
fn is_demotion(response: &Response) -> bool {
    matches!(&response.reply, Value::ServerError(reply) if code(&text_of(reply)) == "READONLY")
}
