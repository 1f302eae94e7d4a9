//! A real twemproxy over two servers.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
};

use tempfile::TempDir;

use crate::{Port, Process, Server, ServerBuilder, eventually_blocking};

/// twemproxy (`nutcracker`), which sends each script to the shard of its first key, hangs up on any
/// command that it does not know, and has no pub/sub.
#[derive(Debug)]
pub struct Twemproxy {
    _process: Process,
    shards: [Server; 2],
    port: Port,
    _stats_port: Port,
    _dir: TempDir,
}

impl Twemproxy {
    /// Starts it, and returns once it listens.
    pub fn start() -> Self {
        Self::start_with(Server::builder())
    }

    /// Starts it over servers with these settings. It takes over their password.
    pub fn start_with(settings: ServerBuilder) -> Self {
        Self::start_over([settings.clone().start(), settings.start()])
    }

    /// Starts it over these servers, which must have the same password.
    pub fn start_over(shards: [Server; 2]) -> Self {
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let mut config =
            format!("locks:\n  listen: {}\n  redis: true\n  hash: murmur\n", port.addr());
        if let Some(password) = &shards[0].settings.password {
            config += &format!("  redis_auth: {password}\n");
        }
        config += "  servers:\n";
        for (index, shard) in shards.iter().enumerate() {
            config += &format!("    - {}:1 shard{index}\n", shard.addr());
        }
        let dir = TempDir::with_prefix("redbaton-").expect("cannot make a temporary directory");
        let (file, log) = (dir.path().join("conf"), dir.path().join("log"));
        fs::write(&file, config).expect("cannot write twemproxy's configuration");

        // Debian puts it where an ordinary user's PATH does not look.
        let binary = Some("/usr/sbin/nutcracker").filter(|path| Path::new(path).is_file());
        let mut command = Command::new(binary.unwrap_or("nutcracker"));
        command.arg("--conf-file").arg(file).arg("--output").arg(&log);
        command.args(["--stats-addr", "127.0.0.1", "--stats-port"]);
        command.arg(stats_port.number().to_string());
        let process = Process::spawn(&mut command);
        eventually_blocking("twemproxy listens", || {
            assert!(process.is_running(), "twemproxy exited: {:?}", fs::read_to_string(&log));
            TcpStream::connect(port.addr()).is_ok()
        });
        Self { _process: process, shards, port, _stats_port: stats_port, _dir: dir }
    }

    /// `redis://127.0.0.1:<port>`, with the password if there is one.
    pub fn url(&self) -> String {
        self.shards[0].settings.url("", &[self.addr()])
    }

    /// `127.0.0.1:<port>`.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The servers behind it.
    pub fn shards(&self) -> &[Server] {
        &self.shards
    }
}
