//! Follows a name to another server while the old one still answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    env,
    transport::{connection::Host, connector::Peer},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// The interval while the address in use is missing from the answers.
const RECHECK: Duration = Duration::from_millis(400);
/// How long it must be missing from all of them, since one answer may be partial or out of date.
const GRACE: Duration = Duration::from_secs(2);

struct Missing {
    peer: Peer,
    since: Instant,
}

/// Runs until `host` is retired. It calls `on_stranded` each time that the name has left the address
/// in use, and none of its new ones passes the handshake.
pub(super) async fn follow(host: Arc<Host>, on_stranded: impl Fn()) {
    let (mut missing, mut warned) = (None::<Missing>, false);
    while !host.is_retired() {
        env::sleep(if missing.is_some() { RECHECK } else { INTERVAL }).await;
        let Some(peer) = host.peer() else { continue };
        let peers = match env::timeout(host.connect_patience(), host.resolve()).await {
            Ok(Ok(peers)) if !peers.is_empty() => peers,
            // A resolver that fails says nothing about the server.
            _ => continue,
        };
        if peers.contains(&peer) {
            (missing, warned) = (None, false);
            continue;
        }
        missing.take_if(|missing| missing.peer != peer);
        let Missing { peer, since } = missing.get_or_insert(Missing { peer, since: env::now() });
        if env::since(*since) >= GRACE
            && let Ok(Err(error)) =
                env::timeout(host.connect_patience(), host.move_from(peer, peers)).await
        {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(%error, "the name has moved, but the client cannot follow it yet");
            }
            on_stranded();
        }
    }
}
