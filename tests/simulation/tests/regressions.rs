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

/// Makes a test of each row, which runs that many seeds of its plan. Some bugs need several to show.
macro_rules! regressions {
    ($($name:ident: $seeds:literal of $plan:expr;)*) => {$(
        #[test]
        fn $name() {
            for seed in 0..$seeds {
                run(&Plan { seed, ..$plan }).failure().inspect(|failure| panic!("{failure}"));
            }
        }
    )*};
}

regressions! {
    a_closed_cluster_client_keeps_no_connection: 1 of Plan {
        topology: Topology::Cluster,
        ..without_faults()
    };

    listing_a_cluster_needs_no_response_timeout_beyond_a_few_round_trips: 1 of Plan {
        topology: Topology::Cluster,
        response_timeout: ms(20),
        rarity: 2,
        ..without_faults()
    };

    a_lock_that_was_waited_for_soon_has_its_whole_lease: 8 of Plan {
        lease: ms(30_000),
        hold: ms(100),
        faults: vec![PauseClient],
        fault_gap: ms(300),
        ..without_faults()
    };

    run_reports_a_loss_in_the_last_poll_of_its_work: 4 of Plan {
        kinds: vec![Kind::Ticket],
        rarity: 3,
        ..without_faults()
    };

    unlock_reports_a_loss_though_it_could_not_connect_at_first: 4 of Plan {
        regime: Regime::Lossy,
        hold: ms(50),
        faults: vec![RestartEmpty],
        ..without_faults()
    };

    a_drain_lets_its_last_holder_detach: 4 of Plan {
        kinds: vec![Kind::Ticket],
        hold: ms(50),
        faults: vec![DrainClient],
        ..without_faults()
    };

    a_deploy_lowers_the_size_of_a_busy_semaphore: 4 of Plan {
        kinds: vec![Kind::Semaphore],
        duration: ms(2_000),
        permits: 4,
        hold: ms(20),
        rarity: 4,
        waiter_timeout: ms(200),
        faults: vec![LowerPermits],
        ..without_faults()
    };

    a_lost_multi_lock_renews_no_member: 8 of Plan {
        kinds: vec![Kind::Multi],
        regime: Regime::Lossy,
        faults: vec![ForceUnlock],
        fault_gap: ms(500),
        ..with_long_holds()
    };

    a_waiter_whose_hold_was_lost_misses_no_notification: 30 of Plan {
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

    execute_runs_whole_or_not_at_all_on_a_migrating_slot: 4 of Plan {
        topology: Topology::Cluster,
        kinds: vec![Kind::Execute],
        faults: vec![MigrateSlot],
        ..without_faults()
    };

    a_stale_sentinel_leads_no_client_back: 16 of Plan {
        topology: Topology::Sentinel,
        regime: Regime::Lossy,
        duration: ms(2_000),
        faults: vec![SplitBrain, StaleSentinel, Partition],
        response_timeout: ms(50),
        longest_fault: ms(1_000),
        ..without_faults()
    };

    a_node_that_two_addresses_lead_to_renews_once: 4 of Plan {
        faults: vec![Misroute],
        ..on_a_quorum()
    };

    a_clock_that_is_set_back_hides_no_restart: 4 of Plan {
        lease: ms(3_000),
        duration: ms(1_000),
        longest_fault: ms(250),
        faults: vec![Reboot],
        ..on_a_quorum()
    };

    an_idle_client_leaves_a_node_that_refuses_writes_alone: 4 of Plan {
        duration: ms(500),
        faults: vec![RefuseWritesForGood],
        ..on_a_quorum()
    };

    evicting_an_earlier_holder_spares_the_next_task_of_its_client: 4 of Plan {
        kinds: vec![Kind::Mutex],
        tasks: 3,
        hold: ms(10),
        rarity: 3,
        ..without_faults()
    };

    a_hold_does_not_outlive_its_lease_on_a_suspended_host: 4 of Plan {
        faults: vec![SuspendClient],
        ..with_long_holds()
    };

    a_request_that_is_dropped_while_it_awaits_the_replicas_is_released: 4 of Plan {
        topology: Topology::Sentinel,
        kinds: vec![Kind::Ticket],
        rarity: 2,
        latency: ms(4),
        duration: ms(2_000),
        ..without_faults()
    };

    restarts_during_handshakes_do_not_pass_for_twemproxy: 4 of Plan {
        latency: ms(10),
        faults: vec![Restart],
        longest_fault: ms(1),
        fault_gap: ms(30),
        duration: ms(2_000),
        ..without_faults()
    };

    an_execute_that_is_sent_again_to_a_new_master_costs_no_hold: 8 of Plan {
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
}
