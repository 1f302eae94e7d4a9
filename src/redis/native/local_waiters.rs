//! The number of tasks that wait inside clients, in a record beside their lock's.

use std::collections::HashMap;

use super::NativeLock;
use crate::{
    redis::{
        args::args,
        keys::Keys,
        pages::read_pages,
        procedure::{Procedure, procedure},
        reply::Words,
    },
    values::error::Result,
};

static REPORT: Procedure = procedure!("local_waiters_report", Record);
static READ: Procedure = procedure!("local_waiters_read", Record);

impl NativeLock {
    fn local_waiters_keys(&self) -> Keys {
        Keys::around(self.keys().beside(":waiting").second())
    }

    pub(super) async fn write_local_waiters(&self, count: usize) -> Result<()> {
        let (server, keys) = (self.server(), self.local_waiters_keys());
        let args = args![server.client.word(), count];
        server.run(server.operation(&REPORT, &keys, args)).await.map(drop)
    }

    pub(super) async fn read_local_waiters(&self) -> Result<usize> {
        let mut by_client = HashMap::<String, u32>::new();
        for line in read_pages(self.server(), &READ, &self.local_waiters_keys(), args![]).await? {
            let mut words = Words::of(&line)?;
            words.word();
            by_client.insert(words.word().to_owned(), words.parse()?);
        }
        Ok(by_client.into_values().map(|count| count as usize).fold(0, usize::saturating_add))
    }
}
