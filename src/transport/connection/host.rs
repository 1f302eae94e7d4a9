//! One server as a whole client knows it, and the one address at which the client uses it.
//!
//! A name can lead to several servers. If a client's connections went to different ones, it would
//! renew on one what it had taken on another. So they all use the address that the first one
//! reached, and when one has to use another, the rest are closed.

use std::{
    mem,
    net::IpAddr,
    pin::pin,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    handshake::{Greeted, Handshake, ServerKind, SlotsCheck},
    login::Login,
    options::{Options, Role},
    rotation::{RETRY_PAUSE, Rotation},
};
use crate::{
    Error, Result, env,
    env::watch,
    transport::{
        address::Address,
        connector::{Peer, Stream},
        fault::{failed, most_telling, unavailable},
    },
};

/// How long the address in use has to answer before the name's other addresses are tried.
const HEAD_START: Duration = Duration::from_millis(250);

pub(in crate::transport) struct Host {
    pub address: Address,
    /// Where to connect: the same, unless the user has mapped it.
    pub reachable: Address,
    options: Arc<Options>,
    role: Role,
    check_slots: Option<SlotsCheck>,
    /// Told whenever the client changes to another address.
    moves: watch::Sender<()>,
    /// Whether the last handshake ended with the server hanging up.
    hung_up: AtomicBool,
    in_use: Mutex<InUse>,
    retired: CancellationToken,
}

#[derive(Clone)]
struct InUse {
    peer: Option<Peer>,
    left: CancellationToken,
}

/// A stream that is ready for requests.
pub(in crate::transport) struct Session {
    pub stream: Stream,
    pub kind: ServerKind,
    /// Cancelled once the client has left this server, when the stream must be closed.
    pub left: CancellationToken,
    pub login: Login,
}

struct Reached {
    peer: Peer,
    greeted: Greeted,
}

impl Host {
    pub fn new(
        options: Arc<Options>,
        address: Address,
        role: Role,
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
            in_use,
            retired,
        }
    }

    /// Closes every connection to it, for good.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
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
    pub async fn connect(&self) -> Result<Session> {
        let attempts = async {
            loop {
                let before = self.peer();
                let Reached { peer, greeted: Greeted { stream, kind, login } } = match &before {
                    Some(peer) => self.reach_preferring(peer).await?,
                    None => self.reach_any(self.resolve().await?).await?,
                };
                if let Some(left) = self.adopt(before.as_ref(), peer) {
                    return Ok(Session { stream, kind, left, login });
                }
            }
        };
        let outcome = self.retired.run_until_cancelled(attempts).await;
        outcome.unwrap_or_else(|| Err(unavailable(&self.address, "it has been replaced")))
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

    pub(super) fn rotation(&self) -> Option<&Arc<Rotation>> {
        self.options.rotation_for(self.role)
    }

    /// Leaves `old` for one of `peers`, if one passes the handshake.
    pub async fn move_from(&self, old: &Peer, peers: Vec<Peer>) -> Result<()> {
        let reached = self.reach_any(peers).await?;
        self.adopt(Some(old), reached.peer);
        Ok(())
    }

    /// Gives `None` if another connection has meanwhile chosen another address.
    fn adopt(&self, before: Option<&Peer>, peer: Peer) -> Option<CancellationToken> {
        let mut in_use = self.in_use.lock();
        if in_use.peer.as_ref() == Some(&peer) {
            return Some(in_use.left.clone());
        }
        if in_use.peer.as_ref() != before {
            return None;
        }
        let left = self.retired.child_token();
        let old =
            mem::replace(&mut *in_use, InUse { peer: Some(peer.clone()), left: left.clone() });
        drop(in_use);
        if let Some(old_peer) = old.peer {
            tracing::info!(server = %self.address, old = ?old_peer, new = ?peer, "the name has moved");
            old.left.cancel();
            self.moves.send_replace(());
        }
        Some(left)
    }

    async fn reach_preferring(&self, preferred: &Peer) -> Result<Reached> {
        let mut first = pin!(self.reach(preferred.clone()));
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
                    Ok(reached) => Ok(reached),
                    Err(_) => first.await,
                },
            },
        };
        match outcome {
            Ok(reached) => Ok(reached),
            Err(error) => {
                others.await.map_err(|other| most_telling([&error, &other]).unwrap_or(error))
            }
        }
    }

    async fn reach_any(&self, peers: Vec<Peer>) -> Result<Reached> {
        let mut attempts: FuturesUnordered<_> =
            peers.into_iter().map(|peer| self.reach(peer)).collect();
        let mut errors = Vec::new();
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(reached) => return Ok(reached),
                Err(error) => errors.push(error),
            }
        }
        let error = most_telling(&errors).or(errors.pop());
        Err(error.unwrap_or_else(|| unavailable(&self.address, "its name has no address")))
    }

    async fn reach(&self, peer: Peer) -> Result<Reached> {
        let handshake = Handshake {
            options: &self.options,
            address: &self.address,
            reachable: &self.reachable,
            peer: &peer,
            role: self.role,
            check_slots: self.check_slots.as_ref(),
            hung_up: &self.hung_up,
        };
        let greeted = handshake.run().boxed().await?;
        Ok(Reached { peer, greeted })
    }
}
