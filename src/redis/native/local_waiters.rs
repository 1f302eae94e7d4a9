//! The number of tasks that wait inside clients, in a record beside their lock's.

use std::collections::HashMap;

use super::NativeLock;
use crate::{
    redis::{
        pages::{Page, read_pages},
        reply::{Done, reply},
        script::script,
    },
    values::Result,
};

const SUFFIX: &str = ":waiting";

script! {
    struct ReportLocalWaiters { client: String, count: usize }
    runs "lock/local_waiters_report" on Record -> Done;
}

script! {
    struct ReadLocalWaiters { cursor: String }
    runs "lock/local_waiters_read" on Record -> Page<ClientWaiters>;
}

reply! {
    struct ClientWaiters = "waiter" { client: String, count: u32 }
}

impl NativeLock {
    pub(super) async fn write_local_waiters(&self, count: usize) -> Result<()> {
        let report = ReportLocalWaiters { client: self.server().client.word(), count };
        self.server().call(&self.keys().suffixed(SUFFIX), &report).await.map(drop)
    }

    pub(super) async fn read_local_waiters(&self) -> Result<usize> {
        let keys = self.keys().suffixed(SUFFIX);
        let lines = read_pages(self.server(), &keys, |cursor| ReadLocalWaiters { cursor }).await?;
        // Pages may repeat a client.
        let counts: HashMap<_, _> = lines.iter().map(|line| (&line.client, line.count)).collect();
        Ok(counts.into_values().map(|count| count as usize).fold(0, usize::saturating_add))
    }
}
