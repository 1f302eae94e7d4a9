//! The file that every driver maps, in which holders notice each other.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::NamedTempFile;

const SLOT_BYTES: usize = 64;
const SLOTS: usize = 4096;

pub struct Board(NamedTempFile);

impl Board {
    pub fn create() -> Self {
        let board = Self(NamedTempFile::new().expect("cannot create the board"));
        board.clear();
        board
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn clear(&self) {
        let zeros = vec![0; SLOTS * SLOT_BYTES];
        self.0.as_file().write_all_at(&zeros, 0).expect("cannot clear the board");
    }

    /// The sum of the counters that holders update unatomically.
    pub fn updates(&self) -> u64 {
        let bytes = fs::read(self.path()).expect("cannot read the board");
        let (words, _) = bytes.as_chunks();
        words.chunks(SLOT_BYTES / 8).map(|slot| u64::from_ne_bytes(slot[1])).sum()
    }
}
