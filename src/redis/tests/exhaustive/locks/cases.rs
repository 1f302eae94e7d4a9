use test_case::test_case;

use super::{
    super::{
        search::{assert_breaks, assert_sound},
        server::bug,
    },
    Bounds, LATE_GRANT, Locks, OVERTAKEN, RESUMED_TWICE,
    Role::{self, *},
    STRANDED, TOKEN_FELL, TOO_MANY,
};

const EXCLUSIVE: &[Role] = &[Write, Write, Write];
const SHARED: &[Role] = &[Read, Read, Write];
const COUNTED: &[Role] = &[Permits(2), Permits(2), Permits(1)];
const UPGRADE: &[Role] = &[Upgradable, Upgrade, Read];
const UPGRADABLE: &[Role] = &[Upgradable, Upgradable, Read];
const TICKETS: &[Role] = &[Detach, Resume, Resume];

fn bounds(roles: &'static [Role], ticks: u8, faults: u8) -> Bounds {
    Bounds { roles, ticks, faults, ..Bounds::default() }
}

/// The small bounds have a loss or the passing of a lease, and the large ones have both.
#[test_case(EXCLUSIVE; "exclusive holds")]
#[test_case(SHARED; "shared holds")]
#[test_case(&[Downgrade, Read, Write]; "downgrades")]
#[test_case(UPGRADABLE; "upgradable reads")]
#[test_case(UPGRADE; "an upgrade and a reader")]
#[test_case(&[Upgradable, Upgrade, Write]; "an upgrade and a writer")]
#[test_case(&[Upgradable, Upgrade, Upgradable]; "an upgrade and an upgradable read")]
#[test_case(COUNTED; "counted holds")]
#[test_case(TICKETS; "a ticket resumed twice")]
#[test_case(&[Detach, Resume, Write]; "a ticket and a writer")]
#[ignore = "slow: run by scripts/test --all"]
fn no_rule_is_broken_by(roles: &'static [Role]) {
    let renewing = |ticks| Bounds { may_renew: true, ..bounds(roles, ticks, 0) };
    let small = [bounds(roles, 0, 1), bounds(roles, 2, 0)];
    assert_sound(Locks::new, &small, &[bounds(roles, 2, 1), bounds(roles, 0, 2), renewing(2)]);
}

#[mark::slow]
fn renewals() {
    let renewing =
        |ticks, faults| Bounds { may_renew: true, ..bounds(&[Write, Write], ticks, faults) };
    assert_sound(Locks::new, &[renewing(3, 0)], &[renewing(3, 2)]);
}

#[mark::slow]
fn planted_bugs_are_caught() {
    for (roles, bug, rule) in [
        (EXCLUSIVE, bug("holder or record:tombstone(claim.id)", "holder"), LATE_GRANT),
        (EXCLUSIVE, bug("math.max(micros, self.token + 1)", "micros"), TOKEN_FELL),
        (EXCLUSIVE, bug("record.mode ~= 'exclusive'", "false"), STRANDED),
        (EXCLUSIVE, bug("last_token + 1, held_token + spent + 1", "0"), TOKEN_FELL),
        (EXCLUSIVE, bug("waiter or tombstone then", "waiter then"), LATE_GRANT),
        (SHARED, bug(" and self.mode == 'shared'", ""), TOO_MANY),
        (SHARED, bug("record.waiting == 0 and record:admits", "record:admits"), OVERTAKEN),
        (
            COUNTED,
            bug("self.used + weight(mode) <= self.permits", "self.used < self.permits"),
            TOO_MANY,
        ),
        (UPGRADABLE, bug("return not self:holder(", "return true or self:holder("), TOO_MANY),
        (UPGRADE, bug("if record.used == 1 then", "if true then"), TOO_MANY),
        (UPGRADE, bug("holder or record:tombstone(claim.id)", "holder"), LATE_GRANT),
        (TICKETS, bug("record:remove_holder(old)", ""), RESUMED_TWICE),
    ] {
        assert_breaks(&Locks::new(Bounds { bug, ..bounds(roles, 0, 1) }), rule);
    }
}
