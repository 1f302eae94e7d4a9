//! URLs as people type them, and what a wrong one says.

use deadpool_redis::{Config, ConnectionAddr, ConnectionInfo, RedisConnectionInfo};
use redbaton::{Client, ClientBuilder, ErrorKind};

use crate::helpers::*;

#[tokio::test]
async fn every_form_of_url_reaches_the_same_lock() {
    let server =
        Server::builder().password("p@ss/w:rd").config("user app on >pw ~* &* +@all").start();
    let (addr, socket) = (server.addr(), server.unix_socket());
    let socket = socket.display();
    let holder = connect(&server.url()).await;
    let _guard = holder.mutex("job").lock().await.unwrap();
    for url in [
        format!(":p%40ss%2Fw%3Ard@{addr}"),
        format!("redis://:p@ss/w:rd@{addr}/0"),
        format!(" \"VALKEY://app:pw@{addr}/\"\r\n"),
        format!("redis://localhost:{}?username=app&password=pw", server.port()),
        format!("unix://{socket}?user=app&pass=pw"),
        format!("redis+unix://app:pw@{socket}"),
    ] {
        let client = connect(&url).await;
        assert!(client.mutex("job").try_lock().await.unwrap().is_none(), "{url}");
    }
    let elsewhere = connect(&format!("{}/3", server.url())).await;
    assert!(elsewhere.mutex("job").try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_pool_config_or_connection_info_gives_the_address_login_and_database() {
    let server = Server::builder().password("pw").start();
    let url = format!("{}/2", server.url());
    let holder = connect(&url).await;
    let _guard = holder.mutex("job").lock().await.unwrap();
    let info = ConnectionInfo {
        addr: ConnectionAddr::Tcp("127.0.0.1".into(), server.port()),
        redis: RedisConnectionInfo { db: 2, password: Some("pw".into()), ..Default::default() },
    };
    for config in [Config::from_url(&url), Config::from_connection_info(info.clone())] {
        let client = ClientBuilder::from_pool_config(&config).connect().await.unwrap();
        assert!(client.mutex("job").try_lock().await.unwrap().is_none());
    }
    let theirs = redis::Client::open(&*url).unwrap();
    let builder = ClientBuilder::from_connection_info(theirs.get_connection_info());
    assert!(builder.connect().await.unwrap().mutex("job").try_lock().await.unwrap().is_none());
    let both = Config { url: Some(url), connection: Some(info), pool: None };
    let refused = ClientBuilder::from_pool_config(&both).connect().await;
    assert_fails(refused, ErrorKind::InvalidInput, &["both"]);
}

/// Both `connect` and the first use of a lazy client must fail so.
async fn assert_refused(url: &str, kind: ErrorKind, phrases: &[&str]) {
    let log = Log::capture();
    let eager = assert_fails(patient(url).connect().await, kind, phrases);
    let client = patient(url).connect_lazy().unwrap();
    let lock = client.mutex("job");
    let lazy = assert_fails(lock.try_lock().await, kind, phrases);
    let shown = format!("{eager:?} {lazy:?} {:?} {client:?} {lock:?}", Client::builder(url));
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_eq!(log.count(&["hunter2"]), 0);
}

#[tokio::test]
async fn a_failed_login_names_the_address_and_the_cause() {
    let locked = Server::builder().password("right").start();
    let open = Server::start();
    let without_auth = Server::builder().config("rename-command AUTH \"\"").start();
    for (server, login, database, cause) in [
        (&locked, ":hunter2@", 0, "wrong user or password"),
        (&locked, "nobody:hunter2@", 0, "WRONGPASS"),
        (&locked, "", 0, "needs a password"),
        (&locked, "", 1, "needs a password"),
        (&open, ":hunter2@", 0, "has no password"),
        (&without_auth, ":hunter2@", 0, "denied"),
    ] {
        let addr = server.addr().to_string();
        let url = format!("redis://{login}{addr}/{database}");
        assert_refused(&url, ErrorKind::Denied, &[&addr, cause]).await;
    }
    assert_refused(&format!("{}/99", open.url()), ErrorKind::InvalidInput, &["database 99"]).await;
}

#[tokio::test]
async fn a_dead_address_is_named() {
    let port = Port::reserve();
    let addr = port.addr().to_string();
    for url in ["redis://:hunter2@%", "redis+cluster://:hunter2@%", "redis+sentinel://:hunter2@%/m"]
    {
        assert_refused(&url.replace('%', &addr), ErrorKind::Unavailable, &[&addr, "refused"]).await;
    }
}

#[tokio::test]
async fn the_wrong_kind_of_url_says_which_to_use() {
    let plain = Server::start();
    let node = Server::builder().config("cluster-enabled yes").start();
    let (plain, node) = (plain.addr(), node.addr());
    for (url, advice) in [
        (format!("redis://{node}"), format!("use redis+cluster://{node}")),
        (format!("redis+sentinel://{node}/m"), format!("use redis+cluster://{node}")),
        (format!("redis+cluster://{plain}"), format!("use redis://{plain}")),
        (format!("redis+sentinel://{plain}/m"), format!("use redis://{plain}")),
    ] {
        assert_refused(&url, ErrorKind::InvalidInput, &[&advice]).await;
    }
}
