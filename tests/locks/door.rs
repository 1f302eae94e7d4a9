//! The checks that every call gets. `tests/fork.rs` has the one for a forked child.

use std::time::Duration;

use futures::future::join_all;
use redbaton::{ClientBuilder, ErrorKind};

use crate::{
    calls::{Call, calls},
    common::*,
};

/// Makes each call through a client and a proxy of its own, after `fault`, and gives how it ended.
/// `Busy` counts as success, since the server has then answered.
async fn outcomes(
    calls: Vec<Call>,
    configure: fn(ClientBuilder) -> ClientBuilder,
    timeout: Duration,
    fault: impl AsyncFn(&redbaton::Client, &Proxy),
) -> Vec<(&'static str, Option<ErrorKind>)> {
    let server = Server::start();
    let outcomes = calls.iter().enumerate().map(async |(number, call)| {
        let proxy = Proxy::start(&server);
        let client = configure(patient(&proxy.url())).connect().await.unwrap();
        let prepared = (call.prepare)(client.clone(), number.to_string(), timeout).await.unwrap();
        fault(&client, &proxy).await;
        let kind = prepared.await.err().map(|error| error.kind());
        proxy.heal();
        (call.text, kind.filter(|kind| *kind != ErrorKind::Busy), client, proxy)
    });
    join_all(outcomes).await.into_iter().map(|(text, kind, ..)| (text, kind)).collect()
}

#[track_caller]
fn assert_all(mut outcomes: Vec<(&str, Option<ErrorKind>)>, expected: Option<ErrorKind>) {
    assert!(outcomes.len() > 10);
    outcomes.retain(|(_, kind)| *kind != expected);
    assert_eq!(outcomes, []);
}

#[timed_test]
async fn a_bad_name_is_refused_before_any_io() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let client = patient(&proxy.url()).connect_lazy().unwrap();
    for call in calls() {
        let prepared = (call.prepare)(client.clone(), String::new(), NEVER).await;
        assert_invalid(async { prepared?.await }.await, "empty");
    }
    assert_eq!(proxy.requests(), 0);
}

#[timed_test]
async fn a_closed_client_refuses_every_call() {
    let close = async |client: &redbaton::Client, _: &Proxy| client.close().await.unwrap();
    assert_all(outcomes(calls(), |builder| builder, NEVER, close).await, Some(ErrorKind::Closed));
}

#[timed_test]
async fn a_connection_that_died_unnoticed_is_replaced_even_with_no_patience() {
    let impatient = |it: ClientBuilder| it.outage_limit(Duration::ZERO).response_timeout(SHORT);
    let silence = async |_: &_, proxy: &Proxy| proxy.lose_replies();
    // A call may meet two dead connections in turn, so only the one that needs a deadline to end has one.
    let needs_deadline = |call: &Call| call.takes_timeout && call.text.contains("condition");
    let (timed, untimed) = calls().into_iter().partition(needs_deadline);
    let (timed, untimed) = tokio::join!(
        outcomes(timed, impatient, 3 * SHORT, silence),
        outcomes(untimed, impatient, NEVER, silence)
    );
    assert_all([timed, untimed].concat(), None);
}

#[timed_test]
async fn every_call_gives_up_at_the_outage_limit() {
    let brief = |builder: ClientBuilder| builder.outage_limit(SHORT / 10);
    let refuse = async |_: &_, proxy: &Proxy| proxy.refuse();
    assert_all(outcomes(calls(), brief, NEVER, refuse).await, Some(ErrorKind::Unavailable));
}

#[timed_test]
async fn every_wait_ends_at_its_deadline() {
    let waits = calls().into_iter().filter(|call| call.takes_timeout).collect();
    let endless = |builder: ClientBuilder| builder.outage_limit(NEVER).response_timeout(NEVER);
    let silence = async |_: &_, proxy: &Proxy| proxy.silence(Direction::Both);
    assert_all(outcomes(waits, endless, SHORT / 4, silence).await, Some(ErrorKind::Unavailable));
}
