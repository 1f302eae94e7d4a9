//! What the facts mean for locks, and what to change.

use std::time::Duration;

use super::{
    facts::{Facts, KVROCKS_SYNC, Version},
    rights::{Harm, KEYS, MARKER, Refusal, SWEEP_KEY},
};
use crate::{
    store::TRUST,
    values::{
        Error, ErrorKind, Settings,
        Severity::{self, *},
        Verdict,
    },
};

const OLDEST_VERSION: [u32; 2] = [6, 2];
const TOLERATED_SKEW_SECONDS: f64 = 1.0;
/// For the election, for clients to hear of it, and for the second that a hold needs left to move.
const PROMOTION: Duration = Duration::from_secs(5);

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
    if let Some(version) = &facts.kvrocks_version {
        return fine(format!("kvrocks {version}"));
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

pub(super) fn eviction(facts: &Facts, is_allowed: bool) -> Verdict {
    let Some(policy) = facts.eviction_policy.as_deref() else {
        return match facts.kvrocks_version {
            Some(_) => fine("Kvrocks evicts nothing"),
            None => unknown("INFO or CONFIG", "maxmemory-policy is not allkeys-*"),
        };
    };
    let advice = "set maxmemory-policy to noeviction or volatile-lru";
    match (policy.starts_with("allkeys"), facts.may_evict()) {
        (false, false) => fine(policy),
        (false, true) => {
            let found =
                format!("{policy} can evict a held SimpleLock or RedissonLock, but no other");
            flag(Warning, found, "set maxmemory-policy to noeviction if you use those")
        }
        (true, false) => flag(Warning, format!("{policy} is unsafe once maxmemory is set"), advice),
        (true, true) if is_allowed => {
            flag(Problem, format!("{policy} can evict held locks"), advice)
        }
        (true, true) => {
            let found = format!("{policy} can evict held locks, so locking is refused");
            flag(Problem, found, format!("{advice}, or accept the risk with allow_eviction"))
        }
    }
}

/// `asked` is how many replicas the client waits for.
pub(super) fn replicas(facts: &Facts, asked: u32) -> Verdict {
    let Some(connected) = facts.replicas else {
        return unknown("INFO", "every replica is connected");
    };
    let all = facts.expected_replicas;
    let found = format!("{connected} of {all} connected, {asked} waited for");
    if asked > connected {
        flag(Problem, format!("{found}: no lock can be taken"), "restore them, or wait for fewer")
    } else if (1..all).contains(&asked) {
        let advice = format!("wait for all {all}, even those that cannot be promoted, or for none");
        flag(Warning, format!("{found}: the one that is promoted may lack a write"), advice)
    } else if connected < all {
        let found = format!("{found}: a hold ends if this master is silent for {TRUST:?}");
        flag(Warning, found, "restore them; one that is gone counts for ten minutes of locking")
    } else {
        fine(found)
    }
}

pub(super) fn persistence(facts: &Facts, is_protected: bool) -> Verdict {
    // Holders put their locks back, but nobody does that for what outlives its client.
    let lost = if is_protected { "tickets, done marks and latches" } else { "locks" };
    if facts.kvrocks_version.is_some() {
        let found = format!("writes are not synced: a power cut loses recent {lost}");
        return match facts.kvrocks_syncs {
            None => unknown("CONFIG", &format!("{KVROCKS_SYNC} is yes")),
            Some(true) => fine("each write is synced"),
            Some(false) => flag(Warning, found, format!("set {KVROCKS_SYNC} yes")),
        };
    }
    let advice = "to keep those, set appendonly yes and appendfsync always";
    match (facts.append_only, facts.append_fsync.as_deref()) {
        (None, _) => unknown("INFO or CONFIG", "appendonly is yes and appendfsync is always"),
        (Some(false), _) => flag(Warning, format!("appendonly no: a crash loses {lost}"), advice),
        (Some(true), None) => unknown("CONFIG", "appendfsync is always; appendonly is yes"),
        (Some(true), Some("always")) => fine("appendonly yes, appendfsync always"),
        (Some(true), Some(fsync)) => {
            flag(Warning, format!("appendfsync {fsync}: a power cut loses recent {lost}"), advice)
        }
    }
}

pub(super) fn failover(facts: &Facts, settings: &Settings) -> Verdict {
    if !settings.failover_protection {
        let found = "protection is off: a failover or a restart can give two holders";
        return flag(Warning, found, "turn failover_protection on, or check fencing tokens");
    }
    if facts.replicas.is_none() {
        let found = "without INFO, only a client that was already running notices lost writes";
        return flag(Warning, found, "allow INFO, or check fencing tokens");
    }
    let mut found = "holders put their locks back on a new or restarted master".to_owned();
    if facts.refuses_wait {
        found += "; without WAIT, a hold takes a second longer to count as replicated";
    }
    let Some(down_after) = facts.down_after.filter(|_| facts.expected_replicas > 0) else {
        return fine(found);
    };
    // The master may fail just as renewal starts, with two thirds of the lease left.
    let needed = ((down_after + PROMOTION).as_secs_f64() * 1.5).ceil();
    if settings.lease.as_secs_f64() >= needed {
        return fine(format!("{found}; a lease of {needed}s outlasts a failover"));
    }
    let found = format!("a failed master is replaced after {down_after:?}, so holds may expire");
    flag(Warning, found, format!("raise the lease from {:?} to {needed}s", settings.lease))
}

pub(super) fn rights(refusals: &[Refusal], prefix: &str) -> Verdict {
    let (severity, effect) = match refusals.iter().map(Refusal::harm).max() {
        None => return fine("the commands, keys and channels of the locks are allowed"),
        Some(Harm::LocksFail) => (Problem, "locks fail"),
        Some(Harm::Evictable) => (Problem, "a full server can evict held locks"),
        Some(Harm::UpgradesFail) => (Problem, "an upgrade of a read lock fails if others wait"),
        Some(Harm::NoWakeUps) => (Warning, "waiters wake only by polling"),
        Some(Harm::NoSweep) => (Warning, "records that nobody ends are not swept"),
        Some(Harm::NoListing) => {
            (Warning, "locks cannot be listed, nor swept where keys are evicted")
        }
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
        let named = denied.iter().filter(|command| ![KEYS, MARKER, SWEEP_KEY].contains(command));
        let rules: String = named.map(|command| format!(" +{}", command.to_lowercase())).collect();
        found.push(format!("{} refused", denied.join(", ")));
        advice.push(format!("add to the user's ACL: ~{prefix}:* &{prefix}:*{rules}"));
    }
    if !absent.is_empty() {
        found.push(format!("the server has no {}", absent.join(", ")));
        advice.push(match absent[..] {
            ["WAIT"] => "do not ask for replicas here".into(),
            _ => format!("to avoid that, use a server that has {}", absent.join(", ")),
        });
    }
    flag(severity, format!("{}: {effect}", found.join(", and ")), advice.join("; "))
}

pub(super) fn lock(facts: &Facts, failure: Option<&Error>) -> Verdict {
    let Some(error) = failure else { return fine("one was taken, waited for and released") };
    if let Some(pause) = error.pause() {
        return flag(Warning, pause.to_string(), "it ends by itself: check again then");
    }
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
