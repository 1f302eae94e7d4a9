//! The process that kills the command when the lock's holder cannot, being dead or frozen.
//!
//! It reads deadlines from a pipe, a line each, in microseconds of the system's monotonic clock. It
//! kills the group when the pipe closes or the last deadline passes.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    time::ClockId,
    unistd::Pid,
};

use crate::failure::{Exit, Failure};

const DISMISSAL: &str = "done";

/// The holder's end of the pipe.
pub struct Watchdog {
    pipe: io::PipeWriter,
    deadline: Instant,
}

impl Watchdog {
    pub fn start(program: &Path, group: Pid, deadline: Instant) -> Result<Self, Failure> {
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

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn postpone(&mut self, deadline: Instant) -> io::Result<()> {
        // Once the deadline has passed the watchdog is gone, and the command's death is on its way.
        if deadline > self.deadline && Instant::now() < self.deadline {
            self.send(deadline)?;
        }
        Ok(())
    }

    pub fn dismiss(mut self) {
        let _ = self.pipe.write_all(format!("{DISMISSAL}\n").as_bytes());
    }

    fn send(&mut self, deadline: Instant) -> io::Result<()> {
        // The clock is read first, so that a pause here makes the deadline early rather than late.
        let time = clock()? + deadline.saturating_duration_since(Instant::now());
        self.pipe.write_all(format!("{}\n", time.as_micros()).as_bytes())?;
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
    while let Ok(line) =
        lines.recv_timeout(Duration::from_micros(deadline).saturating_sub(clock()?))
    {
        if line == DISMISSAL {
            return Ok(Exit::SUCCESS);
        }
        deadline = line.parse().unwrap_or(deadline);
    }
    killpg(Pid::from_raw(group), Signal::SIGKILL)?;
    Ok(Exit::LOST)
}

fn clock() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_MONOTONIC.now()?.into())
}
