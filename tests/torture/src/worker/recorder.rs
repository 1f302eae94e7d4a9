//! Writes a worker's history.

use std::{
    fs::File,
    io::Write,
    panic,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use redbaton::{Error, ErrorKind};

use crate::history::{Event, HoldId, IDS_PER_WORKER};

pub struct Recorder {
    /// Not buffered: a killed worker must leave all that it did.
    file: File,
    next_id: AtomicU64,
}

impl Recorder {
    pub fn create(path: &Path, serial: u64) -> Self {
        let file = File::options()
            .append(true)
            .create_new(true)
            .open(path)
            .expect("cannot create the history");
        Self { file, next_id: AtomicU64::new(serial * IDS_PER_WORKER) }
    }

    pub fn next_id(&self) -> HoldId {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn record(&self, event: Event) {
        (&self.file).write_all(format!("{event}\n").as_bytes()).expect("cannot write the history");
    }

    pub fn anomaly(&self, text: String) {
        self.record(Event::Anomaly(text));
    }

    /// Records an error that none of the faults should cause.
    pub fn error(&self, error: &Error) {
        use ErrorKind::{Busy, Lost, NoQuorum, NotReplicated, Server, Unavailable};
        match error.kind() {
            Busy | Lost | NoQuorum | NotReplicated | Unavailable => {}
            Server if error.to_string().contains("maxmemory") => {}
            kind => self.anomaly(format!("an error of kind {kind:?}: {error}")),
        }
    }

    /// Covers the library's own threads and tasks too.
    pub fn record_panics(self: &Arc<Self>) {
        let (recorder, report) = (self.clone(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            recorder.anomaly(panic.to_string());
        }));
    }
}
