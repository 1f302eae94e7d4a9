//! `status`, `unlock` and `reset`.

use std::time::Duration;

use redbaton::{Holder, Lock, Mode, Status};
use serde_json::{Value, json};

use crate::{
    args::{LockFormat, Reset, Subject, Unlock},
    deployment::Deployment,
    failure::{Exit, Failure},
    find::{Found, find},
    hints::{self, Hints, PastedKey},
    json,
    output::{note, print, printable},
    report::{self, Kind},
};

/// How often `unlock` looks again for a holder that had handed the lock on within its process.
const MOST_MISSES: usize = 5;

/// What a name led to, and where.
struct Located {
    found: Found,
    /// Set if the name was a key under another prefix.
    moved: Option<Deployment>,
}

impl Located {
    /// The name as it stands comes first, since a name may look like a key.
    async fn new(deployment: &Deployment, subject: &Subject) -> Result<Self, Failure> {
        let format = subject.kind.unwrap_or(LockFormat::Native);
        if format != LockFormat::Native && deployment.quorum.is_some() {
            return Err(Failure::new(
                Exit::USAGE,
                "a simple or Redisson lock is on one server: give one URL",
            ));
        }
        let found = find(deployment, &subject.name, format).await?;
        if found.report.is_idle()
            && subject.kind.is_none()
            && let Some(PastedKey { prefix, name }) = PastedKey::parse(&subject.name)
            && let Ok(other) = deployment.under(&prefix)
            && let Ok(meant) = find(&other, &name, format).await
            && (!meant.report.is_idle() || prefix == deployment.prefix())
        {
            note(format_args!("that is the key of {name} under the prefix {prefix}"));
            return Ok(Self { found: meant, moved: Some(other) });
        }
        Ok(Self { found, moved: None })
    }

    /// Says where an idle name was looked for, and what else may have been meant.
    async fn explain(&self, deployment: &Deployment, subject: &Subject) -> Hints {
        let deployment = self.moved.as_ref().unwrap_or(deployment);
        let report = &self.found.report;
        let name = &report.name;
        let servers = deployment.servers();
        note(match report.kind {
            Kind::Simple | Kind::Redisson => format!("looked at the key {name} on {servers}"),
            _ => format!("looked for {name} under the prefix {} on {servers}", deployment.prefix()),
        });
        if subject.kind.is_some() || self.moved.is_some() {
            return Hints::default();
        }
        let hints = hints::search(deployment, name).await;
        for line in &hints.lines {
            note(line);
        }
        hints
    }
}

pub async fn status(deployment: &Deployment, subject: Subject) -> Result<Exit, Failure> {
    let located = Located::new(deployment, &subject).await?;
    let report = &located.found.report;
    let name = &report.name;
    let pause = report.status.pause();
    print(&if subject.format.json {
        json::render(&json::status(report))
    } else if !report.is_idle() || report.status.permits() == Some(0) {
        report::table(std::slice::from_ref(report))
    } else if pause.is_some() {
        printable(&format!("{name} has no holder on record"))
    } else if located.explain(deployment, &subject).await.is_elsewhere {
        printable(&format!("{name} was not found there"))
    } else {
        printable(&format!("{name} is free"))
    })?;
    if let Some(pause) = pause.filter(|_| !subject.format.json) {
        print(&pause.to_string())?;
    }
    Ok(Exit::SUCCESS)
}

pub async fn unlock(deployment: &Deployment, unlock: Unlock) -> Result<Exit, Failure> {
    if !unlock.force {
        let why = "a holder may still be working when the next one starts: add --force to evict it";
        return Err(Failure::new(Exit::USAGE, why));
    }
    let located = Located::new(deployment, &unlock.subject).await?;
    let Found { report, lock } = &located.found;
    let name = &report.name;
    let holders = report.status.holders();
    let is_done_job = report.kind == Kind::Once && holders.is_empty();
    let Some(lock) = lock.as_ref().filter(|_| !is_done_job) else {
        let why = match report.kind {
            Kind::Once => {
                format!("{name} is a job that is done: to run it again, use redbaton reset")
            }
            Kind::RateLimiter => format!(
                "{name} is a rate-limiter, which has no holder to evict: to refill it, use redbaton reset"
            ),
            Kind::RedLock => format!("{name} is a RedLock: give the URLs of all its masters"),
            kind => format!("{name} is a {}, which has no holder to evict", kind.name()),
        };
        return Err(Failure::new(Exit::CONFLICT, why));
    };
    if report.is_idle() && located.explain(deployment, &unlock.subject).await.is_elsewhere {
        let why = "nothing was evicted: to mean only that place, add --kind native";
        return Err(Failure::new(Exit::CONFLICT, why));
    }
    let evicted = if unlock.pid.is_none() && unlock.host.is_none() && unlock.token.is_none() {
        lock.force_unlock().await?
    } else {
        unlock.evict_selected(lock, report.status.clone()).await?
    };
    let has_missed = evicted.is_empty() && holders.iter().any(|holder| !unlock.selects(holder));
    if unlock.subject.format.json {
        let evicted: Value = evicted.iter().map(json::holder).collect();
        print(&json::render(&json!({ "name": name, "evicted": evicted })))?;
    } else if has_missed {
        print(&printable(&format!("{name} has no such holder")))?;
    } else if evicted.is_empty() {
        print(&printable(&format!("{name} had no holder")))?;
    } else {
        for holder in &evicted {
            print(&printable(&format!("evicted {}", report::describe(holder))))?;
        }
    }
    Ok(if has_missed { Exit::PROBLEM_FOUND } else { Exit::SUCCESS })
}

