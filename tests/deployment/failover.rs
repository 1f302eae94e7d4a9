//! Locks through a restart, lost data and a failover, with no setting but a short lease.

use std::{ops::Deref, time::Duration};

use futures::{FutureExt, future::join_all};
use redbaton::{
    Client, ClientBuilder, ErrorKind, Guard, Lock, Loss, Mode, Owner, PauseCause, Request, Token,
};
use test_case::test_case;
use tokio::time::sleep;

use crate::helpers::*;

/// A restart pauses locking for as long.
const LEASE: Duration = Duration::from_secs(5);
/// Outlasts a failover of the test kit's deployments.
const FAILOVER_LEASE: Duration = Duration::from_secs(30);

async fn client(url: &str) -> Client {
    patient(url).lease(LEASE).connect().await.unwrap()
}

type Wrapped = Box<dyn Deref<Target = Guard> + Send + Sync>;

/// One hold of each kind. The names of all begin with `stem`.
struct Holds {
    stem: String,
    plain: Vec<Guard>,
    wrapped: Vec<Wrapped>,
    before: Vec<Vec<Recorded>>,
}

#[derive(Debug, PartialEq)]
struct Recorded {
    mode: Mode,
    token: Option<Token>,
    hold_count: u32,
    label: Option<String>,
}

/// Each one conflicts with one of the holds.
fn rival_locks(client: &Client, stem: &str) -> Vec<Lock> {
    let name = |kind| format!("{stem} {kind}");
    vec![
        client.mutex(name("mutex")).into(),
        client.fair_lock(name("fair")).into(),
        client.mutex(name("reentrant")).into(),
        client.read_write_lock(name("read")).writer(),
        client.read_write_lock(name("upgradable")).upgradable_reader(),
        client.read_write_lock(name("upgraded")).reader(),
        client.read_write_lock(name("downgraded")).writer(),
        client.semaphore(name("permits"), 2).into(),
        client.mutex(name("leader")).into(),
    ]
}

impl Holds {
    async fn take(client: &Client, stem: &str) -> Self {
        let name = |kind| format!("{stem} {kind}");
        let rw = |kind| client.read_write_lock(name(kind));
        let mut owner = Owner::new();
        let reentrant = client.reentrant_lock(name("reentrant"));
        let read = rw("upgraded").upgradable_read().await.unwrap();
        let write = rw("downgraded").write().await.unwrap();
        let plain = vec![
            client.mutex(name("mutex")).lock().label("job 7").await.unwrap(),
            client.fair_lock(name("fair")).lock().await.unwrap(),
            reentrant.lock(&mut owner).await.unwrap(),
            reentrant.lock(&mut owner).await.unwrap(),
            rw("read").read().await.unwrap(),
            rw("read").read().await.unwrap(),
            write.downgrade().await.unwrap(),
        ];
        let wrapped: Vec<Wrapped> = vec![
            Box::new(rw("upgradable").upgradable_read().await.unwrap()),
            Box::new(read.upgrade().await.unwrap()),
            Box::new(read),
            Box::new(client.semaphore(name("permits"), 2).acquire_many(2).await.unwrap()),
            Box::new(client.election(name("leader")).campaign("me").await.unwrap()),
        ];
        eventually("the re-entry is on record", async || {
            reentrant.status().await.unwrap().holders()[0].hold_count() == 2
        })
        .await;
        Self {
            stem: stem.to_owned(),
            plain,
            wrapped,
            before: recorded(client, stem).await.unwrap(),
        }
    }

    fn guards(&self) -> impl Iterator<Item = &Guard> {
        self.plain.iter().chain(self.wrapped.iter().map(|guard| &***guard))
    }

    /// Tries every lock until the master answers that all are busy. None may be granted meanwhile.
    async fn assert_kept(&self, rival: &Client) {
        let locks = rival_locks(rival, &self.stem);
        eventually("the pause is over", async || {
            let tries = join_all(locks.iter().map(|lock| lock.try_lock().into_future())).await;
            let granted: Vec<_> = tries.iter().flatten().flatten().collect();
            let held = self.guards().filter(|guard| guard.is_held()).count();
            assert!(granted.is_empty(), "{held} holds stand, and it got {granted:?}");
            tries.iter().all(Result::is_ok)
        })
        .await;
        for guard in self.guards() {
            assert!(guard.is_held(), "{guard:?}");
        }
        assert_eq!(recorded(rival, &self.stem).await.unwrap(), self.before);
        let leader = rival.election(format!("{} leader", self.stem)).leader().await.unwrap();
        assert_eq!(leader.unwrap().value(), "me");
    }
}

