//! A wall clock for servers that can be stepped while they run, through libfaketime.

use std::{
    fs,
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tempfile::TempDir;

use crate::{Server, ServerBuilder, eventually_blocking, process::build_preload};

/// The library that the `faketime` command preloads. It hangs at start-up under jemalloc, which most builds of the
/// server link, so the C library follows it and supplies `malloc`.
static PRELOAD: LazyLock<String> = LazyLock::new(|| {
    // It names its shared memory after its process id, and fails if a killed process has left some under that.
    let script = "rm -f /dev/shm/faketime_shm_$$ /dev/shm/sem.faketime_sem_$$
                  exec faketime -m -f +0 printenv LD_PRELOAD";
    let output = Command::new("sh").args(["-c", script]).output().expect("cannot run sh");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "faketime, from the package of that name, failed: {errors}");
    format!("{} libc.so.6", String::from_utf8_lossy(&output.stdout).trim())
});

pub struct ServerClock {
    dir: TempDir,
    /// The value of `LD_PRELOAD`.
    preload: String,
    /// Milliseconds ahead of the machine's clock.
    offset: AtomicI64,
}

impl ServerClock {
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        let dir =
            TempDir::with_prefix("redbaton-clock-").expect("cannot make a temporary directory");
        let library = build_preload("no_semaphores", dir.path());
        let preload = format!("{} {}", library.display(), *PRELOAD);
        let clock = Self { dir, preload, offset: AtomicI64::new(0) };
        clock.publish(0);
        clock
    }

    /// Settings for a server that runs on this clock.
    pub fn server(&self) -> ServerBuilder {
        Server::builder()
            .env("LD_PRELOAD", &self.preload)
            .env("FAKETIME_TIMESTAMP_FILE", self.dir.path().join("offset"))
            .env("FAKETIME_CACHE_DURATION", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }

    pub fn offset(&self) -> i64 {
        self.offset.load(Ordering::Relaxed)
    }

    /// Steps the clock, and returns once each of its `servers` shows the new time.
    pub fn step(&self, millis: i64, servers: &[&Server]) {
        let old = self.offset.fetch_add(millis, Ordering::Relaxed);
        self.publish(old + millis);
        for server in servers {
            eventually_blocking("a server's clock has stepped", || {
                let before = machine_millis();
                let (seconds, micros): (i64, i64) = server.query(&["TIME"]);
                let shown = seconds * 1000 + micros / 1000;
                let possible = shown - machine_millis() - 2..=shown - before + 2;
                possible.contains(&(old + millis)) && !possible.contains(&old)
            });
        }
    }

    /// Settings for a server whose clock is only ever [stopped](Self::stop_at), and shows that at once.
    pub fn stopped_server(&self) -> ServerBuilder {
        let library = build_preload("posix_clock", self.dir.path());
        self.server()
            .env("LD_PRELOAD", format!("{} {}", library.display(), self.preload))
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_FMT", "%s")
            .env("TZ", "UTC")
    }

    /// Has the clock stand still at this time since 1970.
    pub fn stop_at(&self, time: Duration) {
        // The last digit keeps a float from rounding down into the microsecond before.
        self.write(format!("{}.{:06}5\n", time.as_secs(), time.subsec_micros()));
    }

    fn publish(&self, millis: i64) {
        self.write(format!("{:+.3}\n", millis as f64 / 1000.0));
    }

    fn write(&self, setting: String) {
        // Renamed into place, so that no server reads half a file.
        let draft = self.dir.path().join("draft");
        fs::write(&draft, setting)
            .and_then(|()| fs::rename(&draft, self.dir.path().join("offset")))
            .expect("cannot write the clock's offset");
    }
}

fn machine_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("it is after 1970").as_millis() as i64
}
