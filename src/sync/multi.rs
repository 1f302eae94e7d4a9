//! Several locks as one.

use super::Lock;
use crate::engine::{Wanted, arrange};

/// Several locks, taken all together or not at all. From [`MultiLock::new`] or
/// [`Client::multi_lock`](crate::Client::multi_lock).
///
/// Members may be of any kind and on any servers. Every client takes them in one order, by name and
/// then by address, so multi-locks never deadlock each other however their members are listed.
/// Free members are taken together in a few round trips. For a busy one it waits in that member's
/// queue, keeping and renewing those before it.
///
/// The options apply to every member, and one timeout covers the whole call. Losing one member
/// loses the hold. [`Guard::token_for`](crate::Guard::token_for) gives each member's token.
///
/// The order cannot protect locks that the caller holds already, and it takes addresses as they
/// are written: when one name is used on several servers, spell each server's address the same way
/// in every client.
///
/// ```no_run
/// # async fn example(client: redbaton::Client) -> redbaton::Result<()> {
/// let guard = client.multi_lock(["account:7", "account:3"]).lock().await?;
/// println!("debiting with token {:?}", guard.token_for("account:7"));
/// guard.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct MultiLock {
    lock: Lock,
}

impl MultiLock {
    /// A lock over `locks`. One that is listed twice counts once, as a writer if it is listed as
    /// both reader and writer. With none at all, using it gives
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub fn new(locks: impl IntoIterator<Item = impl Into<Lock>>) -> Self {
        let mut members = Vec::new();
        for lock in locks {
            members.extend_from_slice(lock.into().0.as_slice());
        }
        Self { lock: Lock(Wanted::All(arrange(members))) }
    }
}

plain_lock!(MultiLock);
