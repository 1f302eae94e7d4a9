//! How a client and its requests are known on the server.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

use uuid::Uuid;

use crate::{env, values::id::ClaimId};

pub(super) struct ClientId {
    pub uuid: Uuid,
    serial: AtomicU64,
    /// `<pid> <host> `
    process: String,
}

#[derive(Clone, Copy)]
pub(super) struct Info<'a> {
    process: &'a str,
    label: &'a str,
}

impl ClientId {
    pub fn new() -> Self {
        let host = gethostname::gethostname().to_string_lossy().replace(' ', "_");
        let process = format!("{} {host} ", std::process::id());
        Self { uuid: env::unique_id(), serial: AtomicU64::new(1), process }
    }

    /// As the scripts take it.
    pub fn word(&self) -> String {
        self.uuid.simple().to_string()
    }

    pub fn next_id(&self) -> ClaimId {
        ClaimId { client: self.uuid, serial: self.serial.fetch_add(1, Ordering::Relaxed) }
    }

    /// Who is asking, for operators: `<pid> <host> <label>`.
    pub fn info<'a>(&'a self, label: Option<&'a str>) -> Info<'a> {
        Info { process: &self.process, label: label.unwrap_or_default() }
    }
}

impl fmt::Display for Info<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.process).and_then(|()| f.write_str(self.label))
    }
}
