//! What the facts mean for locks, and what to change.

use std::time::Duration;

use super::{
    facts::{Facts, KVROCKS_SYNC, Version},
    rights::{Harm, KEYS, Refusal},
};
use crate::values::{
    Error, ErrorKind,
    Severity::{self, *},
    Verdict,
};

const OLDEST_VERSION: [u32; 2] = [6, 2];
const TOLERATED_SKEW_SECONDS: f64 = 1.0;

fn fine(found: impl Into<String>) -> Verdict {
    Verdict { severity: Ok, found: found.into(), advice: None }
}

fn flag(severity: Severity, found: impl Into<String>, advice: impl Into<String>) -> Verdict {
    Verdict { severity, found: found.into(), advice: Some(advice.into()) }
}

fn unknown(commands: &str, instead: &str) -> Verdict {
    flag(Unknown, format!("not told by {commands}"), format!("check by other means that {instead}"))
}

pub(super) fn unreachable(error: &Error) -> Verdict {
    flag(Problem, error.to_string(), "check that it is up, and reachable from here at this address")
}

pub(super) fn version(facts: &Facts) -> Verdict {
    if let Some(kvrocks) = &facts.kvrocks {
        return fine(format!("kvrocks {}", kvrocks.version));
    }
    let advice = "use Redis 6.2 or later, or Valkey";
    // HELLO without arguments came with 6.2.
    let Some(Version { product, number }) = &facts.version else {
        return flag(Warning, "older than 6.2, or behind a proxy that lacks HELLO", advice);
    };
    let parts: Vec<u32> = number.split('.').map_while(|part| part.parse().ok()).collect();
    let found = format!("{product} {number}");
    // Some other server, then, which claims what it likes. The trial shows whether locks work.
    if parts[..] < OLDEST_VERSION[..] { flag(Warning, found, advice) } else { fine(found) }
}

pub(super) fn eviction(facts: &Facts) -> Verdict {
    let advice = "set maxmemory-policy to noeviction";
    match (facts.eviction_policy.as_deref(), facts.memory_limit) {
        _ if facts.kvrocks.is_some() => fine("Kvrocks evicts nothing"),
        (None, _) => unknown("INFO or CONFIG", "maxmemory-policy is noeviction"),
        (Some("noeviction"), _) => fine("noeviction"),
        (Some(policy), Some(0)) => {
            flag(Warning, format!("{policy} can evict held locks once maxmemory is set"), advice)
        }
        (Some(policy), _) => flag(Problem, format!("{policy} can evict held locks"), advice),
    }
}

/// `asked` is how many replicas the client waits for.
pub(super) fn replicas(facts: &Facts, asked: u32) -> Verdict {
    let Some(connected) = facts.replicas else {
        return unknown("INFO", "clients wait for every replica that can be promoted");
    };
    let found = format!("{connected} connected, {asked} waited for");
    if asked > connected {
        flag(Problem, format!("{found}: no lock can be taken"), "restore them, or wait for fewer")
    } else if asked < connected {
        let advice = format!("set the client's replicas to {connected}, or check fencing tokens");
        flag(Warning, format!("{found}: a failover can lose a held lock"), advice)
    } else {
        fine(found)
    }
}

pub(super) fn persistence(facts: &Facts) -> Verdict {
    if let Some(kvrocks) = &facts.kvrocks {
        let advice = format!("set {KVROCKS_SYNC} yes, or check fencing tokens");
        return match kvrocks.syncs {
            None => unknown("CONFIG", &format!("{KVROCKS_SYNC} is yes")),
            Some(true) => fine("each write is synced"),
            Some(false) => {
                flag(Warning, "writes are not synced: a power cut loses recent locks", advice)
            }
        };
    }
    let advice = "set appendonly yes and appendfsync always, or check fencing tokens";
    match (facts.append_only, facts.append_fsync.as_deref()) {
        (None, _) => unknown("INFO or CONFIG", "appendonly is yes and appendfsync is always"),
        (Some(false), _) => flag(Warning, "appendonly no: a crash loses held locks", advice),
        (Some(true), None) => unknown("CONFIG", "appendfsync is always; appendonly is yes"),
        (Some(true), Some("always")) => fine("appendonly yes, appendfsync always"),
        (Some(true), Some(fsync)) => {
            flag(Warning, format!("appendfsync {fsync}: a power cut loses recent locks"), advice)
        }
    }
}

