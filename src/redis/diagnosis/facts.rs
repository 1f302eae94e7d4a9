//! What a master says about itself. What it refuses to say is `None`.

use std::{collections::HashMap, time::Duration};

use redis::{InfoDict, Value};

use super::master::Master;
use crate::{env, values::Result};

const PINGS: usize = 9;
const NODE_TIMEOUT: &str = "cluster-node-timeout";
const STOCK_NODE_TIMEOUT_MS: u64 = 15_000;
pub(super) const KVROCKS_SYNC: &str = "rocksdb.write_options.sync";

#[cfg_attr(test, derive(Default))]
pub(super) struct Facts {
    pub version: Option<Version>,
    /// Set if the server is Kvrocks, which keeps its keys on disk and has settings of its own.
    pub kvrocks_version: Option<String>,
    /// Whether Kvrocks syncs each write to disk.
    pub kvrocks_syncs: Option<bool>,
    pub eviction_policy: Option<String>,
    /// In bytes. Zero is no limit.
    pub memory_limit: Option<u64>,
    pub replicas: Option<u32>,
    /// As its marker counts them: connected or not.
    pub expected_replicas: u32,
    /// It is tried only where there are replicas.
    pub refuses_wait: bool,
    /// How long a master is silent before the sentinels or the Cluster begin to replace it.
    pub down_after: Option<Duration>,
    pub append_only: Option<bool>,
    pub append_fsync: Option<String>,
    /// Whether its last writes to disk succeeded.
    pub can_save: Option<bool>,
    /// How many seconds its clock is ahead of this machine's.
    pub skew: Option<f64>,
    /// The median round trip.
    pub latency: Duration,
}

pub(super) struct Version {
    pub product: String,
    pub number: String,
}

impl Facts {
    /// Hosted services often deny `INFO` or `CONFIG`, so each stands in for the other.
    pub async fn read(master: &Master<'_>) -> Result<Self> {
        let info = InfoDict::new(&master.ask::<String>(&["INFO"]).await?.unwrap_or_default());
        let mut config = HashMap::<String, String>::new();
        for pattern in ["maxmemory*", "append*", NODE_TIMEOUT, KVROCKS_SYNC] {
            let settings = master.ask::<HashMap<_, _>>(&["CONFIG", "GET", pattern]).await?;
            config.extend(settings.unwrap_or_default());
        }
        let latency = latency(master).await?;
        let is_ok = |field| info.get::<String>(field).map(|status| status == "ok");
        let replicas = info.get("connected_slaves");
        let counted = master.ask(&["HGET", &master.marker, "replicas"]).await?.unwrap_or(None);
        let expected_replicas = replicas.max(counted).unwrap_or(0);
        let down_after = if master.server.target.is_cluster() {
            let timeout = config.get(NODE_TIMEOUT).and_then(|millis| millis.parse().ok());
            Some(Duration::from_millis(timeout.unwrap_or(STOCK_NODE_TIMEOUT_MS)))
        } else {
            master.server.topology.down_after().await
        };
        Ok(Self {
            version: version(master).await?,
            kvrocks_version: info.get("kvrocks_version"),
            kvrocks_syncs: config.get(KVROCKS_SYNC).map(|on| on == "yes"),
            eviction_policy: info.get("maxmemory_policy").or(config.remove("maxmemory-policy")),
            memory_limit: info.get("maxmemory").or_else(|| config.get("maxmemory")?.parse().ok()),
            replicas,
            expected_replicas,
            refuses_wait: expected_replicas > 0
                && master.ask::<Value>(&["WAIT", "0", "1"]).await?.is_err(),
            down_after,
            append_only: info.get("aof_enabled").or(config.get("appendonly").map(|on| on == "yes")),
            append_fsync: config.remove("appendfsync"),
            can_save: is_ok("rdb_last_bgsave_status")
                .map(|snapshot| snapshot && is_ok("aof_last_write_status") != Some(false)),
            skew: skew(master, latency).await?,
            latency,
        })
    }

    pub fn may_evict(&self) -> bool {
        self.kvrocks_version.is_none()
            && self.eviction_policy.as_deref() != Some("noeviction")
            && self.memory_limit != Some(0)
    }
}

/// From `HELLO`, which no ACL can deny.
async fn version(master: &Master<'_>) -> Result<Option<Version>> {
    let hello = master.ask::<HashMap<String, Value>>(&["HELLO"]).await?.unwrap_or_default();
    let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
    Ok(field("server").zip(field("version")).map(|(product, number)| Version { product, number }))
}

async fn latency(master: &Master<'_>) -> Result<Duration> {
    let mut round_trips = [Duration::ZERO; PINGS];
    for round_trip in &mut round_trips {
        let start = env::now();
        // A refusal takes a round trip too.
        let _ = master.ask::<Value>(&["PING"]).await?;
        *round_trip = env::since(start);
    }
    round_trips.sort();
    Ok(round_trips[PINGS / 2])
}

async fn skew(master: &Master<'_>, latency: Duration) -> Result<Option<f64>> {
    let theirs = master.ask::<(f64, f64)>(&["TIME"]).await?.ok();
    let ours = env::unix_time().saturating_sub(latency / 2);
    Ok(theirs.map(|(seconds, micros)| seconds + micros / 1e6 - ours.as_secs_f64()))
}
