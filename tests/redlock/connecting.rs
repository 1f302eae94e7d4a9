use redbaton::{Client, ErrorKind, Quorum};
use redbaton_testkit::{Proxy, Server, eventually};

use crate::{Masters, NAME, NEVER, assert_fails, assert_invalid};

#[tokio::test]
async fn a_minority_that_is_down_is_taken_up_later() {
    let masters = Masters::start(5);
    masters.0[..2].iter().for_each(Server::kill);
    let lock = Quorum::connect(masters.0.iter().map(Server::url)).await.unwrap().red_lock(NAME);
    lock.lock().await.unwrap().unlock().await.unwrap();

    masters.0[..2].iter().for_each(Server::restart);
    masters.0[3..].iter().for_each(Server::kill);
    eventually("they vote", async || lock.try_lock().await.is_ok_and(|guard| guard.is_some()))
        .await;
}

#[tokio::test]
async fn a_majority_that_is_down_is_named() {
    let masters = Masters::start(3);
    masters.0[1..].iter().for_each(Server::kill);
    let error = Quorum::connect(masters.0.iter().map(Server::url)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoQuorum);
    for master in &masters.0 {
        assert!(error.to_string().contains(&master.addr().to_string()), "{error}");
    }
}

#[tokio::test]
async fn one_server_under_any_alias_is_refused() {
    let masters = Masters::start(2);
    let (twice, proxy) = (&masters.0[0], Proxy::start(&masters.0[0]));
    for alias in [
        twice.url(),
        format!("{}/1", twice.url()),
        format!("localhost:{}", twice.port()),
        format!("unix://{}", twice.unix_socket().display()),
        proxy.url(),
    ] {
        let builder = Quorum::builder().node_timeout(crate::NEVER);
        assert_invalid(
            builder.connect([twice.url(), masters.0[1].url(), alias]).await,
            "same server",
        );
    }
}

#[tokio::test]
async fn an_alias_in_a_lazy_quorum_never_makes_a_majority() {
    let masters = Masters::start(2);
    let proxy = Proxy::start(&masters.0[0]);
    masters.0[1].kill();
    let urls = [masters.0[0].url(), masters.0[1].url(), proxy.url()];
    let client = |url| Client::builder(url).response_timeout(NEVER).connect_lazy().unwrap();
    let quorum = Quorum::new(urls.map(client)).unwrap();
    let error = quorum.red_lock(NAME).try_lock().await.unwrap_err();
    assert!(error.to_string().contains("same server"), "{error}");
}

#[tokio::test]
async fn a_quorum_needs_a_node() {
    assert_eq!(Quorum::connect([""; 0]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn every_script_call_declares_a_key() {
    let server = Server::start();
    let mut monitor = server.connection().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    let quorum = Quorum::connect([server.url()]).await.unwrap();
    quorum.red_lock(NAME).lock().await.unwrap().unlock().await.unwrap();
    server.run(&["ECHO", "the end"]);

    let next = || redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap();
    let lines = std::iter::repeat_with(next).take_while(|line| !line.contains("the end"));
    let calls: Vec<_> = lines.filter(|line| line.contains("\"EVALSHA\"")).collect();
    assert!(calls.len() >= 3);
    assert!(calls.iter().all(|call| call.contains("\"redbaton:")), "{calls:?}");
}

#[tokio::test]
async fn a_user_who_may_touch_only_the_locks_key_can_lock() {
    let masters = Masters::start(3);
    masters.run(&["ACL", "SETUSER", "default", "resetkeys", "~redbaton:{payroll}"]);
    let quorum = Quorum::connect(masters.0.iter().map(Server::url)).await.unwrap();
    quorum.red_lock(NAME).try_lock().await.unwrap().unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_wrong_password_is_denied_and_not_shown_whatever_the_node_is_called() {
    let server = Server::builder().password("right").start();
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("valkey-0");
    std::os::unix::fs::symlink(server.unix_socket(), &socket).unwrap();
    let by_socket = format!("unix://{}?pass=hunter2", socket.display());
    for url in [by_socket, format!("redis://:hunter2@{}", server.addr())] {
        let error = assert_fails(Quorum::connect([url]).await, ErrorKind::Denied, &[]);
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
