//! The process that tells whether the command's group was asked to stop.
//!
//! A script that traps a signal exits like one that has finished, and a terminal's Ctrl-C does not
//! pass through this process. So the witness joins the group with those signals blocked, and when
//! its input closes, it exits with the number of the highest one that is pending.

use std::{
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{SigSet, Signal, Signal::*, kill},
    unistd::Pid,
};

use crate::failure::{Exit, Failure};

/// The signals by which a job is asked to stop.
pub const STOP_SIGNALS: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Pending signals are taken lowest first, so this one comes after all those.
const END_MARK: Signal = SIGVTALRM;

pub struct Witness(Child);

impl Witness {
    /// It inherits this process's mask, so the signals are blocked from its first moment.
    pub fn start(program: &Path, group: Pid) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.arg("witness").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(group.as_raw()).spawn().map(Self)
    }

    /// Ends it, and gives the signal that the group was sent, `SIGTERM` before any other.
    pub fn dismiss(mut self) -> Option<Signal> {
        // Once it is reaped, its id may be another process's.
        if !matches!(self.0.try_wait(), Ok(None)) {
            return None;
        }
        // It may have been stopped along with the group.
        kill(Pid::from_raw(self.0.id().cast_signed()), SIGCONT).ok()?;
        let code = self.0.wait().ok()?.code()?;
        STOP_SIGNALS.into_iter().find(|signal| *signal as i32 == code)
    }
}

/// The witness's own `main`.
pub fn witness() -> Result<Exit, Failure> {
    let awaited = SigSet::from_iter(STOP_SIGNALS) | END_MARK;
    awaited.thread_block()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    kill(Pid::this(), END_MARK)?;
    let mut highest = 0;
    loop {
        match awaited.wait()? {
            END_MARK => return Ok(Exit(highest)),
            signal => highest = highest.max(signal as u8),
        }
    }
}
