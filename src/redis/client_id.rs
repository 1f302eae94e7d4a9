//! How a client and its requests are known on the server.

use std::sync::atomic::{AtomicU64, Ordering};

use arcstr::ArcStr;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{env, values::ClaimId};

pub(crate) struct ClientId {
    pub uuid: Uuid,
    serial: AtomicU64,
    /// `<pid> <host> `
    process: ArcStr,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    made: u64,
    free: Vec<u64>,
}

/// An id that one request in flight goes by, and that a later one uses again. A server that remembers
/// the last request of each needs memory for the number of requests at once, and not for their rate.
pub(crate) struct RequestSlot<'a> {
    pub id: ClaimId,
    slots: &'a Mutex<Slots>,
}

impl Drop for RequestSlot<'_> {
    fn drop(&mut self) {
        self.slots.lock().free.push(self.id.serial);
    }
}

impl ClientId {
    pub fn new() -> Self {
        let host = gethostname::gethostname().to_string_lossy().replace(' ', "_");
        let process = arcstr::format!("{} {host} ", std::process::id());
        Self { uuid: env::unique_id(), serial: AtomicU64::new(1), process, slots: Mutex::default() }
    }

    /// As the scripts take it.
    pub fn word(&self) -> String {
        self.uuid.simple().to_string()
    }

    pub fn next_id(&self) -> ClaimId {
        ClaimId { client: self.uuid, serial: self.serial.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn request_slot(&self) -> RequestSlot<'_> {
        let mut slots = self.slots.lock();
        let serial = slots.free.pop().unwrap_or_else(|| {
            slots.made += 1;
            slots.made
        });
        RequestSlot { id: ClaimId { client: self.uuid, serial }, slots: &self.slots }
    }

    /// Who is asking, for operators: `<pid> <host> <label>`.
    pub fn info(&self, label: Option<&str>) -> ArcStr {
        label.map_or_else(|| self.process.clone(), |label| [&self.process, label].concat().into())
    }
}
