use test_case::test_case;

use super::{
    super::{
        search::{assert_breaks, assert_sound},
        server::bug,
    },
    Bounds, LATE_GRANT, RedLock, TOKEN_FELL, TWO_HOLDERS,
};

const PAIR: Bounds = Bounds {
    clients: 2,
    is_young: false,
    may_restart: false,
    may_renew: false,
    ticks: 0,
    faults: 0,
    bug: None,
};
const MATURE: Bounds = Bounds { may_restart: true, ..PAIR };
const YOUNG: Bounds = Bounds { is_young: true, ..MATURE };

#[test_case(MATURE; "mature nodes")]
#[test_case(YOUNG; "young nodes")]
#[ignore = "slow: run by scripts/test --all"]
fn a_restart_among(bounds: Bounds) {
    let larger = [
        Bounds { clients: 3, ..bounds },
        Bounds { faults: 1, ..bounds },
        Bounds { may_renew: true, ticks: 2, ..bounds },
    ];
    assert_sound(RedLock::new, &[bounds], &larger);
}

#[mark::slow]
fn losses_and_expiry() {
    let (lossy, timed) = (Bounds { faults: 1, ..PAIR }, Bounds { ticks: 2, ..PAIR });
    assert_sound(
        RedLock::new,
        &[lossy, timed],
        &[Bounds { faults: 2, ..PAIR }, Bounds { ticks: 2, ..lossy }],
    );
}

#[mark::slow]
fn planted_bugs_are_caught() {
    let lossy = Bounds { clients: 1, faults: 1, ..PAIR };
    for (bounds, bug, rule) in [
        (MATURE, bug("field('\\nuptime_in_seconds:')", "'999999'"), TWO_HOLDERS),
        (lossy, bug("if doubt == '1' then", "if false then"), LATE_GRANT),
        (lossy, bug("gone and string.find(gone, id, 1, true)", "false"), LATE_GRANT),
        (PAIR, bug("math.max(wanted, record.token + 1)", "wanted"), TOKEN_FELL),
    ] {
        assert_breaks(&RedLock::new(Bounds { bug, ..bounds }), rule);
    }
}
