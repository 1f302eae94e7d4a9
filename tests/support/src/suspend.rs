//! A host that sleeps, as one process sees it. It needs Linux and a C compiler.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::process::build_preload;

/// The suspends of the processes that it was [applied](Self::apply) to.
pub struct Suspend(TempDir);

impl Suspend {
    /// Makes `command` see the suspends that the result is told of.
    pub fn apply(command: &mut Command) -> Self {
        let directory = tempfile::tempdir().expect("cannot make a directory");
        let library = build_preload("suspend", directory.path());
        command.env("LD_PRELOAD", library).env("SUSPENDED", directory.path().join("seconds"));
        Self(directory)
    }

    /// Sets how long the host has slept in all.
    pub fn set_seconds(&self, seconds: usize) {
        fs::write(self.0.path().join("seconds"), vec![0; seconds]).expect("cannot write");
    }
}
