//! Faults of the servers, one at a time, each with the assumption that it breaks.

use std::{collections::HashSet, thread, time::Duration};

use redbaton_testkit::{Cluster, Server, await_some, eventually_blocking};

use self::Trouble::*;
use super::{Lane, addresses, failover, secrets};
use crate::{
    clock::{Span, Time},
    crew::Crew,
    deployment::{Deployment, Shape},
    history::{Exposure, Fault, Harm},
    plan::{Plan, Regime, Topology},
};

/// The greatest step back, and the greatest gap between two masters' clocks. Tokens are promised to rise only while
/// it is less than the retention and than any outage that loses data.
const SKEW_MILLIS: u64 = 300;
/// How long a client goes on accepting grants without a further check of its master.
const NEXT_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    FreezeServer,
    FlushScripts,
    FillMemory,
    FillCache,
    ClockBack,
    ClockForward,
    RestartWithData,
    RestartEmpty,
    /// With the data that it had a moment before.
    RestartFromSnapshot,
    /// Two of a quorum's five nodes.
    RestartMinorityEmpty,
    FlushData,
    Reshard,
    /// `CLUSTER FAILOVER`, which waits for the replica to catch up.
    SwapRoles,
    /// The same, and then the old master leaves the cluster and runs on.
    ScaleIn,
    /// The master dies with writes that its replicas never saw.
    CrashFailover,
    /// A replica is promoted while the master still serves.
    SplitFailover,
    /// The workers' name leads to another server, while the old one still serves.
    MoveName,
    /// A master's address leads to a node of another cluster.
    ReuseAddress,
    ReplaceSentinel,
    /// The workers' provider gives another login, and the server then revokes it.
    RotateSecret,
}

impl Trouble {
    fn choices(plan: &Plan) -> Vec<Self> {
        if plan.cache.is_some() {
            return vec![FillCache, FillCache, FillCache, FreezeServer, RestartWithData];
        }
        let mut all = vec![FreezeServer, FlushScripts, FillMemory, RestartWithData];
        all.extend([ClockBack, ClockForward, RotateSecret]);
        all.extend_from_slice(match plan.topology {
            Topology::Standalone => &[RestartEmpty, RestartFromSnapshot, FlushData, MoveName],
            Topology::Quorum => &[RestartEmpty, RestartMinorityEmpty],
            Topology::Sentinel => {
                &[RestartEmpty, RestartFromSnapshot, CrashFailover, SplitFailover, ReplaceSentinel]
            }
            Topology::Cluster => &[
                FlushData,
                RestartFromSnapshot,
                Reshard,
                Reshard,
                SwapRoles,
                ScaleIn,
                ReuseAddress,
                CrashFailover,
                SplitFailover,
            ],
        });
        let tolerated = match plan.regime {
            Regime::Safe => Harm::Pause,
            Regime::Acked => Harm::Unacknowledged,
            Regime::Lossy => Harm::TwoMasters,
        };
        all.retain(|trouble| trouble.harm(plan.regime) <= tolerated);
        all
    }

    /// The documented limits. `newcomers` are the times in which a worker had yet to get its first lock.
    fn exposure(self, plan: &Plan, span: Span, newcomers: &[Span]) -> Exposure {
        let lease = Span { from: span.from, to: span.to + plan.rules.lease };
        // A worker that has locked on one of several masters may never have met another.
        let remembers = matches!(plan.topology, Topology::Standalone | Topology::Sentinel)
            && !newcomers.iter().any(|newcomer| newcomer.touches(lease));
        match self {
            CrashFailover | SplitFailover if plan.regime == Regime::Lossy => Exposure::Reservations,
            RestartEmpty if remembers => Exposure::Nothing,
            FlushData if remembers => {
                Exposure::Grants(Span { from: span.from, to: lease.to.min(span.to + NEXT_CHECK) })
            }
            // The steps are too small to be seen, and the name moves back to a server that was never demoted.
            FlushData | RestartEmpty | ClockForward | MoveName => Exposure::Grants(lease),
            _ => Exposure::Nothing,
        }
    }

