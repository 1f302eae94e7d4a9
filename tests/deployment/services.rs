//! A real server under the rules of managed services. `scripts/services` runs the contract on them.

use std::time::Duration;

use futures::future::try_join_all;
use redbaton::{Credentials, ErrorKind, Guard, Quorum, Severity};

use crate::helpers::*;

#[tokio::test]
async fn locks_work_and_the_doctor_agrees_under_every_services_rules() {
    for rules in Rules::ALL {
        let hosted = Hosted::start(rules);
        let (a, b) = (connect(&hosted.url()).await, connect(&hosted.url()).await);
        let at_once = (0..32).map(|name| a.mutex(format!("job {name}")).lock());
        let guards = try_join_all(at_once).await.unwrap();
        assert!(b.mutex("job 7").try_lock().await.unwrap().is_none());
        try_join_all(guards.into_iter().map(Guard::unlock)).await.unwrap();
        hand_over(&a, &b, "job").await;

        let findings = a.diagnose().await.unwrap();
        assert!(findings.iter().any(|finding| finding.check() == "hand-off"));
        for finding in findings {
            let needs_change = finding.severity() == Severity::Problem
                || (finding.check() == "acl" && finding.severity() != Severity::Ok);
            assert!(!needs_change, "{}: {finding:?}", rules.name);
        }
    }
}

#[tokio::test]
async fn pipelined_calls_do_not_each_send_the_script() {
    let hosted = Hosted::start(Rules::BARE);
    let proxy = Proxy::start_to(hosted.addr());
    let client = connect(&proxy.url()).await;

    let _guards = try_join_all((0..200).map(|name| client.mutex(format!("job {name}")).lock()))
        .await
        .unwrap();

    // Checks, renewals and the sweep load scripts too, and one may be on its way.
    let cached =
        || hosted.server.info("number_of_cached_scripts").unwrap().parse::<usize>().unwrap();
    eventually("each script was sent once", async || proxy.commands()["EVAL"] == cached()).await;
}

#[test]
fn the_rules_are_applied() {
    let refusal = |rules, words: &[&str]| {
        let hosted = Hosted::start(rules);
        let client = redis::Client::open(format!("redis://{}", hosted.addr())).unwrap();
        let reply = redis::Cmd::new().arg(words).exec(&mut client.get_connection().unwrap());
        reply.unwrap_err().to_string()
    };
    for (rules, words, cause) in [
        (Rules::BARE, &["INFO"][..], "unknown command"),
        (Rules::BARE, &["EVAL", "return 1", "0"], "without any input keys"),
        (Rules::ENTERPRISE, &["EVAL", "return 1", "2", "a", "b"], "same slot"),
        (Rules::ENTERPRISE, &["EVAL", "redis.call('INFO')", "1", "a"], "not allowed"),
        (Rules::DRAGONFLY, &["EVAL", "redis.call('DEL', 'a', 'b')", "1", "a"], "undeclared"),
        (Rules::SERVERLESS, &["EVAL", "redis.call('PUBLISH', 'b', '')", "1", "a"], "same slot"),
    ] {
        assert!(refusal(rules, words).contains(cause), "{words:?}");
    }
}

