//! Each rule flags the smallest history that breaks it, and passes its innocent neighbour. Times are in
//! milliseconds.

use std::time::Duration;

use super::{Rule, Rules, check};
use crate::{
    clock::{Span, Time},
    history::{Entry, Event, Exposure, Fault, Grant, Harm, Mode},
};

const RULES: Rules = Rules {
    lease: Duration::from_millis(100),
    waiter_timeout: Duration::from_millis(100),
    permits: 3,
};

fn ms(millis: u64) -> Time {
    Time(0) + Duration::from_millis(millis)
}

/// An exclusive grant, asked for 1 ms earlier, whose token is its id.
fn grant(id: u64, at: u64, until: u64) -> Grant {
    let (asked, at, until) = (ms(at - 1), ms(at), ms(until));
    let (mode, entry) = (Mode::Exclusive, Entry::Direct);
    Grant { id, owner: id, name: "n".into(), mode, entry, token: Some(id), asked, at, until }
}

fn fault(harm: Harm, from: u64, to: u64) -> Fault {
    Fault::new("", Span { from: ms(from), to: ms(to) }, harm)
}

fn broken(grants: &[Grant], rest: &[Event], faults: &[Fault]) -> Vec<Rule> {
    let events = grants.iter().cloned().map(Event::Granted).chain(rest.iter().cloned());
    let events: Vec<Event> = events.collect();
    check(&events, faults, RULES).violations.iter().map(|violation| violation.rule).collect()
}

#[test]
fn a_hold_counts_until_it_is_given_up_or_its_promise_runs_out() {
    let grants = [grant(1, 10, 50), grant(2, 40, 90)];
    assert_eq!(broken(&grants, &[], &[]), [Rule::Exclusion]);
    assert_eq!(broken(&grants, &[Event::Ended { id: 1, at: ms(39) }], &[]), []);

    let grants = [grant(1, 10, 30), grant(2, 40, 90)];
    assert_eq!(broken(&grants, &[Event::Ended { id: 1, at: ms(60) }], &[]), []);
    assert_eq!(broken(&grants, &[Event::Renewed { id: 1, until: ms(41) }], &[]), [Rule::Exclusion]);
}

#[test]
fn readers_share_with_each_other_and_with_their_own_writer_only() {
    let reader = |id, at| Grant { mode: Mode::Shared, token: None, ..grant(id, at, 90) };
    assert_eq!(broken(&[reader(1, 10), reader(2, 20)], &[], &[]), []);
    assert_eq!(broken(&[grant(1, 10, 90), reader(2, 20)], &[], &[]), [Rule::Exclusion]);
    assert_eq!(broken(&[grant(1, 10, 90), Grant { owner: 1, ..reader(2, 20) }], &[], &[]), []);
}

#[test]
fn permits_add_up() {
    let permits =
        |id, count| Grant { mode: Mode::Permits(count), token: None, ..grant(id, 10 + id, 90) };
    assert_eq!(broken(&[permits(1, 1), permits(2, 1), permits(3, 1)], &[], &[]), []);
    assert_eq!(broken(&[permits(1, 1), permits(2, 1), permits(3, 2)], &[], &[]), [Rule::Permits]);
}

#[test]
fn only_a_grant_in_an_exposed_time_may_overlap_and_only_for_a_lease() {
    let exposing = |from, to| Fault {
        exposure: Exposure::Grants(Span { from: ms(from), to: ms(to) }),
        ..fault(Harm::Holds, 20, 99)
    };
    let grants = [grant(1, 10, 150), grant(2, 40, 160)];
    assert_eq!(broken(&grants, &[], &[exposing(20, 50)]), []);
    for fault in [fault(Harm::TwoMasters, 20, 99), exposing(20, 49), exposing(41, 60)] {
        assert_eq!(broken(&grants, &[], &[fault]), [Rule::Exclusion]);
    }
    let grants = [grant(1, 10, 100), grant(2, 40, 160)];
    assert_eq!(broken(&grants, &[], &[exposing(20, 39)]), [Rule::Exclusion]);
}

#[test]
fn a_failover_may_lose_a_ticket_but_no_hold() {
    let failover = [Fault { exposure: Exposure::Reservations, ..fault(Harm::Holds, 20, 30) }];
    let ticket = Grant { entry: Entry::Reserved, token: None, ..grant(1, 10, 90) };
    assert_eq!(broken(&[ticket, grant(2, 40, 90)], &[], &failover), []);
    assert_eq!(broken(&[grant(1, 10, 90), grant(2, 40, 90)], &[], &failover), [Rule::Exclusion]);
}

