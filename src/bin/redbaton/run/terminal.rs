//! Sharing the terminal with the command, whose group is not the one that the shell knows.

use std::{
    fs::File,
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::Signal,
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};

use super::signals::undergo;

/// Paces a command that keeps asking for a terminal which no shell will give.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it takes the terminal back.
pub struct Terminal {
    device: File,
    command: Pid,
    /// Whether the command is to have the terminal whenever this job is in the foreground.
    is_lent: bool,
}

impl Terminal {
    /// The controlling terminal, if there is one.
    ///
    /// A job of its own lends it at once. In a script or a pipeline others share this group and
    /// would lose the keyboard, so there the command gets it only by trying to use it.
    pub fn open(command: Pid) -> Option<Self> {
        let is_alone =
            getpgrp() == Pid::this() && io::stdin().is_terminal() && io::stdout().is_terminal();
        let terminal = Self { device: File::open("/dev/tty").ok()?, command, is_lent: is_alone };
        terminal.lend();
        Some(terminal)
    }

    /// Does what the command's stop calls for, and says whether to continue it.
    pub fn follow_stop(&mut self, signal: Signal) -> bool {
        let wants_terminal = matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU);
        self.is_lent |= wants_terminal;
        if wants_terminal && self.lend() {
            return true;
        }
        let had_terminal = self.pass(self.command, getpgrp());
        // A debugger or an operator did it, and will undo it.
        if signal == Signal::SIGSTOP && !had_terminal {
            return false;
        }
        // The shell sees only this process stop. It goes on from here after `fg` or `bg`.
        undergo(Signal::SIGTSTP);
        if !self.lend() && wants_terminal {
            thread::sleep(RETRY_PAUSE);
        }
        true
    }

    fn lend(&self) -> bool {
        self.is_lent && self.pass(getpgrp(), self.command)
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(from) && tcsetpgrp(&self.device, to).is_ok()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.pass(self.command, getpgrp());
    }
}
