//! Hosted services deny commands and channels, and empty the script cache when they please.

use tokio::time::timeout;

use crate::harness::{SHORT, Site, Timing, take};

pub async fn a_restricted_user_and_a_flushed_script_cache_do_no_harm(site: &Site) {
    for server in site.masters() {
        server.run(&["ACL", "SETUSER", "default", "resetchannels", "-wait", "-info", "-config"]);
    }
    let (a, b) = (site.peer(Timing::BRISK).await, site.peer(Timing::BRISK).await);
    let guard = take(&a.lock).await;
    let mut waiter = tokio::spawn(b.lock.lock());
    assert!(timeout(SHORT / 2, &mut waiter).await.is_err());

    site.masters().iter().for_each(|server| server.run(&["SCRIPT", "FLUSH"]));
    assert!(timeout(SHORT * 5 / 4, &mut waiter).await.is_err());

    guard.unlock().await.unwrap();
    waiter.await.unwrap().unwrap().unlock().await.unwrap();
}