#[test]
fn no_fault_excuses_a_token_that_does_not_rise() {
    for token in [4, 5] {
        let grants = [grant(5, 10, 20), Grant { token: Some(token), ..grant(6, 30, 40) }];
        assert_eq!(broken(&grants, &[], &[]), [Rule::Tokens]);
        assert_eq!(broken(&grants, &[], &[fault(Harm::TwoMasters, 1, 99)]), [Rule::Tokens]);
    }
}

#[test]
fn a_grant_seen_too_late_may_have_an_older_token() {
    let slow = |until| Grant { asked: ms(1), ..grant(1, 30, until) };
    assert_eq!(broken(&[grant(2, 10, 20), slow(5)], &[], &[]), []);
    assert_eq!(broken(&[grant(2, 10, 20), slow(40)], &[], &[]), [Rule::Tokens]);
}

#[test]
fn re_entry_keeps_the_token() {
    let inner =
        |token| Grant { owner: 1, entry: Entry::Nested, token: Some(token), ..grant(2, 20, 90) };
    assert_eq!(broken(&[grant(1, 10, 90), inner(1)], &[], &[]), []);
    assert_eq!(broken(&[grant(1, 10, 90), inner(2)], &[], &[]), [Rule::Tokens]);
}

#[test]
fn a_waiter_is_not_overtaken() {
    let grants = |asked, served| {
        [
            Grant { asked: ms(asked), ..grant(1, 30, 35) },
            Grant { asked: ms(1), ..grant(2, served, 999) },
        ]
    };
    let queued = |ids: &[u64]| [Event::Queued { name: "n".into(), at: ms(20), ids: ids.to_vec() }];
    assert_eq!(broken(&grants(5, 40), &queued(&[1, 2]), &[]), []);
    assert_eq!(broken(&grants(5, 40), &queued(&[2, 1]), &[]), [Rule::Order]);
    assert_eq!(broken(&grants(19, 40), &queued(&[2]), &[]), []);
    assert_eq!(broken(&grants(21, 40), &queued(&[2]), &[]), [Rule::Order]);
    assert_eq!(broken(&grants(21, 200), &queued(&[2]), &[]), [], "its heartbeats may have stopped");
    assert_eq!(broken(&grants(21, 40), &queued(&[2]), &[fault(Harm::Unacknowledged, 22, 23)]), []);
}

#[test]
fn a_late_copy_of_a_served_request_overtakes_nobody() {
    let queued = [Event::Queued { name: "n".into(), at: ms(20), ids: vec![2, 1] }];
    assert_eq!(
        broken(&[grant(1, 5, 10), Grant { asked: ms(15), ..grant(2, 40, 50) }], &queued, &[]),
        []
    );
}

#[test]
fn the_store_loses_no_update_and_refuses_only_stale_holders() {
    let grants = [grant(1, 10, 50)];
    let wrote = |replaced| [Event::Wrote { id: 1, at: ms(20), read: 7, replaced }];
    assert_eq!(broken(&grants, &wrote(7), &[]), []);
    assert_eq!(broken(&grants, &wrote(8), &[fault(Harm::TwoMasters, 1, 99)]), [Rule::Store]);
    assert_eq!(broken(&grants, &[Event::Refused { id: 1, at: ms(60) }], &[]), []);
    assert_eq!(broken(&grants, &[Event::Refused { id: 1, at: ms(40) }], &[]), [Rule::Store]);
}

#[test]
fn early_losses_wrong_counts_and_anomalies_are_flagged() {
    let lost = [Event::LostEarly { id: 1, at: ms(20), until: ms(50) }];
    assert_eq!(broken(&[grant(1, 10, 50)], &lost, &[]), [Rule::Once]);
    assert_eq!(broken(&[grant(1, 10, 50)], &lost, &[fault(Harm::Pause, 15, 16)]), []);
    let lost = [Event::LostEarly { id: 1, at: ms(20), until: ms(2_000) }];
    assert_eq!(broken(&[grant(1, 10, 2_000)], &lost, &[fault(Harm::Holds, 15, 16)]), [Rule::Once]);

    let counted = |seen| [Event::Counted { life: Span::at(ms(9)), seen, least: 2, most: 3 }];
    assert_eq!(broken(&[], &counted(2), &[]), []);
    assert_eq!(broken(&[], &counted(1), &[]), [Rule::Once]);
    let life = Span::at(ms(9));
    let failover = [fault(Harm::Unacknowledged, 1, 99)];
    assert_eq!(broken(&[], &[Event::Overslept { life }], &failover), [Rule::Once]);
    let promise = [Event::Broken { life, what: "no ticket".into() }];
    assert_eq!(broken(&[], &promise, &[]), [Rule::Reference]);
    assert_eq!(broken(&[], &promise, &failover), []);

    assert_eq!(
        broken(&[], &[Event::Anomaly("a key\nis left".into())], &[fault(Harm::TwoMasters, 1, 99)]),
        [Rule::Anomaly]
    );
}