    fn harm(self, regime: Regime) -> Harm {
        match self {
            CrashFailover | SplitFailover if regime == Regime::Acked => Harm::Unacknowledged,
            SplitFailover | MoveName => Harm::TwoMasters,
            CrashFailover | ClockForward | RestartEmpty | RestartFromSnapshot | FlushData => {
                Harm::Holds
            }
            RestartWithData | Reshard | ScaleIn | SwapRoles => Harm::Pause,
            FreezeServer | FlushScripts | FillMemory | FillCache | ClockBack
            | RestartMinorityEmpty | ReuseAddress | ReplaceSentinel | RotateSecret => Harm::Nothing,
        }
    }
}

pub(super) fn torment(mut lane: Lane, deployment: &Deployment, crew: &Crew) {
    let plan = lane.shared.plan;
    let (choices, mut deck) = (Trouble::choices(plan), Vec::new());
    let mut elected = HashSet::new();
    let mut inflicted = Vec::new();
    while lane.rest(600) {
        let trouble = lane.draw(&mut deck, &choices);
        let mut masters = deployment.masters();
        lane.rng.shuffle(&mut masters);
        if trouble == ReuseAddress {
            // A worker that starts while most seeds are out of reach has to believe the one that answers.
            masters.retain(|master| !deployment.is_seed(master));
            if masters.is_empty() {
                continue;
            }
        }
        masters.truncate(match (plan.topology, trouble) {
            (Topology::Quorum, RestartEmpty) => lane.rng.usize(3..=5),
            (Topology::Quorum, RestartMinorityEmpty) => 2,
            (Topology::Quorum, _) => lane.rng.usize(1..=5),
            _ => 1,
        });
        let restarts = matches!(
            trouble,
            RestartWithData | RestartEmpty | RestartFromSnapshot | RestartMinorityEmpty
        );
        if restarts && plan.topology == Topology::Quorum {
            await_maturity(deployment);
        }
        let swaps_roles = matches!(trouble, SwapRoles | ScaleIn);
        // A replica that has just won an election cannot stand again for some time.
        if let (true, Shape::Cluster(cluster)) = (swaps_roles, &deployment.shape)
            && !elected
                .insert(cluster.replica_of(failover::node_of(deployment, masters[0])).server.port())
        {
            continue;
        }
        let changes_roles = swaps_roles || matches!(trouble, CrashFailover | SplitFailover);
        let needs_network = (restarts || changes_roles || trouble == ReuseAddress)
            && !deployment.nodes().is_empty();
        let _whole = needs_network.then(|| lane.shared.network.write());
        let from = Time::now();
        inflict(&mut lane, trouble, deployment, &masters);
        inflicted.push((trouble, Span { from, to: Time::now() }));
        if trouble.harm(plan.regime) == Harm::Holds && restarts && !deployment.nodes().is_empty() {
            // The replicas have just copied the loss, and to promote one now is a documented limit.
            thread::sleep(plan.rules.lease);
        }
    }
    let newcomers = crew.newcomers();
    lane.shared.faults.lock().extend(inflicted.into_iter().map(|(trouble, span)| Fault {
        what: format!("{trouble:?}"),
        span,
        harm: trouble.harm(plan.regime),
        exposure: trouble.exposure(plan, span, &newcomers),
    }));
}

