//! Clients and locks of one version.

use redbaton_testkit::eventually;

use super::{Client, ClientBuilder, Entry, Lock, Quorum};
use crate::site::{Kind, NEVER, Site};

/// A client with no heartbeat or renewal in a test's time, so that only a message can wake it.
pub fn patient(url: &str) -> ClientBuilder {
    Client::builder(url).lease(NEVER).waiter_timeout(NEVER).response_timeout(NEVER / 120)
}

pub async fn connect(url: &str) -> Client {
    patient(url).connect().await.unwrap()
}

/// A client with heartbeats, which are how a waiter finds that a holder has expired.
pub async fn connect_with_heartbeats(url: &str) -> Client {
    patient(url).waiter_timeout(std::time::Duration::from_secs(5)).connect().await.unwrap()
}

/// The site's lock of this kind, on a client of its own.
pub async fn open(site: &Site, kind: Kind) -> Lock {
    let (client, name) = (connect(&site.url()).await, &site.name);
    match kind {
        Kind::Mutex => client.mutex(name).into(),
        Kind::Reentrant => client.reentrant_lock(name).into(),
        Kind::Fair => client.fair_lock(name).into(),
        Kind::Write => client.read_write_lock(name).writer(),
        Kind::Upgradable => client.read_write_lock(name).upgradable_reader(),
        Kind::Election => client.election(name).into(),
        Kind::Semaphore => client.semaphore(name, 1).into(),
        Kind::Multi => client.multi_lock([name, &format!("{name} too")]).into(),
        Kind::Simple => client.simple_lock(name).into(),
        Kind::Redisson => client.redisson_lock(name).into(),
        Kind::Red => {
            let nodes = site.urls().into_iter().map(|url| patient(&url).connect_lazy().unwrap());
            Quorum::builder().max_lease(NEVER).build(nodes).unwrap().red_lock(name).into()
        }
    }
}

/// What `list` shows of the site's name, on the first server that has it.
pub async fn listed(site: &Site) -> Entry {
    for url in site.urls() {
        if let Some(entry) = connect(&url).await.list(&site.name).next().await {
            return entry.unwrap();
        }
    }
    panic!("{:?} is not listed", site.name);
}

pub async fn await_waiters(lock: impl Into<Lock>, count: usize) {
    let lock = lock.into();
    let queued = async || lock.status().await.unwrap().waiters().len() == count;
    eventually(&format!("{count} wait"), queued).await;
}

pub async fn await_holders(lock: impl Into<Lock>, count: usize) {
    let lock = lock.into();
    let holding = async || lock.status().await.unwrap().holders().len() == count;
    eventually(&format!("{count} hold"), holding).await;
}
