//! Choosing the lock, and waiting for it.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    path::Path,
    time::{Duration, Instant},
};

use redbaton::{Guard, Lock};
use tokio::time::sleep;

use crate::{
    args::Job,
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

/// Gives a guard with most of its lease ahead, or `None` if the lock stayed busy.
pub async fn acquire(deployment: &Deployment, job: &Job) -> Result<Option<Guard>, Failure> {
    let lock = choose(deployment, job)?;
    let wait = if job.nonblock { Duration::ZERO } else { job.wait.unwrap_or(Duration::MAX) };
    if wait < SHORT_WAIT {
        lock.status().await?;
    }
    let mut request = lock.try_lock().timeout(wait).lease(job.lease).label(label(job));
    if let Some(min_hold) = job.min_hold.filter(|min_hold| !min_hold.is_zero()) {
        request = request.min_hold(min_hold);
    }
    let guard = tokio::select! { guard = request => guard?, never = announce(&lock, &job.name) => match never {} };
    // A grant that was handed over starts short, which would look like failing renewals.
    if let Some(guard) = &guard
        && guard.valid_until() < Instant::now() + job.lease * 2 / 3
    {
        guard.extend(job.lease).await?;
    }
    Ok(guard)
}

fn choose(deployment: &Deployment, job: &Job) -> Result<Lock, Failure> {
    let name = &job.name;
    Ok(match (deployment, job.permits) {
        (Deployment::Several { .. }, permits) if permits.is_some() || job.shared || job.fair => {
            let why =
                "several URLs make a RedLock, which cannot honour --shared, --permits or --fair";
            return Err(Failure::new(Exit::USAGE, why));
        }
        (Deployment::Several { quorum, .. }, _) => quorum.red_lock(name).into(),
        (Deployment::Single(client), Some(permits)) => client.semaphore(name, permits).into(),
        (Deployment::Single(client), _) if job.shared => client.read_write_lock(name).reader(),
        (Deployment::Single(client), _) if job.fair => client.fair_lock(name).into(),
        (Deployment::Single(client), _) => client.mutex(name).into(),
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
async fn announce(lock: &Lock, name: &str) -> Infallible {
    while io::stderr().is_terminal() {
        sleep(QUIET_WAIT).await;
        let Ok(status) = lock.status().await else { continue };
        let [first, others @ ..] = status.holders() else { continue };
        let others = (!others.is_empty()).then(|| format!(", and {} more", others.len()));
        note(format_args!("waiting for {name}: {}{}", describe(first), others.unwrap_or_default()));
        break;
    }
    std::future::pending().await
}
