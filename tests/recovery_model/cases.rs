//! The faults that are explored together, and the rules that each case needs.

use crate::scenario::{Action::*, Deployment::*, Fault::*, Rule, Rule::*, Scenario, Step, Step::*};
use crate::server::Mode::*;

const fn acked(client: u8) -> Step {
    Check { client, node: 0, is_acknowledged: true }
}

const MET: &[Step] = &[acked(0), acked(1)];
const HELD: &[Step] = &[acked(0), acked(1), Act(0, Acquire(Write))];
const REPLICATED: &[Step] = &[acked(1), acked(0), Act(0, Acquire(Write)), acked(0)];

const BASE: Scenario = Scenario {
    deployment: Sentinel,
    opening: HELD,
    faults: &[Failover],
    actions: &[Acquire(Write), Renew(0), Release],
    calls: 4,
    without: None,
};

fn is_large() -> bool {
    std::env::var("REDBATON_EXHAUSTIVE").is_ok_and(|size| size == "large")
}

/// Finds no two holders, and finds them without any one of `needed`.
#[track_caller]
fn verify(scenario: Scenario, needed: &[Rule]) {
    for rule in needed {
        let broken = Scenario { without: Some(*rule), ..scenario };
        assert!(broken.explore().is_err(), "nothing went wrong without {rule:?}");
    }
    match (Scenario { calls: scenario.calls + u8::from(is_large()), ..scenario }).explore() {
        Ok(states) => println!("{states} states: {:?} {:?}", scenario.deployment, scenario.faults),
        Err(history) => panic!("a violation after {history:?} in {scenario:?}"),
    }
}

#[mark::slow]
fn a_replica_takes_over() {
    let split = Scenario { faults: &[Promote, Name], calls: 5, ..BASE };
    verify(Scenario { opening: &[], ..split }, &[PauseWithoutMarker, NoUncountedReplica]);
    verify(split, &[DisconnectedReplicas, ConfirmedPause]);
    verify(Scenario { calls: 5, ..BASE }, &[FreshProof, ReclaimMargin, SameGeneration]);
    verify(Scenario { deployment: Dns, calls: 5, ..BASE }, &[CacheMargin]);
}

#[mark::slow]
fn a_master_comes_back() {
    verify(
        Scenario { opening: MET, faults: &[Failover, Name, Rejoin], calls: 5, ..BASE },
        &[Epoch],
    );
    let faults = &[Failover, Rejoin, Failover];
    verify(Scenario { deployment: Cluster, faults, calls: 3, ..BASE }, &[]);
}

#[mark::slow]
fn a_server_loses_data() {
    let single = Scenario { deployment: Single, opening: &[], calls: 6, ..BASE };
    let empty = Scenario { faults: &[Restart], ..single };
    verify(empty, &[CarriedMarker, SameProcess, NoStrangerFirst]);
    verify(Scenario { faults: &[Save, Restart], ..single }, &[RestartPause]);
    verify(Scenario { faults: &[Flush], ..single }, &[RememberedMarker, NoLossUnderConnection]);
    verify(Scenario { faults: &[StepClock], ..single }, &[ClockStepPause]);
}

#[mark::slow]
fn a_restart_meets_a_failover() {
    let opening = &[acked(0), acked(1), NextFault, Act(0, Acquire(Write)), acked(0)];
    let saved = Scenario { opening, faults: &[Save, Restart, Failover], ..BASE };
    verify(saved, &[InheritedPause, NoCopiedLoss]);
    verify(Scenario { faults: &[Save, RestartReplica, Failover], calls: 3, ..saved }, &[]);
    verify(Scenario { faults: &[Failover, Restart], calls: 3, ..BASE }, &[]);
}

#[mark::slow]
fn slots_move() {
    let cluster = Scenario { deployment: Cluster, opening: REPLICATED, calls: 3, ..BASE };
    verify(
        Scenario { opening: HELD, faults: &[Failover, MoveLock], ..cluster },
        &[NoMoveOfLostHold],
    );
    verify(Scenario { opening: HELD, faults: &[MoveMarker, Failover], ..cluster }, &[]);
    verify(
        Scenario { faults: &[Restart, MoveMarker], actions: &[Acquire(Write)], ..cluster },
        &[CarriedMarker],
    );
    let opening = &[acked(0), Act(0, Acquire(Write)), NextFault];
    verify(
        Scenario { opening, faults: &[AddShard, MoveMarker, MoveLock], calls: 2, ..cluster },
        &[],
    );
}

