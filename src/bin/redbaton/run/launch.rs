//! The first moments of the command's process, before it becomes the command.

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command};

use nix::{
    sys::signal::{SigSet, Signal, raise},
    unistd::{Pid, getppid},
};

use crate::failure::{Exit, Failure};

/// Stops until the parent has set the watchdog on it, so that the command never runs unwatched.
pub fn launch(parent: i32, command: &[OsString]) -> Result<Exit, Failure> {
    // This covers a kill that takes the watchdog too, though not for the command's own children.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let check_parent = || {
        let is_there = getppid() == Pid::from_raw(parent);
        is_there.then_some(()).ok_or(Failure::silent(Exit::LOST))
    };
    check_parent()?;
    raise(Signal::SIGSTOP)?;
    check_parent()?;

    SigSet::empty().thread_set_mask()?;
    let (program, arguments) = command.split_first().ok_or(Failure::silent(Exit::USAGE))?;
    let error = Command::new(program).args(arguments).exec();
    Err(Failure::new(Exit::UNAVAILABLE, format_args!("cannot run {}: {error}", program.display())))
}
