//! What a worker process has open, to find what a client leaves behind.

use std::{fs, time::Duration};

use tokio::{runtime::Handle, time::sleep};

use super::{GRACE, environment::Worker};
use crate::workload::patiently;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    tasks: usize,
    threads: usize,
    /// Connections among them.
    descriptors: usize,
}

impl Usage {
    pub fn measure(runtime: &Handle) -> Self {
        let count = |dir| fs::read_dir(dir).expect("cannot read /proc").count();
        Self {
            tasks: runtime.metrics().num_alive_tasks(),
            threads: count("/proc/self/task"),
            descriptors: count("/proc/self/fd"),
        }
    }

    /// The most that an open client may add, however many faults it has been through.
    pub fn with_idle_client(self, servers: usize) -> Self {
        let connections = 8 + 4 * servers;
        Self {
            tasks: self.tasks + connections,
            threads: self.threads + servers,
            descriptors: self.descriptors + connections,
        }
    }

    /// Each provider of credentials has a thread and a runtime.
    pub fn with_providers(self, count: usize) -> Self {
        Self { threads: self.threads + count, descriptors: self.descriptors + 4 * count, ..self }
    }

    fn is_within(self, limit: Self) -> bool {
        self.tasks <= limit.tasks
            && self.threads <= limit.threads
            && self.descriptors <= limit.descriptors
    }
}

pub async fn await_within(limit: Usage, what: &str, worker: &Worker) {
    let usage = || Usage::measure(&Handle::current());
    let settled = async {
        while !usage().is_within(limit) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    if patiently(GRACE, settled).await.is_none() {
        worker.anomaly(format!("{what} leaves {:?}, over the limit of {limit:?}", usage()));
    }
}