pub async fn reset(deployment: &Deployment, reset: Reset) -> Result<Exit, Failure> {
    if deployment.quorum.is_some() {
        return Err(Failure::new(
            Exit::USAGE,
            "a job or rate limiter is on one server: give one URL",
        ));
    }
    let subject = Subject { name: reset.name, kind: None, format: reset.format };
    let located = Located::new(deployment, &subject).await?;
    let client = located.moved.as_ref().unwrap_or(deployment).client();
    let report = &located.found.report;
    let name = &report.name;
    let was_reset = match (report.kind, &reset.once_key) {
        (Kind::RateLimiter, None) => {
            // A reset keeps the rate that is stored.
            client.rate_limiter(name, 1, Duration::from_secs(1)).reset().await?;
            true
        }
        (Kind::Once, Some(key)) => client.once(name).key(key).reset().await?,
        (Kind::Once, None) => client.once(name).reset().await?,
        _ if report.is_idle() => {
            if located.explain(deployment, &subject).await.is_elsewhere {
                return Err(Failure::new(Exit::CONFLICT, "nothing was reset"));
            }
            false
        }
        (kind, _) => {
            let why =
                format!("{name} is a {}, not a job that is done: nothing was reset", kind.name());
            return Err(Failure::new(Exit::CONFLICT, why));
        }
    };
    let what = reset.once_key.map_or(name.clone(), |key| format!("the key {key} of {name}"));
    print(&if subject.format.json {
        json::render(&json!({ "name": name, "reset": was_reset }))
    } else if was_reset {
        printable(&format!("reset {what}"))
    } else {
        printable(&format!("{what} had nothing to reset"))
    })?;
    Ok(Exit::SUCCESS)
}

impl Unlock {
    /// An eviction may let in a waiter of the same process, so those are evicted in their turn.
    async fn evict_selected(
        &self,
        lock: &Lock,
        mut status: Status,
    ) -> Result<Vec<Holder>, Failure> {
        let waiters = status.waiters().iter();
        // The limit keeps this from chasing a process that locks again and again.
        let mut rounds_left =
            1 + waiters.filter(|it| self.selects_process(it.host(), it.pid())).count();
        let mut misses = 0;
        let mut evicted = Vec::new();
        loop {
            let mut holders: Vec<_> =
                status.holders().iter().filter(|it| self.selects(it)).collect();
            if holders.is_empty() {
                return Ok(evicted);
            }
            if misses == MOST_MISSES {
                let why = "the lock keeps changing hands within that process: stop the process";
                return Err(Failure::new(Exit::PROBLEM_FOUND, why));
            }
            // If the other readers went first, its upgrade would be granted.
            holders.sort_by_key(|holder| holder.mode() != Mode::Upgradable);
            let count_before = evicted.len();
            for holder in holders {
                if lock.evict(holder).await? {
                    evicted.push(holder.clone());
                }
            }
            if evicted.len() == count_before {
                misses += 1;
            } else {
                rounds_left -= 1;
            }
            if rounds_left == 0 {
                return Ok(evicted);
            }
            status = lock.status().await?;
        }
    }

    fn selects(&self, holder: &Holder) -> bool {
        self.selects_process(holder.host(), holder.pid())
            && self.token.is_none_or(|token| holder.token().map(u64::from) == Some(token))
    }

    fn selects_process(&self, host: Option<&str>, pid: Option<u32>) -> bool {
        let is_on = |wanted: &String| host.is_some_and(|it| it.eq_ignore_ascii_case(wanted.trim()));
        self.pid.is_none_or(|wanted| pid == Some(wanted)) && self.host.as_ref().is_none_or(is_on)
    }
}
