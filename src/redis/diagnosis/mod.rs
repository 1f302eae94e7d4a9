//! Checking that a deployment is fit for locks.

mod facts;
mod master;
mod rights;
mod trial;
mod verdicts;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use redis::Value;

use self::{facts::Facts, master::Master, rights::Harm};
use crate::{
    env,
    redis::{keys::Keys, master_check::marker_keys, native::Native, server::Server},
    values::{Finding, Mode, Options, Result, Verdict},
};

const TRIAL_LEASE: Duration = Duration::from_secs(30);

pub(crate) async fn diagnose(native: &Arc<Native>) -> Result<Vec<Finding>> {
    let server = &native.server;
    let transport = &server.batcher()?.transport;
    let deadline = env::now() + server.settings.response_timeout;
    transport.connect(deadline).await?;
    let nodes = transport.masters(deadline).await?;
    let findings = nodes.iter().map(async |node| {
        let marker =
            marker_keys(&server.settings.prefix, transport, node).next().unwrap_or_default();
        let checks = examine(native, &Master { server, transport, node, marker }).await;
        let checks =
            checks.unwrap_or_else(|error| vec![("connection", verdicts::unreachable(&error))]);
        let finding = |(check, verdict)| Finding { server: node.to_string(), check, verdict };
        checks.into_iter().map(finding).collect::<Vec<_>>()
    });
    Ok(join_all(findings).await.concat())
}

async fn examine(
    native: &Arc<Native>,
    master: &Master<'_>,
) -> Result<Vec<(&'static str, Verdict)>> {
    let Server { settings, replicas, .. } = master.server;
    let facts = Facts::read(master).await?;
    let name = master.unused_name()?;
    let keys = Keys::new(&settings.prefix, &name);
    let refusals = rights::probe(master, keys.record(), facts.may_evict()).await?;
    let mut checks = vec![
        ("version", verdicts::version(&facts)),
        ("eviction", verdicts::eviction(&facts, settings.allow_eviction)),
        ("replicas", verdicts::replicas(&facts, replicas.map_or(0, |asked| asked.count))),
        ("persistence", verdicts::persistence(&facts, settings.failover_protection)),
        ("failover", verdicts::failover(&facts, settings)),
        ("acl", verdicts::rights(&refusals, &settings.prefix)),
        ("clock", verdicts::clock(&facts)),
        ("latency", verdicts::latency(&facts, settings.response_timeout)),
    ];
    // It would only fail again, and perhaps leave a key that it cannot delete.
    if refusals.iter().any(|refusal| refusal.harm() == Harm::LocksFail) {
        return Ok(checks);
    }
    let options = Options { label: Some("doctor".into()), ..Options::default() };
    let terms = options.terms(Mode::Exclusive, TRIAL_LEASE)?;
    // A heartbeat comes too late to pass for a wake-up.
    let patience = (settings.heartbeat() / 2).min(settings.response_timeout) + 2 * facts.latency;
    let outcome = trial::time_hand_off(&native.lock(&name, None), &terms, patience).await;
    let _ = master.ask::<Value>(&["DEL", keys.record(), keys.second()]).await;
    checks.push(("lock", verdicts::lock(&facts, outcome.as_ref().err())));
    if let Ok(time) = outcome {
        checks.push(("hand-off", verdicts::hand_off(time, patience)));
    }
    Ok(checks)
}
