//! The libraries that have a driver, and how each driver is built and started.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Library {
    Redbaton,
    /// redbaton's last release.
    Baseline,
    Bare,
    /// The least scripts that could keep redbaton's guarantees.
    Least,
    Redisson,
    Redsync,
    Rslock,
    #[value(skip)]
    RedisPy,
}

/// The `benches` directory.
pub fn benches_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the harness is in a directory")
}

/// A program of this workspace, which cargo has put beside the running one.
pub fn rust_program(name: &str) -> Command {
    Command::new(env::current_exe().expect("no path to this program").with_file_name(name))
}

fn built(name: &str) -> PathBuf {
    benches_dir().join("target").join(name)
}

fn peer(name: &str) -> PathBuf {
    benches_dir().join("peers").join(name)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = command.status().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(status.success(), "{program:?} failed: {status}");
    Ok(())
}

impl Library {
    /// Fetches the library and builds its driver, unless cargo has done that.
    pub fn build(self) -> Result<()> {
        match self {
            Self::Redbaton | Self::Bare | Self::Least | Self::Rslock => Ok(()),
            Self::Baseline => {
                run(&mut Command::new(benches_dir().join("../scripts/build-baseline")))
            }
            Self::Redisson => run(Command::new("mvn")
                .args(["--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"])
                .current_dir(peer("redisson"))),
            Self::Redsync => run(Command::new("go")
                .args(["build", "-buildvcs=false", "-o"])
                .arg(built("redsync-driver"))
                .current_dir(peer("redsync"))),
            Self::RedisPy => run(Command::new("python3")
                .args(["-m", "pip", "install", "--quiet", "--upgrade", "--target"])
                .arg(built("redis-py"))
                .args(["--disable-pip-version-check", "--requirement", "requirements.txt"])
                .current_dir(peer("redis-py"))),
        }
        .with_context(|| format!("cannot build the driver for {self}"))
    }

    pub(crate) fn command(self) -> Command {
        let mut command = match self {
            Self::Redbaton | Self::Bare | Self::Least | Self::Rslock => rust_program("rust-driver"),
            Self::Baseline => Command::new(built("baseline/rust-driver")),
            Self::Redisson => Command::new("java"),
            Self::Redsync => Command::new(built("redsync-driver")),
            Self::RedisPy => Command::new("python3"),
        };
        match self {
            Self::Redbaton | Self::Baseline => command.arg("redbaton"),
            Self::Bare => command.arg("bare"),
            Self::Least => command.arg("least"),
            Self::Rslock => command.arg("rslock"),
            Self::Redisson => command
                .args(["-Xmx512m", "-cp", "classes:dependency/*", "Driver"])
                .current_dir(built("redisson")),
            Self::Redsync => &mut command,
            Self::RedisPy => {
                command.arg(peer("redis-py/driver.py")).env("PYTHONPATH", built("redis-py"))
            }
        };
        command
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redbaton => "redbaton",
            Self::Baseline => "last release",
            Self::Bare => "bare pair",
            Self::Least => "least script",
            Self::Redisson => "Redisson",
            Self::Redsync => "redsync",
            Self::Rslock => "rslock",
            Self::RedisPy => "redis-py",
        })
    }
}
