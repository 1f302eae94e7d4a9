//! Several locks as one.

use super::lock::Lock;
use crate::engine::{LockSet, arrange};

/// Several locks, taken all together or not at all. From [`MultiLock::new`] or
/// [`Client::multi_lock`](crate::Client::multi_lock).
///
/// Members may be of any kind and on any servers. Every client takes them in one order, by name and
/// then by address, so multi-locks never deadlock each other however their members are listed.
/// Free members are taken together in a few round trips. For a busy one it waits in that member's
/// queue, keeping and renewing those before it.
///
/// [`try_lock`](Self::try_lock) takes the first 16 members one by one, so that of two tries at once
/// one wins. Both can fail only if the first member that they share is beyond those.
///
/// The options apply to every member, and one timeout covers the whole call. Losing one member
/// loses the hold, and frees the others. [`Guard::token_for`](crate::Guard::token_for) gives each member's token.
///
/// The order cannot protect locks that the caller holds already, and it takes addresses as they
/// are written: when one name is used on several servers, spell each server's address the same way
/// in every client.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> redbaton::Result<()> {
/// # let server = redbaton_testkit::Server::start();
/// # let client = redbaton::Client::connect(server.url()).await?;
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
        Self { lock: Lock(LockSet::All(arrange(members))) }
    }
}

plain_lock!(MultiLock);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Client, Quorum};

    /// Two releases that took members in different orders would deadlock in a rolling deploy.
    #[test]
    fn members_keep_the_order_of_the_first_release() {
        let at = |url: &str| Client::connect_lazy(url).unwrap();
        let under = |prefix| Client::builder("host").prefix(prefix).connect_lazy().unwrap();
        let nowhere = tempfile::tempdir().unwrap();
        let quorum = |nodes: [&str; 2]| {
            Quorum::new(nodes.map(|node| at(nowhere.path().join(node).to_str().unwrap()))).unwrap()
        };
        let in_order: Vec<Lock> = vec![
            at("redis://zzz").mutex("B").into(),
            at("redis+cluster://host:7001,host:7000").mutex("a").into(),
            at("redis+sentinel://host/locks").mutex("a").into(),
            at("redis://10.0.0.10").mutex("a").into(),
            at("redis://10.0.0.9").mutex("a").into(),
            at("redis://[0::1]").mutex("a").into(),
            at("redis://host:10000").mutex("a").into(),
            #[cfg(feature = "redisson")]
            at("redis://host").redisson_lock("a").into(),
            at("redis://host").simple_lock("a").into(),
            under("app b").mutex("a").into(),
            under("app").mutex("a").into(),
            under("app\tb").mutex("a").into(),
            at("valkey://user:secret@HOST").semaphore("a", 2).into(),
            at("redis://host/10").mutex("a").into(),
            at("redis://host/2").mutex("a").into(),
            #[cfg(feature = "tls")]
            at("rediss://a").mutex("a").into(),
            quorum(["z", "a"]).red_lock("a").into(),
            quorum(["b", "c"]).red_lock("a").into(),
            at("unix:///a.sock").mutex("a").into(),
            at("redis://10.0.0.1").mutex("é").into(),
        ];
        let identities = |locks: &[Lock]| -> Vec<_> {
            let members = locks.iter().flat_map(|lock| lock.0.as_slice());
            members.map(|member| member.identity().clone()).collect()
        };
        let multi = MultiLock::new(in_order.iter().rev());
        assert_eq!(identities(&[multi.lock]), identities(&in_order));
    }
}
