//! Faults between clients and servers. Every guarantee holds under all of them.

use std::time::Duration;

use redbaton_testkit::{Direction, Proxy};

use super::Lane;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Cut,
    CutSubscribers,
    Refuse,
    Silence(Direction),
    Delay,
    /// Requests run, and their replies vanish.
    LoseReplies,
    /// One script runs, and its connection closes in place of the reply.
    LoseOneReply,
    /// Requests arrive after the client has given up on them and sent others.
    LateRequests,
}

const TROUBLES: [Trouble; 10] = [
    Trouble::Cut,
    Trouble::CutSubscribers,
    Trouble::Refuse,
    Trouble::Silence(Direction::Requests),
    Trouble::Silence(Direction::Replies),
    Trouble::Silence(Direction::Both),
    Trouble::Delay,
    Trouble::LoseReplies,
    Trouble::LoseOneReply,
    Trouble::LateRequests,
];

pub(super) fn torment(mut lane: Lane, links: &[&[Proxy]]) {
    let mut deck = Vec::new();
    while lane.rest(500) {
        let trouble = lane.draw(&mut deck, &TROUBLES);
        let mut proxies: Vec<_> = links[lane.rng.usize(..links.len())].iter().collect();
        lane.rng.shuffle(&mut proxies);
        proxies.truncate(lane.rng.usize(1..=proxies.len()));
        let _shared = lane.shared.network.read();
        lane.cause(format!("{trouble:?}"), |lane| inflict(lane, trouble, &proxies));
    }
}

fn inflict(lane: &mut Lane, trouble: Trouble, proxies: &[&Proxy]) {
    for proxy in proxies {
        match trouble {
            Trouble::Cut => proxy.cut(),
            Trouble::CutSubscribers => _ = proxy.cut_subscribers(),
            Trouble::Refuse => proxy.refuse(),
            Trouble::Silence(direction) => proxy.silence(direction),
            Trouble::Delay => {
                proxy.delay(Direction::Both, Duration::from_millis(lane.rng.u64(1..150)))
            }
            Trouble::LoseReplies => proxy.lose_replies(),
            Trouble::LoseOneReply => proxy.lose_reply_to("EVALSHA"),
            Trouble::LateRequests => proxy.hold_requests(),
        }
    }
    if !matches!(trouble, Trouble::Cut | Trouble::CutSubscribers) {
        lane.linger();
    }
    for proxy in proxies {
        if matches!(trouble, Trouble::LateRequests) {
            proxy.deliver_held();
        }
        proxy.heal();
    }
}
