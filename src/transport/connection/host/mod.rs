//! One server as a whole client knows it, and the one address at which the client uses it.
//!
//! A name can lead to several servers. If a client's connections went to different ones, it would
//! renew on one what it had taken on another. So they all use the address that the first one
//! reached, and when one has to use another, the rest are closed.

mod handshake;

use std::{
    mem,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::handshake::ReadyStream;
pub(in crate::transport) use self::handshake::{ServerKind, SlotsCheck};
use super::{
    login::Login,
    options::{ConnectOptions, ServerRole},
    rotation::{RETRY_PAUSE, Rotation},
};
use crate::{
    Error, Result, env,
    env::watch,
    transport::{
        address::Address,
        connector::Peer,
        fault::{failed, most_telling, unavailable},
    },
};

/// How long the address in use has to answer before the name's other addresses are tried.
const HEAD_START: Duration = Duration::from_millis(250);

pub(in crate::transport) struct Host {
    pub address: Address,
    /// Where to connect: the same, unless the user has mapped it.
    pub reachable: Address,
    options: Arc<ConnectOptions>,
    role: ServerRole,
    check_slots: Option<SlotsCheck>,
    /// Told whenever the client changes to another address.
    moves: watch::Sender<()>,
    /// Whether the last handshake ended with the server hanging up.
    hung_up: AtomicBool,
    /// Whether it has just proved unusable, after its name moved or without ever being reached.
    pub is_stranded: AtomicBool,
    in_use: Mutex<InUse>,
    /// Cancelled to close every connection to it, for good.
    pub retired: CancellationToken,
}

#[derive(Clone)]
struct InUse {
    peer: Option<Peer>,
    left: CancellationToken,
}

impl Host {
    pub fn new(
        options: Arc<ConnectOptions>,
        address: Address,
        role: ServerRole,
        check_slots: Option<SlotsCheck>,
        moves: watch::Sender<()>,
    ) -> Self {
        let retired = CancellationToken::new();
        let in_use = Mutex::new(InUse { peer: None, left: retired.child_token() });
        let reachable = options.address_map.reachable(&address);
        Self {
            address,
            reachable,
            options,
            role,
            check_slots,
            moves,
            hung_up: false.into(),
            is_stranded: false.into(),
            in_use,
            retired,
        }
    }

    /// The time allowed for the answer to one of the transport's own questions.
    pub fn patience(&self) -> Duration {
        self.options.patience
    }

    /// The time allowed for a lookup or a handshake, which takes several round trips.
    pub fn connect_patience(&self) -> Duration {
        5 * self.patience()
    }

    /// The address in use, once a connection has been made.
    pub fn peer(&self) -> Option<Peer> {
        self.in_use.lock().peer.clone()
    }

    /// Where the address leads now.
    pub async fn resolve(&self) -> Result<Vec<Peer>> {
        Ok(match &self.reachable {
            Address::Tcp { host, port } => match host.parse::<IpAddr>() {
                Ok(ip) => vec![Peer::Tcp((ip, *port).into())],
                Err(_) => {
                    let found = self.options.connector.resolve(host, *port).await;
                    let found = found.map_err(|cause| failed(&self.reachable, cause))?;
                    found.into_iter().map(Peer::Tcp).collect()
                }
            },
            Address::Unix(path) => vec![Peer::Unix(path.clone())],
            Address::Memory(_) => vec![Peer::Memory],
        })
    }

    /// Connects to the address in use, or if that fails, to another that the name has.
    pub async fn connect(&self) -> Result<ReadyStream> {
        let attempts = async {
            loop {
                let before = self.peer();
                let session = match &before {
                    Some(peer) => self.reach_preferring(peer).await?,
                    None => self.reach_any(self.resolve().await?).await?,
                };
                if self.adopt(before.as_ref(), &session.peer) {
                    self.options.has_connected.fetch_or(self.role != ServerRole::Sentinel, Relaxed);
                    return Ok(session);
                }
            }
        };
        let outcome = self.retired.run_until_cancelled(attempts).await;
        outcome.unwrap_or_else(|| Err(unavailable(&self.address, "it has been replaced")))
    }

    /// Ends once the client no longer uses this server at `peer`.
    pub async fn left(&self, peer: &Peer) {
        let in_use = self.in_use.lock().clone();
        if in_use.peer.as_ref() == Some(peer) {
            in_use.left.cancelled().await;
        }
    }

    /// Ends once the server accepts a newer login than `used`. A subscribed connection cannot log in
    /// again, so it must then be replaced.
    pub async fn outdated(&self, used: &Login) {
        let Some(rotation) = self.rotation() else { return std::future::pending().await };
        loop {
            rotation.successor(used).await;
            if let Ok(Ok(trial)) = env::timeout(self.connect_patience(), self.connect()).await
                && trial.login != *used
            {
                return;
            }
            env::sleep(RETRY_PAUSE).await;
        }
    }

    /// The error for a [`connect`](Self::connect) that ran out of time.
    pub fn timed_out(&self) -> Error {
        let cause = match self.rotation().is_some_and(|rotation| rotation.is_awaited()) {
            true => "timed out connecting, and the credentials provider has not answered",
            false => "timed out connecting",
        };
        unavailable(&self.address, cause)
    }

    /// Sentinels keep the login that the URL gives them.
    pub(super) fn rotation(&self) -> Option<&Arc<Rotation>> {
        self.options.rotation.as_ref().filter(|_| self.role != ServerRole::Sentinel)
    }

    /// Leaves `old` for one of `peers`, if one passes the handshake.
    pub async fn move_from(&self, old: &Peer, peers: Vec<Peer>) -> Result<()> {
        self.adopt(Some(old), &self.reach_any(peers).await?.peer);
        Ok(())
    }

    /// Makes `peer` the address in use, unless another connection has chosen another since `before`.
    fn adopt(&self, before: Option<&Peer>, peer: &Peer) -> bool {
        let mut in_use = self.in_use.lock();
        if in_use.peer.as_ref() == Some(peer) {
            return true;
        }
        if in_use.peer.as_ref() != before {
            return false;
        }
        let new = InUse { peer: Some(peer.clone()), left: self.retired.child_token() };
        let old = mem::replace(&mut *in_use, new);
        drop(in_use);
        if let Some(old_peer) = old.peer {
            tracing::info!(server = %self.address, old = ?old_peer, new = ?peer, "the name has moved");
            old.left.cancel();
            self.moves.send_replace(());
        }
        true
    }

    /// A move costs the holds that the new server lacks, so a slow address still wins if no other does.
    async fn reach_preferring(&self, preferred: &Peer) -> Result<ReadyStream> {
        let mut first = self.handshake(preferred).boxed();
        let others = async {
            let mut peers = self.resolve().await?;
            peers.retain(|peer| peer != preferred);
            self.reach_any(peers).await
        };
        let mut others = pin!(others);
        let outcome = match env::timeout(HEAD_START, &mut first).await {
            Ok(outcome) => outcome,
            Err(_) => tokio::select! {
                biased;
                outcome = &mut first => outcome,
                other = &mut others => return match other {
                    Ok(session) => Ok(session),
                    Err(_) => first.await,
                },
            },
        };
        match outcome {
            Ok(session) => Ok(session),
            Err(error) => {
                others.await.map_err(|other| most_telling([&error, &other]).unwrap_or(error))
            }
        }
    }

    async fn reach_any(&self, peers: Vec<Peer>) -> Result<ReadyStream> {
        let mut attempts: FuturesUnordered<_> =
            peers.iter().map(|peer| self.handshake(peer)).collect();
        let mut errors = Vec::new();
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(session) => return Ok(session),
                Err(error) => errors.push(error),
            }
        }
        let error = most_telling(&errors).or(errors.pop());
        Err(error.unwrap_or_else(|| unavailable(&self.address, "its name has no address")))
    }
}