#[tokio::test]
async fn a_quorum_needs_no_info_and_no_script_without_a_key() {
    let nodes = [(); 3].map(|()| Hosted::start(Rules::BARE));
    let quorum = Quorum::connect(nodes.each_ref().map(Hosted::url)).await.unwrap();
    let guard = quorum.red_lock("job").lock().lease(Duration::from_secs(2)).await.unwrap();
    await_renewal(&guard).await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn the_doctor_does_not_advise_allowing_a_command_that_does_not_exist() {
    let (hosted, twemproxy) = (Hosted::start(Rules::BARE), Twemproxy::start());
    for (builder, severity, lacks) in [
        (patient(&hosted.url()).replicas(1, NEVER), Severity::Problem, "no WAIT"),
        (patient(&twemproxy.url()), Severity::Warning, "no SCAN, SUBSCRIBE"),
    ] {
        let findings = builder.connect_lazy().unwrap().diagnose().await.unwrap();
        let rights = findings.iter().find(|finding| finding.check() == "acl").unwrap();
        assert!(rights.found().contains(lacks) && rights.severity() == severity, "{rights:?}");
        assert!(!rights.advice().unwrap().contains("ACL"), "{rights:?}");
        assert_eq!(findings.iter().map(|finding| finding.severity()).max(), Some(severity));
    }
}

#[tokio::test]
async fn a_connection_whose_login_has_expired_is_replaced() {
    let hosted = Hosted::start(Rules::ELASTICACHE);
    let provider = async || std::io::Result::Ok(Credentials::new("default", "token"));
    let client = patient(&hosted.url()).credentials(provider).connect().await.unwrap();
    let guard = client.mutex("kept").lock().lease(Duration::from_secs(3)).await.unwrap();
    await_renewal(&guard).await;
    hosted.expire_logins();
    assert!(client.mutex("job").try_lock().await.unwrap().is_some());
    await_renewal(&guard).await;
}

#[tokio::test]
async fn a_grant_is_given_back_if_the_login_expires_before_replicas_have_confirmed_it() {
    let hosted = Hosted::start(Rules::ELASTICACHE);
    let provider = async || std::io::Result::Ok(Credentials::new("default", "token"));
    let builder = patient(&hosted.url()).credentials(provider).replicas(1, NEVER).lease(NEVER);
    let client = builder.outage_limit(Duration::from_millis(1)).connect().await.unwrap();
    hosted.expire_logins_before("WAIT");

    assert_fails(client.mutex("job").try_lock().await, ErrorKind::Unavailable, &["expired"]);

    let lock = connect(&hosted.url()).await.mutex("job");
    eventually("the lock is free", async || lock.try_lock().await.unwrap().is_some()).await;
}

#[tokio::test]
async fn a_pipeline_at_its_limit_fits_in_a_request_of_the_strictest_service() {
    let hosted = Hosted::start(Rules::SERVERLESS);
    let client = connect(&hosted.url()).await;
    let guard = client.mutex("job").lock().await.unwrap();
    let key = |number: usize| client.tagged_key("job", number.to_string());
    let (mut writes, mut reads) = (redis::pipe(), redis::pipe());
    for number in 0..1000 {
        writes.set(key(number), number).arg("PX").arg(60_000 + number);
    }
    for number in 0..2500 {
        reads.get(key(number));
    }

    guard.execute::<()>(&writes).await.unwrap();

    let values: Vec<Option<usize>> = guard.execute(&reads).await.unwrap();
    assert_eq!(values, Vec::from_iter((0..2500).map(|number| (number < 1000).then_some(number))));
}

#[tokio::test]
async fn every_connection_is_named() {
    let (server, client) = solo(patient).await;
    hand_over(&client, &client, "job").await;
    let ending = format!(":{} ", std::process::id());
    eventually("the subscriber is among them", async || {
        let list: String = server.query(&["CLIENT", "LIST"]);
        // The test's own connections are on the Unix socket.
        let ours = list.lines().filter(|line| line.contains(" addr=127.0.0.1:"));
        list.contains(" sub=1 ")
            && ours
                .into_iter()
                .all(|line| line.contains("name=redbaton:") && line.contains(&ending))
    })
    .await;
}

/// Only Valkey 9 and later have more than one.
#[tokio::test]
async fn a_cluster_is_asked_whether_it_has_the_database() {
    let has_databases =
        !Server::start().query::<Vec<String>>(&["CONFIG", "GET", "cluster-databases"]).is_empty();
    let mut settings =
        Server::builder().config("cluster-enabled yes\ncluster-announce-ip 127.0.0.1");
    if has_databases {
        settings = settings.config("cluster-databases 2");
    }
    let node = settings.start();
    node.serve_every_slot();
    let url = |database: u32| format!("redis+cluster://{}/{database}", node.addr());
    let absent = patient(&url(if has_databases { 2 } else { 1 })).connect().await;
    assert_fails(absent, ErrorKind::InvalidInput, &["refused database"]);
    if has_databases {
        let (zero, one) = (connect(&url(0)).await, connect(&url(1)).await);
        let _elsewhere = zero.fair_lock("job").lock().await.unwrap();
        hand_over(&one, &connect(&url(1)).await, "job").await;
        let both = redbaton::MultiLock::new([zero.mutex("both"), one.mutex("both")]);
        let _both = both.lock().await.unwrap();
        assert!(one.mutex("both").try_lock().await.unwrap().is_none());
    }
}