async fn recorded(client: &Client, stem: &str) -> redbaton::Result<Vec<Vec<Recorded>>> {
    let mut all = Vec::new();
    for lock in rival_locks(client, stem) {
        let status = lock.status().await?;
        let holders = status.holders().iter().map(|holder| Recorded {
            mode: holder.mode(),
            token: holder.token(),
            hold_count: holder.hold_count(),
            label: holder.label().map(String::from),
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_key(|holder| format!("{holder:?}"));
        all.push(holders);
    }
    Ok(all)
}

/// Waits for the lock that `old` has, and fails if both hold it at once.
async fn succeed(old: &Guard, request: Request<'static>) {
    let new = within("the lock is granted anew", request.timeout(NEVER)).await.unwrap();
    assert!(!old.is_held(), "two holders");
    assert!(new.token() > old.token() || new.token().is_none());
}

async fn await_pause(client: &Client, cause: PauseCause) {
    eventually("a try says that locking is paused", async || {
        let Err(error) = client.mutex("probe").try_lock().await else { return false };
        let Some(pause) = error.pause() else { return false };
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_eq!(error.retry_after(), Some(pause.time_left()));
        pause.cause() == cause
    })
    .await;
    assert_eq!(client.mutex("probe").status().await.unwrap().pause().unwrap().cause(), cause);
}

/// A client that has locked on this server before, as one of a running service has.
async fn regular(builder: ClientBuilder, stem: &str) -> Client {
    let client = builder.connect().await.unwrap();
    for lock in rival_locks(&client, stem) {
        drop(lock.try_lock().await.unwrap());
    }
    client
}

async fn lose_data(server: &Server, url: &str, cause: PauseCause, event: impl FnOnce()) {
    let holder = client(url).await;
    let holds = Holds::take(&holder, "job").await;
    let rival = regular(patient(url).lease(LEASE), "job").await;
    let waiter = queue_for(&rival.fair_lock("job fair")).await;

    event();

    await_pause(&holder, cause).await;
    await_pause(&rival, cause).await;
    holds.assert_kept(&rival).await;
    assert!(server.keys().contains(&key("job mutex")) && !waiter.is_finished());
    let token = holds.guards().nth(1).unwrap().token();
    drop(holds);
    assert!(granted(waiter).await.token() > token);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_hold_is_put_back_after_a_restart() {
    let log = Log::capture();
    let server = Server::start();
    lose_data(&server, &server.url(), PauseCause::Restart, || server.restart_empty()).await;
    assert_eq!(log.count(&["locking is paused while", &format!("{}/0", server.addr())]), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn and_after_flushall() {
    let server = Server::start();
    lose_data(&server, &server.url(), PauseCause::DataLoss, || server.run(&["FLUSHALL"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn and_after_the_clock_steps_past_every_lease() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    let step = || clock.step(600_000, &[&server]);
    lose_data(&server, &server.url(), PauseCause::ClockStep, step).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn and_for_a_user_who_may_use_neither_wait_nor_info() {
    let server = Server::builder().config("user app on >pw ~* &* +@all -wait -info").start();
    let url = server.url().replace("://", "://app:pw@");
    lose_data(&server, &url, PauseCause::DataLoss, || server.restart_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_whose_queue_is_gone_starts_the_pause_before_it_asks_again() {
    let server = Server::start();
    // Its own checks would start the pause, and put the record back.
    let holder = patient(&server.url()).lease(NEVER).failover_protection(false);
    let holder = holder.connect().await.unwrap();
    let _held = holder.fair_lock("job").lock().await.unwrap();
    // Its heartbeat is then the first to reach the emptied server.
    let rival = patient(&server.url()).lease(NEVER).waiter_timeout(Duration::from_secs(1));
    let lock = rival.connect().await.unwrap().fair_lock("job");
    let waiter = queue_for(&lock).await;

    server.run(&["FLUSHALL"]);

    eventually("locking is paused", async || lock.status().await.unwrap().pause().is_some()).await;
    assert!(!waiter.is_finished(), "two holders");
    assert!(!server.keys().contains(&key("job")), "a grant was made, and would displace the hold");
}

#[tokio::test(flavor = "multi_thread")]
async fn and_does_not_go_by_its_last_check_if_that_one_fails() {
    let server = Server::start();
    let holder = patient(&server.url()).lease(NEVER).connect().await.unwrap();
    let _held = holder.fair_lock("job").lock().await.unwrap();
    let rival = patient(&server.url()).lease(NEVER).waiter_timeout(Duration::from_secs(1));
    let lock = rival.connect().await.unwrap().fair_lock("job");
    let waiter = queue_for(&lock).await;

    // That leaves out the master's marker.
    server.run_line("ACL SETUSER default resetkeys ~*job*");
    server.run(&["FLUSHALL"]);

    eventually("the wait ends", async || waiter.is_finished()).await;
    assert_eq!(server.keys(), [""; 0], "a grant was made");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_client_is_paused_by_a_restart_from_an_old_snapshot() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let holder = client(&proxy.url()).await;
    holder.mutex("earlier").lock().await.unwrap().unlock().await.unwrap();
    server.run(&["SAVE"]);
    let old = holder.mutex("job").lock().await.unwrap();

    proxy.refuse();
    server.kill();
    server.restart();

    assert!(!server.keys().contains(&key("job")));
    succeed(&old, client(&server.url()).await.mutex("job").lock()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_at_a_restart_has_ended_before_the_next_begins() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let holder = client(&proxy.url()).await;
    let rival = regular(patient(&server.url()).lease(LEASE), "other").await;
    let native = holder.mutex("job").lock().await.unwrap();
    let foreign = holder.simple_lock("job").lock().await.unwrap();

    proxy.refuse();
    server.restart_empty();

    tokio::join!(
        succeed(&native, rival.mutex("job").lock()),
        succeed(&foreign, rival.simple_lock("job").lock())
    );
}

/// On one thread, so that no reply can come within a poll.
#[tokio::test]
async fn a_grant_whose_request_is_left_unpolled_through_a_restart_is_not_used() {
    let server = Server::start();
    let rival = regular(patient(&server.url()).lease(LEASE), "other").await;
    let client = regular(patient(&server.url()).lease(LEASE), "first").await;
    // The second goes in a batch, so another task reads its reply.
    let [mut ahead, mut late] = ["ahead", "job"].map(|name| client.mutex(name).lock().lease(NEVER));
    assert!((&mut ahead).now_or_never().is_none() && (&mut late).now_or_never().is_none());
    eventually("it is granted", async || server.query(&["EXISTS", "redbaton:{job}"])).await;
    // The client stops checking by the clock, so it does not see the restart.
    sleep(Duration::from_secs(2)).await;

    server.restart_empty();

    let theirs = rival.mutex("job").lock().await.unwrap();
    let ours = tokio::time::timeout(Duration::from_secs(1), late).await;
    assert!(theirs.is_held() && !matches!(ours, Ok(Ok(_))), "{ours:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_that_is_released_on_its_way_back_stays_released() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let lock = patient(&proxy.url()).lease(NEVER).connect().await.unwrap().mutex("job");
    let guard = lock.lock().await.unwrap();
    // The client stops checking by the clock, so the next check is that of a renewal.
    sleep(Duration::from_secs(2)).await;

    proxy.delay(Direction::Replies, Duration::from_millis(300));
    server.restart_empty();
    let reconnect = tokio::spawn({
        let lock = lock.clone();
        async move { lock.status().await }
    });
    eventually("the check has run", async || server.query(&["EXISTS", "redbaton:master"])).await;
    // It is `Lost` if the release comes first, since a rival might have come before the pause.
    let _ = guard.unlock().await;

    reconnect.await.unwrap().unwrap();
    assert!(lock.status().await.unwrap().holders().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_near_its_end_runs_out_in_a_pause() {
    let server = Server::start();
    let client = regular(patient(&server.url()).lease(NEVER), "job").await;
    let guard = client.mutex("job").lock().lease(Duration::from_millis(900)).await.unwrap();
    server.run(&["FLUSHALL"]);
    within("it ends", guard.lost()).await;
    assert_eq!(guard.loss(), Some(Loss::Expired));
}

#[tokio::test]
async fn with_protection_off_there_is_no_marker_and_no_pause() {
    let (server, client) = solo(|url| patient(url).failover_protection(false)).await;
    let old = client.fair_lock("job").lock().await.unwrap();
    assert_eq!(server.query::<usize>(&["DBSIZE"]), 1);
    server.run(&["FLUSHALL"]);
    assert!(client.fair_lock("job").try_lock().await.unwrap().is_some());
    assert_fails(old.unlock().await, ErrorKind::Lost, &[]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_does_not_count_toward_the_outage_limit() {
    let server = Server::start();
    let builder = patient(&server.url()).lease(LEASE).outage_limit(LEASE / 10);
    let client = regular(builder, "job").await;
    server.run(&["FLUSHALL"]);
    await_pause(&client, PauseCause::DataLoss).await;
    let timed_out = client.mutex("job").lock().timeout(LEASE / 5).await;
    assert!(assert_fails(timed_out, ErrorKind::Unavailable, &["paused"]).pause().is_some());
    assert!(within("the pause ends", client.mutex("job").lock()).await.unwrap().is_held());
}

fn routed(route: &Route) -> ClientBuilder {
    patient(&route.urls()[0]).lease(FAILOVER_LEASE)
}

/// What the last pause was for, by each of the server's markers.
fn causes(server: &Server) -> Vec<String> {
    let markers: Vec<String> = server.query(&["KEYS", "redbaton:master*"]);
    markers.iter().map(|marker| server.query(&["HGET", marker, "cause"])).collect()
}

#[derive(Clone, Copy)]
enum Event {
    /// The master is killed once the replicas have the holds.
    Crash,
    /// The master is healthy, and a failover is ordered.
    Command,
    /// The replicas never get the holds, and the holder goes on reaching the old master.
    Split,
}

#[test_case(Event::Crash, ""; "a crash")]
#[test_case(Event::Crash, "-wait"; "a crash for a user without wait")]
#[test_case(Event::Command, ""; "an ordered failover")]
#[test_case(Event::Split, ""; "replicas that lack them")]
#[mark::slow(flavor = "multi_thread")]
async fn behind_sentinel_holds_outlast(event: Event, rights: &str) {
    let data = Server::builder().config(format!("user app on >pw ~* &* +@all {rights}"));
    let sentinel = Sentinel::start_with(data, Server::builder());
    let route = Route::to_sentinel(&sentinel);
    let url = route.urls()[0].replace("://", "://app:pw@");
    let builder = || patient(&url).lease(FAILOVER_LEASE);
    let holder = regular(builder(), "warm-up").await;
    let old = sentinel.master();
    if let Event::Split = event {
        old.proxy.refuse();
    }
    let holds = Holds::take(&holder, "job").await;
    let rival = builder().connect().await.unwrap();
    let waiter = queue_for(&rival.fair_lock("job fair")).await;
    let new = match event {
        Event::Command => sentinel.failover(),
        Event::Split => sentinel.await_new_master(old),
        Event::Crash => {
            join_all(holds.guards().map(await_trust)).await;
            old.server.kill();
            sentinel.await_new_master(old)
        }
    };

    await_use_of(&rival, &new.server).await;
    assert_eq!(causes(&new.server), ["failover"]);
    holds.assert_kept(&rival).await;
    assert!(new.server.keys().contains(&key("job mutex")) && !waiter.is_finished());
    drop(holds);
    assert!(granted(waiter).await.is_held());
}

#[test_case(Event::Crash; "a crash")]
#[test_case(Event::Command; "an ordered failover")]
#[test_case(Event::Split; "a replica that lacks them")]
#[mark::slow(flavor = "multi_thread")]
async fn on_a_cluster_holds_outlast(event: Event) {
    let cluster = Cluster::start();
    let route = Route::to_cluster(&cluster);
    let holder = regular(routed(&route), "warm-up").await;
    let rival = regular(routed(&route), "warm-up").await;
    let probe = key("probe");
    let old = cluster.owner(&probe);
    let replica = cluster.replica_of(old);
    let is_on_old = |name: &str| std::ptr::eq(cluster.owner(&key(name)), old);
    let mut stem = (0..).map(|number| format!("job {number}"));
    let stem = stem.find(|stem| is_on_old(&format!("{stem} mutex"))).unwrap();
    if let Event::Split = event {
        old.proxy.refuse();
    }
    let holds = Holds::take(&holder, &stem).await;
    match event {
        Event::Command => drop(cluster.failover(&probe)),
        Event::Split => replica.server.run(&["CLUSTER", "FAILOVER", "FORCE"]),
        Event::Crash => {
            join_all(holds.guards().map(await_trust)).await;
            old.server.kill();
        }
    }
    let new = cluster.await_new_owner(&probe, old);

    await_use_of(&rival, &new.server).await;
    holds.assert_kept(&rival).await;
    for master in cluster.masters() {
        assert_eq!(causes(&master.server) == ["failover"], std::ptr::eq(master, new));
    }
    assert!(new.server.keys().contains(&key(&format!("{stem} mutex"))));
}

#[mark::slow(flavor = "multi_thread")]
async fn a_holder_that_stays_with_the_old_master_has_ended_before_the_next_begins() {
    let sentinel = Sentinel::start();
    let route = Route::to_sentinel(&sentinel);
    let holder = regular(routed(&route).lease(NEVER), "warm-up").await;
    let master = sentinel.master();

    master.proxy.refuse();
    let old = holder.mutex("job").lock().await.unwrap();
    route.sentinel_proxies().iter().for_each(|proxy| proxy.silence(Direction::Both));
    sentinel.await_new_master(master);

    let rival = Client::connect(sentinel.url()).await.unwrap();
    succeed(&old, rival.mutex("job").lock()).await;
    assert_fails(holder.mutex("other").try_lock().await, ErrorKind::Unavailable, &[]);
}

#[tokio::test(flavor = "multi_thread")]
async fn holds_follow_a_name_to_a_replica_that_lacks_them() {
    let blue = Server::start();
    let link = Proxy::start(&blue);
    let green = Server::builder().config(format!("replicaof 127.0.0.1 {}", link.port())).start();
    eventually("the replica is in step", async || {
        blue.info("slave0").is_some_and(|replica| replica.contains("state=online"))
    })
    .await;
    // Uptime is in whole seconds, and a younger process could pass for one that has restarted.
    eventually("the replica is older than any hold", async || {
        green.info("uptime_in_seconds").unwrap().parse::<u32>().unwrap() >= 2
    })
    .await;
    let dns = Dns::new(blue.addr());
    let builder = || {
        patient(&format!("redis://{}", Dns::NAME)).resolver(dns.resolver()).lease(FAILOVER_LEASE)
    };
    let holder = regular(builder(), "warm-up").await;
    eventually("the marker is copied", async || green.query(&["EXISTS", "redbaton:master"])).await;
    link.refuse();
    let holds = Holds::take(&holder, "job").await;

    green.run(&["REPLICAOF", "NO", "ONE"]);
    dns.point_to(green.addr());

    let rival = builder().connect().await.unwrap();
    await_pause(&rival, PauseCause::Failover).await;
    holds.assert_kept(&rival).await;
}

#[mark::slow(flavor = "multi_thread")]
async fn moving_the_slot_of_a_marker_or_a_hold_starts_no_long_pause() {
    let cluster = Cluster::start();
    let builder = || patient(&cluster.url()).lease(NEVER);
    let holder = builder().connect().await.unwrap();
    let holds = Holds::take(&holder, "job").await;
    let rival = regular(builder(), "job").await;

    let markers = cluster
        .masters()
        .into_iter()
        .flat_map(|master| master.server.query::<Vec<String>>(&["KEYS", "redbaton:master:*"]));
    let markers: Vec<_> = markers.collect();
    assert!(!markers.is_empty());
    for marker in markers.into_iter().chain([key("job mutex")]) {
        cluster.move_slot(&marker);
        holds.assert_kept(&rival).await;
        holds.assert_kept(&builder().connect().await.unwrap()).await;
    }
}

#[mark::slow(flavor = "multi_thread")]
async fn a_hold_that_the_replica_lacks_outlasts_the_move_of_its_masters_marker() {
    let cluster = Cluster::start();
    let route = Route::to_cluster(&cluster);
    let holder = regular(routed(&route).lease(NEVER), "warm-up").await;
    let master = cluster.owner(&key("job"));
    holder.mutex("job").lock().await.unwrap().unlock().await.unwrap();
    let [marker]: [String; 1] = master.server.query(&["KEYS", "redbaton:master:*"]);
    master.proxy.refuse();
    let guard = holder.mutex("job").lock().await.unwrap();

    cluster.begin_migration(&marker).finish();

    eventually("the master has a new marker", async || causes(&master.server) == ["-"]).await;
    await_renewal(&guard).await;
}

#[tokio::test]
async fn a_short_extension_after_an_idle_spell_shows_at_once() {
    let (_server, client) = solo(patient).await;
    let guard = client.mutex("job").lock().fixed_lease(LEASE).await.unwrap();
    // By then the last proof is too old to cover the extension.
    sleep(LEASE / 2).await;
    let before = guard.valid_until();
    guard.extend(Duration::from_secs(3)).await.unwrap();
    assert!(guard.valid_until() > before);
}
