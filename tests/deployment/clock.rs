//! A server whose clock steps.

use std::time::Duration;

use redbaton::{Client, PauseCause};

use crate::helpers::*;

const HOUR: i64 = 3_600_000;

/// With protection, each of these faults would pause locking for the lease.
async fn connect(server: &Server) -> Client {
    let builder = patient(&server.url()).failover_protection(false);
    builder.lease(NEVER).waiter_timeout(NEVER).connect().await.unwrap()
}

#[tokio::test]
async fn a_step_either_way_draws_a_warning() {
    let log = Log::capture();
    for (step, direction) in [(-HOUR, "stepped back"), (HOUR, "stepped forward")] {
        let clock = ServerClock::new();
        let server = clock.server().start();
        let (lock, address) = (connect(&server).await.mutex("job"), server.addr().to_string());
        for _ in 0..3 {
            lock.lock().await.unwrap().unlock().await.unwrap();
        }
        assert_eq!(log.count(&["WARN", "clock", &address]), 0);

        clock.step(step, &[&server]);

        for _ in 0..3 {
            lock.lock().await.unwrap().unlock().await.unwrap();
        }
        assert_eq!(log.count(&["WARN", direction, &address, "seconds=3600"]), 1);
    }
}

/// One that has just checked the master, so that the next check is not yet due.
async fn protected(server: &Server) -> Client {
    let builder = patient(&server.url()).lease(NEVER).waiter_timeout(NEVER);
    let client = builder.connect().await.unwrap();
    client.mutex("other").lock().await.unwrap().unlock().await.unwrap();
    client
}

#[tokio::test]
async fn a_grant_that_a_step_made_possible_is_not_accepted() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let _held = connect(&server).await.mutex("job").lock().await.unwrap();
    let rival = protected(&server).await;

    clock.step(2 * HOUR, &[&server]);

    let error = rival.mutex("job").try_lock().await.expect_err("two holders");
    assert_eq!(error.pause().unwrap().cause(), PauseCause::ClockStep);
}

#[tokio::test]
async fn nor_is_such_a_hand_off() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let holder = connect(&server).await.fair_lock("job");
    let _held = holder.lock().lease(Duration::from_secs(300)).await.unwrap();
    let lock = protected(&server).await.fair_lock("job");
    let waiter = queue_for(&lock).await;

    clock.step(HOUR / 6, &[&server]);
    // It finds the hold expired, and passes the lock to the waiter.
    drop(holder.try_lock().await.unwrap());

    eventually("locking is paused", async || lock.status().await.unwrap().pause().is_some()).await;
    assert!(!waiter.is_finished(), "two holders");
}

#[tokio::test]
async fn a_client_gets_no_token_below_one_that_it_has_seen() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let a = connect(&server).await;
    let mut tokens = vec![a.mutex("job").lock().await.unwrap().token()];
    clock.step(-HOUR, &[&server]);
    // This one has seen nothing, so its own tokens are an hour lower.
    let b = connect(&server).await;

    // Local hand-offs use tokens that the server did not grant.
    server.run(&["FLUSHALL"]);
    let take = async || {
        let guard = a.mutex("job").lock().await.unwrap();
        tokio::task::yield_now().await;
        let token = guard.token();
        guard.unlock().await.map(|()| token).unwrap()
    };
    let mut handed_on = futures::future::join_all((0..20).map(|_| take())).await;
    handed_on.sort();
    tokens.extend(handed_on);

    server.run(&["FLUSHALL"]);
    tokens.push(a.fair_lock("job").lock().min_hold(NEVER).await.unwrap().token());

    let guard = b.fair_lock("queued").lock().await.unwrap();
    assert!(guard.token() < tokens[0]);
    let waiter = queue_for(&a.fair_lock("queued")).await;
    guard.unlock().await.unwrap();
    tokens.push(granted(waiter).await.token());

    let ticket = b.mutex("moved").lock().await.unwrap().detach(NEVER).await.unwrap();
    tokens.push(a.resume(&ticket).await.unwrap().token());

    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

/// A name that the proxy sends to `shard`.
async fn name_on(shard: &Server, url: &str) -> String {
    let client = patient(url).connect().await.unwrap();
    for name in (0..).map(|number| format!("job {number}")) {
        client.mutex(&name).lock().await.unwrap().unlock().await.unwrap();
        if shard.keys().contains(&key(&name)) {
            return name;
        }
    }
    unreachable!()
}

#[tokio::test]
async fn behind_a_proxy_a_token_is_a_floor_only_for_its_own_name() {
    let clock = ServerClock::new();
    let proxy = Twemproxy::start_over([clock.server().start(), Server::start()]);
    let [fast, right] = proxy.shards() else { unreachable!() };
    let on_fast = name_on(fast, &proxy.url()).await;
    let on_right = name_on(right, &proxy.url()).await;
    let take = async |client: &Client, name: &str| {
        let guard = client.mutex(name).lock().await.unwrap();
        let token = guard.token();
        guard.unlock().await.unwrap();
        // As the retention would.
        fast.run(&["DEL", &key(name)]);
        right.run(&["DEL", &key(name)]);
        token
    };
    let new_client = || patient(&proxy.url()).failover_protection(false).connect_lazy().unwrap();
    let a = new_client();
    clock.step(60_000, &[fast]);
    let ahead = take(&a, &on_fast).await;

    let first = take(&a, &on_right).await;
    let second = take(&new_client(), &on_right).await;
    assert!(first < second, "{first:?}, then {second:?}");

    clock.step(-60_000, &[fast]);
    assert!(take(&a, &on_fast).await > ahead);
}
