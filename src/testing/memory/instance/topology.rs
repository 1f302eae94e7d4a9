//! Commands about replicas, sentinels and clusters.

use std::time::Duration;

use super::{
    Address, ClusterView, Role,
    commands::{Call, integer, is},
    failure::{Failure, Result},
    lua::sha1_hex,
    replication::Wait,
    resp::{Bytes, Reply},
};

/// If it blocks, what it returns is not sent.
pub(super) fn wait(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    if call.instance.role == Role::Replica {
        return Err("ERR WAIT cannot be used with replica instances.".into());
    }
    let replicas = integer(&args[0])?;
    let millis = u64::try_from(integer(&args[1])?).map_err(|_| "ERR timeout is negative")?;
    let until = (millis > 0).then(|| call.now + Duration::from_millis(millis));
    let wait = Wait { replicas, offset: call.session()?.offset, until };
    Ok(call.instance.answer(&wait, call.now).unwrap_or_else(|| {
        call.instance.waits.insert(call.session, wait);
        Reply::Nil
    }))
}

pub(super) fn sentinel(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let (Role::Sentinel(monitor), [verb, service]) = (&call.instance.role, args) else {
        return Err(Failure::unsupported("SENTINEL", &args[0]));
    };
    let is_known = **service == *monitor.service.as_bytes();
    let describe = |name: &str, Address { host, port }: &Address, flags: &str| {
        let (port, epoch) = (port.to_string(), monitor.epoch.to_string());
        Reply::texts(
            [
                ["name", name],
                ["ip", host],
                ["port", &port],
                ["flags", flags],
                ["config-epoch", &epoch],
            ]
            .as_flattened(),
        )
    };
    match &verb.to_ascii_uppercase()[..] {
        b"GET-MASTER-ADDR-BY-NAME" if is_known => {
            Ok(Reply::texts([&monitor.master.host, &monitor.master.port.to_string()]))
        }
        b"GET-MASTER-ADDR-BY-NAME" => Ok(Reply::Nil),
        _ if !is_known => Err("ERR No such master with that name".into()),
        b"MASTER" => Ok(describe(&monitor.service, &monitor.master, "master")),
        b"SENTINELS" => {
            let others = monitor.others.iter().map(|it| describe(&node_id(it), it, "sentinel"));
            Ok(Reply::Array(others.collect()))
        }
        _ => Err(Failure::unsupported("SENTINEL", verb)),
    }
}

pub(super) fn asking(call: &mut Call<'_>, _: &[Bytes]) -> Result {
    view(call)?;
    call.session()?.asking = true;
    Ok(Reply::ok())
}

pub(super) fn cluster(call: &mut Call<'_>, args: &[Bytes]) -> Result {
    let view = view(call)?;
    if !is(&args[0], "SLOTS") {
        return Err(Failure::unsupported("CLUSTER", &args[0]));
    }
    let node = |address: &Address| {
        let (port, id) = (Reply::Integer(address.port.into()), Reply::text(node_id(address)));
        Reply::Array(vec![Reply::text(&address.host), port, id, Reply::Array(Vec::new())])
    };
    let entries = view.ranges.iter().map(|range| {
        let slots = [range.slots.start(), range.slots.end()].map(|&at| Reply::Integer(at.into()));
        let nodes = [&range.master].into_iter().chain(&range.replicas).map(node);
        Reply::Array(slots.into_iter().chain(nodes).collect())
    });
    Ok(Reply::Array(entries.collect()))
}

fn view<'a>(call: &'a Call<'_>) -> Result<&'a ClusterView> {
    let view = call.instance.cluster.as_ref();
    view.ok_or_else(|| "ERR This instance has cluster support disabled".into())
}

fn node_id(address: &Address) -> String {
    sha1_hex(address.to_string().as_bytes())
}
