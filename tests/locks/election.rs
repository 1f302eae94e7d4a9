//! Leader election.

use std::{future::pending, thread};

use futures::{FutureExt, future::join_all};
use redbaton::{Client, EntryKind, ErrorKind, Leaders, Token};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::common::*;

async fn next_value(leaders: &mut Leaders) -> Option<String> {
    leaders.next().await.unwrap().unwrap().map(|leader| leader.value().into())
}

/// Skips the vacancy between two leaders, which a watcher may or may not see.
async fn next_leader(leaders: &mut Leaders) -> String {
    match next_value(leaders).await {
        Some(value) => value,
        None => next_value(leaders).await.unwrap(),
    }
}

async fn candidates_lead_in_order_and_watchers_follow(url: &str) {
    let [a, b, c] = [connect(url).await, connect(url).await, connect(url).await]
        .map(|client| client.election("odd {name}"));
    let mut leaders = c.watch();
    assert_eq!(next_value(&mut leaders).await, None);

    let first = a.campaign("one\n= two").await.unwrap();
    assert_eq!(next_leader(&mut leaders).await, "one\n= two");
    let leader = c.leader().await.unwrap().unwrap();
    assert_eq!((Some(leader.token()), leader.pid()), (first.token(), std::process::id()));
    assert_eq!(Some(leader.host()), c.status().await.unwrap().holders()[0].host());
    assert!(b.try_campaign("never").await.unwrap().is_none());

    let mut candidates = Vec::new();
    for (election, value) in [(&b, ""), (&a, "third")] {
        candidates.push(queue(&c, election.campaign(value)).await);
    }
    first.proclaim("changed").await.unwrap();
    assert_eq!(next_value(&mut leaders).await.unwrap(), "changed");

    let mut leading = first;
    for (candidate, value) in candidates.into_iter().zip(["", "third"]) {
        let token = leading.token();
        drop(leading);
        leading = candidate.await.unwrap().unwrap();
        assert!(leading.token() > token);
        assert_eq!(next_leader(&mut leaders).await, value);
    }
    leading.resign().await.unwrap();
    assert_eq!(next_value(&mut leaders).await, None);
}

on_topologies!(candidates_lead_in_order_and_watchers_follow: Server; Cluster);

#[timed_test]
async fn a_vacancy_by_expiry_is_seen_by_every_watcher_with_one_poll_for_all() {
    let Pair { server, .. } = pair().await;
    let [cut, counted] = [(); 2].map(|()| Proxy::start(&server));
    let leadership =
        connect(&cut.url()).await.election("x").campaign("a").lease(SHORT).await.unwrap();
    let election = connect(&counted.url()).await.election("x");
    let mut watches: Vec<_> = (0..200).map(|_| election.watch()).collect();
    let values = join_all(watches.iter_mut().map(next_value)).await;
    assert!(values.iter().all(|value| value.as_deref() == Some("a")));
    let before = counted.requests();

    cut.refuse();

    assert!(join_all(watches.iter_mut().map(next_value)).await.iter().all(Option::is_none));
    assert!(!leadership.is_held() && counted.requests() - before < 20);
}

#[timed_test]
async fn a_watcher_reports_an_outage_once_and_catches_up() {
    let Proxied { server: _server, proxy, a, b } =
        proxied_with(|it| it.waiter_timeout(SHORT / 2).outage_limit(SHORT / 4)).await;
    let mut leaders = a.election("x").watch();
    assert_eq!(next_value(&mut leaders).await, None);

    proxy.refuse();
    assert_eq!(failure(leaders.next().await.unwrap()), ErrorKind::Unavailable);
    let _leadership = b.election("x").campaign("a").await.unwrap();
    proxy.heal();

    assert_eq!(next_value(&mut leaders).await.unwrap(), "a");
    a.close().await.unwrap();
    assert_eq!(failure(leaders.next().await.unwrap()), ErrorKind::Closed);
    assert!(leaders.next().await.is_none());
}

#[timed_test]
async fn a_watcher_does_not_go_back_with_a_server_that_does() {
    let Pair { a, server, .. } = pair().await;
    let client = patient(&server.url()).waiter_timeout(SHORT / 2).connect().await.unwrap();
    let old = a.election("x").campaign("old").await.unwrap();
    server.run(&["COPY", "redbaton:{x}", "lagging"]);
    old.resign().await.unwrap();
    let _new = a.election("x").campaign("new").await.unwrap();
    let mut leaders = client.election("x").watch();
    assert_eq!(next_value(&mut leaders).await.unwrap(), "new");

    server.run(&["COPY", "lagging", "redbaton:{x}", "REPLACE"]);

    assert_eq!(client.election("x").leader().await.unwrap().unwrap().value(), "old");
    assert_eq!(next_value(&mut leaders).await, None);
}

