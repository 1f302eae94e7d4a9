//! A master behind Sentinel, and its failover.

use std::time::Duration;

use redbaton::{Client, ClientBuilder, ErrorKind};
use test_case::test_case;

use crate::{helpers::*, load::Load};

/// What stops a master. Without it, the master is only [cut off](cut_off).
type Strike = Option<fn(&Server)>;

fn start() -> Sentinel {
    Sentinel::start_with(Server::builder().config("user app on >pw ~* &* +@all"), Server::builder())
}

fn builder(sentinel: &Sentinel) -> ClientBuilder {
    Client::builder(sentinel.url().replace("://", "://app:pw@"))
}

/// Locks out the default user, which is that of the sentinels and replicas, but not of the clients.
fn cut_off(master: &Node) {
    let mut commands = redis::pipe();
    commands.cmd("ACL").arg(&["SETUSER", "default", "off"]);
    commands.cmd("CLIENT").arg(&["KILL", "USER", "default"]);
    commands.exec(&mut master.server.connection().unwrap()).unwrap();
}

#[test_case(Some(Server::kill); "of a killed master")]
#[test_case(Some(Server::freeze); "of a frozen master")]
#[test_case(None; "of a master that still answers its clients")]
#[mark::slow(flavor = "multi_thread")]
async fn with_acknowledgement_no_holders_overlap_in_a_failover(strike: Strike) {
    let sentinel = start();
    let connect = || builder(&sentinel).replicas(2, Duration::from_secs(1)).connect_lazy().unwrap();
    let clients = [connect(), connect()];
    let load = Load::start(&clients, &["busy"]);
    load.await_progress().await;
    let kept = clients[0].mutex("kept").lock().lease(NEVER).await.unwrap();

    let old = sentinel.master();
    if strike.is_none() {
        cut_off(old);
        assert_fails(clients[0].mutex("late").lock().await, ErrorKind::NotReplicated, &[]);
    }
    strike.inspect(|strike| strike(&old.server));
    let new = sentinel.await_new_master(old);
    // Two replicas are needed, so nothing is granted until the old master is back as one.
    old.server.restart_empty();
    old.server.run(&["REPLICAOF", "127.0.0.1", &new.proxy.port().to_string()]);
    load.await_progress().await;

    load.assert_exclusive();
    assert!(clients[1].mutex("kept").try_lock().await.unwrap().is_none());
    kept.unlock().await.unwrap();
}

#[test_case(Some(Server::kill); "of a killed master")]
#[test_case(Some(Server::freeze); "of a frozen master")]
#[test_case(None; "of a master that still answers its clients")]
#[mark::slow(flavor = "multi_thread")]
async fn by_default_no_holders_overlap_in_a_failover(strike: Strike) {
    let sentinel = start();
    let connect = || builder(&sentinel).connect_lazy().unwrap();
    let load = Load::start(&[connect(), connect()], &["busy"]);
    load.await_progress().await;

    // The replicas never hear of the holds from here on.
    let old = sentinel.master();
    cut_off(old);
    load.await_progress().await;
    strike.inspect(|strike| strike(&old.server));
    let new = sentinel.await_new_master(old);

    await_use_of(&connect(), &new.server).await;
    load.await_progress().await;
    load.assert_exclusive();
}

#[mark::slow(flavor = "multi_thread")]
async fn wake_ups_follow_the_master_past_a_sentinel_that_missed_the_failover() {
    let sentinel = start();
    let connect = || builder(&sentinel).waiter_timeout(NEVER).connect();
    let (a, b) = (connect().await.unwrap(), connect().await.unwrap());
    hand_over(&a, &b, "before").await;

    let (old, stale) = (sentinel.master(), &sentinel.sentinels()[0]);
    // It keeps naming the old master, since it can reach no server and hear no other sentinel.
    stale.run(&["SENTINEL", "REMOVE", Sentinel::SERVICE]);
    cut_off(old);
    stale.run(&["ACL", "SETUSER", "default", "-publish"]);
    let port = old.proxy.port().to_string();
    stale.run(&["SENTINEL", "MONITOR", Sentinel::SERVICE, "127.0.0.1", &port, "2"]);
    stale.freeze();
    let new = sentinel.await_new_master(old);
    stale.thaw();

    let newcomer = connect().await.unwrap();
    for client in [&a, &b, &newcomer] {
        eventually("the client uses the new master", async || {
            new.server.run(&["DEL", &key("probe")]);
            let probe = client.mutex("probe").try_lock().await;
            matches!(probe, Ok(Some(_))) && new.server.keys().contains(&key("probe"))
        })
        .await;
    }
    hand_over(&a, &b, "after").await;
    hand_over(&b, &newcomer, "after").await;
    let named: [String; 2] =
        stale.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE]);
    assert_eq!(named[1], port);
}

#[mark::slow]
async fn sentinels_have_their_own_login_and_need_not_all_be_up() {
    let rule = "user watcher on >eye +sentinel|master +sentinel|get-master-addr-by-name";
    let sentinels = Server::builder().password("guard").config(rule);
    let sentinel = Sentinel::start_with(Server::builder().password("data"), sentinels);
    let bare = sentinel.url().replace(',', ", ");
    let url = format!("{bare}/5?sentinel_username=watcher&sentinel_password=eye");

    assert_fails(patient(&bare).connect().await, ErrorKind::Denied, &["sentinel_password"]);
    let misspelt = url.replace(Sentinel::SERVICE, "lokcs");
    assert_fails(patient(&misspelt).connect().await, ErrorKind::InvalidInput, &["lokcs"]);
    let plain = format!("redis://:guard@{}", sentinel.sentinels()[0].addr());
    assert_fails(patient(&plain).connect().await, ErrorKind::InvalidInput, &["redis+sentinel://"]);

    sentinel.sentinels()[0].freeze();
    sentinel.sentinels()[1].kill();
    let client = connect(&url).await;
    client.mutex("job").lock().await.unwrap().unlock().await.unwrap();
    assert!(sentinel.nodes()[0].server.info("db5").is_some());

    sentinel.sentinels()[2].kill();
    hand_over(&client, &client, "job").await;
}
