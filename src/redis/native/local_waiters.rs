//! The tasks that wait inside clients, in a record beside their lock's.

use std::{collections::BTreeMap, time::Duration};

use super::NativeLock;
use crate::{
    redis::{
        pages::{Page, read_pages},
        reply::{Done, Rest, Words, reply},
        script::script,
    },
    values::{Mode, Result, Waiter, millis},
};

const SUFFIX: &str = ":waiting";

script! {
    struct ReportLocalWaiters { client: String, count: String }
    runs "lock/local_waiters_report" on Record -> Done;
}

script! {
    struct ReadLocalWaiters { cursor: String }
    runs "lock/local_waiters_read" on Record -> Page<ClientWaiters>;
}

reply! {
    struct ClientWaiters = "waiter" { client: String, count: u32, details: Rest }
}

impl NativeLock {
    pub(super) async fn write_local_waiters(&self, count: usize, longest: Duration) -> Result<()> {
        let client = &self.server().client;
        let count = format!("{count} {} {}", millis(longest), client.info(None));
        let report = ReportLocalWaiters { client: client.word(), count };
        self.server().call(&self.keys().suffixed(SUFFIX), &report).await.map(drop)
    }

    pub(super) async fn read_local_waiters(&self) -> Result<Vec<Waiter>> {
        let keys = self.keys().suffixed(SUFFIX);
        let lines = read_pages(self.server(), &keys, |cursor| ReadLocalWaiters { cursor }).await?;
        // Pages may repeat a client.
        let mut by_client = BTreeMap::new();
        for ClientWaiters { client, count, details } in
            lines.into_iter().filter(|line| line.count > 0)
        {
            // The format's details are optional.
            let mut details = Words::new(&details.0);
            let waited = details.millis().unwrap_or_default();
            let origin = details.origin().unwrap_or_default();
            by_client
                .insert(client, Waiter { mode: Mode::Exclusive, waited, origin, tasks: count });
        }
        Ok(by_client.into_values().collect())
    }
}