#[timed_test]
async fn a_late_proclamation_undoes_nothing_and_a_deposed_leader_changes_nothing() {
    let Proxied { server, proxy, a, b } = proxied_with(|it| it.response_timeout(SHORT / 2)).await;
    let value = async || b.election("x").leader().await.unwrap().unwrap().value().to_owned();
    let leadership = a.election("x").campaign("first").await.unwrap();

    proxy.hold_requests();
    leadership.proclaim("second").await.unwrap();
    leadership.proclaim("third").await.unwrap();
    assert!(proxy.held_requests() > 0);
    proxy.deliver_held();
    assert_eq!(value().await, "third");
    assert_eq!(b.list("x").next().await.unwrap().unwrap().kind(), EntryKind::Election);

    server.run(&["DEL", "redbaton:{x}"]);
    let _successor = b.election("x").campaign("successor").await.unwrap();
    assert_eq!(failure(leadership.proclaim("stale").await), ErrorKind::Lost);
    assert!(!leadership.is_held());
    assert_eq!(value().await, "successor");
}

#[timed_test]
async fn a_value_has_up_to_4_kib_and_bad_input_changes_nothing() {
    let Pair { a, server, .. } = pair().await;
    let (election, longest) = (a.election("x"), "é".repeat(2048));
    assert_invalid(election.campaign(format!("{longest}!")).await, "4096");
    assert_invalid(a.election("").leader().await, "empty");
    assert_invalid(a.election("").watch().next().await.unwrap(), "empty");
    assert!(server.keys().is_empty());

    let leadership = election.campaign(&longest).await.unwrap();
    assert_invalid(leadership.proclaim(format!("{longest}!")).await, "4096");

    assert_eq!(election.leader().await.unwrap().unwrap().value(), longest);
}

async fn value_of(election: &redbaton::Election) -> Option<String> {
    election.leader().await.unwrap().map(|leader| leader.value().into())
}

#[timed_test]
async fn the_value_moves_with_a_ticket() {
    let Pair { a, b, server: _server } = pair().await;
    let election = a.election("x");
    let ticket = election.campaign("a").await.unwrap().detach(NEVER).await.unwrap();
    assert_eq!(value_of(&election).await.as_deref(), Some("a"));

    let guard = b.resume(&ticket).await.unwrap();

    let leader = election.leader().await.unwrap().unwrap();
    assert_eq!((leader.value(), Some(leader.token())), ("a", guard.token()));
}

#[timed_test]
async fn an_owner_leads_until_its_last_guard_resigns() {
    let Pair { a, server: _server, .. } = pair().await;
    let election = a.election("x");
    let mut owner = redbaton::Owner::new();
    let outer = election.campaign("a").owner(&mut owner).await.unwrap();

    election.campaign("a").owner(&mut owner).await.unwrap().resign().await.unwrap();

    assert_eq!(value_of(&election).await.as_deref(), Some("a"));
    outer.resign().await.unwrap();
    assert_eq!(value_of(&election).await, None);
}

#[timed_test]
async fn a_member_of_a_multi_lock_leads() {
    let Pair { a, server: _server, .. } = pair().await;
    let election = a.election("x");
    let members: [redbaton::Lock; 3] =
        [a.mutex("x").into(), (&election).into(), a.mutex("y").into()];

    let _guard = redbaton::MultiLock::new(members).lock().await.unwrap();

    assert_eq!(value_of(&election).await.as_deref(), Some(""));
}

#[timed_test]
async fn a_watch_shows_a_leader_whose_token_fell_with_the_servers_clock() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let [a, b] = [connect(&server.url()).await, connect(&server.url()).await];
    let mut leaders = a.election("x").watch();
    let first = a.election("x").campaign("a").await.unwrap();
    assert_eq!(next_leader(&mut leaders).await, "a");
    let first_token = first.token();
    first.resign().await.unwrap();
    assert_eq!(next_value(&mut leaders).await, None);
    server.run(&["DEL", "redbaton:{x}"]);
    clock.step(-60_000, &[&server]);

    let second = b.election("x").campaign("b").await.unwrap();

    assert!(second.token() < first_token);
    assert_eq!(next_leader(&mut leaders).await, "b");
}

