//! The in-process server, as its users see it. The contract suite runs every kind of lock on it.

#![cfg(feature = "testing")]

use std::{
    thread,
    time::{Duration, UNIX_EPOCH},
};

use futures::FutureExt;
use redbaton::{
    Client, ClientBuilder, Config, ErrorKind, Lock, Outcome, PauseCause, Pipeline, Quorum, Result,
    Severity,
    testing::{Server, unstable},
};
use test_case::{test_case, test_matrix};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until, timeout},
};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn stops_when_the_lock_is_lost() -> redbaton::Result<()> {
    let server = redbaton::testing::Server::new();
    let (a, b) = (server.client(), server.client());
    let guard = a.mutex("job").lock().await?;
    server.disconnect(&a);
    let next = b.mutex("job").lock().await?;
    assert!(!guard.is_held() && next.token() > guard.token());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_reconnected_in_time_keeps_its_hold() -> Result<()> {
    let server = Server::new();
    let client = server.client();
    let guard = client.mutex("job").lock().await?;

    assert!(server.disconnect(&client));
    let error = client.mutex("other").lock().timeout(SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("disconnected"), "{error}");
    sleep(20 * SECOND).await;
    assert!(server.reconnect(&client));

    sleep(60 * SECOND).await;
    guard.unlock().await
}

#[tokio::test(start_paused = true)]
async fn a_fault_spares_other_clients_and_other_servers() -> Result<()> {
    let (server, other) = (Server::new(), Server::new());
    let builder = server.client_builder();
    let (a, b) = (builder.clone().connect().await?, builder.connect().await?);

    assert!(server.disconnect(&a));
    assert!(!other.disconnect(&b) && !other.reconnect(&a));

    let _here = b.mutex("job").try_lock().await?.unwrap();
    let _there = other.client().mutex("job").try_lock().await?.unwrap();
    assert!(a.mutex("job").try_lock().await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn expiring_a_name_frees_it_and_its_holder_finds_out() -> Result<()> {
    let server = Server::new();
    let client = || server.client_builder().prefix("billing").connect_lazy();
    let (a, b) = (client()?, client()?);
    let spared = a.mutex("jobs").lock().await?;
    for name in ["job", "{odd} 100%"] {
        let (old, simple) = (a.mutex(name).lock().await?, a.simple_lock(name).lock().await?);

        assert!(server.expire(name));

        let new = b.mutex(name).try_lock().await?.unwrap();
        assert!(new.token() > old.token());
        timeout(11 * SECOND, async { tokio::join!(old.lost(), simple.lost()) }).await.unwrap();
    }
    assert!(!server.expire("unused"));
    spared.unlock().await
}

#[tokio::test(start_paused = true)]
async fn tokens_rise_across_an_empty_restart_though_no_time_passes() -> Result<()> {
    let (server, start) = (Server::new(), Instant::now());
    let mut tokens = Vec::new();
    for _ in 0..3 {
        let mutex =
            server.client_builder().failover_protection(false).connect().await?.fair_lock("job");
        for _ in 0..400 {
            let guard = mutex.lock().await?;
            tokens.push(guard.token());
            guard.unlock().await?;
        }
        server.restart_empty();
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert!(tokens.is_sorted_by(|a, b| a < b));
    Ok(())
}

fn with_stalled_replica() -> Server {
    let server = Server::with_replica();
    server.stop_replication();
    server
}

#[test_case(Server::new(), PauseCause::Restart; "an empty restart")]
#[test_case(Server::with_replica(), PauseCause::Failover; "a failover")]
#[test_case(with_stalled_replica(), PauseCause::Failover; "a failover to a replica that lacks it")]
#[tokio::test(start_paused = true)]
async fn a_holder_keeps_its_lock_through(server: Server, cause: PauseCause) -> Result<()> {
    let (event, longest_pause): (fn(&Server), _) = match cause {
        PauseCause::Restart => (Server::restart_empty, 31 * SECOND),
        _ => (Server::fail_over, 3 * SECOND),
    };
    let guard = server.client().mutex("job").lock().await?;
    let rival = server.client();
    let waiter = tokio::spawn(rival.mutex("job").lock());
    sleep(SECOND).await;

    event(&server);

    sleep(SECOND).await;
    let pause = rival.mutex("other").try_lock().await.unwrap_err().pause().unwrap();
    assert!(pause.cause() == cause && pause.time_left() <= longest_pause, "{pause:?}");
    sleep(pause.time_left()).await;
    assert!(rival.mutex("other").try_lock().await?.is_some());

    sleep(100 * SECOND).await;
    assert!(guard.is_held() && !waiter.is_finished());
    let token = guard.token();
    assert_eq!(rival.mutex("job").status().await?.holders()[0].token(), token);
    guard.unlock().await?;
    assert!(timeout(SECOND, waiter).await.unwrap().unwrap()?.token() > token);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_disconnected_holder_has_lost_its_lock_before_a_rival_gets_it() -> Result<()> {
    for is_replicated in [true, false] {
        let server = Server::with_replica();
        let holder = server.client();
        if !is_replicated {
            server.stop_replication();
        }
        let old = holder.mutex("job").lock().await?;
        sleep(SECOND).await;

        server.disconnect(&holder);
        server.fail_over();

        let start = Instant::now();
        let new = server.client().mutex("job").lock().await?;
        assert!(!old.is_held() && new.token() > old.token());
        // A hold that the replica had stands for its whole lease.
        assert_eq!(start.elapsed() > 4 * SECOND, is_replicated, "{:?}", start.elapsed());
    }
    Ok(())
}

/// For a second more the old master may grant, and there the hold's record would have expired.
#[tokio::test(start_paused = true)]
async fn a_hold_in_its_last_second_does_not_move_to_a_new_master() -> Result<()> {
    for (time_left, is_kept) in [(3 * SECOND, true), (SECOND * 9 / 10, false)] {
        let server = Server::with_replica();
        let holder = server.client();
        let guard = holder.mutex("job").lock().await?;
        sleep(SECOND).await;
        server.disconnect(&holder);
        sleep_until((guard.valid_until() - time_left).into()).await;

        server.fail_over();
        server.reconnect(&holder);

        sleep(SECOND / 2).await;
        let pause = holder.mutex("other").try_lock().await.unwrap_err().pause();
        assert!(pause.is_some() && guard.is_held());
        sleep(4 * SECOND).await;
        assert_eq!(guard.is_held(), is_kept, "with {time_left:?} left");
    }
    Ok(())
}

/// Until it is confirmed, the server keeps it for one waiter timeout from the last heartbeat.
#[tokio::test(start_paused = true)]
async fn a_hand_off_is_valid_from_its_heartbeat_and_not_from_its_message() -> Result<()> {
    let server = Server::new();
    let waiter = server.client_builder().waiter_timeout(2 * SECOND).connect().await?;
    waiter.mutex("job").lock().await?.unlock().await?;
    let first = server.client().mutex("job").lock().await?;
    let queued = Instant::now();

    let release = async {
        sleep(SECOND / 4).await;
        first.unlock().await
    };
    let (second, ()) = tokio::try_join!(waiter.mutex("job").lock(), release)?;

    assert!(second.is_held() && second.lease_end() <= (queued + 2 * SECOND).into_std());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn latency_delays_each_reply() -> Result<()> {
    let server = Server::new();
    let mutex = server.client().mutex("job");
    mutex.lock().await?.unlock().await?;

    server.set_latency(SECOND / 10);
    let start = Instant::now();
    mutex.lock().await?.unlock().await?;
    assert_eq!(start.elapsed(), SECOND / 5);

    server.set_latency(Duration::MAX);
    assert_eq!(mutex.try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_quorum_needs_a_majority_of_its_servers() -> Result<()> {
    let servers = [(); 3].map(|()| Server::new());
    let clients = servers.each_ref().map(Server::client);
    let rival = Quorum::new(servers.iter().map(Server::client))?;
    let guard = Quorum::new(clients.clone())?.red_lock("job").lock().await?;

    servers[0].disconnect(&clients[0]);
    sleep(100 * SECOND).await;
    assert!(guard.is_held() && rival.red_lock("job").try_lock().await?.is_none());

    servers[1].disconnect(&clients[1]);
    let next = rival.red_lock("job").lock().await?;
    assert!(!guard.is_held() && next.token() > guard.token());
    Ok(())
}

/// Its caller may stop polling at any step, as in a `select!` whose other branch has work to do.
#[test_matrix([1], [SECOND / 40], [false, true])]
#[test_matrix(1..=4, [5 * SECOND], [false, true])]
#[tokio::test(start_paused = true)]
async fn a_request_left_unpolled_through_a_restart_does_not_hold_beside_a_rival(
    polls: u32,
    gap: Duration,
    has_min_hold: bool,
) -> Result<()> {
    let server = Server::new();
    let (client, rival) = (server.client(), server.client());
    for each in [&client, &rival] {
        each.mutex("first").lock().await?.unlock().await?;
    }
    server.set_latency(SECOND / 100);
    let request = |name| {
        let request = client.mutex(name).lock().lease(600 * SECOND);
        if has_min_hold { request.min_hold(SECOND) } else { request }
    };
    // The second goes in a batch, so another task reads its reply.
    let (mut ahead, mut late) = (request("ahead"), request("job"));
    assert!((&mut ahead).now_or_never().is_none());
    for _ in 0..polls {
        assert!((&mut late).now_or_never().is_none());
        sleep(gap).await;
    }
    sleep(5 * SECOND).await;

    server.restart_empty();

    let theirs = rival.mutex("job").lock().timeout(100 * SECOND).await?;
    let ours = timeout(10 * SECOND, late).await;
    assert!(theirs.is_held() && !matches!(&ours, Ok(Ok(guard)) if guard.is_held()), "{ours:?}");
    Ok(())
}

/// It stops at the check of the master that its offer calls for, and goes on while the offer lasts.
#[tokio::test(start_paused = true)]
async fn a_waiter_left_unpolled_after_its_offer_gets_a_hold_that_stands() -> Result<()> {
    let server = Server::new();
    let (client, holder) = (server.client(), server.client());
    let guard = holder.mutex("job").lock().await?;
    // A waiter that is older than its client's subscription would ask again in any case.
    client.mutex("first").lock().await?.unlock().await?;
    sleep(SECOND).await;
    let mut waiter = client.mutex("job").lock();
    assert!(timeout(3 * SECOND + SECOND / 10, &mut waiter).await.is_err());
    guard.unlock().await?;
    sleep(SECOND / 100).await;
    assert!((&mut waiter).now_or_never().is_none());

    sleep(4 * SECOND + SECOND / 2).await;

    assert_eq!(waiter.await?.loss(), None);
    Ok(())
}

/// No real server comes back this fast, so only the new connection shows the restart.
#[tokio::test(start_paused = true)]
async fn a_restart_right_after_a_vote_is_noticed() -> Result<()> {
    let servers = [(); 3].map(|()| Server::new());
    let clients = servers.each_ref().map(Server::client);
    let rival = Quorum::new(servers.iter().map(Server::client))?.red_lock("job");
    sleep(100 * SECOND).await;
    let guard = Quorum::new(clients.clone())?.red_lock("job").lock().await?;
    assert!(rival.try_lock().await?.is_none());

    for (server, holder) in servers.iter().zip(&clients).take(2) {
        // Or the holder could be back first, and keep the rival out by itself.
        server.disconnect(holder);
        server.restart_empty();
    }
    sleep(Duration::from_millis(3)).await;

    let second = rival.try_lock().await;
    assert!(guard.is_held() && !matches!(second, Ok(Some(_))), "{second:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn latches_conditions_tickets_and_listings_work() -> Result<()> {
    let server = Server::new();
    let (a, b) = (server.client(), server.client());

    assert!(a.count_down_latch("latch").try_set_count(1).await?);
    let latch = b.count_down_latch("latch");
    tokio::try_join!(a.count_down_latch("latch").wait(), latch.count_down())?;

    let guard = a.mutex("queue").lock().await?;
    let sleeper = tokio::spawn(a.mutex("queue").condition("ready").wait(guard));
    sleep(60 * SECOND).await;
    assert!(!sleeper.is_finished());
    b.mutex("queue").condition("ready").notify_all().await?;
    let guard = sleeper.await.unwrap()?;

    let _resumed = b.resume(&guard.detach(SECOND).await?).await?;
    assert_eq!(a.list("*").next().await.unwrap()?.name(), "queue");
    assert!(a.diagnose().await?.iter().all(|finding| finding.severity() != Severity::Problem));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_production_config_works_until_replication_stops() -> Result<()> {
    let mut config = Config::default();
    config.url = Some("memory://production".into());
    config.replicas = Some(2);
    config.sni = cfg!(feature = "tls").then(|| "locks.internal".into());
    let lock = ClientBuilder::from_config(&config).connect().await?.mutex("job");
    let server = Server::named("production");

    let guard = lock.lock().await?;
    server.fail_over();
    sleep(100 * SECOND).await;
    guard.unlock().await?;
    lock.lock().await?.unlock().await?;

    server.stop_replication();
    assert_eq!(lock.try_lock().await.unwrap_err().kind(), ErrorKind::NotReplicated);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn expiring_a_name_spares_the_users_own_keys() -> Result<()> {
    let server = Server::new();
    let client = server.client();
    let keys = [&client.tagged_key("job", "total"), "job", "orders:{job}", "orders:{job}:queue"];
    let guard = client.mutex("job").lock().await?;
    for key in keys {
        guard.execute::<()>(Pipeline::new().set(key, 7)).await?;
    }

    assert!(server.expire("job"));

    let next = server.client().mutex("job").try_lock().await?.unwrap();
    for key in keys {
        assert_eq!(next.execute::<(Option<u8>,)>(Pipeline::new().get(key)).await?.0, Some(7));
    }
    Ok(())
}

/// The runtime parks once for each timer that it jumps to, and those jumps are what takes real time.
#[tokio::test(start_paused = true)]
async fn an_idle_week_takes_few_jumps_of_the_clock() -> Result<()> {
    let server = Server::with_replica();
    let client = server.client();
    let quorum = Quorum::new([(); 3].map(|()| Server::new().client()))?;
    let locks: [Lock; 2] = [client.mutex("job").into(), quorum.red_lock("job").into()];
    for lock in &locks {
        lock.lock().await?.unlock().await?;
    }

    sleep(7 * 24 * 3600 * SECOND).await;

    let jumps = Handle::current().metrics().worker_park_count(0);
    assert!(jumps < 1000, "{jumps}");
    for lock in &locks {
        lock.try_lock().await?.unwrap().unlock().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_costs_a_timeout_and_its_commands_run_once() -> Result<()> {
    let server = Server::new();
    let client = server.client();
    let start = Instant::now();
    assert!(server.lose_next_reply(&client) && !Server::new().lose_next_reply(&client));
    let guard = client.mutex("job").lock().await?;
    assert_eq!(start.elapsed().as_secs(), 1);

    server.lose_next_reply(&client);
    let first: (u8,) = guard.execute(Pipeline::new().incr("count", 1)).await?;
    let second: (u8,) = guard.execute(Pipeline::new().incr("count", 1)).await?;

    assert_eq!((first, second, start.elapsed().as_secs()), ((1,), (2,), 2));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_time_of_day_decides_when_a_daily_job_is_due() -> Result<()> {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    for days in [100, 11_000, 40_000] {
        let server = Server::new();
        server.set_time(UNIX_EPOCH + days * DAY - 60 * SECOND);
        let job = server.client().once("digest").every(DAY);
        let mut runs = Vec::new();
        for _ in 0..4 {
            runs.push(job.run(async { Ok::<(), ()>(()) }).await? == Outcome::Ran(()));
            sleep(40 * SECOND).await;
        }
        assert_eq!(runs, [true, false, true, false]);
        // It has not restarted, so it votes.
        assert!(Quorum::new([server.client()])?.red_lock("x").try_lock().await?.is_some());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_leaders_run_outlasts_any_outage() {
    let server = Server::new();
    let client = server.client_builder().outage_limit(Duration::ZERO).connect().await.unwrap();
    server.disconnect(&client);
    let election = client.election("x");
    let run = tokio::spawn(async move { election.run("a", async |_| "led").await });

    sleep(60 * SECOND).await;
    assert!(!run.is_finished());
    server.reconnect(&client);

    assert_eq!(run.await.unwrap().unwrap(), Some("led"));
}

#[tokio::test]
async fn a_url_names_one_server_for_the_whole_process() -> Result<()> {
    let a = Client::connect("memory://by-url").await?;
    let _guard = a.mutex("job").lock().await?;
    let is_free =
        async |client: Client| client.mutex("job").try_lock().await.map(|it| it.is_some());

    assert!(!is_free(Client::connect("memory://by-url").await?).await?);
    assert!(!is_free(Server::named("by-url").client()).await?);
    assert!(is_free(Client::connect("memory://another").await?).await?);
    assert!(is_free(Client::in_memory()).await?);
    assert!(Server::named("by-url").disconnect(&a));

    let quorum = Quorum::connect(["memory://q1", "memory://q2", "memory://q3"]).await?;
    quorum.red_lock("job").lock().await?.unlock().await
}

#[test]
fn blocking_code_needs_no_runtime() -> Result<()> {
    let server = Server::new();
    let guard = server.client().mutex("job").lock().wait()?;
    let (token, rival) = (guard.token(), server.client().mutex("job"));
    assert!(rival.try_lock().wait()?.is_none());

    let waiter = thread::spawn(move || rival.lock().wait());
    guard.unlock_blocking()?;

    assert!(waiter.join().unwrap()?.token() > token);
    Ok(())
}

#[test]
fn leases_still_run_out_after_a_paused_runtime_has_run_ahead() {
    let server = Server::new();
    for _ in 0..2 {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(async {
            let client = server.client();
            std::mem::forget(client.mutex("job").lock().timeout(40 * SECOND).await.unwrap());
            sleep(600 * SECOND).await;
        });
    }
}

#[tokio::test]
async fn pausing_the_clock_too_late_is_named() {
    let client = Client::in_memory();
    tokio::time::pause();
    let error = client.mutex("job").try_lock().await.unwrap_err();
    assert!(error.to_string().contains("pause tokio's clock before"), "{error}");
}

#[test]
fn a_missing_command_is_an_error_that_no_script_can_catch() {
    let mut instance = unstable::Instance::new("server", Duration::ZERO);
    for words in [&["PFADD", "k", "v"][..], &["EVAL", "redis.pcall('PFADD', 'k', 'v')", "0"]] {
        let words: Vec<_> = words.iter().map(|word| word.as_bytes().into()).collect();
        let expected = "ERR the in-process server does not implement the command PFADD";
        assert_eq!(instance.call(&words, Duration::ZERO), unstable::Reply::Error(expected.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unlock_that_comes_before_the_hold_is_put_back_reports_no_loss() {
    let server = Server::with_replica();
    let lock = server.client().fair_lock("job");
    lock.lock().await.unwrap().unlock().await.unwrap();
    server.stop_replication();
    let guard = lock.lock().await.unwrap();

    server.fail_over();

    guard.unlock().await.unwrap();
}
