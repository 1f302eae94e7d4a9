//! Follows a name to another server while the old one still answers.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::Notify;

use crate::{env, transport::connection::Host};

const INTERVAL: Duration = Duration::from_secs(2);
/// The interval while the address in use is missing from the answers.
const RECHECK: Duration = Duration::from_millis(400);
/// How long it must be missing from all of them, since one answer may be partial or out of date.
const GRACE: Duration = Duration::from_secs(2);

/// Runs until `host` is retired. It marks it as stranded and tells `stale` each time that the name has
/// left the address in use, and none of its new ones passes the handshake.
pub(super) async fn follow(host: Arc<Host>, stale: Arc<Notify>) {
    let mut in_use = None;
    let mut missing_since = None;
    let mut warned = false;
    while !host.retired.is_cancelled() {
        env::sleep(if missing_since.is_some() { RECHECK } else { INTERVAL }).await;
        let Some(peer) = host.peer() else { continue };
        let peers = match env::timeout(host.connect_patience(), host.resolve()).await {
            Ok(Ok(peers)) if !peers.is_empty() => peers,
            // A resolver that fails says nothing about the server.
            _ => continue,
        };
        if peers.contains(&peer) {
            missing_since = None;
            warned = false;
            continue;
        }
        // Each address gets its own time of grace.
        if in_use.replace(peer.clone()).as_ref() != Some(&peer) {
            missing_since = None;
        }
        if env::since(*missing_since.get_or_insert_with(env::now)) >= GRACE
            && let Ok(Err(error)) =
                env::timeout(host.connect_patience(), host.move_from(&peer, peers)).await
        {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(%error, "the name has moved, but the client cannot follow it yet");
            }
            host.is_stranded.store(true, Relaxed);
            stale.notify_one();
        }
    }
}
