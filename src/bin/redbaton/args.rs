//! The command line.

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use clap::{Parser, Subcommand, ValueEnum, error::ErrorKind};
use clap_complete::Shell;

use crate::{
    duration,
    failure::{Exit, Failure},
    output::printable,
};

/// Runs commands under distributed locks on Redis or Valkey, and shows who holds them.
#[derive(Parser)]
#[command(name = "redbaton", version)]
pub struct Args {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub action: Action,
}

// These override what `Config::from_env` has read. clap must not read the variables too: it would
// take a stray space or an empty value otherwise than the services do, and so another lock.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server, such as redis://host:6379. Give several independent masters for a RedLock [env: REDBATON_URL]
    #[arg(long, global = true)]
    pub url: Vec<String>,
    /// Read the password or token from this file, and again whenever it may have changed [env: REDBATON_PASSWORD_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// What the keys start with, if the services have set their own [env: REDBATON_PREFIX]
    #[arg(long, global = true)]
    pub prefix: Option<String>,
    /// Count a lock as held only once this many replicas have it [env: REDBATON_REPLICAS]
    #[arg(long, global = true, value_name = "N")]
    pub replicas: Option<u32>,
    /// Connect to REACHABLE in place of ANNOUNCED. Each is HOST:PORT or HOST [env: REDBATON_MAP_ADDRESS]
    #[arg(long, global = true, value_name = "ANNOUNCED=REACHABLE", value_delimiter = ',')]
    pub map_address: Vec<String>,
    /// Trust these PEM certificates in place of the system's [env: REDBATON_CACERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// The name that every server's certificate must cover, if that is not its address [env: REDBATON_SNI]
    #[arg(long, global = true, value_name = "NAME")]
    pub sni: Option<String>,
    /// Present this PEM certificate to the server [env: REDBATON_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The PEM private key of --cert, unless that file has it too [env: REDBATON_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock: flock(1) across machines
    #[command(
        after_help = "A TIME is a number of seconds, or has units: 5, 0.5, 30s, 2m, 1h30m.\n\
        The command gets an exclusive lock's fencing token in REDBATON_TOKEN.\n\
        The exit status is the command's, or 1 if the lock is busy, or 75 if it was lost."
    )]
    Run(Job),
    /// Show the synchronizers in use, with their holders and waiters
    List(List),
    /// Show live holders, waiters and the longest waits
    Top(Top),
    /// Show who holds one synchronizer and who waits for it
    Status(Subject),
    /// Evict the holders of a lock or semaphore
    Unlock(Unlock),
    /// Forget that a job is done, or refill a rate limiter
    Reset(Reset),
    /// Check that a deployment is fit for locks
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Print the man page
    Man {
        /// Write it to this directory, with a page for each command
        directory: Option<PathBuf>,
    },
}

/// The processes that `run` starts. They are apart so that no completion offers them.
#[derive(Parser)]
pub enum Internal {
    Launch {
        parent: i32,
        /// The descriptor of a pipe, for saying whether the command started.
        pipe: i32,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    Watchdog {
        #[arg(value_parser = clap::value_parser!(i32).range(2..))]
        group: i32,
    },
    Witness,
}

#[derive(clap::Args)]
pub struct Job {
    /// The lock's name
    pub name: String,
    /// The program and its arguments. Put -- before them
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Fail rather than wait
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,
    /// Wait at most this long
    #[arg(short, long, visible_alias = "timeout", value_name = "TIME", value_parser = duration::parse)]
    pub wait: Option<Duration>,
    /// The exit status when -n or -w gives up
    #[arg(short = 'E', long, value_name = "N", default_value_t = 1)]
    pub conflict_exit_code: u8,
    /// Take the lock alone. This is the default
    #[arg(short = 'x', long, short_alias = 'e', group = "mode")]
    pub exclusive: bool,
    /// Share the lock with other readers
    #[arg(short, long, group = "mode")]
    pub shared: bool,
    /// Take one permit of a semaphore that has N
    #[arg(long, value_name = "N", group = "mode")]
    pub permits: Option<u32>,
    /// The format of the lock, to exclude another library's holders
    #[arg(long, ignore_case = true, default_value = "native", hide_default_value = true)]
    pub kind: LockFormat,
    /// Insist on strict order of arrival, which a RedLock cannot give
    #[arg(long)]
    pub fair: bool,
    /// How long the lock outlives a crash. It is renewed, so it does not limit the command [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub lease: Option<Duration>,
    /// Keep the lock taken this long even if the command ends sooner
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub min_hold: Option<Duration>,
    /// Free the lock at once if the command fails, whatever --min-hold says
    #[arg(long)]
    pub release_on_failure: bool,
    /// Stop the command if it is still running after this long
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub max_hold: Option<Duration>,
    /// Skip the command if it has succeeded in this period of the server's clock, on any host
    #[arg(
        long,
        value_name = "TIME",
        conflicts_with_all = ["shared", "permits", "fair", "min_hold"],
        value_parser = duration::parse
    )]
    pub once_per: Option<Duration>,
    /// Skip the command if it has succeeded with this key, such as today's date, on any host
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["shared", "permits", "fair", "min_hold", "once_per"])]
    pub once_key: Option<String>,
    /// How long the key of --once-key stays done [default: forever]
    #[arg(long, value_name = "TIME", requires = "once_key", conflicts_with = "once_per", value_parser = duration::parse)]
    pub remember: Option<Duration>,
    /// Say who has the lock when it is busy, and why a command is skipped
    #[arg(short, long)]
    pub verbose: bool,
    /// What list and status show for this job [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
}

