//! A server and child processes for the examples, which stop when they are dropped.

#![allow(dead_code, reason = "each example uses a part")]

use std::{
    env,
    io::{BufRead, BufReader, Lines, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

/// A server on a Unix socket: `redis-server`, or the program that `REDBATON_TEST_SERVER` names.
pub struct Server {
    process: Process,
    socket: PathBuf,
    dir: TempDir,
}

impl Server {
    /// Returns once the server accepts connections.
    pub fn start() -> Self {
        Self::start_in(TempDir::new().expect("cannot make a temporary directory"))
    }

    /// Kills the server, and starts it again at the same address with no data.
    pub fn restart_empty(mut self) -> Self {
        self.kill();
        Self::start_in(self.dir)
    }

    fn start_in(dir: TempDir) -> Self {
        let socket = dir.path().join("socket");
        let program = env::var_os("REDBATON_TEST_SERVER").unwrap_or("redis-server".into());
        let mut process = Process::spawn(
            Command::new(program)
                .args(["--port", "0", "--save", "", "--unixsocket"])
                .arg(&socket)
                .current_dir(&dir),
        );
        while UnixStream::connect(&socket).is_err() {
            if !process.is_running() {
                panic!(
                    "the server exited: {:#?}",
                    Vec::from_iter(process.output.by_ref().flatten())
                );
            }
            thread::sleep(Duration::from_millis(5));
        }
        Self { process, socket, dir }
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.socket.display())
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}

/// A child process with its input and output piped.
pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!("cannot start {:?}; is it installed? {error}", command.get_program())
        });
        let output = BufReader::new(child.stdout.take().expect("output is piped")).lines();
        Self { child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line that starts with `prefix`, and returns the rest of it.
    pub fn expect_line(&mut self, prefix: &str) -> String {
        let mut lines = self.output.by_ref().map_while(Result::ok);
        let rest = lines.find_map(|line| Some(line.strip_prefix(prefix)?.trim().to_owned()));
        rest.unwrap_or_else(|| panic!("the child ended without printing {prefix:?}"))
    }

    pub fn send_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("input is piped");
        writeln!(input, "{line}").expect("cannot write to the child");
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().expect("cannot wait for the child")
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
