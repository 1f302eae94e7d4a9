use super::*;
use crate::env;

/// Sentinels are the ports below 10, and masters those from 10 up.
struct Rig {
    tally: SentinelTally,
    now: Instant,
    outage: Duration,
}

fn at(port: u16) -> Address {
    Address::tcp("host", port)
}

impl Rig {
    fn new(configured: &[u16]) -> Self {
        let addresses: Vec<_> = configured.iter().copied().map(at).collect();
        Self { tally: SentinelTally::new(&addresses), now: env::now(), outage: Duration::ZERO }
    }

    /// Reports from sentinels that do not let the client list their peers.
    fn hear(&mut self, sentinels: &[u16], epoch: u64, master: u16) -> Option<Address> {
        let hear = |port: &u16| self.report(*port, epoch, master, None, None);
        sentinels.iter().map(hear).last().flatten()
    }

    /// A report from one of `group`, whose ids start with `name`.
    fn hear_in(
        &mut self,
        name: &str,
        group: &[u16],
        port: u16,
        epoch: u64,
        master: u16,
    ) -> Option<Address> {
        let peer = |port: &u16| PeerSentinel {
            id: format!("{name}{port}"),
            address: at(*port),
            is_down: false,
        };
        let peers = group.iter().filter(|other| **other != port).map(peer).collect();
        self.report(port, epoch, master, Some(format!("{name}{port}")), Some(peers))
    }

    /// A report from a sentinel without peers, at the URL's one address.
    fn hear_lone(&mut self, id: &str, epoch: u64, master: u16) -> Option<Address> {
        self.report(1, epoch, master, Some(id.into()), Some(Vec::new()))
    }

    fn report(
        &mut self,
        port: u16,
        epoch: u64,
        master: u16,
        id: Option<String>,
        peers: Option<Vec<PeerSentinel>>,
    ) -> Option<Address> {
        let report = SentinelReport { claim: MasterClaim { epoch, master: at(master) }, id, peers };
        self.tally.record(&at(port), Ok(report), self.now);
        self.tally.decide(self.now, self.outage)
    }
}

#[test]
fn the_first_claim_waits_briefly_for_the_rest() {
    let mut rig = Rig::new(&[1, 2, 3]);
    assert_eq!(rig.hear(&[1], 0, 10), None);
    rig.now = rig.now + START_WAIT;
    assert_eq!(rig.hear(&[1], 0, 10), Some(at(10)));
    assert_eq!(rig.hear(&[2], 1, 20), Some(at(20)));
}

#[test]
fn a_stale_sentinel_never_leads_back() {
    for has_used_the_old_master in [false, true] {
        let mut rig = Rig::new(&[1, 2, 3]);
        if has_used_the_old_master {
            rig.hear(&[1, 2, 3], 0, 10);
        }
        rig.hear(&[1, 2], 1, 20);
        assert_eq!(rig.hear(&[3], 0, 10), Some(at(20)));
        rig.now = rig.now + 100 * EXPIRY;
        rig.outage = 100 * ABANDONED;
        assert_eq!(rig.hear(&[3], 0, 10), Some(at(20)));
    }
}

#[test]
fn a_claim_expires_with_its_sentinel() {
    let mut rig = Rig::new(&[1, 2, 3]);
    rig.hear(&[1, 2, 3], 0, 10);
    rig.hear(&[1, 2, 3], 5, 20);
    assert_eq!(rig.hear(&[2, 3], 0, 10), Some(at(20)));
    rig.now = rig.now + EXPIRY;
    assert_eq!(rig.hear(&[2, 3], 0, 10), Some(at(10)));
    assert_eq!(rig.hear(&[2], 1, 30), Some(at(30)));
}

#[test]
fn a_lone_sentinel_that_counts_afresh_leads_only_away_from_a_dead_master() {
    let mut rig = Rig::new(&[1, 2, 3]);
    rig.hear(&[1, 2, 3], 5, 20);
    rig.now = rig.now + EXPIRY;
    assert_eq!(rig.hear(&[3], 0, 30), Some(at(20)));
    rig.outage = DEAD;
    assert_eq!(rig.hear(&[3], 0, 30), Some(at(30)));
}

