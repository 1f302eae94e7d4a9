//! A Cluster's node is the master, a replica and the master again, under connections that stay open. Few seeds get
//! that far, so each step is given here.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use redbaton::testing::unstable;
use redbaton_torture::workload::Service;
use tokio::time::sleep;

use crate::{
    clock::{EPOCH, TICK, ms},
    host::connect,
    plan::{Plan, Regime, Topology},
    world::{ClientId, SharedWorld, World},
};

const RIVAL: ClientId = 1;
const HOLDER: ClientId = 2;

/// Swaps a shard's master and replica, as `CLUSTER FAILOVER` does.
fn swap_roles(world: &mut World, shard: usize) {
    let old = world.shards[shard].master;
    let new = world.shards[shard].replicas[0];
    world.promote(shard, new);
    world.disconnect(old, new);
    world.shards[shard].replicas.push(old);
    (0..world.nodes.len()).for_each(|node| world.inform(node));
}

async fn keep_running(world: SharedWorld) {
    loop {
        let now = world.lock().now + TICK;
        unstable::simulate(EPOCH + now);
        world.lock().run_until(now);
        sleep(TICK).await;
    }
}

/// Asked on the strength of an old check, the node would make a grant that the rival never accepts. Its token would
/// be the greater, so the holder could not put its hold back.
#[tokio::test(start_paused = true)]
async fn a_node_that_is_promoted_again_is_checked_before_it_grants() {
    let plan = Plan {
        topology: Topology::Cluster,
        regime: Regime::Lossy,
        lease: ms(30_000),
        response_timeout: ms(1_000),
        outage_limit: ms(10_000),
        latency: Duration::from_micros(400),
        clocks_drift: false,
        ..Plan::draw(0)
    };
    // The rival's check of the node fails while that is a replica, or it has stopped checking by then.
    for idle_time in [Duration::ZERO, ms(3_000)] {
        unstable::simulate(EPOCH);
        let world = Arc::new(Mutex::new(World::new(&plan, Rng::with_seed(0))));
        // After the world, which draws from the same generator.
        fastrand::seed(0);
        let running = tokio::spawn(keep_running(world.clone()));
        let lock_of = |id| {
            let Service::Client(client) = connect(id, &world, &plan) else { unreachable!() };
            client.mutex("job")
        };
        let shard = world.lock().shard_of(unstable::slot_of(b"job"));
        let first_master = world.lock().shards[shard].master;
        let rival = lock_of(RIVAL);
        rival.lock().await.unwrap().unlock().await.unwrap();
        sleep(idle_time).await;

        swap_roles(&mut world.lock(), shard);
        rival.lock().await.unwrap().unlock().await.unwrap();
        sleep(ms(3_000)).await;
        world.lock().shards[shard].lagging = Some(first_master);
        let guard = lock_of(HOLDER).lock().await.unwrap();

        // The rival comes first, and could release nothing before the holder is back.
        let now = world.lock().now;
        world.lock().strand(HOLDER, &[], now + ms(500));
        world.lock().ambush_until = now + ms(2_500);
        swap_roles(&mut world.lock(), shard);
        // A redirect would have it check in any case, so it first learns where the slot is.
        rival.status().await.unwrap();
        sleep(ms(200)).await;
        assert!(rival.try_lock().await.is_err());

        sleep(ms(5_000)).await;
        assert!(guard.is_held(), "after {idle_time:?} idle");
        running.abort();
    }
}
