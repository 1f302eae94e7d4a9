//! The first moments of the command's process, before it becomes the command.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, PipeReader, Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::Command,
};

use nix::{
    sys::signal::{SigSet, Signal, raise},
    unistd::{Pid, close, dup, getppid},
};

use crate::failure::{Exit, Failure};

const STARTING: &[u8] = b"s";
const FAILED: &[u8] = b"f";

/// Tells a command that never started from one that failed, which an exit status cannot.
pub struct StartReport(PipeReader);

impl StartReport {
    /// Also gives the end for the launcher to inherit.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self(reader), dup(writer)?))
    }

    /// Blocks until the launcher has become the command, or died.
    pub fn has_started(mut self) -> bool {
        let mut said = Vec::new();
        self.0.read_to_end(&mut said).is_ok() && said == STARTING
    }
}

/// Stops until the parent has set the watchdog on it, so that the command never runs unwatched.
pub fn launch(parent: i32, pipe: i32, command: &[OsString]) -> Result<Exit, Failure> {
    // This covers a kill that takes the watchdog too, though not for the command's own children.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // Opened anew, so that it closes when the command starts.
    let mut report = File::options().write(true).open(format!("/dev/fd/{pipe}"))?;
    close(pipe)?;
    let check_parent = || {
        if getppid() == Pid::from_raw(parent) { Ok(()) } else { Err(Failure::silent(Exit::LOST)) }
    };
    check_parent()?;
    raise(Signal::SIGSTOP)?;
    check_parent()?;

    SigSet::empty().thread_set_mask()?;
    let (program, arguments) = command.split_first().ok_or(Failure::silent(Exit::USAGE))?;
    report.write_all(STARTING)?;
    let error = Command::new(program).args(arguments).exec();
    report.write_all(FAILED)?;
    Err(Failure::new(Exit::UNAVAILABLE, format_args!("cannot run {}: {error}", program.display())))
}
