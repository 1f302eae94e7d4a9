//! Bugs that the library has had, each with the least that it takes for the simulation to show it.

use std::time::Duration;

use redbaton_simulation::{FaultKind::*, Kind, Plan, Regime, Topology, run};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn without_faults() -> Plan {
    Plan {
        seed: 0,
        topology: Topology::Standalone,
        regime: Regime::Safe,
        duration: ms(500),
        kinds: vec![Kind::Fair],
        clients: 2,
        tasks: 1,
        names: 1,
        permits: 1,
        hold: ms(2),
        pause: ms(5),
        rarity: u32::MAX,
        has_long_holds: false,
        lease: ms(500),
        waiter_timeout: ms(5_000),
        retention: ms(100),
        response_timeout: ms(1_000),
        outage_limit: ms(10_000),
        latency: Duration::from_micros(400),
        clocks_drift: false,
        faults: Vec::new(),
        longest_fault: ms(250),
        fault_gap: ms(50),
    }
}

#[track_caller]
fn passes(plan: &Plan) {
    run(plan).failure().inspect(|failure| panic!("{failure}"));
}

/// For a bug that only some seeds show.
#[track_caller]
fn passes_with(seeds: u64, plan: &Plan) {
    for seed in 0..seeds {
        passes(&Plan { seed, ..plan.clone() });
    }
}

fn with_long_holds() -> Plan {
    Plan {
        duration: ms(3_000),
        hold: ms(50),
        pause: ms(50),
        rarity: 3,
        has_long_holds: true,
        lease: ms(200),
        waiter_timeout: ms(200),
        longest_fault: ms(1_000),
        fault_gap: ms(150),
        ..without_faults()
    }
}

fn on_a_quorum() -> Plan {
    Plan { topology: Topology::Quorum(3), kinds: vec![Kind::Red], ..with_long_holds() }
}

#[test]
fn a_closed_cluster_client_keeps_no_connection() {
    passes(&Plan { topology: Topology::Cluster, ..without_faults() });
}

#[test]
fn listing_a_cluster_needs_no_response_timeout_beyond_a_few_round_trips() {
    passes(&Plan {
        topology: Topology::Cluster,
        response_timeout: ms(20),
        rarity: 2,
        ..without_faults()
    });
}

#[test]
fn a_lock_that_was_waited_for_soon_has_its_whole_lease() {
    let plan = Plan {
        lease: ms(30_000),
        hold: ms(100),
        faults: vec![PauseClient],
        fault_gap: ms(300),
        ..without_faults()
    };
    passes_with(8, &plan);
}

#[test]
fn run_reports_a_loss_in_the_last_poll_of_its_work() {
    let plan = Plan { kinds: vec![Kind::Ticket], rarity: 3, ..without_faults() };
    passes_with(4, &plan);
}

#[test]
fn unlock_reports_a_loss_though_it_could_not_connect_at_first() {
    let plan = Plan {
        regime: Regime::Lossy,
        hold: ms(50),
        faults: vec![RestartEmpty],
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn a_drain_lets_its_last_holder_detach() {
    let plan = Plan {
        kinds: vec![Kind::Ticket],
        hold: ms(50),
        faults: vec![DrainClient],
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn a_deploy_lowers_the_size_of_a_busy_semaphore() {
    let plan = Plan {
        kinds: vec![Kind::Semaphore],
        duration: ms(2_000),
        permits: 4,
        hold: ms(20),
        rarity: 4,
        waiter_timeout: ms(200),
        faults: vec![LowerPermits],
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn a_lost_multi_lock_renews_no_member() {
    let plan = Plan {
        kinds: vec![Kind::Multi],
        regime: Regime::Lossy,
        faults: vec![ForceUnlock],
        fault_gap: ms(500),
        ..with_long_holds()
    };
    passes_with(8, &plan);
}

#[test]
fn a_waiter_whose_hold_was_lost_misses_no_notification() {
    let plan = Plan {
        kinds: vec![Kind::Condition],
        regime: Regime::Lossy,
        clients: 4,
        tasks: 2,
        names: 3,
        lease: ms(1_000),
        waiter_timeout: ms(200),
        response_timeout: ms(20),
        faults: vec![Partition, LostReplies, LateRequests, StepServerClockForward],
        longest_fault: ms(30),
        fault_gap: ms(3),
        ..without_faults()
    };
    passes_with(30, &plan);
}

#[test]
fn execute_runs_whole_or_not_at_all_on_a_migrating_slot() {
    let plan = Plan {
        topology: Topology::Cluster,
        kinds: vec![Kind::Execute],
        faults: vec![MigrateSlot],
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn a_stale_sentinel_leads_no_client_back() {
    let plan = Plan {
        topology: Topology::Sentinel,
        regime: Regime::Lossy,
        duration: ms(2_000),
        faults: vec![SplitBrain, StaleSentinel, Partition],
        response_timeout: ms(50),
        longest_fault: ms(1_000),
        ..without_faults()
    };
    passes_with(16, &plan);
}

#[test]
fn a_node_that_two_addresses_lead_to_renews_once() {
    let plan = Plan { faults: vec![Misroute], ..on_a_quorum() };
    passes_with(4, &plan);
}

#[test]
fn a_clock_that_is_set_back_hides_no_restart() {
    let plan = Plan {
        lease: ms(3_000),
        duration: ms(1_000),
        longest_fault: ms(250),
        faults: vec![Reboot],
        ..on_a_quorum()
    };
    passes_with(4, &plan);
}

#[test]
fn an_idle_client_leaves_a_node_that_refuses_writes_alone() {
    let plan = Plan { duration: ms(500), faults: vec![RefuseWritesForGood], ..on_a_quorum() };
    passes_with(4, &plan);
}

#[test]
fn evicting_an_earlier_holder_spares_the_next_task_of_its_client() {
    let plan =
        Plan { kinds: vec![Kind::Mutex], tasks: 3, hold: ms(10), rarity: 3, ..without_faults() };
    passes_with(4, &plan);
}

#[test]
fn a_hold_does_not_outlive_its_lease_on_a_suspended_host() {
    let plan = Plan { faults: vec![SuspendClient], ..with_long_holds() };
    passes_with(4, &plan);
}

#[test]
fn a_request_that_is_dropped_while_it_awaits_the_replicas_is_released() {
    let plan = Plan {
        topology: Topology::Sentinel,
        kinds: vec![Kind::Ticket],
        rarity: 2,
        latency: ms(4),
        duration: ms(2_000),
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn restarts_during_handshakes_do_not_pass_for_twemproxy() {
    let plan = Plan {
        latency: ms(10),
        faults: vec![Restart],
        longest_fault: ms(1),
        fault_gap: ms(30),
        duration: ms(2_000),
        ..without_faults()
    };
    passes_with(4, &plan);
}

#[test]
fn an_execute_that_is_sent_again_to_a_new_master_costs_no_hold() {
    let plan = Plan {
        topology: Topology::Sentinel,
        regime: Regime::Lossy,
        kinds: vec![Kind::Execute],
        lease: ms(5_000),
        latency: ms(4),
        faults: vec![Failover],
        longest_fault: ms(30),
        fault_gap: ms(150),
        ..without_faults()
    };
    passes_with(8, &plan);
}