#[test]
fn discovered_sentinels_are_heard_only_under_their_ids_and_forgotten_when_gone() {
    let mut rig = Rig::new(&[1]);
    rig.hear_in("ours", &[1, 2, 3], 1, 0, 10);
    assert_eq!(rig.tally.sentinels(), [at(1), at(2), at(3)]);
    assert_eq!(rig.hear_in("ours", &[1, 2, 3], 2, 1, 20), Some(at(20)));
    assert_eq!(rig.hear_in("theirs", &[3, 7], 3, 9, 90), Some(at(20)));

    rig.now = rig.now + FORGET;
    rig.hear_in("ours", &[1, 2], 1, 1, 20);
    assert_eq!(rig.tally.sentinels(), [at(1), at(2)]);
}

#[test]
fn another_group_takes_over_only_with_most_of_the_url() {
    let mut rig = Rig::new(&[1, 2, 3]);
    for port in 1..=4 {
        rig.hear_in("ours", &[1, 2, 3, 4], port, 5, 10);
    }
    assert_eq!(rig.hear_in("theirs", &[1, 2, 7], 1, 9, 90), Some(at(10)));
    assert!(!rig.tally.sentinels().contains(&at(7)));

    rig.hear_in("theirs", &[1, 2, 7], 1, 0, 90);
    rig.hear_in("theirs", &[1, 2, 7], 2, 0, 90);
    rig.now = rig.now + START_WAIT;
    assert_eq!(rig.hear_in("ours", &[1, 2, 3, 4], 3, 5, 10), Some(at(90)));
    assert_eq!(rig.tally.sentinels(), [at(1), at(2), at(3), at(7)]);
}

#[test]
fn behind_one_address_only_a_newer_sentinel_leads_back() {
    for has_ids in [true, false] {
        let mut rig = Rig::new(&[1]);
        let mut hear = |epoch: u64, master| match has_ids {
            true => rig.hear_lone(&epoch.to_string(), epoch, master),
            false => rig.hear(&[1], epoch, master),
        };
        assert_eq!(hear(0, 10), Some(at(10)));
        assert_eq!(hear(1, 20), Some(at(20)));
        assert_eq!(hear(0, 10), Some(at(20)));
        assert_eq!(hear(2, 10), Some(at(10)));
        assert_eq!(hear(0, 10), Some(at(10)));
        assert_eq!(hear(1, 20), Some(at(10)));
    }
}

#[test]
fn a_lone_sentinel_that_was_set_up_afresh_is_followed_through_its_own_failover() {
    let mut rig = Rig::new(&[1]);
    rig.hear_lone("old", 4, 10);
    rig.hear_lone("old", 5, 20);
    assert_eq!(rig.hear_lone("new", 0, 20), Some(at(20)));
    assert_eq!(rig.hear_lone("new", 1, 10), Some(at(10)));
}

#[test]
fn a_sentinel_that_was_reset_is_followed_only_if_no_other_was_seen() {
    for (other, master) in [("same", 10), ("other", 20)] {
        let mut rig = Rig::new(&[1]);
        rig.hear_lone("same", 1, 20);
        rig.hear_lone(other, 1, 20);
        assert_eq!(rig.hear_lone("same", 0, 10), Some(at(master)));
    }
}

#[test]
fn a_lone_sentinel_leads_back_only_once_the_master_is_long_gone() {
    let mut rig = Rig::new(&[1]);
    rig.hear_lone("old", 0, 10);
    rig.hear_lone("old", 1, 20);
    rig.outage = DEAD;
    assert_eq!(rig.hear_lone("new", 0, 10), Some(at(20)));
    rig.outage = ABANDONED;
    assert_eq!(rig.hear_lone("new", 0, 10), Some(at(10)));
}
