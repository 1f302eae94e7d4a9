//! Real time, a history in a file, and a store on a server.

use std::{
    fs::File,
    io::Write,
    panic,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use futures::future::BoxFuture;
use redbaton::{Error, ErrorKind};
use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};

use crate::{
    clock::Time,
    history::{Event, HoldId, IDS_PER_WORKER, Note},
    workload::{Environment, Witness},
};

pub struct Worker {
    pub is_finishing: AtomicBool,
    /// Not buffered: a killed worker must leave all that it did.
    history: File,
    next_id: AtomicU64,
    /// The resource behind the locks: counters that holders read and write back in two separate steps.
    store: MultiplexedConnection,
}

impl Worker {
    /// It records the panics of the whole process, the library's own threads and tasks among them.
    pub async fn new(history: &Path, serial: u64, store_url: &str) -> Arc<Self> {
        // A frozen worker would mistake its own pause for a timeout.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let store = redis::Client::open(store_url).expect("the store's URL is valid");
        let store = store.get_multiplexed_async_connection_with_config(&config).await;
        let history = File::options().append(true).create_new(true).open(history);
        let worker = Arc::new(Self {
            is_finishing: false.into(),
            history: history.expect("cannot create the history"),
            next_id: AtomicU64::new(serial * IDS_PER_WORKER),
            store: store.expect("cannot reach the store"),
        });
        let recorder = worker.clone();
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            recorder.anomaly(panic.to_string());
        }));
        worker
    }

    pub fn anomaly(&self, text: String) {
        self.note(None, Note::Event(Event::Anomaly(text)));
    }
}

impl Environment for Worker {
    fn now(&self) -> Time {
        Time::now()
    }

    fn time_of(&self, reading: Instant) -> Time {
        Time::no_later_than(reading)
    }

    fn next_id(&self) -> HoldId {
        self.next_id.fetch_add(1, Relaxed)
    }

    fn note(&self, _: Option<&Witness>, note: Note) {
        if let Note::Event(event) = note {
            let line = serde_json::to_string(&event).expect("an event has a JSON form") + "\n";
            (&self.history).write_all(line.as_bytes()).expect("cannot write the history");
        }
    }

    fn is_finishing(&self) -> bool {
        self.is_finishing.load(Relaxed)
    }

    fn explains(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::NoQuorum | ErrorKind::NotReplicated | ErrorKind::Unavailable => true,
            ErrorKind::Server => error.to_string().contains("maxmemory"),
            _ => false,
        }
    }

    fn access(&self, name: &str, token: u64, value: Option<u64>) -> BoxFuture<'_, Option<u64>> {
        static ACCESS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));
        let (mut call, mut store) = (ACCESS.key(name), self.store.clone());
        call.arg(token).arg(value);
        Box::pin(async move { call.invoke_async(&mut store).await.expect("the store failed") })
    }
}
