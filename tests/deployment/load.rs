//! Clients that contend for locks while a test breaks the servers.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use redbaton::{Client, ErrorKind, Guard, Lock, Token};
use redbaton_testkit::eventually;
use tokio::{task::JoinSet, time::sleep};

/// A release that a failover loses keeps its lock for this long.
const LEASE: Duration = Duration::from_secs(2);
const HOLD: Duration = Duration::from_millis(10);

pub struct Load {
    tallies: Arc<Mutex<HashMap<String, Tally>>>,
    _workers: JoinSet<()>,
}

/// What happened on one name.
#[derive(Default)]
struct Tally {
    inside: Vec<Arc<Guard>>,
    last_token: Option<Token>,
    grants: usize,
    overlaps: usize,
    stale_tokens: usize,
    errors: Vec<ErrorKind>,
}

impl Load {
    /// Each client takes each name both as a `Mutex` and as a `FairLock`.
    pub fn start(clients: &[Client], names: &[&str]) -> Self {
        let tallies = names.iter().map(|name| (name.to_string(), Tally::default())).collect();
        let tallies = Arc::new(Mutex::new(tallies));
        let mut workers = JoinSet::new();
        for (client, &name) in clients.iter().flat_map(|c| names.iter().map(move |n| (c, n))) {
            for lock in [client.mutex(name).into(), client.fair_lock(name).into()] {
                workers.spawn(work(lock, name.to_owned(), tallies.clone()));
            }
        }
        Self { tallies, _workers: workers }
    }

    /// Waits until every name has been granted twenty more times.
    pub async fn await_progress(&self) {
        let grants = || self.read(|tally| tally.grants);
        let before = grants();
        let advanced = || grants().iter().zip(&before).all(|(now, then)| *now >= then + 20);
        eventually("the load makes progress", async || advanced()).await;
    }

    /// No holders have overlapped, and each grant had a token greater than the one before.
    #[track_caller]
    pub fn assert_exclusive(&self) {
        let faults = self.read(|tally| (tally.overlaps, tally.stale_tokens));
        assert!(faults.iter().all(|it| *it == (0, 0)), "overlaps and stale tokens: {faults:?}");
    }

    pub fn errors(&self) -> Vec<ErrorKind> {
        self.read(|tally| tally.errors.clone()).concat()
    }

    fn read<T>(&self, look: impl Fn(&Tally) -> T) -> Vec<T> {
        self.tallies.lock().unwrap().values().map(look).collect()
    }
}

async fn work(lock: Lock, name: String, tallies: Arc<Mutex<HashMap<String, Tally>>>) {
    let note = |edit: &dyn Fn(&mut Tally)| edit(tallies.lock().unwrap().get_mut(&name).unwrap());
    loop {
        let outcome = async {
            let guard = Arc::new(lock.lock().lease(LEASE).await?);
            note(&|tally| tally.enter(&guard));
            sleep(HOLD).await;
            note(&|tally| tally.inside.retain(|other| !Arc::ptr_eq(other, &guard)));
            Arc::into_inner(guard).expect("it has left").unlock().await
        };
        if let Err(error) = outcome.await {
            note(&|tally| tally.errors.push(error.kind()));
            sleep(HOLD).await;
        }
    }
}

impl Tally {
    fn enter(&mut self, guard: &Arc<Guard>) {
        // A starved task may get here only after its lease has passed.
        if guard.is_held() {
            self.overlaps += self.inside.iter().filter(|other| other.is_held()).count();
            self.stale_tokens += usize::from(guard.token() <= self.last_token);
            self.last_token = guard.token();
            self.grants += 1;
            self.inside.push(guard.clone());
        }
    }
}
