//! Child processes to kill and freeze.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use parking_lot::Mutex;

use crate::{PATIENCE, await_some};

/// A child process. It and its descendants are killed on drop, and when this process dies.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    lines: Mutex<Receiver<String>>,
    /// Leads the child's process group, and kills the group once our end of its input closes.
    watchdog: Child,
}

impl Process {
    /// Starts `command` with its input and output piped.
    pub fn spawn(command: &mut Command) -> Self {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot start /bin/sh");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(watchdog.id() as i32);
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));

        let output = BufReader::new(child.stdout.take().expect("output is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                _ = sender.send(line);
            }
        });
        Self { child: Mutex::new(child), lines: Mutex::new(lines), watchdog }
    }

    /// A command that runs one test of the current test binary, given by its full path, so that a
    /// test function can serve as a child's `main`. Pass it arguments in the environment.
    pub fn test_command(test: &str) -> Command {
        let mut command = Command::new(env::current_exe().expect("no path to this binary"));
        command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Skips output up to a line that starts with `prefix`, and returns the rest of it, trimmed.
    #[track_caller]
    pub fn expect_line(&self, prefix: &str) -> String {
        let lines = self.lines.lock();
        let mut skipped = Vec::new();
        while let Ok(line) = lines.recv_timeout(PATIENCE) {
            match line.strip_prefix(prefix) {
                Some(rest) => return rest.trim().to_owned(),
                None => skipped.push(line),
            }
        }
        panic!("the child never printed {prefix:?}, only {skipped:#?}");
    }

    /// The lines of output that have arrived and were not yet read.
    pub fn take_lines(&self) -> Vec<String> {
        self.lines.lock().try_iter().collect()
    }

    /// Writes a line to the child's input.
    pub fn send_line(&self, line: &str) {
        let mut child = self.child.lock();
        let input = child.stdin.as_mut().expect("input is closed");
        writeln!(input, "{line}").expect("cannot write to the child");
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().and_then(|()| child.wait()).expect("cannot kill the child");
    }

    /// Sends SIGSTOP, and returns once the process has stopped. Freezing twice would hang.
    pub fn freeze(&self) {
        let status = waitpid(self.signal(Signal::SIGSTOP), Some(WaitPidFlag::WUNTRACED));
        assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "cannot freeze: {status:?}");
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Whether the process has not exited. A frozen one is still running.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Waits for the process to exit by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        await_some("the child exits", || self.exit_status())
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("cannot wait for the child")
    }

    fn signal(&self, signal: Signal) -> Pid {
        // The id of a reaped child may be someone else's by now.
        assert!(self.is_running(), "cannot send {signal}: the child has exited");
        let pid = Pid::from_raw(self.pid() as i32);
        kill(pid, signal).expect("cannot signal the child");
        pid
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        _ = child.kill();
        _ = child.wait();
        // Waiting closes the watchdog's input first, which sets it off.
        _ = self.watchdog.wait();
    }
}

/// Compiles `src/<name>.c` into `directory`, as a library for `LD_PRELOAD`.
pub(crate) fn build_preload(name: &str, directory: &Path) -> PathBuf {
    let source = format!("{}/src/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = directory.join(name).with_extension("so");
    let built = Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library).status();
    assert!(built.expect("cannot run cc").success());
    library
}
