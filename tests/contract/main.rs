//! One contract for every kind of lock, through `Lock`.
//!
//! Each kind runs on real servers of its own and on a paused clock. A topology changes how a store
//! reaches its servers, and not what a kind does, so one kind of each store runs on each.
//!
//! A test is named `<kind>::<topology>::<scenario>`. No scenario depends on a fast machine. To show
//! that something is prompt, it makes the lease and the heartbeat longer than any wait may last, so
//! that neither can be what let a waiter in. Behind twemproxy, only the lease can be that long.

mod harness;
mod scenarios;
#[path = "../shared/mod.rs"]
mod shared;

/// The scenarios of each group. A kind runs the groups whose promises it makes.
macro_rules! group {
    (every_lock, $setup:tt) => {
        tests!($setup, any_clock, exclusion:
            holders_never_overlap
            tasks_and_joined_futures_sharing_a_handle_never_overlap
            a_held_lock_is_busy_and_other_names_are_not
            an_owner_re_enters_and_releases_in_any_order
            closing_releases_holds_and_ends_waits
        );
        tests!($setup, real_clock, exclusion: a_guard_is_released_wherever_it_has_moved);
        tests!($setup, any_clock, loss:
            a_late_release_is_lost_and_spares_the_next_holder
            a_renewal_that_races_a_release_is_no_loss
            a_forced_unlock_reaches_the_holder
        );
        tests!($setup, real_clock, loss:
            a_hold_outlives_three_leases_of_a_blocked_runtime
            a_hold_survives_a_failed_renewal
            a_holder_that_is_cut_off_knows_first_and_for_good
            a_renewal_that_a_release_overtakes_is_no_loss
            a_frozen_holder_wakes_to_find_itself_replaced
            a_release_that_fails_after_the_work_is_not_retryable
            a_hold_needs_no_new_connection_to_be_renewed
        );
        tests!($setup, own_server, loss: a_release_that_could_not_connect_still_reports_a_loss);
        tests!($setup, any_clock, cancellation:
            an_acquire_dropped_at_any_await_holds_nothing
            a_dropped_waiter_blocks_nobody
            a_dropped_unlock_still_releases
        );
        tests!($setup, real_clock, cancellation:
            an_acquire_dropped_before_its_reply_holds_nothing
            a_guard_dropped_during_an_outage_is_not_renewed
        );
        tests!($setup, real_clock, replay:
            an_acquire_whose_reply_is_lost_counts_once
            a_re_entry_whose_reply_is_lost_counts_once
            a_release_whose_reply_is_lost_succeeds
            a_forced_unlock_whose_reply_is_lost_names_the_holder
            a_late_acquire_takes_nothing
            a_late_release_spares_a_later_hold
            a_late_renewal_revives_nothing
        );
        tests!($setup, real_clock, progress:
            a_waiter_gets_in_without_its_wake_up
            one_client_waits_on_many_names
            a_killed_holder_costs_one_lease
        );
        tests!($setup, real_clock, deadlines:
            an_unreachable_server_is_not_busy
            a_timeout_ends_on_time_when_all_traffic_is_dropped
            a_wait_rides_out_a_short_outage
            a_wait_gives_up_on_a_long_outage
        );
        tests!($setup, any_clock, litter: idle_locks_leave_no_keys);
        tests!($setup, own_server, hosted: a_restricted_user_and_a_flushed_script_cache_do_no_harm);
    };
    (tokens, $setup:tt) => {
        tests!($setup, any_clock, fencing: tokens_rise_however_holds_end);
    };
    (commands, $setup:tt) => {
        tests!($setup, real_clock, execute:
            commands_whose_reply_is_lost_run_once
            a_late_copy_of_commands_does_nothing
            commands_that_arrive_after_their_guard_has_gone_do_nothing
            commands_that_arrive_after_their_re_entry_has_ended_do_nothing
            commands_that_arrive_after_the_lease_do_nothing
        );
    };
    (no_commands, $setup:tt) => {
        tests!($setup, real_clock, execute: commands_are_refused);
    };
    (queue, $setup:tt) => {
        tests!($setup, any_clock, progress: waiters_keep_their_places_through_a_long_wait);
        tests!($setup, real_clock, progress: ten_dead_waiters_cost_one_waiter_timeout);
        tests!($setup, real_clock, loss: a_lock_that_was_waited_for_gets_its_whole_lease);
    };
}

/// Makes tests of scenarios, on a topology that has what they need. `real_clock` is for faults,
/// threads and processes, and `own_server` for changing a real server that no other test shares.
macro_rules! tests {
    (($kind:ident, Paused $($slow:tt)*), real_clock, $($scenarios:tt)*) => {};
    (($kind:ident, Paused $($slow:tt)*), own_server, $($scenarios:tt)*) => {};
    (($kind:ident, Memory $($slow:tt)*), own_server, $($scenarios:tt)*) => {};
    (($kind:ident, Sentinel $($slow:tt)*), own_server, $($scenarios:tt)*) => {};
    (($kind:ident, Cluster $($slow:tt)*), own_server, $($scenarios:tt)*) => {};
    ($setup:tt, $need:ident, $file:ident: $($scenario:ident)*) => {
        $(one_test!($setup, $file, $scenario);)*
    };
}

macro_rules! one_test {
    (($kind:ident, $topology:ident $($slow:literal)?), $file:ident, $scenario:ident) => {
        #[test]
        $(#[ignore = $slow])?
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

/// Runs a kind's groups on a paused clock, and on each topology that is listed.
macro_rules! kind {
    ($module:ident = $kind:ident $groups:tt: $($name:ident = $topology:ident $($slow:literal)?),*) => {
        mod $module {
            kind!(@on paused, ($kind, Paused), $groups);
            $(kind!(@on $name, ($kind, $topology $($slow)?), $groups);)*
        }
    };
    (@on $name:ident, $setup:tt, [$($group:ident)*]) => {
        mod $name {
            group!(every_lock, $setup);
            $(group!($group, $setup);)*
        }
    };
}

kind!(mutex = Mutex [tokens queue commands]:
    standalone = Standalone, sentinel = Sentinel "slow", memory = Memory "slow");
kind!(fair_lock = Fair [tokens queue commands]:
    standalone = Standalone "slow", cluster = Cluster "slow", twemproxy = Twemproxy "slow");
kind!(reentrant_lock = Reentrant [tokens queue commands]: standalone = Standalone "slow");
kind!(write_lock = Write [tokens queue commands]: standalone = Standalone "slow");
kind!(upgradable_read = Upgradable [queue no_commands]: standalone = Standalone "slow");
kind!(election = Election [tokens queue commands]: standalone = Standalone "slow");
kind!(semaphore = Semaphore [queue no_commands]: standalone = Standalone "slow");
// On a Cluster, its members are in different slots.
kind!(multi_lock = Multi [tokens queue no_commands]:
    standalone = Standalone "slow", cluster = Cluster "slow");
kind!(simple_lock = Simple [no_commands]:
    standalone = Standalone "slow", sentinel = Sentinel "slow", twemproxy = Twemproxy "slow");
kind!(redisson_lock = Redisson [no_commands]:
    standalone = Standalone, cluster = Cluster "slow", memory = Memory "slow");
kind!(red_lock = Red [tokens no_commands]: quorum = Quorum, memory = Memory "slow");
