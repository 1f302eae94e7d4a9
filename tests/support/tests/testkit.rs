//! The faults must really happen, or the tests that rely on them prove nothing.

use std::{
    env,
    net::TcpStream,
    time::{Duration, Instant},
};

use redbaton_testkit::{
    Cluster, Direction, Process, Proxy, Sentinel, Server, ServerClock, Tls, eventually_blocking,
};
use redis::{Commands, Connection};

fn connect(url: String) -> Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

fn send_incr(connection: &mut Connection) {
    connection.send_packed_command(&redis::cmd("INCR").arg("n").get_packed_command()).unwrap();
}

fn counter(server: &Server) -> Option<u32> {
    server.query(&["GET", "n"])
}

#[test]
fn a_restart_keeps_or_loses_data() {
    let server = Server::builder().password("p@ss \"word\"/é").start();
    let _: () = connect(server.url()).set("n", 1).unwrap();
    server.freeze();
    server.restart();
    assert_eq!(counter(&server), Some(1));
    server.restart_empty();
    assert_eq!(counter(&server), None);
}

#[test]
fn a_frozen_server_dies_with_its_killed_parent() {
    if env::var_os("PARENT").is_some() {
        let server = Server::start();
        server.freeze();
        println!("socket {}", server.unix_socket().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let test = "a_frozen_server_dies_with_its_killed_parent";
    let dir = tempfile::tempdir().unwrap();
    let parent =
        Process::spawn(Process::test_command(test).env("PARENT", "1").env("TMPDIR", dir.path()));
    let socket = parent.expect_line("socket");
    let listens = || std::os::unix::net::UnixStream::connect(&socket).is_ok();
    assert!(listens());
    parent.kill();
    eventually_blocking("the server is gone", || !listens());
}

#[test]
fn a_server_on_its_own_clock_has_no_shared_memory_to_leave_behind() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    clock.step(5000, &[&server]);
    let mapped = std::fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
    assert!(mapped.contains("libfaketime") && !mapped.contains("/dev/shm/"), "{mapped}");
}

#[test]
fn held_requests_arrive_after_their_client_has_gone() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut connection = connect(proxy.url());
    proxy.hold_requests();
    send_incr(&mut connection);
    drop(connection);
    eventually_blocking("the request is held", || proxy.held_requests() == 1);
    assert_eq!(connect(proxy.url()).get("n"), Ok(None::<u32>));
    proxy.deliver_held();
    assert_eq!(counter(&server), Some(1));
}

#[test]
fn a_request_whose_reply_is_lost_has_run() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.lose_reply_to("INCR");
    assert!(connect(proxy.url()).incr::<_, _, u32>("n", 1).is_err());
    assert_eq!(connect(proxy.url()).incr("n", 1), Ok(2));
    assert_eq!((proxy.lost_replies(), proxy.commands()["INCRBY"]), (1, 2));
}

#[test]
fn silence_delay_and_refusal_end_with_healing() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut connection = connect(proxy.url());
    proxy.silence(Direction::Both);
    send_incr(&mut connection);
    eventually_blocking("the request is held", || proxy.held_requests() == 1);
    assert_eq!(counter(&server), None);
    proxy.heal();
    assert_eq!(connection.recv_response(), Ok(redis::Value::Int(1)));

    proxy.delay(Direction::Both, Duration::from_millis(20));
    let start = Instant::now();
    assert_eq!(connection.get("n"), Ok(1));
    assert!(start.elapsed() >= Duration::from_millis(40));

    proxy.refuse();
    assert!(connection.get::<_, u32>("n").is_err());
    eventually_blocking("connections are refused", || TcpStream::connect(proxy.addr()).is_err());
    proxy.heal();
    assert_eq!(connect(proxy.url()).get("n"), Ok(1));
}

#[test]
fn cutting_subscribers_spares_other_connections() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (mut plain, mut subscriber) = (connect(proxy.url()), connect(proxy.url()));
    let mut subscription = subscriber.as_pubsub();
    subscription.subscribe("news").unwrap();
    assert_eq!(proxy.cut_subscribers(), 1);
    assert!(subscription.get_message().is_err());
    assert_eq!(plain.incr("n", 1), Ok(1));
}

#[mark::slow]
fn sentinels_replace_a_master_that_is_cut_off() {
    let secured = Server::builder().tls(&Tls::generate()).password("secret");
    let topology = Sentinel::start_with(secured.clone(), secured);
    let old = topology.master();
    old.proxy.silence(Direction::Both);
    let new = topology.await_new_master(old);
    assert!(old.is_master() && new.is_master());
}

#[mark::slow]
fn a_key_survives_resharding_and_failover() {
    let cluster = Cluster::start();
    cluster.owner("n").server.run(&["SET", "n", "1"]);
    let migration = cluster.begin_migration("n");
    let target = migration.target;
    migration.finish();
    assert_eq!(counter(&target.server), Some(1));

    let promoted = cluster.failover("n");
    assert_eq!(counter(&promoted.server), Some(1));
    cluster.replica_of(promoted);
    promoted.server.kill();
    assert_eq!(counter(&cluster.await_new_owner("n", promoted).server), Some(1));
}