pub(super) fn rights(refusals: &[Refusal], prefix: &str) -> Verdict {
    let (severity, effect) = match refusals.iter().map(Refusal::harm).max() {
        None => return fine("the commands, keys and channels of the locks are allowed"),
        Some(Harm::LocksFail) => (Problem, "locks fail"),
        Some(Harm::UpgradesFail) => (Problem, "an upgrade of a read lock fails if others wait"),
        Some(Harm::NoWakeUps) => (Warning, "waiters wake only by polling"),
        Some(Harm::NoListing) => (Warning, "locks cannot be listed"),
        Some(Harm::LargeLocksStall) => {
            (Warning, "a lock with many holders or waiters stalls the server")
        }
    };
    let commands = |is_denied| -> Vec<&str> {
        let chosen = refusals.iter().filter(|refusal| refusal.is_denied == is_denied);
        chosen.map(|refusal| &*refusal.command).collect()
    };
    let denied = commands(true);
    let absent = commands(false);
    let mut found = Vec::new();
    let mut advice = Vec::new();
    if !denied.is_empty() {
        let named = denied.iter().filter(|command| **command != KEYS);
        let rules: String = named.map(|command| format!(" +{}", command.to_lowercase())).collect();
        found.push(format!("{} refused", denied.join(", ")));
        advice.push(format!("add to the user's ACL: ~{prefix}:* &{prefix}:*{rules}"));
    }
    if !absent.is_empty() {
        found.push(format!("the server has no {}", absent.join(", ")));
        advice.push(match absent[..] {
            ["WAIT"] => "do not ask for replicas here, and check fencing tokens".into(),
            _ => format!("to avoid that, use a server that has {}", absent.join(", ")),
        });
    }
    flag(severity, format!("{}: {effect}", found.join(", and ")), advice.join("; "))
}

pub(super) fn lock(facts: &Facts, failure: Option<&Error>) -> Verdict {
    let Some(error) = failure else { return fine("one was taken, waited for and released") };
    let advice = match error.kind() {
        // `OOM` or `MISCONF`.
        ErrorKind::Server if error.is_refusal() => match facts.can_save {
            Some(true) => "free some memory, or raise maxmemory",
            Some(false) => "let the server save again: its log says why it cannot",
            None => "after OOM raise maxmemory, and after MISCONF let the server save again",
        },
        ErrorKind::NotReplicated if error.is_refusal() => {
            "restore the replicas, or lower min-replicas-to-write"
        }
        ErrorKind::NotReplicated => "restore the replicas, or wait longer or for fewer",
        _ => "no lock can be relied on here until that is put right",
    };
    flag(Problem, error.to_string(), advice)
}

pub(super) fn hand_off(time: Option<Duration>, patience: Duration) -> Verdict {
    let Some(time) = time else {
        let found = format!("no wake-up within {patience:.0?}: waiters wake only by polling");
        return flag(Warning, found, "if scripts cannot publish here, lower the waiter_timeout");
    };
    fine(format!("{time:.1?} from a release to the next waiter"))
}

pub(super) fn clock(facts: &Facts) -> Verdict {
    let Some(skew) = facts.skew else { return unknown("TIME", "the servers' clocks agree") };
    let side = if skew < 0.0 { "behind" } else { "ahead of" };
    let found = format!("{:.3} s {side} this machine", skew.abs());
    if skew.abs() <= TOLERATED_SKEW_SECONDS + facts.latency.as_secs_f64() {
        return fine(found);
    }
    let advice = "slew the clocks with NTP: a server's clock that steps, or differs from its \
                  replica's, ends leases early";
    flag(Warning, found, advice)
}

pub(super) fn latency(facts: &Facts, response_timeout: Duration) -> Verdict {
    let found = format!("{:.1?} a round trip", facts.latency);
    if facts.latency <= response_timeout / 10 {
        return fine(found);
    }
    let advice = format!("move closer, or raise the response_timeout of {response_timeout:?}");
    flag(Warning, found, advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        for (number, severity) in [("6.0.20", Warning), ("6.2.0", Ok), ("10.0.1", Ok)] {
            let facts = Facts {
                version: Some(Version { product: "redis".into(), number: number.into() }),
                ..Facts::default()
            };
            assert_eq!(version(&facts).severity, severity, "{number}");
        }
    }
}
