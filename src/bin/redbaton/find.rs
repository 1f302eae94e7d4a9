//! Reading synchronizers by name or by pattern, whatever their kind.

use std::collections::BTreeSet;

use futures::future::join_all;
use redbaton::{Client, ErrorKind, Lock, Result, Status};

use crate::{
    args::LockFormat,
    deployment::Deployment,
    output::note,
    report::{Kind, Report},
};

pub struct Found {
    pub report: Report,
    /// `None` for what has no holders, and for a RedLock that is seen on one of its nodes.
    pub lock: Option<Lock>,
}

async fn open(name: &str, kind: Kind, lock: impl Into<Lock>) -> Result<Found> {
    let lock = lock.into();
    Ok(Found { report: Report::new(name, kind, lock.status().await?), lock: Some(lock) })
}

pub async fn find(deployment: &Deployment, name: &str, format: LockFormat) -> Result<Found> {
    let client = deployment.client();
    match (format, &deployment.quorum) {
        (LockFormat::Simple, _) => open(name, Kind::Simple, client.simple_lock(name)).await,
        (LockFormat::Redisson, _) => open(name, Kind::Redisson, client.redisson_lock(name)).await,
        (LockFormat::Native, Some(quorum)) => {
            open(name, Kind::RedLock, quorum.red_lock(name)).await
        }
        (LockFormat::Native, None) => {
            let Some(report) = client.describe(name).await?.map(Report::from) else {
                return idle(client, name).await;
            };
            let lock = match report.kind {
                Kind::Semaphore => Some(client.semaphore(name, 1).into()),
                Kind::Lock | Kind::Election | Kind::Once => Some(client.mutex(name).into()),
                _ => None,
            };
            Ok(Found { report, lock })
        }
    }
}

/// Whichever kind has this name, though it is not in use: the others meet a conflict.
async fn idle(client: &Client, name: &str) -> Result<Found> {
    let is_other_kind = |found: &Result<Found>| {
        found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
    };
    let mut found = open(name, Kind::Lock, client.mutex(name)).await;
    if is_other_kind(&found) {
        found = open(name, Kind::Semaphore, client.semaphore(name, 1)).await;
    }
    if is_other_kind(&found) {
        let count = client.count_down_latch(name).count().await?;
        let report = Report { count, ..Report::new(name, Kind::Latch, Status::default()) };
        return Ok(Found { report, lock: None });
    }
    found
}

/// Those of these names that are in use.
pub async fn by_names(
    deployment: &Deployment,
    names: impl IntoIterator<Item = &String>,
) -> Result<Vec<Report>> {
    let read = async |name: &String| match &deployment.quorum {
        Some(quorum) => {
            let report = open(name, Kind::RedLock, quorum.red_lock(name)).await?.report;
            Ok(Some(report).filter(|report| !report.is_idle()))
        }
        None => Ok(deployment.client().describe(name).await?.map(Report::from)),
    };
    join_all(names.into_iter().map(read)).await.into_iter().filter_map(Result::transpose).collect()
}

/// In order of name.
pub async fn in_use(deployment: &Deployment, pattern: &str) -> Result<Vec<Report>> {
    let nodes = deployment.nodes();
    if deployment.quorum.is_none() {
        return scan(deployment.client(), pattern).await;
    }
    // A RedLock is on a majority, so any majority of the nodes knows its name.
    let mut names = BTreeSet::new();
    let mut failures = 0;
    for scanned in join_all(nodes.iter().map(|node| scan(node, pattern))).await {
        match scanned {
            Ok(reports) => {
                let red = reports.into_iter().filter(|report| report.kind == Kind::RedLock);
                names.extend(red.map(|report| report.name));
            }
            Err(error) if 2 * (failures + 1) >= nodes.len() => return Err(error),
            Err(error) => {
                failures += 1;
                note(error);
            }
        }
    }
    by_names(deployment, &names).await
}

async fn scan(client: &Client, pattern: &str) -> Result<Vec<Report>> {
    let mut listing = client.list(pattern);
    let mut reports = Vec::new();
    while let Some(entry) = listing.next().await {
        reports.push(Report::from(entry?));
    }
    reports.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(reports)
}