#[timed_test]
async fn a_leader_that_reenters_without_a_value_keeps_its_own() {
    let Pair { a, b, server: _server } = pair().await;
    let mut owner = redbaton::Owner::new();
    let _leadership = a.election("x").campaign("mine").owner(&mut owner).await.unwrap();

    let both = redbaton::MultiLock::new([a.election("x"), a.election("y")]);
    let _guard = both.lock().owner(&mut owner).await.unwrap();

    assert_eq!(b.election("x").leader().await.unwrap().unwrap().value(), "mine");
    assert_eq!(b.election("y").leader().await.unwrap().unwrap().value(), "");
}

/// Leads until it is stopped. Each term's token is sent, with a channel that closes when its work is dropped.
fn stand(client: &Client, value: &'static str) -> Candidate {
    let election = client.election("x");
    let (sender, terms) = mpsc::unbounded_channel();
    let work = move |token| {
        let (alive, dropped) = oneshot::channel::<()>();
        sender.send(Term { token, dropped }).unwrap();
        async move {
            let _alive = alive;
            pending::<()>().await;
        }
    };
    Candidate { terms, run: tokio::spawn(async move { election.run(value, work).await }) }
}

struct Candidate {
    terms: mpsc::UnboundedReceiver<Term>,
    run: JoinHandle<redbaton::Result<Option<()>>>,
}

struct Term {
    token: Token,
    dropped: oneshot::Receiver<()>,
}

#[timed_test]
async fn a_drain_hands_over_and_ends_the_run_of_a_leader_or_a_candidate() {
    let Pair { a, b, server } = pair().await;
    let c = connect(&server.url()).await;
    let mut leader = stand(&a, "a");
    let first = leader.terms.recv().await.unwrap();
    let mut leaving = stand(&b, "b");
    await_waiters(c.election("x"), 1).await;
    let mut successor = stand(&c, "c");
    await_waiters(c.election("x"), 2).await;

    b.drain(NEVER).await.unwrap();
    a.drain(NEVER).await.unwrap();

    assert!(first.dropped.now_or_never().is_some());
    assert_eq!(leader.run.await.unwrap().unwrap(), None);
    assert_eq!(leaving.run.await.unwrap().unwrap(), None);
    assert!(leaving.terms.recv().await.is_none());
    assert!(successor.terms.recv().await.unwrap().token > first.token);
    assert_eq!(c.election("x").leader().await.unwrap().unwrap().value(), "c");
}

#[timed_test]
async fn a_run_stops_its_work_on_a_loss_and_campaigns_again() {
    let Pair { a, b, server: _server } = pair().await;
    let mut leader = stand(&a, "a");
    let first = leader.terms.recv().await.unwrap();
    let rival = queue(b.election("x"), b.election("x").campaign("b")).await;

    b.election("x").force_unlock().await.unwrap();

    first.dropped.await.unwrap_err();
    let rival = rival.await.unwrap().unwrap();
    await_waiters(b.election("x"), 1).await;
    assert!(leader.terms.is_empty());
    let token = rival.token();
    rival.resign().await.unwrap();
    assert!(Some(leader.terms.recv().await.unwrap().token) > token);
}

#[timed_test]
async fn a_run_ends_with_its_work_or_with_an_error_that_cannot_pass() {
    let Pair { a, b, server: _server } = pair().await;
    let election = a.election("x");

    let read = async |token| (token, b.election("x").leader().await);
    let (token, leader) = election.run("a", read).await.unwrap().unwrap();

    assert_eq!(leader.unwrap().unwrap().token(), token);
    assert!(!is_busy(b.election("x")).await);
    assert_invalid(election.run("x".repeat(5000), async |_| ()).await, "value");
}

#[test]
fn a_blocking_run_campaigns_again_until_its_work_ends_or_the_client_drains() {
    let server = Server::start();
    let client = patient(&server.url()).connect_blocking().unwrap();
    let election = client.election("x");
    let mut tokens = Vec::new();
    let third = election.run_blocking("a", |leadership| {
        tokens.push(leadership.token());
        (tokens.len() == 3).then_some("done")
    });
    assert!(third.unwrap() == Some("done") && tokens.is_sorted_by(|a, b| a < b));

    let mut drain = None;
    let drained = election.run_blocking("a", |leadership| {
        let clone = client.clone();
        drain = Some(thread::spawn(move || redbaton::block_on(clone.drain(NEVER))));
        eventually_blocking("the drain begins", || client.is_draining());
        assert!(leadership.is_held());
        None::<()>
    });
    assert_eq!(drained.unwrap(), None);
    drain.unwrap().join().unwrap().unwrap();
}
