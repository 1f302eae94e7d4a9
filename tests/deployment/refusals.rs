//! A server that answers, but for a while refuses to work.

use std::{thread, time::Duration};

use redbaton::{Client, ErrorKind};
use test_case::test_case;

use crate::helpers::*;

fn errors_given(server: &Server) -> u64 {
    server.info("total_error_replies").unwrap().parse().unwrap()
}

/// `setting` makes the server refuse writes with `code` while it has the value `on`.
#[test_case("MISCONF", "save", "3600 1", ""; "a server that cannot save")]
#[test_case("NOREPLICAS", "min-replicas-to-write", "1", "0"; "missing replicas")]
#[test_case("OOM", "maxmemory", "1", "0"; "a full server")]
#[tokio::test]
async fn waits_and_releases_ride_out(code: &str, setting: &str, on: &str, off: &str) {
    let server = &Server::start();
    match code {
        "MISCONF" => server.fail_to_save(),
        // Redis 6.2 does not apply this setting to scripts.
        "NOREPLICAS" if server.info("redis_version").unwrap().starts_with("6.") => return,
        _ => {}
    }
    let connect = || patient(&server.url()).outage_limit(NEVER).lease(NEVER).connect();
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    let [unlocked, dropped] = ["unlocked", "dropped"].map(|name| a.fair_lock(name));
    let (unlocked, dropped) = (unlocked.lock().await.unwrap(), dropped.lock().await.unwrap());
    let first = queue_for(&b.fair_lock("unlocked")).await;
    let second = queue_for(&b.fair_lock("dropped")).await;

    server.run(&["CONFIG", "SET", setting, on]);
    let refusal = a.mutex("tried").try_lock().await.unwrap_err();
    assert!(refusal.to_string().contains(code), "{refusal}");
    let before = errors_given(server);
    let unlock = tokio::spawn(unlocked.unlock());
    drop(dropped);
    let newcomer = tokio::spawn(b.mutex("new").lock());
    eventually("requests are refused again and again", async || {
        newcomer.is_finished() || errors_given(server) >= before + 10
    })
    .await;
    server.run(&["CONFIG", "SET", setting, off]);

    within("the release ends", unlock).await.unwrap().unwrap();
    for waiter in [first, second, newcomer] {
        assert!(granted(waiter).await.is_held());
    }
}

#[tokio::test]
async fn a_full_server_refuses_new_locks_but_renews_releases_and_hands_off() {
    let server = Server::start();
    let (a, b) = (connect(&server.url()).await, connect(&server.url()).await);
    let alone = a.mutex("alone").lock().lease(Duration::from_secs(2)).await.unwrap();
    let wanted = a.fair_lock("wanted").lock().await.unwrap();
    let waiter = queue_for(&b.fair_lock("wanted")).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_fails(a.mutex("new").try_lock().await, ErrorKind::Server, &["OOM"]);
    await_renewal(&alone).await;
    alone.unlock().await.unwrap();
    wanted.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    for name in ["alone", "wanted", "new"] {
        assert!(b.mutex(name).try_lock().await.unwrap().is_some(), "{name}");
    }
}

/// A lazy client's try must fail in the server's words, and both a wait and `connect` must last
/// until `recover` has been called.
async fn start_during(proxy: &Proxy, database: u32, words: &str, recover: impl FnOnce()) {
    let builder = patient(&format!("{}/{database}", proxy.url())).outage_limit(NEVER);
    let lazy = builder.clone().connect_lazy().unwrap();
    let error = assert_fails(lazy.mutex("job").try_lock().await, ErrorKind::Unavailable, &[words]);
    assert!(!error.to_string().contains("TLS"), "{error}");

    let (waiter, eager) = (tokio::spawn(lazy.mutex("job").lock()), tokio::spawn(builder.connect()));
    let before = proxy.total_connections();
    eventually("both try again", async || proxy.total_connections() > before + 12).await;
    recover();
    let _guard = granted(waiter).await;
    let eager: Client = within("it connects", eager).await.unwrap().unwrap();
    assert!(eager.mutex("job").try_lock().await.unwrap().is_none());
}

#[tokio::test]
async fn a_start_rides_out_a_busy_script() {
    let server = Server::builder().config("lua-time-limit 1").start();
    let (proxy, mut connection) = (Proxy::start(&server), server.connection().unwrap());
    let script = thread::spawn(move || {
        redis::cmd("EVAL").arg("while true do end").arg(0).exec(&mut connection).unwrap_err()
    });
    eventually("it is busy", async || server.try_query::<()>(&["DBSIZE"]).is_err()).await;
    start_during(&proxy, 1, "BUSY", || server.run(&["SCRIPT", "KILL"])).await;
    script.join().unwrap();
}

#[tokio::test]
async fn a_start_rides_out_too_many_clients() {
    for settings in [Server::builder(), Server::builder().password("pw")] {
        let server = settings.start();
        let (proxy, mut only) = (Proxy::start(&server), server.connection().unwrap());
        let mut allow = |count| {
            redis::cmd("CONFIG").arg(&["SET", "maxclients", count]).exec(&mut only).unwrap();
        };
        allow("1");
        start_during(&proxy, 0, "max number of clients", || allow("100")).await;
    }
}

#[tokio::test]
async fn a_start_rides_out_a_node_that_is_briefly_a_replica() {
    let master = Server::start();
    let server = Server::builder().config(format!("replicaof 127.0.0.1 {}", master.port())).start();
    let promote = || server.run(&["REPLICAOF", "NO", "ONE"]);
    start_during(&Proxy::start(&server), 0, "use its master's URL", promote).await;
}

#[tokio::test]
async fn a_start_rides_out_a_login_that_cannot_be_checked() {
    let server = Server::builder().password("hunter2").start();
    let proxy = Proxy::start(&server);
    proxy.turn_away("ERR IAM Authentication service is not available");
    start_during(&proxy, 0, "service is not available", || proxy.heal()).await;

    proxy.turn_away("ERR cannot check 'hunter2'");
    let lock = Client::connect_lazy(proxy.url()).unwrap().mutex("job");
    let error = assert_fails(lock.try_lock().await, ErrorKind::Unavailable, &["AUTH"]);
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_refusal_that_lasts_ends_a_wait_in_the_servers_words() {
    let server = Server::start();
    let client = patient(&server.url()).outage_limit(Duration::from_millis(100));
    let lock = client.connect().await.unwrap().mutex("job");
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_fails(within("it gives up", lock.lock()).await, ErrorKind::Server, &["OOM"]);
    let hasty = connect(&server.url()).await.mutex("job").lock().timeout(Duration::from_secs(1));
    let error = hasty.await.unwrap_err();
    assert!(error.kind() != ErrorKind::Busy && error.to_string().contains("OOM"), "{error}");
}