#[mark::slow]
fn readers_meet_downgrades_and_upgrades() {
    let opening = &[REPLICATED, &[Act(0, Downgrade), Act(1, Acquire(Read))]].concat();
    let actions = &[Acquire(Write), Acquire(Read), Renew(0), Release];
    verify(Scenario { opening, actions, calls: 5, ..BASE }, &[ReaderRemovesNobody]);
    let opening = &[acked(0), acked(1), Act(0, Acquire(Upgradable))];
    let actions = &[Acquire(Read), Acquire(Upgradable), Upgrade, Renew(0), Renew(1), Release];
    verify(Scenario { opening, actions, calls: 3, ..BASE }, &[]);
}

#[mark::slow]
fn a_semaphore_goes_over_its_size() {
    let one = Acquire(Permits(1));
    let actions = &[Acquire(Permits(2)), Renew(0), Release];
    let stale = [Act(0, one), Act(1, one), Tick, Act(0, Renew(0)), acked(0), Act(1, Release)];
    let opening = &[MET, &stale, &[Act(1, one)]].concat();
    verify(Scenario { opening, actions, calls: 5, ..BASE }, &[SemaphoreRemovesNobody]);
    let stale = [Act(1, one), Tick, Act(0, UseOffer(Permits(1))), acked(0), Act(1, Release)];
    let opening = &[MET, &stale, &[Act(1, one)]].concat();
    verify(Scenario { opening, actions, calls: 5, ..BASE }, &[OfferNotReplicated]);
}

#[mark::slow]
fn a_grant_is_made_during_a_pause() {
    let actions = &[Offer(Write), UseOffer(Write), AskAgain, Renew(0), Release];
    verify(Scenario { actions, calls: 6, ..BASE }, &[OffersWithdrawn]);
    let opening = &[acked(0), acked(1), Act(0, Acquire(Permits(2))), NextFault];
    let actions = &[LoseReply(Permits(2)), AskAgain, Renew(0)];
    verify(Scenario { opening, faults: &[Flush], actions, calls: 6, ..BASE }, &[NewClaim]);
}

#[mark::slow]
fn a_ticket_is_resumed() {
    verify(Scenario { actions: &[Acquire(Write), Detach, Resume, Renew(0), Release], ..BASE }, &[]);
    let spent = [Act(0, Acquire(Permits(2))), Act(0, Detach), Replicate, Act(0, Resume)];
    let opening = &[MET, &spent].concat();
    let actions = &[Acquire(Permits(2)), Resume, Renew(0), Release];
    verify(Scenario { opening, actions, calls: 6, ..BASE }, &[NoResumeOverSize]);
}

#[mark::slow]
fn any_three_faults_come_together() {
    // It takes a minute even when optimized.
    if !is_large() {
        return println!("skipped without REDBATON_EXHAUSTIVE=large");
    }
    let all = [Failover, Rejoin, Save, Restart, RestartReplica, Flush, MoveLock, MoveMarker];
    let mut states = 0;
    for deployment in [Sentinel, Cluster] {
        for number in 0..all.len().pow(3) {
            let faults = &[0, 1, 2].map(|digit| all[number / all.len().pow(digit) % all.len()]);
            let has_move = faults.contains(&MoveLock) || faults.contains(&MoveMarker);
            if has_move != (deployment == Cluster) || faults[0] == Rejoin || faults[2] == Save {
                continue;
            }
            let actions = &[Acquire(Write), Renew(0)];
            let scenario =
                Scenario { deployment, opening: REPLICATED, faults, actions, calls: 3, ..BASE };
            states += scenario.explore().unwrap_or_else(|steps| panic!("{scenario:?}: {steps:?}"));
        }
    }
    println!("{states} states");
}
