//! The process that kills the command when the lock's holder cannot, being dead or frozen.
//!
//! It reads deadlines from a pipe, a line each, in microseconds of the host's uptime. It
//! kills the group when the pipe closes or the last deadline passes.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{
    clock::uptime,
    failure::{Exit, Failure},
};

const DISMISSAL: &str = "done";
/// A timeout stands still during a suspend, so this is how late a deadline is seen on waking.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// The holder's end of the pipe.
pub struct Watchdog {
    pipe: io::PipeWriter,
    deadline: Duration,
}

impl Watchdog {
    pub fn start(program: &Path, group: Pid, deadline: Duration) -> Result<Self, Failure> {
        let (input, pipe) = io::pipe()?;
        let mut watchdog = Self { pipe, deadline };
        watchdog.send(deadline)?;
        // In a group of its own, and with this process's signal mask, it survives what ends this job.
        Command::new(program)
            .args(["watchdog", &group.to_string()])
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(watchdog)
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    pub fn postpone(&mut self, deadline: Duration) -> io::Result<()> {
        // Once the deadline has passed the watchdog is gone, and the command's death is on its way.
        if deadline > self.deadline && uptime()? < self.deadline {
            self.send(deadline)?;
        }
        Ok(())
    }

    pub fn dismiss(mut self) {
        let _ = self.pipe.write_all(format!("{DISMISSAL}\n").as_bytes());
    }

    fn send(&mut self, deadline: Duration) -> io::Result<()> {
        self.pipe.write_all(format!("{}\n", deadline.as_micros()).as_bytes())?;
        self.deadline = deadline;
        Ok(())
    }
}

/// The watchdog's own `main`.
pub fn watch(group: i32) -> Result<Exit, Failure> {
    let (sender, lines) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    })?;
    // `start` put a deadline in the pipe, so without one this was not started by `run`.
    let first = lines.recv().ok().and_then(|line| line.parse().ok());
    let mut deadline = first.ok_or(Failure::silent(Exit::USAGE))?;
    loop {
        let time_left = Duration::from_micros(deadline).saturating_sub(uptime()?);
        match lines.recv_timeout(time_left.min(LONGEST_SLEEP)) {
            Ok(line) if line == DISMISSAL => return Ok(Exit::SUCCESS),
            Ok(line) => deadline = line.parse().unwrap_or(deadline),
            Err(RecvTimeoutError::Timeout) if !time_left.is_zero() => {}
            Err(_) => break,
        }
    }
    killpg(Pid::from_raw(group), Signal::SIGKILL)?;
    Ok(Exit::LOST)
}
