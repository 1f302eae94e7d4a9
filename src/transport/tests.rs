//! What the engine relies on, shown on real servers.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::future::join_all;
use redbaton_testkit::{Cluster, Direction, PATIENCE, Proxy, Server, eventually, within};
use redis::Value;
use tokio::sync::mpsc;

use super::*;
use crate::{
    ErrorKind,
    env::{self, Spawner},
};

static INCREMENT: LazyLock<Script> =
    LazyLock::new(|| Script::new("return redis.call('INCR', KEYS[1])".into()));

fn topology(url: &str) -> Arc<Topology> {
    Topology::new(Arc::new(Target::parse(url).unwrap()), &Spawner::current().unwrap())
}

fn call() -> Call<'static> {
    Call::new(&INCREMENT, &[b"n"], &[])
}

async fn increment(transport: &Transport) -> Result<Value, Fault> {
    Ok(transport.eval(call(), None, env::now() + PATIENCE).await?.reply)
}

async fn fault_of(transport: &Transport) -> (ErrorKind, Delivery) {
    let fault = increment(transport).await.unwrap_err();
    (fault.error.kind(), fault.delivery)
}

#[tokio::test]
async fn concurrent_calls_share_one_connection_and_survive_a_script_flush() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let transport = Transport::new(topology(&proxy.url()));
    for _ in 0..2 {
        assert!(join_all((0..50).map(|_| increment(&transport))).await.iter().all(Result::is_ok));
        server.run(&["SCRIPT", "FLUSH"]);
    }
    assert_eq!(server.query::<u32>(&["GET", "n"]), 100);
    assert_eq!(proxy.total_connections(), 1);
    assert!(!proxy.commands().contains_key("PING"));
}

#[tokio::test]
async fn a_request_whose_reply_is_lost_is_not_sent_again() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let transport = Transport::new(topology(&proxy.url()));
    increment(&transport).await.unwrap();
    proxy.lose_reply_to("EVALSHA");
    assert_eq!(fault_of(&transport).await, (ErrorKind::Unavailable, Delivery::Unknown));
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(3));
}

#[tokio::test]
async fn a_timeout_retires_the_connection() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let transport = Transport::new(topology(&proxy.url()));
    increment(&transport).await.unwrap();
    proxy.hold_requests();
    let soon = env::now() + Duration::from_millis(200);
    assert!(transport.eval(call(), None, soon).await.is_err());
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(2));
    eventually("the old connection is closed", async || proxy.open_connections() == 1).await;
}

#[tokio::test]
async fn nothing_piles_up_behind_a_silent_server() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let transport = Transport::new(topology(&proxy.url()));
    increment(&transport).await.unwrap();
    proxy.silence(Direction::Both);
    for _ in 0..5 {
        let soon = env::now() + Duration::from_millis(100);
        assert!(
            join_all((0..200).map(|_| transport.eval(call(), None, soon)))
                .await
                .iter()
                .all(Result::is_err)
        );
    }
    // Only the first round had a connection to send on.
    assert!(proxy.commands()["EVALSHA"] <= 201);
    assert!(proxy.total_connections() <= 6);
    eventually("every connection is closed", async || proxy.open_connections() == 0).await;
}

#[tokio::test]
async fn a_restart_is_noticed_even_by_a_runtime_that_was_blocked() {
    let server = Server::start();
    let transport = Transport::new(topology(&server.url()));
    for _ in 0..3 {
        assert_eq!(increment(&transport).await.unwrap(), Value::Int(1));
        server.restart_empty();
    }
}

