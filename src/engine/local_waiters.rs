//! Telling the server how many tasks wait inside this client, so that `status` can show them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;

use super::local_queue::LocalQueues;
use crate::{env, store::LockStore};

#[derive(Clone)]
pub(super) struct LocalWaiters {
    pub store: Arc<dyn LockStore>,
    pub count: usize,
    pub longest: Duration,
}

/// Reports once in each `interval`, so a short wait costs the server nothing.
pub(super) async fn report(queues: Arc<LocalQueues>, interval: Duration) {
    let mut reported = BTreeMap::<_, LocalWaiters>::new();
    loop {
        env::sleep(interval).await;
        let Some(counts) = queues.count_waiters(reported.is_empty()) else { return };
        for waiters in reported.values_mut() {
            waiters.count = 0;
        }
        reported.extend(counts);
        // A report that fails is made again, or the last one expires.
        join_all(reported.values().map(|it| it.store.report_local_waiters(it.count, it.longest)))
            .await;
        reported.retain(|_, waiters| waiters.count > 0);
    }
}
