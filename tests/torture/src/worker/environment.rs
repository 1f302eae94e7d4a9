//! Real time, a history in a file, and a store on a server.

use std::{
    fs::File,
    io::Write,
    panic,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use futures::future::BoxFuture;
use redbaton::{Error, ErrorKind};

use super::store::Store;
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
    store: Store,
}

impl Worker {
    /// It records the panics of the whole process, the library's own threads and tasks among them.
    pub fn new(history: &Path, serial: u64, store: Store) -> Arc<Self> {
        let history = File::options().append(true).create_new(true).open(history);
        let worker = Arc::new(Self {
            is_finishing: false.into(),
            history: history.expect("cannot create the history"),
            next_id: AtomicU64::new(serial * IDS_PER_WORKER),
            store,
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

    fn access<'a>(
        &'a self,
        name: &'a str,
        token: u64,
        value: Option<u64>,
    ) -> BoxFuture<'a, Option<u64>> {
        Box::pin(self.store.access(name, token, value))
    }
}
