//! One contract for every kind of lock, on every topology, through `Lock`.
//!
//! A test is named `<kind>::<topology>::<scenario>`. No scenario depends on a fast machine. To show
//! that something is prompt, it makes the lease and the heartbeat longer than any wait may last, so
//! that neither can be what let a waiter in. Behind twemproxy, only the lease can be that long.

mod harness;
mod scenarios;

/// The scenarios of each group. A kind runs the groups whose promises it makes.
macro_rules! group {
    (every_lock, $setup:tt) => {
        tests!($setup, exclusion:
            holders_never_overlap
            tasks_and_joined_futures_sharing_a_handle_never_overlap
            a_held_lock_is_busy_and_other_names_are_not
            an_owner_re_enters_and_releases_in_any_order
            a_guard_is_released_wherever_it_has_moved
            closing_releases_holds_and_ends_waits
        );
        tests!($setup, loss:
            a_hold_outlives_three_leases_of_a_blocked_runtime
            a_hold_survives_a_failed_renewal
            a_holder_that_is_cut_off_knows_first_and_for_good
            a_late_release_is_lost_and_spares_the_next_holder
            a_renewal_that_races_a_release_is_no_loss
            a_renewal_that_a_release_overtakes_is_no_loss
            a_forced_unlock_reaches_the_holder
            a_frozen_holder_wakes_to_find_itself_replaced
            a_release_that_fails_after_the_work_is_not_retryable
            a_hold_needs_no_new_connection_to_be_renewed
        );
        tests!($setup, cancellation:
            an_acquire_dropped_before_its_reply_holds_nothing
            an_acquire_dropped_at_any_await_holds_nothing
            a_dropped_waiter_blocks_nobody
            a_dropped_unlock_still_releases
            a_guard_dropped_during_an_outage_is_not_renewed
        );
        tests!($setup, replay:
            an_acquire_whose_reply_is_lost_counts_once
            a_re_entry_whose_reply_is_lost_counts_once
            a_release_whose_reply_is_lost_succeeds
            a_forced_unlock_whose_reply_is_lost_names_the_holder
            a_late_release_spares_a_later_hold
            a_late_renewal_revives_nothing
        );
        tests!($setup, progress:
            a_waiter_gets_in_without_its_wake_up
            one_client_waits_on_many_names
            a_killed_holder_costs_one_lease
        );
        tests!($setup, deadlines:
            an_unreachable_server_is_not_busy
            a_timeout_ends_on_time_when_all_traffic_is_dropped
            a_wait_rides_out_a_short_outage
            a_wait_gives_up_on_a_long_outage
        );
        tests!($setup, litter:
            idle_locks_leave_no_keys
        );
    };
    // These need no fault, thread or process.
    (any_clock, $setup:tt) => {
        tests!($setup, exclusion:
            holders_never_overlap
            tasks_and_joined_futures_sharing_a_handle_never_overlap
            a_held_lock_is_busy_and_other_names_are_not
            an_owner_re_enters_and_releases_in_any_order
            closing_releases_holds_and_ends_waits
        );
        tests!($setup, loss:
            a_late_release_is_lost_and_spares_the_next_holder
            a_renewal_that_races_a_release_is_no_loss
            a_forced_unlock_reaches_the_holder
        );
        tests!($setup, cancellation:
            an_acquire_dropped_at_any_await_holds_nothing
            a_dropped_waiter_blocks_nobody
            a_dropped_unlock_still_releases
        );
        tests!($setup, litter:
            idle_locks_leave_no_keys
        );
    };
    (own_server, $setup:tt) => {
        tests!($setup, hosted: a_restricted_user_and_a_flushed_script_cache_do_no_harm);
        tests!($setup, loss: a_release_that_could_not_connect_still_reports_a_loss);
    };
    (tombstones, $setup:tt) => {
        tests!($setup, replay: a_late_acquire_takes_nothing);
    };
    (tokens, $setup:tt) => {
        tests!($setup, fencing: tokens_rise_however_holds_end);
    };
    (commands, $setup:tt) => {
        tests!($setup, execute:
            commands_whose_reply_is_lost_run_once
            a_late_copy_of_commands_does_nothing
            commands_that_arrive_after_their_guard_has_gone_do_nothing
            commands_that_arrive_after_their_re_entry_has_ended_do_nothing
            commands_that_arrive_after_the_lease_do_nothing
        );
    };
    (no_commands, $setup:tt) => {
        tests!($setup, execute: commands_are_refused);
    };
    (queue, $setup:tt) => {
        tests!($setup, progress:
            waiters_keep_their_places_through_a_long_wait
            ten_dead_waiters_cost_one_waiter_timeout
        );
        tests!($setup, loss: a_lock_that_was_waited_for_gets_its_whole_lease);
    };
}

