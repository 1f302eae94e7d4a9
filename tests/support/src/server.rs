//! One real server.

use std::{
    env,
    ffi::OsString,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use redis::{Connection, FromRedisValue, RedisResult, Value};
use tempfile::TempDir;

use crate::{PATIENCE, Port, Process, Tls, eventually_blocking};

/// Names a `maxmemory-policy` for every server, which then has a `maxmemory` too.
const POLICY_VARIABLE: &str = "REDBATON_TEST_POLICY";
const BINARY_VARIABLE: &str = "REDBATON_TEST_SERVER";

/// The settings of a [`Server`].
#[derive(Clone, Debug, Default)]
pub struct ServerBuilder {
    config: Vec<String>,
    env: Vec<(OsString, OsString)>,
    launcher: Vec<String>,
    pub(crate) password: Option<String>,
    pub(crate) tls: Option<Tls>,
    pub(crate) sentinel: bool,
}

impl ServerBuilder {
    /// Adds a line of `redis.conf`, such as `maxmemory 2mb`. It overrides the defaults.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Sets an environment variable for the server, such as `LD_PRELOAD`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs the server under another program, such as valgrind, with its options.
    pub fn launcher(self, words: impl IntoIterator<Item = String>) -> Self {
        Self { launcher: words.into_iter().collect(), ..self }
    }

    /// Requires a password of the default user.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Serves only TLS on the port. To demand client certificates, add `tls-auth-clients yes`.
    pub fn tls(mut self, tls: &Tls) -> Self {
        self.tls = Some(tls.clone());
        self
    }

    /// Starts the server, and returns once it answers.
    pub fn start(self) -> Server {
        self.start_on(Port::reserve())
    }

    /// Starts the server on a port whose number was needed beforehand.
    pub fn start_on(self, port: Port) -> Server {
        let dir = TempDir::with_prefix("redbaton-").expect("cannot make a temporary directory");
        fs::create_dir(dir.path().join("data")).expect("cannot make the data directory");
        fs::write(dir.path().join("conf"), self.config_file(&port, dir.path()))
            .expect("cannot write the server's configuration");
        let process = Mutex::new(self.spawn(dir.path()));
        let server = Server { process, frozen: AtomicBool::new(false), settings: self, port, dir };
        server.await_ready();
        server
    }

    fn config_file(&self, port: &Port, dir: &Path) -> String {
        let path = |name| match is_kvrocks() {
            // It does not know Redis's escapes.
            true => format!("{:?}", dir.join(name)),
            false => quote(&dir.join(name).to_string_lossy()),
        };
        let mut lines = vec![
            "bind 127.0.0.1".to_owned(),
            format!("dir {}", path("data")),
            format!("unixsocket {}", path("sock")),
        ];
        lines.push(match is_kvrocks() {
            true => format!("log-dir {}\nworkers 2", path("data")),
            false => format!("logfile {}\nsave \"\"\nrepl-diskless-sync-delay 0", path("log")),
        });
        match &self.tls {
            Some(tls) => lines.push(tls.server_config(port.number())),
            None => lines.push(format!("port {}", port.number())),
        }
        if let Some(password) = &self.password {
            lines.push(format!("requirepass {0}\nmasterauth {0}", quote(password)));
        }
        if let Ok(policy) = env::var(POLICY_VARIABLE)
            && !self.sentinel
        {
            lines.push(format!("maxmemory 8gb\nmaxmemory-policy {policy}"));
        }
        lines.extend(self.config.iter().cloned());
        lines.join("\n") + "\n"
    }

    fn spawn(&self, dir: &Path) -> Process {
        let mut words = self.launcher.iter().map(PathBuf::from).chain([binary()]);
        let mut command = Command::new(words.next().expect("the binary is there"));
        command.args(words);
        command.args(is_kvrocks().then_some("-c"));
        command.arg(dir.join("conf")).args(self.sentinel.then_some("--sentinel"));
        Process::spawn(command.envs(self.env.iter().cloned()))
    }

    /// `<scheme>[+<topology>]://[:<password>@]<hosts>`.
    pub(crate) fn url(&self, topology: &str, hosts: &[SocketAddr]) -> String {
        let scheme = if self.tls.is_some() { "rediss" } else { "redis" };
        let auth = self.password.as_ref().map(|password| format!(":{}@", encode(password)));
        let hosts: Vec<_> = hosts.iter().map(SocketAddr::to_string).collect();
        format!("{scheme}{topology}://{}{}", auth.unwrap_or_default(), hosts.join(","))
    }
}

/// A real server on a loopback port and a Unix socket: the binary that `REDBATON_TEST_SERVER`
/// names, or else `redis-server` or `valkey-server` from `PATH`.
#[derive(Debug)]
pub struct Server {
    process: Mutex<Process>,
    frozen: AtomicBool,
    pub(crate) settings: ServerBuilder,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// Starts a server with no password and no persistence.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Settings for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// `redis://127.0.0.1:<port>`, with the password and `rediss` where they apply.
    pub fn url(&self) -> String {
        self.settings.url("", &[self.addr()])
    }

    /// `127.0.0.1:<port>`.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The TCP port, which stays reserved while the server is down.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The path of the Unix socket.
    pub fn unix_socket(&self) -> PathBuf {
        self.dir.path().join("sock")
    }

    /// The process id, which changes with each restart.
    pub fn pid(&self) -> u32 {
        self.process.lock().pid()
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// A new connection, as the default user on the Unix socket.
    pub fn connection(&self) -> RedisResult<Connection> {
        let url = format!("unix://{}", self.unix_socket().display());
        let settings = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
        let settings = match &self.settings.password {
            Some(password) => settings.set_password(password),
            None => settings,
        };
        let info = url.parse::<redis::ConnectionInfo>()?.set_redis_settings(settings);
        let connection = redis::Client::open(info)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs a command on a new connection.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connection()?)
    }

    /// Runs a command that must succeed: `let n: u64 = server.query(&["DBSIZE"])`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed on {}: {error}", self.addr()),
        }
    }

    /// Runs a command that must succeed, and drops its reply.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<Value>(command);
    }

    /// [Runs](Self::run) a command whose words are separated by white space.
    #[track_caller]
    pub fn run_line(&self, line: &str) {
        self.run(&Vec::from_iter(line.split_whitespace()));
    }

    /// One field of `INFO`, such as `connected_clients`.
    #[track_caller]
    pub fn info(&self, name: &str) -> Option<String> {
        let command = ["INFO", "everything"];
        // A sentinel closes every client's connection when it gives the server a new role.
        let text: String = match self.try_query(&command) {
            Err(error) if error.is_connection_dropped() => self.query(&command),
            reply => {
                reply.unwrap_or_else(|error| panic!("INFO failed on {}: {error}", self.addr()))
            }
        };
        field(&text, name)
    }

    /// How often it has run `command`, in scripts too.
    pub fn calls(&self, command: &str) -> u64 {
        let Some(statistics) = self.info(&format!("cmdstat_{command}")) else { return 0 };
        statistics.split(['=', ',']).nth(1).and_then(|count| count.parse().ok()).expect("a count")
    }

    /// Every key in database 0 but for the masters' markers, which never expire, sorted.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| !key.ends_with(":master") && !key.contains(":master:"));
        keys.sort();
        keys
    }

    /// Whether the server is neither dead nor frozen.
    pub fn is_up(&self) -> bool {
        !self.frozen.load(Ordering::SeqCst) && self.process.lock().is_running()
    }

    /// Crashes the server, which saves nothing.
    pub fn kill(&self) {
        self.process.lock().kill();
        self.frozen.store(false, Ordering::SeqCst);
    }

    /// Shuts the server down, saving its data for [`restart`](Self::restart).
    pub fn stop(&self) {
        self.thaw();
        // Success shows as a closed connection.
        if let Err(error) = self.try_query::<Value>(&["SHUTDOWN", "SAVE"]) {
            assert!(error.is_io_error(), "cannot shut the server down: {error}");
        }
        self.process.lock().wait();
    }

    /// Suspends the server. Its sockets stay open, and new connections are still accepted.
    pub fn freeze(&self) {
        if !self.frozen.swap(true, Ordering::SeqCst) {
            self.process.lock().freeze();
        }
    }

    /// Resumes a frozen server.
    pub fn thaw(&self) {
        if self.frozen.swap(false, Ordering::SeqCst) {
            self.process.lock().thaw();
        }
    }

    /// Starts again on the same port with the data on disk, after a [`stop`](Self::stop) if the
    /// server is running. After a [`kill`](Self::kill), that is only what it had persisted.
    pub fn restart(&self) {
        if self.process.lock().is_running() {
            self.stop();
        }
        self.respawn();
    }

    /// Crashes the server if it is running, and starts it on the same port with no data.
    pub fn restart_empty(&self) {
        self.kill();
        let data = self.dir.path().join("data");
        fs::remove_dir_all(&data).and_then(|()| fs::create_dir(&data)).expect("cannot wipe data");
        self.respawn();
    }

    /// Starts a replica, and returns once it is in step.
    pub fn start_replica(&self) -> Self {
        let replica =
            Self::builder().config(format!("replicaof 127.0.0.1 {}", self.port())).start();
        let online = format!("port={},state=online", replica.port());
        eventually_blocking("the replica is in step", || {
            self.query::<String>(&["INFO", "replication"]).contains(&online)
        });
        replica
    }

    /// Whether `count` replicas acknowledge a write, which leaves no key behind.
    pub fn is_acknowledged_by(&self, count: usize) -> bool {
        let mut probe = redis::pipe();
        probe.publish("testkit", "").ignore().cmd("WAIT").arg(count).arg(100);
        let reply = self.connection().and_then(|mut server| probe.query(&mut server));
        let online = |index| {
            let replica = self.info(&format!("slave{index}"));
            replica.is_some_and(|replica| replica.contains("state=online"))
        };
        reply.is_ok_and(|(acknowledged,): (usize,)| acknowledged >= count) && (0..count).all(online)
    }

    /// Has a save fail. While the setting `save` is not empty, the server then refuses writes.
    pub fn fail_to_save(&self) {
        fs::create_dir(self.dir.path().join("data/dump.rdb")).expect("cannot block the snapshot");
        self.run(&["BGSAVE"]);
        eventually_blocking("saving fails", || {
            self.info("rdb_last_bgsave_status").as_deref() == Some("err")
        });
    }

    pub(crate) fn bus_port(&self) -> u16 {
        self.port.bus()
    }

    fn respawn(&self) {
        self.frozen.store(false, Ordering::SeqCst);
        *self.process.lock() = self.settings.spawn(self.dir.path());
        self.await_ready();
    }

    fn await_ready(&self) {
        eventually_blocking("the server answers", || {
            assert!(self.process.lock().is_running(), "the server exited:\n{}", self.log());
            // A refusal is an answer too: the test may have locked the default user out.
            match self.try_query::<Value>(&["PING"]) {
                Ok(_) => true,
                Err(error) => !error.is_io_error() && error.code() != Some("LOADING"),
            }
        });
    }
}

fn is_kvrocks() -> bool {
    binary().ends_with("kvrocks")
}

fn binary() -> PathBuf {
    if let Some(named) = env::var_os(BINARY_VARIABLE).filter(|name| !name.is_empty()) {
        return named.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let found = ["redis-server", "valkey-server"]
        .iter()
        .flat_map(|name| env::split_paths(&path).map(move |dir| dir.join(name)))
        .find(|candidate| candidate.is_file());
    found.unwrap_or_else(|| {
        panic!(
            "neither redis-server nor valkey-server is on PATH: run scripts/test, which installs \
             one, or set {BINARY_VARIABLE} to a server binary"
        )
    })
}

/// The value of a `name:value` line.
pub(crate) fn field(info: &str, name: &str) -> Option<String> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::to_owned)
}

/// Any text as one argument in a configuration file.
pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", escape(text, "\\x"))
}

fn encode(text: &str) -> String {
    escape(text, "%")
}

fn escape(text: &str, marker: &str) -> String {
    let escape_byte = |byte: u8| match byte {
        b'-' | b'_' | b'.' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("{marker}{byte:02X}"),
    };
    text.bytes().map(escape_byte).collect()
}
