//! A real PostgreSQL on loopback.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use redbaton_testkit::{Port, Process, eventually};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Process,
    port: Port,
    _directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let is_root = fs::metadata(&directory).unwrap().uid() == 0;
        if is_root {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let command = |name| {
            let mut command = Command::new(program(name));
            command.current_dir(&directory).args(["-D", "data"]).env("LC_ALL", "C");
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let created =
            command("initdb").args(["--no-sync", "--auth=trust", "--username=shop"]).output();
        let created =
            created.expect("cannot run initdb: install PostgreSQL, as scripts/test --all does");
        assert!(created.status.success(), "{created:?}");

        let port = Port::reserve();
        let mut server = command("postgres");
        server.args(["-h", "127.0.0.1", "-p", &port.number().to_string(), "-k", "", "-F"]);
        server.args(["-c", "dynamic_shared_memory_type=mmap"]).stderr(Stdio::null());
        let postgres = Self { process: Process::spawn(&mut server), port, _directory: directory };
        eventually("PostgreSQL has started", async || {
            assert!(postgres.process.is_running(), "{server:?} has failed");
            tokio_postgres::connect(&postgres.url(), NoTls).await.is_ok()
        })
        .await;
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://shop@{}/postgres", self.port.addr())
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Drop for Postgres {
    /// If it were killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        if self.process.is_running() {
            _ = kill(Pid::from_raw(self.process.pid().cast_signed()), Signal::SIGQUIT);
            self.process.wait();
        }
    }
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs.filter(|program| program.exists()).max().unwrap_or(name.into())
}