impl Job {
    pub fn is_once(&self) -> bool {
        self.once_per.is_some() || self.once_key.is_some()
    }
}

#[derive(clap::Args)]
pub struct List {
    /// A glob that names must match, such as 'orders:*'
    #[arg(default_value = "*")]
    pub pattern: String,
    /// Refresh until interrupted
    #[arg(long)]
    pub watch: bool,
    /// The pause between refreshes
    #[arg(long, value_name = "TIME", default_value = "2s", requires = "watch", value_parser = duration::parse)]
    pub interval: Duration,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct Top {
    /// A glob that names must match, such as 'orders:*'
    #[arg(default_value = "*")]
    pub pattern: String,
    /// The pause between refreshes
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration::parse)]
    pub interval: Duration,
    /// Stop after this many refreshes [default: never on a terminal, and otherwise 1]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub iterations: Option<u64>,
    /// Show this many names at most
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: usize,
}

#[derive(clap::Args)]
pub struct Subject {
    /// The name as the services spell it, or its key as redis-cli shows it
    pub name: String,
    /// The format of the lock, which also turns off the search for it elsewhere
    #[arg(long, ignore_case = true)]
    pub kind: Option<LockFormat>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LockFormat {
    /// Any synchronizer under the prefix. This is the default
    Native,
    /// A plain key, as simple_lock, redis-py and redsync set it
    Simple,
    /// Redisson's RLock
    Redisson,
}

#[derive(clap::Args)]
pub struct Unlock {
    #[command(flatten)]
    pub subject: Subject,
    /// Go ahead, although a holder may still be working
    #[arg(short, long)]
    pub force: bool,
    /// Evict only the holders with this process id
    #[arg(long)]
    pub pid: Option<u32>,
    /// Evict only the holders on this host
    #[arg(long)]
    pub host: Option<String>,
    /// Evict only the holder with this token, as status shows it
    #[arg(long)]
    pub token: Option<u64>,
}

#[derive(clap::Args)]
pub struct Reset {
    /// The name of the job or rate limiter, or its key as redis-cli shows it
    pub name: String,
    /// Forget only this key of the job
    #[arg(long, value_name = "TEXT")]
    pub once_key: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one line of JSON in place of a table
    #[arg(long)]
    pub json: bool,
}

pub fn internal() -> Option<Internal> {
    let is_internal = env::args_os().nth(1)?.to_str().is_some_and(Internal::has_subcommand);
    is_internal.then(Internal::parse)
}

pub fn parse() -> Result<Args, Failure> {
    Args::try_parse().map_err(|error| {
        if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
            error.exit();
        }
        Failure::verbatim(Exit::USAGE, censor(error.to_string()))
    })
}

/// A complaint quotes the argument at fault, which may be a misplaced URL with its password.
fn censor(mut complaint: String) -> String {
    for argument in env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        if let Some((before, _)) = argument.rsplit_once('@')
            && let Some((_, login)) = before.split_once("://")
        {
            complaint = complaint.replace(&format!("{login}@"), "…@");
        }
    }
    complaint.lines().map(printable).collect::<Vec<_>>().join("\n")
}