/// What else of each group only waits for time to pass.
#[cfg(feature = "testing")]
macro_rules! on_paused_clock {
    (tokens, $setup:tt) => {
        group!(tokens, $setup);
    };
    (queue, $setup:tt) => {
        tests!($setup, progress: waiters_keep_their_places_through_a_long_wait);
    };
    ($group:ident, $setup:tt) => {};
}

macro_rules! tests {
    ($setup:tt, $file:ident: $($scenario:ident)*) => { $(one_test!($setup, $file, $scenario);)* };
}

macro_rules! one_test {
    (($(#[$attribute:meta])* $kind:ident, $topology:ident), $file:ident, $scenario:ident) => {
        #[test]
        $(#[$attribute])*
        fn $scenario() {
            crate::harness::run(
                concat!(module_path!(), "::", stringify!($scenario)),
                crate::harness::Kind::$kind,
                crate::harness::Topology::$topology,
                crate::scenarios::$file::$scenario,
            );
        }
    };
}

macro_rules! in_process {
    ($kind:ident: $($group:ident),*) => {
        #[cfg(feature = "testing")]
        mod memory {
            $(group!($group, (#[ignore = "slow: run by scripts/test --all"] $kind, Memory));)*
        }
        #[cfg(feature = "testing")]
        mod paused {
            group!(any_clock, ($kind, Paused));
            $(on_paused_clock!($group, ($kind, Paused));)*
        }
    };
}

macro_rules! on_every_topology {
    ($kind:ident: $($group:ident),*) => {
        mod standalone {
            $(group!($group, ($kind, Standalone));)*
            group!(own_server, ($kind, Standalone));
        }
        mod sentinel {
            $(group!($group, (#[ignore = "slow: run by scripts/test --all"] $kind, Sentinel));)*
        }
        mod cluster {
            $(group!($group, (#[ignore = "slow: run by scripts/test --all"] $kind, Cluster));)*
        }
        mod twemproxy {
            $(group!($group, (#[ignore = "slow: run by scripts/test --all"] $kind, Twemproxy));)*
            group!(own_server, (#[ignore = "slow: run by scripts/test --all"] $kind, Twemproxy));
        }
        in_process!($kind: $($group),*);
    };
}

mod mutex {
    on_every_topology!(Mutex: every_lock, tombstones, tokens, queue, commands);
}

mod reentrant_lock {
    on_every_topology!(Reentrant: every_lock, tombstones, tokens, queue, commands);
}

mod fair_lock {
    on_every_topology!(Fair: every_lock, tombstones, tokens, queue, commands);
}

mod write_lock {
    on_every_topology!(Write: every_lock, tombstones, tokens, queue, commands);
}

mod upgradable_read {
    on_every_topology!(Upgradable: every_lock, tombstones, queue, no_commands);
}

mod election {
    on_every_topology!(Election: every_lock, tombstones, tokens, queue, commands);
}

mod semaphore {
    on_every_topology!(Semaphore: every_lock, tombstones, queue, no_commands);
}

mod multi_lock {
    on_every_topology!(Multi: every_lock, tombstones, tokens, queue, no_commands);
}

mod simple_lock {
    on_every_topology!(Simple: every_lock, tombstones, no_commands);
}

#[cfg(feature = "redisson")]
mod redisson_lock {
    on_every_topology!(Redisson: every_lock, tombstones, no_commands);
}

mod red_lock {
    mod quorum {
        group!(every_lock, (Red, Quorum));
        group!(own_server, (Red, Quorum));
        group!(tombstones, (Red, Quorum));
        group!(tokens, (Red, Quorum));
        group!(no_commands, (Red, Quorum));
    }
    in_process!(Red: every_lock, tombstones, tokens);
}
