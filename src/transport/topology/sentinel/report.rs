//! What one sentinel says, and the questions that draw it out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use redis::FromRedisValue;

use crate::{
    Error, Result, env,
    transport::{address::Address, connection::Endpoint, fault::malformed},
};

type Fields = HashMap<String, String>;

pub(super) struct SentinelReport {
    pub claim: MasterClaim,
    /// `None` if the sentinel does not let the client ask.
    pub id: Option<String>,
    /// The other sentinels that it knows, if it was asked.
    pub peers: Option<Vec<PeerSentinel>>,
}

/// A sentinel's word on who is master. Each failover has a greater epoch.
#[derive(Clone, PartialEq)]
pub(super) struct MasterClaim {
    pub epoch: u64,
    pub master: Address,
}

#[derive(Clone)]
pub(super) struct PeerSentinel {
    pub id: String,
    pub address: Address,
    pub is_down: bool,
}

#[derive(Clone)]
pub(super) struct Questions {
    pub sentinel: Arc<Endpoint>,
    pub service: Arc<str>,
}

impl Questions {
    pub async fn claim(&self) -> Result<MasterClaim> {
        let fields: Fields =
            self.ask_if_allowed(&["MASTER", &self.service]).await?.unwrap_or_default();
        let epoch = fields.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
        // During a failover MASTER gives the new epoch with the old address. Asking in this order
        // gives an address at least as new as the epoch.
        if let Some(master) = address_in(&fields).filter(|_| !has(&fields, "failover_in_progress"))
        {
            return Ok(MasterClaim { epoch, master });
        }
        match self.ask(&["GET-MASTER-ADDR-BY-NAME", &self.service]).await? {
            Some::<(String, u16)>((host, port)) => {
                Ok(MasterClaim { epoch, master: Address::tcp(&host, port) })
            }
            None => Err(Error::invalid(format!(
                "the sentinel {} monitors no service named {:?}",
                self.sentinel.host.address, self.service
            ))),
        }
    }

    pub async fn down_after(&self) -> Option<Duration> {
        let fields: Fields = self.ask(&["MASTER", &self.service]).await.ok()?;
        fields.get("down-after-milliseconds")?.parse().ok().map(Duration::from_millis)
    }

    pub async fn id(&self) -> Result<Option<String>> {
        self.ask_if_allowed(&["MYID"]).await
    }

    pub async fn peers(&self) -> Result<Option<Vec<PeerSentinel>>> {
        let peer = |fields: &Fields| {
            let id = fields.get("runid")?.clone();
            Some(PeerSentinel { id, address: address_in(fields)?, is_down: has(fields, "s_down") })
        };
        let all: Option<Vec<Fields>> = self.ask_if_allowed(&["SENTINELS", &self.service]).await?;
        Ok(all.map(|all| all.iter().filter_map(peer).collect()))
    }

    async fn ask_if_allowed<T: FromRedisValue>(&self, words: &[&str]) -> Result<Option<T>> {
        match self.ask(words).await {
            Err(error) if error.is_outage() => Err(error),
            answer => Ok(answer.ok()),
        }
    }

    async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let deadline = env::now() + self.sentinel.host.patience();
        let reply = self.sentinel.command(redis::cmd("SENTINEL").arg(words), deadline).await?;
        redis::from_redis_value(reply)
            .map_err(|_| malformed(&self.sentinel.host.address, "SENTINEL"))
    }
}

/// A sentinel lists a peer whose address another has taken with port 0.
fn address_in(fields: &Fields) -> Option<Address> {
    let port = fields.get("port")?.parse().ok().filter(|port| *port != 0)?;
    Some(Address::tcp(fields.get("ip")?, port))
}

fn has(fields: &Fields, flag: &str) -> bool {
    fields.get("flags").is_some_and(|flags| flags.split(',').any(|each| each == flag))
}
