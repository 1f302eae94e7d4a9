//! What the library logs.

use std::sync::{Mutex, Once};

use tracing::Level;
use tracing_subscriber::fmt::{MakeWriter, format::FmtSpan};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Every test's events and the ends of its spans, those of the clients' own threads included.
///
/// It is global, because tracing remembers that a thread without a subscriber had no use for an event.
pub struct Log;

impl Log {
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let format = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
            format.with_max_level(Level::DEBUG).with_writer(|| LOG.make_writer()).init();
        });
        Self
    }

    /// How many lines have all of `phrases`.
    pub fn count(&self, phrases: &[&str]) -> usize {
        // A copy, since every client's thread waits for this lock to log.
        let log = LOG.lock().unwrap().clone();
        let matches = |line: &&str| phrases.iter().all(|phrase| line.contains(phrase));
        String::from_utf8_lossy(&log).lines().filter(matches).count()
    }
}