#[tokio::test]
async fn refusals_have_the_right_kind() {
    let server = Server::builder().config("user app on >pw ~* +@all").start();
    let transport = Transport::new(topology(&format!("app:pw@{}", server.addr())));
    server.run(&["LPUSH", "n", "x"]);
    assert_eq!(fault_of(&transport).await.0, ErrorKind::Conflict);
    server.run(&["DEL", "n"]);

    server.run(&["ACL", "SETUSER", "app", "-incr"]);
    assert_eq!(fault_of(&transport).await, (ErrorKind::Denied, Delivery::Unknown));
    server.run(&["ACL", "SETUSER", "app", "-evalsha"]);
    assert_eq!(fault_of(&transport).await, (ErrorKind::Denied, Delivery::NotRun));
    server.run(&["ACL", "SETUSER", "app", "+@all"]);

    // Redis 6.2 does not apply this setting to scripts.
    if !server.info("redis_version").unwrap().starts_with("6.") {
        server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
        assert_eq!(fault_of(&transport).await, (ErrorKind::NotReplicated, Delivery::NotRun));
        server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    }

    let master = Server::start();
    server.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    for _ in ["on the old connection", "on a new one"] {
        assert_eq!(fault_of(&transport).await, (ErrorKind::Unavailable, Delivery::NotRun));
    }
}

#[tokio::test]
async fn a_cancelled_wait_does_not_block_the_next() {
    let server = Server::start();
    let transport = Transport::new(topology(&server.url()));
    let wait = |count| {
        let replicas = Replicas { count, timeout: 2 * PATIENCE };
        transport.eval(call(), Some(replicas), env::now() + 3 * PATIENCE)
    };
    let blocked = async || server.info("blocked_clients").unwrap() == "1";
    tokio::select! {
        _ = wait(1) => panic!("there is no replica"),
        () = eventually("WAIT blocks", blocked) => {}
    }
    assert_eq!(within("the next call ends", wait(0)).await.unwrap().reply, Value::Int(2));
}

#[tokio::test]
async fn a_subscription_outlives_cut_and_silent_connections() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (sender, mut events) = mpsc::unbounded_channel();
    let (topic, ping) = (Topic::Pattern("news:*".into()), Duration::from_millis(50));
    tokio::spawn(subscribe(topology(&proxy.url()), topic, ping, move |event| {
        let _ = sender.send(match event {
            Event::Gap => b"subscribed".to_vec(),
            Event::Message { channel, payload } => [channel, payload].join(&b' '),
        });
    }));
    assert_eq!(within("it subscribes", events.recv()).await.unwrap(), b"subscribed");
    for fault in [Proxy::cut, Proxy::lose_replies] {
        fault(&proxy);
        assert_eq!(within("it subscribes again", events.recv()).await.unwrap(), b"subscribed");
        server.run(&["PUBLISH", "news:1", "hello"]);
        assert_eq!(within("it hears", events.recv()).await.unwrap(), b"news:1 hello");
    }
}

#[mark::slow]
async fn a_script_follows_its_key_through_a_migration() {
    let cluster = Cluster::start();
    for key in ["n", "", "a{b}c", "{}x", "é{ü}", "}{"] {
        assert_eq!(hash_slot::slot_of(key.as_bytes()), cluster.slot(key), "{key}");
    }
    let transport = Transport::new(topology(&cluster.url()));
    assert_eq!(transport.masters(env::now() + PATIENCE).await.unwrap().len(), 3);
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(1));

    let migration = cluster.begin_migration("n");
    migration.move_key("n");
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(2));
    assert!(migration.target.proxy.commands().contains_key("ASKING"));
    migration.finish();
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(3));
}

#[mark::slow]
async fn a_call_that_outlasts_a_close_leaves_no_connection_to_a_cluster() {
    let cluster = Cluster::start();
    let is_connected = || {
        let lists = cluster.nodes().iter().map(|it| it.server.query::<String>(&["CLIENT", "LIST"]));
        lists.collect::<String>().contains("name=redbaton:")
    };
    let transport = Transport::in_background(topology(&cluster.url()));
    increment(&transport).await.unwrap();
    assert!(is_connected());
    transport.topology.close();
    assert_eq!(increment(&transport).await.unwrap(), Value::Int(2));
    eventually("its connections have closed", async || !is_connected()).await;
}
