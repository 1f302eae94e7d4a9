//! The servers that a scenario runs on, and what scenarios share whatever the version.

use std::{
    slice,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use redbaton_testkit::{Cluster, Route, Server, within};
use tokio::task::JoinHandle;

/// Longer than any test, so that whatever is set to it cannot be why a wait ends.
pub const NEVER: Duration = Duration::from_secs(3600);

/// A lease or a timeout that a test sits out.
pub const SHORT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mutex,
    Reentrant,
    Fair,
    Write,
    Upgradable,
    Election,
    Semaphore,
    Multi,
    Red,
    Simple,
    Redisson,
}

impl Kind {
    pub fn has_tokens(self) -> bool {
        !matches!(self, Self::Upgradable | Self::Semaphore | Self::Simple | Self::Redisson)
    }

    pub fn has_queue(self) -> bool {
        !matches!(self, Self::Red | Self::Simple | Self::Redisson)
    }

    pub fn is_listed(self) -> bool {
        !matches!(self, Self::Simple | Self::Redisson)
    }
}

enum Servers {
    Independent(Vec<Server>),
    Cluster(Arc<Cluster>),
}

pub struct Site {
    /// A name that no other test has, with characters that keys and tickets must escape.
    pub name: String,
    servers: Servers,
}

impl Site {
    pub fn standalone() -> Self {
        Self::new(Servers::Independent(vec![Server::start()]))
    }

    pub fn quorum() -> Self {
        Self::new(Servers::Independent((0..3).map(|_| Server::start()).collect()))
    }

    /// Tests that run at the same time share a cluster.
    pub fn cluster() -> Self {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(|| {
            let settings = Server::builder().config("cluster-replica-no-failover yes");
            Arc::new(Cluster::start_with(settings))
        });
        *shared = Arc::downgrade(&cluster);
        Self::new(Servers::Cluster(cluster))
    }

    fn new(servers: Servers) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self { name: format!("{}: 100% {{café}}", NEXT.fetch_add(1, Ordering::Relaxed)), servers }
    }

    pub fn urls(&self) -> Vec<String> {
        match &self.servers {
            Servers::Independent(servers) => servers.iter().map(Server::url).collect(),
            Servers::Cluster(cluster) => vec![cluster.url()],
        }
    }

    pub fn url(&self) -> String {
        self.urls().swap_remove(0)
    }

    /// A way to the server at [`url`](Self::url) that can be cut.
    pub fn route(&self) -> Route {
        match &self.servers {
            Servers::Independent(servers) => Route::to_servers(slice::from_ref(&servers[0])),
            Servers::Cluster(cluster) => Route::to_cluster(cluster),
        }
    }
}

/// Runs a scenario, and fails it rather than hang.
pub fn run(scenario: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(within("the scenario ends", scenario));
}

/// Starts a wait, and checks that it does not end by itself. That also gives it time to fall
/// asleep, so that what ends it later is a wake-up and not its first attempt.
pub async fn blocked<T: Send + 'static>(
    wait: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let waiter = tokio::spawn(wait);
    tokio::time::sleep(Duration::from_millis(250)).await;
    assert!(!waiter.is_finished(), "it did not wait");
    waiter
}

/// Makes tests of scenarios, on one kind of site.
macro_rules! scenarios {
    ($site:ident: $($scenario:ident),+ $(,)?) => {
        mod $site {$(
            #[test]
            fn $scenario() {
                $crate::site::run(super::$scenario(&$crate::site::Site::$site()));
            }
        )+}
    };
}

pub(crate) use scenarios;
