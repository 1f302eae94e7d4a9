//! Memory shared with the other drivers, in which holders notice each other.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{slice, thread};

use anyhow::Result;
use memmap2::MmapRaw;

use crate::Access;

const WRITER: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct Board(&'static [Slot]);

#[repr(C, align(64))]
pub struct Slot {
    inside: AtomicU64,
    counter: AtomicU64,
}

impl Board {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let memory = Box::leak(Box::new(MmapRaw::map_raw(&file)?));
        let slots = memory.len() / size_of::<Slot>();
        // SAFETY: the mapping is page-aligned and never unmapped, any bytes are a valid `Slot`,
        // and atomics allow other processes to write to it.
        Ok(Self(unsafe { slice::from_raw_parts(memory.as_mut_ptr().cast(), slots) }))
    }

    pub fn slot(self, index: usize) -> &'static Slot {
        &self.0[index]
    }
}

impl Slot {
    /// Does a holder's work. Returns whether a conflicting holder was inside.
    pub async fn visit(&self, access: Access, work: Duration) -> Result<bool> {
        let (weight, conflict) = if access == Access::Write { (WRITER, 1) } else { (1, WRITER) };
        let others = self.inside.fetch_add(weight, SeqCst);
        let count = self.counter.load(SeqCst);
        if work.is_zero() {
            tokio::task::yield_now().await;
        } else {
            // Tokio's timer would round 1 ms up to 2, which the Java and Go timers do not.
            tokio::task::spawn_blocking(move || thread::sleep(work)).await?;
        }
        if access == Access::Write {
            self.counter.store(count + 1, SeqCst);
        }
        self.inside.fetch_sub(weight, SeqCst);
        Ok(others >= conflict)
    }
}
