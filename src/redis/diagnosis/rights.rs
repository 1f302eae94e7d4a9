//! Finding out by trial what the client's user may do, since reading an ACL takes an administrator.

use redis::Value;

use super::master::Master;
use crate::{
    env,
    redis::{eviction::SWEEP, keys::inbox_channel},
    transport::{self, Topic, error_kind},
    values::{Error, ErrorKind, Result},
};

const PROBE: &str = include_str!("../../../lua/admin/rights.lua");

/// Stands in for a command when it is the keys that are refused.
pub(super) const KEYS: &str = "the keys";
/// The same, when it is only the key that every client writes before it locks.
pub(super) const MARKER: &str = "the key of the master's marker";
pub(super) const SWEEP_KEY: &str = "the key of the master's sweep";

/// How servers tell a script that they lack a command. Any other error is about the trial's arguments.
const SIGNS_OF_ABSENCE: [&str; 4] =
    ["unknown command", "unknown redis command", "unsupported", "not supported"];

/// A command that the client cannot use.
#[derive(PartialEq)]
pub(super) struct Refusal {
    pub command: String,
    /// Whether an ACL denies it. If not, the server does not have it.
    pub is_denied: bool,
}

/// What the lack of a command does, the mildest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    LargeLocksStall,
    NoListing,
    NoSweep,
    NoWakeUps,
    UpgradesFail,
    Evictable,
    LocksFail,
}

impl Refusal {
    /// From the error of a command that works wherever it is allowed. `None` if that error will pass.
    fn of(command: &str, error: &Error) -> Option<Self> {
        let is_denied = error.kind() == ErrorKind::Denied;
        (is_denied || !error.is_outage()).then(|| Self { command: command.into(), is_denied })
    }

    /// From a line of the probe's reply: a command, and then the server's own words.
    fn in_script(line: &str) -> Option<Self> {
        let (command, reply) = line.split_once(' ')?;
        let is_denied = error_kind(reply) == ErrorKind::Denied;
        let is_absent = SIGNS_OF_ABSENCE.iter().any(|sign| reply.to_lowercase().contains(sign));
        (is_denied || is_absent).then(|| Self { command: command.into(), is_denied })
    }

    pub fn harm(&self) -> Harm {
        match &*self.command {
            "HSCAN" | "LSET" | "LREM" => Harm::LargeLocksStall,
            "SCAN" => Harm::NoListing,
            "PTTL" | SWEEP_KEY => Harm::NoSweep,
            "PERSIST" => Harm::Evictable,
            "PUBLISH" | "SUBSCRIBE" => Harm::NoWakeUps,
            "LPUSH" => Harm::UpgradesFail,
            _ => Harm::LocksFail,
        }
    }
}

/// `key` must be one of the master's own, and not exist.
pub(super) async fn probe(master: &Master<'_>, key: &str, may_evict: bool) -> Result<Vec<Refusal>> {
    let server = master.server;
    let channel = inbox_channel(&server.settings.prefix, &env::unique_id().simple().to_string());
    let mut refusals = Vec::new();
    let evicts = if may_evict { "1" } else { "0" };
    match master.ask::<Vec<String>>(&["EVAL", PROBE, "1", key, &channel, evicts]).await? {
        Ok(failures) => refusals.extend(failures.iter().filter_map(|it| Refusal::in_script(it))),
        Err(error) if error.kind() == ErrorKind::Denied => {
            refusals.push(command_or_keys(master, "EVAL", "return 1").await);
        }
        Err(error) => refusals.extend(Refusal::of("EVAL", &error)),
    }
    // No script has this digest, so only a denial means anything.
    let digest = "0".repeat(40);
    let is_denied = async |key: &str| {
        let reply = master.ask::<Value>(&["EVALSHA", &digest, "1", key]).await;
        reply.map(|reply| reply.is_err_and(|error| error.kind() == ErrorKind::Denied))
    };
    if is_denied(key).await? {
        refusals.push(command_or_keys(master, "EVALSHA", &digest).await);
        refusals.dedup();
    } else if server.settings.failover_protection && is_denied(&master.marker).await? {
        refusals.push(Refusal { command: MARKER.into(), is_denied: true });
    } else if may_evict && is_denied(&[&master.marker, SWEEP].concat()).await? {
        refusals.push(Refusal { command: SWEEP_KEY.into(), is_denied: true });
    }
    let mut trials = vec![&["SCAN", "0", "COUNT", "1"][..]];
    if server.replicas.is_some() {
        trials.push(&["WAIT", "0", "1"]);
    }
    for trial in trials {
        if let Err(error) = master.ask::<Value>(trial).await? {
            refusals.extend(Refusal::of(trial[0], &error));
        }
    }
    if let Err(error) = transport::try_subscribe(&server.topology, &Topic::Channel(channel)).await {
        refusals.extend(Refusal::of("SUBSCRIBE", &error));
    }
    Ok(refusals)
}

/// What was denied in a call of a script with a key: the command, if it is denied with no key too.
async fn command_or_keys(master: &Master<'_>, command: &str, script: &str) -> Refusal {
    let command = match master.ask::<Value>(&[command, script, "0"]).await {
        Ok(Err(error)) if error.kind() == ErrorKind::Denied => command,
        _ => KEYS,
    };
    Refusal { command: command.into(), is_denied: true }
}

#[cfg(test)]
mod tests {
    use super::PROBE;
    use crate::redis::linker::{LIBRARY, link};

    #[test]
    fn the_probe_tries_every_command_that_taking_a_lock_uses() {
        let source = link(LIBRARY, include_str!("../../../lua/lock/acquire.lua"))
            + include_str!("../../../lua/lock/upgrade.lua");
        let calls: Vec<_> = source.split("call('").skip(1).collect();
        assert!(calls.len() > 10);
        let commands = calls.iter().filter_map(|call| call.split('\'').next());
        // Where these are refused, `PUBLISH` takes its place, and a policy is assumed.
        for command in commands.filter(|command| !["SPUBLISH", "INFO"].contains(command)) {
            assert!(PROBE.contains(&format!("try('{command}'")), "{command}");
        }
    }
}
