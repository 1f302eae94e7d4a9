//! Starting the command, and watching what it starts.

use std::{fs, process::Command, time::Duration};

use derive_more::Deref;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
pub use redbaton_testkit::*;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_redbaton");

/// A shell script that says when it runs, and ends on a line of input.
pub const HOLD: &str = "echo running $$; read line";

/// The command, aimed at one of the test's own servers.
pub struct Cli(pub String);

/// The command with a server of its own.
#[derive(Deref)]
pub struct CliWithServer {
    #[deref]
    cli: Cli,
    pub server: Server,
}

impl CliWithServer {
    pub fn new() -> Self {
        let server = Server::start();
        Self { cli: Cli(server.url()), server }
    }

    /// The command on another host, whose link has this latency each way.
    pub fn at_distance(&self, millis: u64) -> (Cli, Proxy) {
        let proxy = Proxy::start(&self.server);
        proxy.delay(Direction::Both, Duration::from_millis(millis));
        (Cli(proxy.url()), proxy)
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Cli {
    /// `program`, with no setting of the environment but the URL.
    pub fn command(&self, program: &str) -> Command {
        // Signals that the tests' launcher ignores, as `nohup` and `&` do, would be inherited.
        let mut command = Command::new("env");
        command.args(["--default-signal", program]);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("REDBATON_")) {
            command.env_remove(name);
        }
        command.env("REDBATON_URL", &self.0);
        command
    }

    /// Runs it to its end, with these space-separated arguments.
    pub fn call(&self, words: &str) -> Outcome {
        self.call_with(&words.split(' ').collect::<Vec<_>>())
    }

    /// [`call`](Self::call), with one more variable in the environment.
    pub fn call_in(&self, name: &str, value: &str, words: &str) -> Outcome {
        finish(self.command(BINARY).env(name, value).args(words.split(' ')))
    }

    pub fn call_with(&self, arguments: &[&str]) -> Outcome {
        finish(self.command(BINARY).args(arguments))
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let outcome = self.call(&format!("{words} --json"));
        assert_eq!(outcome.code, 0, "{outcome:?}");
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    /// Starts `redbaton run OPTIONS -- sh -c SCRIPT`, with errors among its output.
    pub fn start(&self, options: &str, script: &str) -> Process {
        let mut command = self.command("sh");
        command.args(["-c", r#"exec "$@" 2>&1"#, "sh", BINARY, "run"]).args(options.split(' '));
        Process::spawn(command.args(["--", "sh", "-c", script]))
    }

    /// Returns once the lock is held.
    pub fn hold(&self, options: &str) -> Process {
        let holder = self.start(options, HOLD);
        holder.expect_line("running");
        holder
    }

    pub fn count(&self, name: &str, whom: &str) -> usize {
        self.json(&format!("status {name}"))[whom].as_array().unwrap().len()
    }

    pub fn await_waiters(&self, name: &str, count: usize) {
        eventually_blocking("the waiters queue", || self.count(name, "waiters") == count);
    }
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let code = output.status.code().unwrap();
    Outcome { code, stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Outcome {
    #[track_caller]
    pub fn assert_fails(&self, code: i32, saying: &str) {
        assert!(self.code == code && self.stderr.contains(saying), "{self:?}");
    }
}

/// Ends a job that runs [`HOLD`], which must succeed.
#[track_caller]
pub fn let_go(job: &Process) {
    job.send_line("");
    assert_eq!(job.wait().code(), Some(0));
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// The process id on the next line that starts with `prefix`.
#[track_caller]
pub fn pid_after(process: &Process, prefix: &str) -> u32 {
    process.expect_line(prefix).parse().unwrap()
}

/// The kernel's letter for a process's state, such as `T` for stopped.
pub fn state(pid: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn is_dead(pid: u32) -> bool {
    matches!(state(pid), None | Some('Z' | 'X'))
}
