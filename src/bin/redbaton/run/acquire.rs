//! Choosing the lock, and waiting for it.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    ops::Deref,
    path::Path,
    time::{Duration, Instant},
};

use redbaton::{Guard, Lock, Turn};
use tokio::time::sleep;

use super::supervise::Timing;
use crate::{
    args::{Job, LockFormat},
    deployment::Deployment,
    failure::{Exit, Failure},
    output::note,
    report::describe,
};

/// A wait shorter than this could be used up by connecting.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// A wait shorter than this is not worth a message.
const QUIET_WAIT: Duration = Duration::from_millis(250);
/// At four bytes each, these fit in a label.
const LABEL_CHARACTERS: usize = 64;

pub enum Acquired {
    Held(Held),
    Busy,
    /// The command has succeeded in this period, or with this key, already.
    Done,
}

pub enum Held {
    Lock(Guard),
    Once(redbaton::Job),
}

impl Deref for Held {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        match self {
            Self::Lock(guard) => guard,
            Self::Once(job) => job,
        }
    }
}

/// Waits as the options say. A guard has most of its lease ahead.
pub async fn acquire(
    deployment: &Deployment,
    job: &Job,
    timing: &Timing,
) -> Result<Acquired, Failure> {
    let lock = choose(deployment, job)?;
    let name = &job.name;
    let wait = if job.nonblock { Duration::ZERO } else { job.wait.unwrap_or(Duration::MAX) };
    if wait < SHORT_WAIT {
        lock.status().await?;
    }
    let take = async |wait| match job.is_once() {
        true => take_turn(deployment, job, timing, wait).await,
        false => take_lock(&lock, job, timing, wait).await,
    };
    let request = async {
        // A client's first attempt also checks the master, and a try has no deadline for that to use up.
        if !wait.is_zero() && wait < SHORT_WAIT {
            match take(Duration::ZERO).await {
                Ok(Acquired::Busy) => {}
                Err(error) if error.is_retryable() => {}
                outcome => return outcome,
            }
        }
        take(wait).await
    };
    let acquired = tokio::select! {
        acquired = request => acquired?,
        never = announce(&lock, job, wait) => match never {},
    };
    match &acquired {
        // A grant that was handed over starts short, which would look like failing renewals.
        Acquired::Held(guard) if guard.lease_end() < Instant::now() + timing.lease * 2 / 3 => {
            guard.extend(timing.lease).await?;
        }
        Acquired::Busy if job.verbose => {
            note(format_args!(
                "{name} is busy: {}",
                holders(&lock).await.unwrap_or("it has since changed hands".into())
            ));
        }
        Acquired::Done if job.verbose => match &job.once_key {
            Some(key) => note(format_args!("{name} has already run with the key {key}")),
            None => note(format_args!("{name} has already run in this period")),
        },
        _ => {}
    }
    Ok(acquired)
}

async fn take_lock(
    lock: &Lock,
    job: &Job,
    timing: &Timing,
    wait: Duration,
) -> redbaton::Result<Acquired> {
    let mut request = lock.try_lock().timeout(wait).lease(timing.lease).label(label(job));
    if let Some(min_hold) = job.min_hold.filter(|min_hold| !min_hold.is_zero()) {
        request = request.min_hold(min_hold);
    }
    if let Some(longest) = timing.longest_hold() {
        request = request.max_hold(longest);
    }
    Ok(request.await?.map_or(Acquired::Busy, |guard| Acquired::Held(Held::Lock(guard))))
}

async fn take_turn(
    deployment: &Deployment,
    job: &Job,
    timing: &Timing,
    wait: Duration,
) -> redbaton::Result<Acquired> {
    let once = deployment.client().once(&job.name);
    let mut once = once.wait_up_to(wait).lease(timing.lease).label(label(job));
    if let Some(period) = job.once_per {
        once = once.every(period);
    }
    if let Some(key) = &job.once_key {
        once = once.key(key);
    }
    if let Some(span) = job.remember {
        once = once.remember(span);
    }
    if let Some(longest) = timing.longest_hold() {
        once = once.max_hold(longest);
    }
    Ok(match once.begin().await? {
        Turn::Yours(job) => Acquired::Held(Held::Once(job)),
        Turn::Done => Acquired::Done,
        _ => Acquired::Busy,
    })
}

fn choose(deployment: &Deployment, job: &Job) -> Result<Lock, Failure> {
    let name = &job.name;
    let client = deployment.client();
    let is_plain = !(job.permits.is_some() || job.shared || job.fair || job.is_once());
    let refuse = |what| {
        let why = format!(
            "{what}, which cannot honour --shared, --permits, --fair, --once-per or --once-key"
        );
        Err(Failure::new(Exit::USAGE, why))
    };
    Ok(match (&deployment.quorum, job.permits) {
        (Some(_), _) if job.kind != LockFormat::Native => {
            return Err(Failure::new(
                Exit::USAGE,
                "several URLs make a RedLock, which takes no --kind",
            ));
        }
        (Some(_), _) if !is_plain => return refuse("several URLs make a RedLock"),
        _ if job.kind != LockFormat::Native && !is_plain => {
            return refuse("--kind names another library's lock");
        }
        _ if job.kind == LockFormat::Simple => client.simple_lock(name).into(),
        _ if job.kind == LockFormat::Redisson => client.redisson_lock(name).into(),
        (Some(quorum), _) => quorum.red_lock(name).into(),
        (None, Some(permits)) => client.semaphore(name, permits).into(),
        (None, _) if job.shared => client.read_write_lock(name).reader(),
        (None, _) if job.fair => client.fair_lock(name).into(),
        (None, _) => client.mutex(name).into(),
    })
}

/// The default leaves out the arguments, which may hold secrets.
fn label(job: &Job) -> String {
    job.label.clone().unwrap_or_else(|| {
        let program = job.command.first().and_then(|path| Path::new(path).file_name());
        program.unwrap_or_default().to_string_lossy().chars().take(LABEL_CHARACTERS).collect()
    })
}

/// Tells a person, once, whom the wait is for.
async fn announce(lock: &Lock, job: &Job, wait: Duration) -> Infallible {
    while !wait.is_zero() && (job.verbose || io::stderr().is_terminal()) {
        sleep(QUIET_WAIT).await;
        if let Some(holders) = holders(lock).await {
            note(format_args!("waiting for {}: {holders}", job.name));
            break;
        }
    }
    std::future::pending().await
}

async fn holders(lock: &Lock) -> Option<String> {
    let status = lock.status().await.ok()?;
    let (first, others) = status.holders().split_first()?;
    let others = (!others.is_empty()).then(|| format!(", and {} more", others.len()));
    Some(describe(first) + &others.unwrap_or_default())
}
