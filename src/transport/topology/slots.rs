//! The replies that say who serves Cluster's slots.

use std::{collections::BTreeMap, ops::RangeInclusive};

use redis::{ServerError, Value};

use crate::transport::{address::Address, hash_slot::SLOTS};

/// Stands for the host of a node that is set to announce a name, and has none.
const UNKNOWN_HOST: &str = "?";

/// One entry of `CLUSTER SLOTS`.
#[derive(Clone)]
pub(super) struct SlotRange {
    pub slots: RangeInclusive<u16>,
    pub master: SlotNode,
    pub replicas: Vec<SlotNode>,
}

#[derive(Clone)]
pub(super) struct SlotNode {
    pub address: Address,
    pub id: Option<String>,
}

impl SlotRange {
    pub fn parse(entry: &Value, asked: &Address) -> Option<Self> {
        let [first, last, master, replicas @ ..] = entry.as_sequence()? else { return None };
        let node = |node: &Value| {
            let [host, port, rest @ ..] = node.as_sequence()? else { return None };
            let mut host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            if host.as_deref() == Some(UNKNOWN_HOST) {
                let mut metadata: BTreeMap<String, String> =
                    redis::from_redis_value_ref(rest.get(1)?).ok()?;
                host = metadata.remove("ip");
            }
            let address = asked.announced(&host.unwrap_or_default(), number(port)?);
            let id = rest.first().and_then(|id| redis::from_redis_value_ref(id).ok());
            Some(SlotNode { address, id })
        };
        Some(Self {
            slots: number(first)?..=number(last).filter(|last| *last < SLOTS)?,
            master: node(master)?,
            replicas: replicas.iter().filter_map(node).collect(),
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &SlotNode> {
        [&self.master].into_iter().chain(&self.replicas)
    }
}

fn number(value: &Value) -> Option<u16> {
    redis::from_redis_value_ref::<i64>(value).ok()?.try_into().ok()
}

/// Where a `MOVED` or `ASK` reply points.
pub(in crate::transport) struct Redirect {
    pub slot: u16,
    /// `None` if the reply gives only the port.
    pub to: Option<Address>,
    pub port: u16,
}

impl Redirect {
    pub fn parse(reply: &ServerError, asked: &Address) -> Option<Self> {
        let (slot, address) = reply.details()?.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        let slot = slot.parse().ok().filter(|slot| *slot < SLOTS)?;
        let port = port.parse().ok()?;
        let to = (host != UNKNOWN_HOST).then(|| asked.announced(host, port));
        Some(Self { slot, to, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_name_ipv6_hosts_or_none() {
        let asked = Address::tcp("node", 7000);
        let follow = |line: &str| match redis::parse_redis_value(line.as_bytes()) {
            Ok(Value::ServerError(reply)) => Redirect::parse(&reply, &asked),
            other => panic!("{other:?}"),
        };
        assert_eq!(follow("-MOVED 5 ::1:7001\r\n").unwrap().to.unwrap().to_string(), "[::1]:7001");
        assert_eq!(follow("-ASK 5 :7001\r\n").unwrap().to.unwrap().to_string(), "node:7001");
        assert_eq!(follow("-MOVED 5 ?:7001\r\n").unwrap().to, None);
        assert!(follow("-MOVED 16384 node:7001\r\n").is_none());
    }
}
