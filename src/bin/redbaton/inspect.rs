//! `list`, `status` and `unlock`.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    time::Duration,
};

use futures::future::join_all;
use redbaton::{Client, ErrorKind, Lock, Status};
use serde_json::{Value, json};

use crate::{
    args::{Format, List},
    deployment::Deployment,
    failure::{Exit, Failure},
    json,
    output::{note, print, printable, remark},
    report::{self, Kind, Report},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// Each refresh scans the whole keyspace.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

pub async fn list(deployment: &Deployment, list: List) -> Result<Exit, Failure> {
    if list.interval < LEAST_INTERVAL {
        return Err(Failure::new(Exit::USAGE, "--interval must be 100ms at least"));
    }
    let redraws = list.watch && !list.format.json && io::stdout().is_terminal();
    let start = if redraws { CLEAR_SCREEN } else { "" };
    loop {
        match in_use(deployment, &list.pattern).await {
            Ok(reports) if list.format.json => {
                print(&json::render(&reports.iter().map(json::report).collect()))?;
            }
            Ok(reports) => print(&format!("{start}{}", report::table(&reports)))?,
            // An outage is when people watch.
            Err(error) if list.watch && is_outage(&error) && redraws => {
                print(&format!("{start}{}", remark(error)))?;
            }
            Err(error) if list.watch && is_outage(&error) => note(error),
            Err(error) => return Err(error.into()),
        }
        if !list.watch {
            return Ok(Exit::SUCCESS);
        }
        tokio::time::sleep(list.interval).await;
    }
}

pub async fn status(deployment: &Deployment, name: &str, format: Format) -> Result<Exit, Failure> {
    let report = find(deployment, name).await?.report;
    print(&if format.json {
        json::render(&json::report(&report))
    } else if report.is_idle() {
        printable(&format!("{name} is free"))
    } else {
        report::table(&[report])
    })?;
    Ok(Exit::SUCCESS)
}

pub async fn unlock(
    deployment: &Deployment,
    name: &str,
    force: bool,
    format: Format,
) -> Result<Exit, Failure> {
    if !force {
        let why = "a holder may still be working when the next one starts: add --force to evict it";
        return Err(Failure::new(Exit::USAGE, why));
    }
    let Found { report, lock } = find(deployment, name).await?;
    let Some(lock) = lock else {
        let why = match report.kind {
            Kind::RedLock => format!("{name} is a RedLock: give the URLs of all its masters"),
            _ => format!("{name} is a latch, which has no holder to evict"),
        };
        return Err(Failure::new(Exit::CONFLICT, why));
    };
    let evicted = lock.force_unlock().await?;
    if format.json {
        let evicted: Value = evicted.iter().map(json::holder).collect();
        print(&json::render(&json!({ "name": name, "evicted": evicted })))?;
    } else if evicted.is_empty() {
        print(&printable(&format!("{name} had no holder")))?;
    } else {
        for holder in &evicted {
            print(&printable(&format!("evicted {}", report::describe(holder))))?;
        }
    }
    Ok(Exit::SUCCESS)
}

struct Found {
    report: Report,
    /// `None` for a latch, and for a RedLock that is seen on one of its nodes.
    lock: Option<Lock>,
}

/// Whichever kind of synchronizer has this name: the others meet a conflict.
async fn find(deployment: &Deployment, name: &str) -> redbaton::Result<Found> {
    let open = async |kind, lock: Lock| {
        let report = Report { name: name.into(), kind, status: lock.status().await?, count: None };
        redbaton::Result::Ok(Found { report, lock: Some(lock) })
    };
    let client = match deployment {
        Deployment::Single(client) => client,
        Deployment::Several { quorum, .. } => {
            return open(Kind::RedLock, quorum.red_lock(name).into()).await;
        }
    };
    let is_other_kind = |found: &redbaton::Result<Found>| {
        found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
    };
    let mut found = open(Kind::Lock, client.mutex(name).into()).await;
    if is_other_kind(&found) {
        found = open(Kind::Semaphore, client.semaphore(name, 1).into()).await;
    }
    if is_other_kind(&found) {
        found = client.count_down_latch(name).count().await.map(|count| {
            let status = Status::default();
            Found {
                report: Report { name: name.into(), kind: Kind::Latch, status, count },
                lock: None,
            }
        });
    }
    if is_other_kind(&found) {
        // Only a listing shows one node's view of a RedLock.
        let literal = name.replace('\\', "\\\\").replace('*', "\\*").replace('?', "\\?");
        if let Some(report) = scan(client, &literal).await?.pop() {
            return Ok(Found { report, lock: None });
        }
    }
    found
}

async fn in_use(deployment: &Deployment, pattern: &str) -> redbaton::Result<Vec<Report>> {
    let Deployment::Several { nodes, .. } = deployment else {
        return scan(&deployment.nodes()[0], pattern).await;
    };
    // A RedLock is on a majority, so any majority of the nodes knows its name.
    let (mut names, mut failures) = (BTreeSet::new(), 0);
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
    let found = join_all(names.iter().map(|name| find(deployment, name))).await;
    let reports = found.into_iter().map(|found| Ok(found?.report));
    reports.filter(|report| !report.as_ref().is_ok_and(Report::is_idle)).collect()
}

/// In order of name, and each once, although `SCAN` may repeat a key.
async fn scan(client: &Client, pattern: &str) -> redbaton::Result<Vec<Report>> {
    let (mut listing, mut reports) = (client.list(pattern), Vec::new());
    while let Some(entry) = listing.next().await {
        reports.push(Report::from(entry?));
    }
    reports.sort_by(|a, b| (&a.name, a.kind).cmp(&(&b.name, b.kind)));
    reports.dedup_by(|a, b| a.name == b.name && a.kind == b.kind);
    Ok(reports)
}

fn is_outage(error: &redbaton::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NoQuorum)
}