fn inflict(lane: &mut Lane, trouble: Trouble, deployment: &Deployment, masters: &[&Server]) {
    let run = |command: &[&str]| masters.iter().for_each(|master| master.run(command));
    let cluster = || match &deployment.shape {
        Shape::Cluster(cluster) => cluster,
        _ => unreachable!("only a cluster has slots"),
    };
    match trouble {
        FreezeServer => {
            masters.iter().for_each(|master| master.freeze());
            lane.linger();
            masters.iter().for_each(|master| master.thaw());
        }
        FlushScripts => run(&["SCRIPT", "FLUSH"]),
        FlushData => run(&["FLUSHALL"]),
        FillMemory => {
            run(&["CONFIG", "SET", "maxmemory", "1"]);
            lane.linger();
            run(&["CONFIG", "SET", "maxmemory", "0"]);
        }
        FillCache => crate::cache::fill(masters, || lane.linger()),
        ClockBack => {
            let millis = lane.rng.u64(50..=SKEW_MILLIS);
            step_clock(deployment, -(millis as i64));
            // The next fault may lose the data, and the last token with it.
            thread::sleep(Duration::from_millis(millis));
        }
        ClockForward => {
            let most = if deployment.clocks.len() > 1 { SKEW_MILLIS } else { 1000 };
            step_clock(deployment, lane.rng.u64(50..=most) as i64);
        }
        RestartWithData => {
            // Only the independent servers keep a log. The others save as they shut down.
            let stop = if deployment.nodes().is_empty() { Server::kill } else { Server::stop };
            masters.iter().copied().for_each(stop);
            lane.linger();
            masters.iter().for_each(|master| master.restart());
            failover::await_replication(deployment);
        }
        RestartEmpty | RestartMinorityEmpty => {
            masters.iter().for_each(|master| master.kill());
            if trouble == RestartEmpty && deployment.clocks.len() > 1 {
                thread::sleep(Duration::from_millis(SKEW_MILLIS));
            }
            masters.iter().for_each(|master| master.restart_empty());
            failover::await_replication(deployment);
        }
        RestartFromSnapshot => {
            // A server with a log starts from that, and one without from its dump.
            run(&["CONFIG", "SET", "appendonly", "no"]);
            run(&["SAVE"]);
            lane.linger();
            masters.iter().for_each(|master| master.kill());
            masters.iter().for_each(|master| master.restart());
            failover::await_replication(deployment);
        }
        Reshard => reshard(lane, cluster()),
        ScaleIn => {
            let node = failover::node_of(deployment, masters[0]);
            addresses::scale_in(lane, deployment, cluster(), node);
        }
        SwapRoles => failover::swap_roles(deployment, masters[0]),
        CrashFailover => {
            failover::cut_replication(deployment, masters[0]);
            lane.linger();
            failover::crash(deployment, masters[0]);
        }
        SplitFailover => failover::split(deployment, masters[0]),
        RotateSecret => secrets::rotate(lane, deployment),
        MoveName => addresses::move_name(deployment),
        ReuseAddress => {
            let node = failover::node_of(deployment, masters[0]);
            addresses::reuse_address(lane, deployment, node, &deployment.outsiders.lock()[0]);
        }
        ReplaceSentinel => {
            let Shape::Sentinel(topology) = &deployment.shape else {
                unreachable!("only one topology has sentinels")
            };
            addresses::replace_sentinel(topology, &mut deployment.outsiders.lock());
        }
    }
}

/// Steps the foremost clock back or the hindmost forward, which keeps them all within the greatest step.
fn step_clock(deployment: &Deployment, millis: i64) {
    let clocks = deployment.clocks.iter().enumerate();
    let (index, clock) =
        clocks.min_by_key(|(_, clock)| clock.offset() * millis.signum()).expect("there is a clock");
    let servers = deployment.servers();
    clock
        .step(millis, if deployment.clocks.len() > 1 { &servers[index..=index] } else { &servers });
}

/// RedLock survives empty nodes only while most nodes have been up for longer than a lease.
fn await_maturity(deployment: &Deployment) {
    let uptime = |server: &Server| {
        server.info("uptime_in_seconds").and_then(|seconds| seconds.parse::<i64>().ok())
    };
    eventually_blocking("no node is young", || {
        deployment.servers().iter().all(|server| uptime(server) >= Some(3))
    });
}

/// Moves the slot of a key that is in use, with a pause while its keys are split between two masters.
fn reshard(lane: &mut Lane, cluster: &Cluster) {
    let key = &await_some("a key is in use", || {
        let keys = Vec::from_iter(cluster.masters().iter().flat_map(|master| master.server.keys()));
        lane.rng.choice(keys)
    });
    let migration = cluster.begin_migration(key);
    let target = migration.target;
    lane.linger();
    migration.move_key(key);
    lane.linger();
    migration.finish();
    // No client waits for the replica of a migration's target, so a failover now could lose acknowledged holds.
    failover::await_acknowledgement(&target.server, 1);
}
