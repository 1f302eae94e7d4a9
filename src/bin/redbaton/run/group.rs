//! The command's process group.

use std::{
    ffi::OsString,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::Command,
};

use nix::{
    sys::{
        signal::{Signal, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use redbaton::Token;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Exit, Failure};

const TOKEN_VARIABLE: &str = "REDBATON_TOKEN";

/// Dropping it kills the group, unless it was [let go](Self::let_go).
pub struct Group {
    pub id: Pid,
    changes: unix::Signal,
    is_let_go: bool,
}

/// What happened to the command, which leads the group.
pub enum Change {
    Stopped(Signal),
    Ended(Ending),
}

pub enum Ending {
    Exited(Exit),
    Killed(Signal),
}

impl Group {
    /// Makes the process, which becomes the command once it gets `SIGCONT`.
    pub fn prepare(
        program: &Path,
        command: &[OsString],
        token: Option<Token>,
        report: OwnedFd,
    ) -> Result<Self, Failure> {
        // An orphan that nobody reaps would keep the group from ever being empty.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let changes = unix::signal(SignalKind::child())?;
        let mut launcher = Command::new(program);
        launcher
            .args(["launch", &Pid::this().to_string(), &report.as_raw_fd().to_string(), "--"])
            .args(command)
            .process_group(0);
        match token {
            Some(token) => launcher.env(TOKEN_VARIABLE, token.to_string()),
            // An outer lock's token would pass for this one's.
            None => launcher.env_remove(TOKEN_VARIABLE),
        };
        let id = Pid::from_raw(launcher.spawn()?.id().cast_signed());
        let group = Self { id, changes, is_let_go: false };
        match waitpid(id, Some(WaitPidFlag::WUNTRACED))? {
            WaitStatus::Stopped(..) => Ok(group),
            _ => Err(Failure::new(Exit::SYSTEM, "cannot start a process for the command")),
        }
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if no member is left that this user may signal.
        let _ = killpg(self.id, signal);
    }

    pub async fn change(&mut self) -> Result<Change, Failure> {
        loop {
            if let Some(change) = self.reap()? {
                return Ok(change);
            }
            self.changes.recv().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        // A zombie counts as a member.
        while let Ok(Some(_)) = self.reap() {}
        killpg(self.id, None).is_err()
    }

    pub fn let_go(mut self) {
        self.is_let_go = true;
    }

    /// Reaps any child, since this process inherits the command's orphans.
    fn reap(&self) -> nix::Result<Option<Change>> {
        loop {
            return Ok(Some(
                match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
                    WaitStatus::StillAlive => return Ok(None),
                    status if status.pid() != Some(self.id) => continue,
                    WaitStatus::Stopped(_, signal) => Change::Stopped(signal),
                    WaitStatus::Signaled(_, signal, _) => Change::Ended(Ending::Killed(signal)),
                    WaitStatus::Exited(_, code) => Change::Ended(Ending::Exited(Exit(code as u8))),
                    _ => continue,
                },
            ));
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.is_let_go {
            self.signal(Signal::SIGKILL);
        }
    }
}
