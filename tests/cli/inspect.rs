//! `list`, `status` and `unlock`.

use std::{process, time::Duration};

use redbaton::Client;
use serde_json::{Value, json};

use crate::shared::{await_free, queue};
use crate::support::*;

fn names(listed: &Value) -> Vec<&str> {
    listed.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
fn status_shows_holders_and_waiters() {
    let cli = CliWithServer::new();
    assert_eq!(cli.call("status job").stdout, "job is free\n");
    let holder = cli.hold("--label nightly --lease 10m job");
    let waiter = cli.start("-s job", HOLD);
    cli.await_waiters("job", 1);

    let status = cli.json("status job");
    let (held, waiting) = (&status["holders"][0], &status["waiters"][0]);
    let host = gethostname::gethostname().into_string().unwrap();
    let number = |value: &Value| value.as_u64().unwrap();
    let expected = json!({
        "name": "job", "kind": "lock", "permits": null, "count": null,
        "done_for_ms": null, "local_waiters": 0, "local_queues": [], "pause": null,
        "holders": [{
            "host": host, "pid": holder.pid(), "label": "nightly", "mode": "exclusive",
            "permits": null, "hold_count": 1, "token": number(&held["token"]),
            "held_for_ms": number(&held["held_for_ms"]),
            "time_left_ms": number(&held["time_left_ms"]),
        }],
        "waiters": [{
            "host": host, "pid": waiter.pid(), "label": "sh", "mode": "shared", "permits": null,
            "waited_ms": number(&waiting["waited_ms"]),
        }],
    });
    assert_eq!(status, expected);
    let unrenewed = 600_000 - number(&held["held_for_ms"]);
    assert!((unrenewed..=600_000).contains(&number(&held["time_left_ms"])), "{held}");

    let table = cli.call("status job").stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(
        rows[1][..6],
        ["job", "lock", "held", "exclusive", &host, &holder.pid().to_string()]
    );
    assert_eq!(rows[1][8..], [&held["token"].to_string(), "nightly"]);
    assert_eq!(
        rows[2][..6],
        ["job", "lock", "waiting", "shared", &host, &waiter.pid().to_string()]
    );
}

#[tokio::test]
async fn every_kind_is_listed_and_has_a_status() {
    let server = Server::start();
    let (cli, client) = (Cli(server.url()), Client::connect(server.url()).await.unwrap());
    assert_eq!(cli.json("list"), json!([]));
    let _permits = client.semaphore("b:pool", 5).acquire_many(2).await.unwrap();
    let _guard = client.mutex("a:job").lock().await.unwrap();
    client.count_down_latch("b:ready").try_set_count(3).await.unwrap();
    let _elsewhere = cli.hold("--prefix other c:job");

    let listed = cli.json("list");
    assert_eq!(names(&listed), ["a:job", "b:pool", "b:ready"]);
    assert_eq!(names(&cli.json("list b:*")), ["b:pool", "b:ready"]);
    assert_eq!(names(&cli.json("list --prefix other")), ["c:job"]);
    for pool in [&listed[1], &cli.json("status b:pool")] {
        assert_eq!((&pool["kind"], &pool["permits"]), (&json!("semaphore"), &json!(5)));
        assert_eq!(pool["holders"][0]["permits"], 2);
    }
    for latch in [&listed[2], &cli.json("status b:ready")] {
        assert_eq!((&latch["kind"], &latch["count"]), (&json!("latch"), &json!(3)));
    }
    let table = cli.call("list").stdout;
    assert!(table.contains(" 2/5 ") && table.contains("count=3"), "{table}");
    cli.call("unlock b:ready --force").assert_fails(65, "latch");

    server.run(&["SET", "redbaton:{foreign}", "text"]);
    cli.call("status foreign").assert_fails(65, "foreign");
}

#[test]
fn unlock_needs_force_and_says_whom_it_evicted() {
    let cli = CliWithServer::new();
    let holders = [(); 2].map(|()| cli.hold("--permits 2 pool"));
    let waiter = cli.start("--permits 2 pool", HOLD);
    cli.await_waiters("pool", 1);
    cli.call("unlock pool").assert_fails(64, "--force");
    assert_eq!(cli.count("pool", "waiters"), 1);

    let said = cli.call("unlock pool --force").stdout;
    assert_eq!(said.lines().count(), 2);
    for holder in holders {
        assert!(said.contains(&format!("evicted pid {} on ", holder.pid())), "{said}");
        assert_eq!(holder.wait().code(), Some(75));
    }
    waiter.expect_line("running");
    assert_eq!(cli.call("unlock idle --force").stdout, "idle had no holder\n");
}

#[tokio::test]
async fn control_characters_never_reach_the_output() {
    const TEXT: &str = "a\x1b[2J\r\n\x07\x7f\u{9b}\u{202e}é";
    let server = Server::start();
    let (cli, client) = (Cli(server.url()), Client::connect(server.url()).await.unwrap());
    let _guard = client.mutex(TEXT).lock().label(TEXT).await.unwrap();
    let listed = cli.json("list");
    assert_eq!([&listed[0]["name"], &listed[0]["holders"][0]["label"]], [TEXT, TEXT]);

    for arguments in [
        &["list"][..],
        &["list", "--json"],
        &["status", TEXT],
        &["run", "--permits", "2", TEXT, "true"],
        &["doctor", TEXT],
        &["unlock", "--force", TEXT],
        &["unlock", "--force", TEXT],
        &["status", TEXT],
        &["run", "job", TEXT],
    ] {
        let outcome = cli.call_with(arguments);
        let output = outcome.stdout + &outcome.stderr;
        let is_plain = |c: char| c == '\n' || !(c.is_control() || c == '\u{202e}');
        assert!(output.contains('é') && output.chars().all(is_plain), "{arguments:?}: {output:?}");
    }
}

#[test]
fn watching_follows_changes_through_an_outage() {
    let cli = CliWithServer::new();
    let script = r#"exec "$0" list --watch --interval 100ms --json 2>&1"#;
    let watcher = Process::spawn(cli.command("sh").args(["-c", script, BINARY]));
    watcher.expect_line("[]");
    cli.server.kill();
    watcher.expect_line("redbaton: ");
    cli.server.restart();
    let _holder = cli.hold("job");
    assert!(watcher.expect_line("[{").contains(r#""name":"job""#));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let server = Server::start();
    let (_, writer) = std::io::pipe().unwrap();
    let mut command = Cli(server.url()).command(BINARY);
    let outcome = crate::support::finish(command.args(["list", "--watch"]).stdout(writer));
    assert_eq!((outcome.code, &*outcome.stderr), (141, ""));
}

#[mark::slow]
fn a_cluster_is_listed_whole() {
    let cluster = Cluster::start();
    let cli = Cli(cluster.url());
    let _holders = ["a", "b", "c"].map(|name| cli.hold(name));
    assert!(cluster.masters().iter().all(|master| !master.server.keys().is_empty()));
    assert_eq!(names(&cli.json("list")), ["a", "b", "c"]);
}

#[tokio::test]
async fn the_newer_kinds_are_listed_and_have_a_status() {
    let server = Server::start();
    let (cli, client) = (Cli(server.url()), Client::connect(server.url()).await.unwrap());
    let _leadership = client.election("a").campaign("me").await.unwrap();
    client.rate_limiter("b", 5, Duration::from_secs(3600)).acquire().await.unwrap();
    assert_eq!(cli.call("run --once-per 30d c true").code, 0);
    let _reading = client.read_write_lock("d").upgradable_read().await.unwrap();

    let (listed, table) = (cli.json("list"), cli.call("list").stdout);

    for (index, kind) in ["election", "rate-limiter", "once", "lock"].into_iter().enumerate() {
        let status = format!("status {}", names(&listed)[index]);
        assert_eq!(
            (&listed[index]["kind"], &cli.json(&status)["kind"]),
            (&json!(kind), &json!(kind))
        );
        assert!(table.contains(kind) && cli.call(&status).stdout.contains(kind), "{table}");
    }
    assert_eq!(
        (&listed[1]["count"], &listed[3]["holders"][0]["mode"]),
        (&json!(4), &json!("upgradable"))
    );
    assert!(listed[2]["done_for_ms"].is_u64());
}

#[test]
fn one_holder_is_evicted_by_its_pid_host_or_token() {
    let cli = CliWithServer::new();
    let (stuck, sound) = (cli.hold("-s job"), cli.hold("-s job"));
    for stranger in ["--pid 1", "--host elsewhere", "--token 1"] {
        let outcome = cli.call(&format!("unlock job --force {stranger}"));
        assert_eq!((outcome.code, &*outcome.stdout), (1, "job has no such holder\n"));
    }

    assert_eq!(cli.call(&format!("unlock job --force --pid {}", stuck.pid())).code, 0);

    assert_eq!(stuck.wait().code(), Some(75));
    let holders = cli.json("status job")["holders"].clone();
    assert_eq!((holders.as_array().unwrap().len(), &holders[0]["pid"]), (1, &json!(sound.pid())));
    cli.json(&format!(
        "unlock job --force --host {}",
        holders[0]["host"].as_str().unwrap().to_uppercase()
    ));
    assert_eq!(sound.wait().code(), Some(75));
    let writer = cli.hold("job");
    cli.json(&format!(
        "unlock job --force --token {}",
        cli.json("status job")["holders"][0]["token"]
    ));
    assert_eq!(writer.wait().code(), Some(75));
}

/// Evicts this process's holds from afar, so that a grant can come between two evictions.
async fn unlock_own_pid(cli: &CliWithServer) -> Value {
    let (cli, _proxy) = cli.at_distance(20);
    let unlock = move || cli.json(&format!("unlock job --force --pid {}", process::id()));
    tokio::task::spawn_blocking(unlock).await.unwrap()
}

#[tokio::test]
async fn evicting_a_pid_does_not_grant_its_upgrade() {
    let cli = CliWithServer::new();
    let lock = Client::connect(cli.server.url()).await.unwrap().read_write_lock("job");
    let _reader = lock.read().await.unwrap();
    let upgradable = lock.upgradable_read().await.unwrap();
    let upgrade = queue(lock.writer(), upgradable.upgrade()).await;

    unlock_own_pid(&cli).await;

    assert!(upgrade.await.unwrap().is_err());
    await_free(lock.writer()).await;
}

#[tokio::test]
async fn evicting_a_pid_goes_on_to_its_waiters_that_this_lets_in() {
    let cli = CliWithServer::new();
    let lock = Client::connect(cli.server.url()).await.unwrap().fair_lock("job");
    let _guard = lock.lock().await.unwrap();
    let _waiters = [queue(&lock, lock.lock()).await, queue(&lock, lock.lock()).await];
    let stranger = cli.start("job", HOLD);
    cli.await_waiters("job", 3);

    let said = unlock_own_pid(&cli).await;

    assert_eq!(said["evicted"].as_array().unwrap().len(), 3, "{said}");
    assert_eq!(cli.json("status job")["holders"][0]["pid"], stranger.pid());
}

#[tokio::test]
async fn the_token_that_a_holder_logged_after_a_local_hand_off_evicts_it() {
    let cli = CliWithServer::new();
    let lock = Client::connect(cli.server.url()).await.unwrap().mutex("job");
    // A hand-off is local only just after the grant, and then its token is the next number.
    let mut attempts = 0..1000;
    let (old, guard) = loop {
        attempts.next().expect("no hand-off was local");
        let first = lock.lock().await.unwrap();
        let old = u64::from(first.token().unwrap());
        let (second, released) = tokio::join!(biased; lock.lock(), async { first.unlock().await });
        released.unwrap();
        let second = second.unwrap();
        if u64::from(second.token().unwrap()) == old + 1 {
            break (old, second);
        }
        second.unlock().await.unwrap();
    };
    let is_reported = async || lock.status().await.unwrap().holders()[0].token() == guard.token();
    eventually("the server has heard of the hand-off", is_reported).await;

    assert_eq!(cli.call(&format!("unlock job --force --token {old}")).code, 1);
    assert!(guard.is_held());

    let said = cli.json(&format!("unlock job --force --token {}", old + 1));
    assert_eq!(said["evicted"][0]["token"], old + 1);
    eventually("the hold is lost", async || !guard.is_held()).await;
}

#[tokio::test]
async fn a_task_that_waits_for_its_own_mutex_shows_where_and_for_how_long() {
    let cli = CliWithServer::new();
    let mutex = redbaton::Client::connect(cli.server.url()).await.unwrap().mutex("job");
    let _guard = mutex.lock().await.unwrap();
    let _waiters = [tokio::spawn(mutex.lock()), tokio::spawn(mutex.lock())];

    eventually("both have waited for a while", async || {
        let queue = &cli.json("status job")["local_queues"][0];
        queue["tasks"] == 2 && queue["waited_ms"].as_u64() > Some(500)
    })
    .await;

    let table = cli.call("status job").stdout;
    let row = table.lines().find(|row| row.contains("waiting*2")).expect(&table);
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[5], std::process::id().to_string(), "{table}");
    assert!(cells[4] != "-" && cells[6].ends_with('s'), "{table}");
    let top = cli.call("top").stdout;
    let longest_wait = top.lines().last().unwrap().split_whitespace().nth(4);
    assert!(longest_wait.unwrap().ends_with('s'), "{top}");
}
