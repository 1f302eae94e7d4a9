//! Finds out where a seed leads when nothing else connects to it.

use std::{sync::Arc, time::Duration};

use crate::{env, transport::connection::Host};

const INTERVAL: Duration = Duration::from_secs(2);

/// Runs until `seed` has been reached as a node of the client's cluster, from when on its name is
/// followed. It calls `on_stranded` at each failure but the first, which may be an outdated answer's.
pub(super) async fn probe(seed: Arc<Host>, on_stranded: impl Fn()) {
    let mut has_failed = false;
    loop {
        env::sleep(INTERVAL).await;
        if seed.is_retired() || seed.peer().is_some() {
            return;
        }
        if let Ok(Err(_)) = env::timeout(seed.patience(), seed.connect()).await
            && std::mem::replace(&mut has_failed, true)
        {
            on_stranded();
        }
    }
}
