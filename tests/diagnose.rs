//! `Client::diagnose` on deployments with known faults.

use std::time::Duration;

use redbaton::{
    Client, ErrorKind, Finding,
    Severity::{self, Problem, Unknown, Warning},
};
use redbaton_testkit::{Cluster, Direction, Proxy, Sentinel, Server};

const CHECKS: [&str; 10] = [
    "version",
    "eviction",
    "replicas",
    "persistence",
    "failover",
    "acl",
    "clock",
    "latency",
    "lock",
    "hand-off",
];

fn durable() -> Server {
    Server::builder().config("appendonly yes").config("appendfsync always").start()
}

async fn diagnose(url: &str) -> Vec<Finding> {
    let builder = Client::builder(url).response_timeout(redbaton_testkit::PATIENCE / 4);
    builder.connect_lazy().unwrap().diagnose().await.unwrap()
}

/// As a user who may do everything but what `rules` take away.
async fn diagnose_as(server: &Server, rules: &str) -> Vec<Finding> {
    server.run_line(&format!("ACL SETUSER app reset on >pw ~* &* +@all {rules}"));
    diagnose(&format!("redis://app:pw@{}", server.addr())).await
}

/// Times are left out, since a busy test machine may be slow in truth.
fn flagged(findings: &[Finding]) -> Vec<(&str, Severity)> {
    for finding in findings {
        assert_eq!(finding.advice().is_none(), finding.severity() == Severity::Ok, "{finding:?}");
    }
    let flagged = findings
        .iter()
        .filter(|f| f.advice().is_some() && !["latency", "hand-off"].contains(&f.check()));
    flagged.map(|finding| (finding.check(), finding.severity())).collect()
}

fn get<'a>(findings: &'a [Finding], check: &str) -> &'a Finding {
    findings.iter().find(|finding| finding.check() == check).unwrap()
}

#[tokio::test]
async fn a_sound_server_passes_and_is_left_empty() {
    let server = durable();
    let findings = tokio::spawn(diagnose(server.url().leak())).await.unwrap();
    assert_eq!(findings.iter().map(Finding::check).collect::<Vec<_>>(), CHECKS);
    assert_eq!(flagged(&findings), []);
    assert_eq!(findings[0].server(), server.addr().to_string());
    let version = server.info("valkey_version").or(server.info("redis_version")).unwrap();
    assert!(get(&findings, "version").found().ends_with(&version));
    assert!(server.keys().is_empty());
}

/// `scripts/services` runs this on Kvrocks too.
#[tokio::test]
async fn a_working_server_has_no_problem() {
    let server = Server::start();
    assert_eq!(flagged(&diagnose(&server.url()).await), [("persistence", Warning)]);
}

#[tokio::test]
async fn the_name_of_a_server_changes_no_verdict() {
    let server = durable();
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("haproxy unsupported OOM to access");
    std::os::unix::fs::symlink(server.unix_socket(), &socket).unwrap();
    let url = socket.to_str().unwrap();
    assert_eq!(flagged(&diagnose(url).await), []);

    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let findings = diagnose(url).await;
    let advice = get(&findings, "lock").advice().unwrap_or_default();
    assert!(!advice.contains("memory"), "{advice}");

    server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    server.run(&["ACL", "SETUSER", "default", "-eval"]);
    assert!(get(&diagnose(url).await, "acl").found().starts_with("EVAL refused"));
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_a_problem() {
    let full = Server::builder().config("maxmemory 1").start();
    let alone = Server::builder().config("min-replicas-to-write 1").start();
    let unsaved = Server::builder().config("save 3600 1").start();
    unsaved.fail_to_save();

    for (server, code, advice) in [
        (full, "OOM", "maxmemory"),
        (alone, "NOREPLICAS", "min-replicas"),
        (unsaved, "MISCONF", "save"),
    ] {
        let findings = diagnose(&server.url()).await;
        // Redis 6.2 does not apply this setting to scripts, so locks work there.
        if code == "NOREPLICAS" && server.info("redis_version").unwrap().starts_with("6.") {
            assert_eq!(flagged(&findings), [("persistence", Warning)]);
            continue;
        }
        assert_eq!(flagged(&findings), [("persistence", Warning), ("lock", Problem)], "{code}");
        let lock = get(&findings, "lock");
        assert!(lock.found().contains(code) && lock.advice().unwrap().contains(advice), "{lock:?}");
    }
}

#[tokio::test]
async fn a_hand_off_passes_only_if_a_message_wakes_the_waiter() {
    let server = Server::start();
    for (rule, seconds, severity) in [("+publish", 30, Severity::Ok), ("-publish", 1, Warning)] {
        server.run(&["ACL", "SETUSER", "default", rule]);
        let builder = Client::builder(server.url()).waiter_timeout(Duration::from_secs(3600));
        let client = builder.response_timeout(Duration::from_secs(seconds)).connect_lazy().unwrap();
        assert_eq!(get(&client.diagnose().await.unwrap(), "hand-off").severity(), severity);
        assert!(server.keys().is_empty());
    }
}

#[tokio::test]
async fn risky_settings_show_through_either_info_or_config() {
    let server = Server::builder().config("maxmemory-policy allkeys-lru").start();
    assert_eq!(
        flagged(&diagnose(&server.url()).await),
        [("eviction", Warning), ("persistence", Warning)]
    );
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    let (replicas, failover) = (("replicas", Unknown), ("failover", Warning));
    for (rules, expected) in [
        ("-config", &[("eviction", Problem), ("persistence", Warning), ("lock", Problem)][..]),
        ("-info", &[("eviction", Problem), replicas, ("persistence", Warning), failover]),
        ("-info -config", &[("eviction", Unknown), replicas, ("persistence", Unknown), failover]),
    ] {
        assert_eq!(flagged(&diagnose_as(&server, rules).await), expected, "{rules}");
    }
}

#[tokio::test]
async fn a_cache_needs_further_rights_which_are_named() {
    let server = durable();
    assert_eq!(flagged(&diagnose_as(&server, "-persist -pttl").await), []);
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let findings = diagnose_as(&server, "").await;
    assert_eq!(flagged(&findings), [("eviction", Warning)]);
    assert!(get(&findings, "eviction").found().contains("SimpleLock or RedissonLock"));
    for (rules, severity, found, advice) in [
        ("-persist", Problem, "evict held locks", "+persist"),
        ("-pttl", Warning, "swept", "+pttl"),
        ("-scan", Warning, "swept", "+scan"),
        ("resetkeys ~redbaton:{* ~redbaton:master", Warning, "master's sweep", "~redbaton:*"),
    ] {
        let findings = diagnose_as(&server, rules).await;
        let acl = get(&findings, "acl");
        assert_eq!(acl.severity(), severity, "{acl:?}");
        assert!(acl.found().contains(found) && acl.advice().unwrap().contains(advice), "{acl:?}");
        assert_eq!(get(&findings, "lock").severity(), Severity::Ok, "{rules}");
    }
}

#[tokio::test]
async fn missing_rights_are_named() {
    let server = durable();
    for (rules, severity, refused) in [
        ("-rpush", Problem, "RPUSH refused"),
        ("-lpush", Problem, "LPUSH refused"),
        ("-del", Problem, "DEL refused"),
        ("-evalsha", Problem, "EVALSHA refused"),
        ("-eval", Problem, "EVAL refused"),
        ("resetkeys ~other:*", Problem, "the keys refused"),
        ("resetkeys ~redbaton:{*", Problem, "the key of the master's marker refused"),
        ("resetchannels", Warning, "PUBLISH, SUBSCRIBE refused"),
        ("-scan", Warning, "SCAN refused"),
    ] {
        let findings = diagnose_as(&server, rules).await;
        assert_eq!(flagged(&findings), [("acl", severity)], "{rules}");
        assert!(get(&findings, "acl").found().starts_with(refused), "{findings:?}");
        assert!(server.keys().is_empty(), "{rules}");
    }
}

#[tokio::test]
async fn following_the_advice_on_rights_makes_locks_work() {
    let server = durable();
    let mut rules = "resetkeys resetchannels -@all +info +config".to_owned();
    // EVAL, then DEL, must be allowed before the commands behind them can be tried.
    for _ in 0..3 {
        let findings = diagnose_as(&server, &rules).await;
        let advice = get(&findings, "acl").advice().unwrap();
        rules += advice.strip_prefix("add to the user's ACL:").unwrap();
    }
    assert_eq!(flagged(&diagnose_as(&server, &rules).await), []);

    let client = Client::connect(format!("redis://app:pw@{}", server.addr())).await.unwrap();
    let lock = client.fair_lock("job");
    let first = lock.lock().await.unwrap();
    let second = tokio::spawn(lock.lock());
    let is_queued = async || lock.status().await.unwrap().waiters().len() == 1;
    redbaton_testkit::eventually("the second queues", is_queued).await;
    first.unlock().await.unwrap();
    let second = second.await.unwrap().unwrap();
    second.extend(Duration::from_secs(60)).await.unwrap();
    assert_eq!(lock.force_unlock().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_pause_is_shown_with_its_cause_and_end() {
    let server = durable();
    let client = Client::connect(server.url()).await.unwrap();
    client.mutex("job").lock().await.unwrap().unlock().await.unwrap();
    server.restart();
    let findings = diagnose(&server.url()).await;
    assert_eq!(flagged(&findings), [("lock", Warning)]);
    let found = get(&findings, "lock").found();
    assert!(found.contains("paused for") && found.contains("s more (restart)"), "{found}");
}

#[tokio::test]
async fn only_a_client_without_protection_is_warned_of_two_holders() {
    let server = Server::start();
    assert!(!get(&diagnose(&server.url()).await, "persistence").found().contains("locks"));
    let client = Client::builder(server.url()).failover_protection(false).connect_lazy().unwrap();
    let findings = client.diagnose().await.unwrap();
    assert_eq!(flagged(&findings), [("persistence", Warning), ("failover", Warning)]);
    assert!(get(&findings, "failover").found().contains("two holders"));
}

#[tokio::test]
async fn a_replica_that_has_gone_still_counts() {
    let server = Server::start();
    let replicas = [(); 2].map(|()| server.start_replica());
    let findings = diagnose_as(&server, "-wait").await;
    assert_eq!(flagged(&findings), [("persistence", Warning)]);
    assert!(get(&findings, "failover").found().contains("without WAIT"));

    replicas[0].kill();
    let has_gone = async || server.info("connected_slaves").as_deref() == Some("1");
    redbaton_testkit::eventually("one has gone", has_gone).await;
    assert!(get(&diagnose(&server.url()).await, "replicas").found().contains("silent for 3s"));
    let builder = Client::builder(server.url()).replicas(1, Duration::from_secs(5));
    let findings = builder.connect_lazy().unwrap().diagnose().await.unwrap();
    assert!(get(&findings, "replicas").advice().unwrap().contains("all 2"), "{findings:#?}");
}

#[mark::slow]
async fn the_lease_is_compared_with_the_time_that_a_failover_takes() {
    let sentinel = Sentinel::start();
    sentinel.set("down-after-milliseconds", "25000");
    let cluster = Cluster::start();
    for master in cluster.masters() {
        master.server.run(&["CONFIG", "SET", "cluster-node-timeout", "25000"]);
    }
    for url in [sentinel.url(), cluster.url()] {
        let findings = diagnose(&url).await;
        assert_eq!(get(&findings, "failover").advice(), Some("raise the lease from 30s to 45s"));
        let client = Client::builder(url).lease(Duration::from_secs(45)).connect_lazy().unwrap();
        assert_eq!(get(&client.diagnose().await.unwrap(), "failover").severity(), Severity::Ok);
    }
}

#[tokio::test]
async fn a_slow_link_is_flagged() {
    let server = durable();
    let proxy = Proxy::start(&server);
    // Slow means a tenth of the response timeout.
    proxy.delay(Direction::Both, Duration::from_millis(60));
    let findings = Client::connect_lazy(proxy.url()).unwrap().diagnose().await.unwrap();
    assert_eq!(get(&findings, "latency").severity(), Warning);
}

#[tokio::test]
async fn no_server_or_no_login_is_an_error() {
    let server = Server::builder().password("secret").start();
    // A new client each time, since one that is backing off repeats its last error.
    let failure = async || {
        let client = Client::connect_lazy(server.addr().to_string()).unwrap();
        client.diagnose().await.unwrap_err().kind()
    };
    assert_eq!(failure().await, ErrorKind::Denied);
    server.kill();
    assert_eq!(failure().await, ErrorKind::Unavailable);
}

#[mark::slow]
async fn replicas_are_compared_with_what_the_client_waits_for() {
    let sentinel = Sentinel::start();
    let connected = sentinel.replicas().len() as u32;
    assert_eq!(get(&diagnose(&sentinel.url()).await, "replicas").severity(), Severity::Ok);
    for (asked, severity) in [(connected, Severity::Ok), (connected + 1, Problem)] {
        let builder = Client::builder(sentinel.url()).replicas(asked, Duration::from_secs(1));
        let findings = builder.connect_lazy().unwrap().diagnose().await.unwrap();
        assert_eq!(get(&findings, "replicas").severity(), severity);
    }
}

#[mark::slow]
async fn every_master_of_a_cluster_is_checked() {
    let cluster = Cluster::start();
    let masters = cluster.masters();
    let findings = diagnose(&cluster.url()).await;
    assert_eq!(findings.len(), CHECKS.len() * masters.len());
    assert!(findings.iter().all(|finding| finding.severity() < Problem), "{findings:#?}");

    masters[0].server.run(&["ACL", "SETUSER", "default", "-hset"]);
    masters[1].server.run(&["ACL", "SETUSER", "default", "-llen"]);
    masters[2].proxy.refuse();
    let findings = diagnose(&cluster.url()).await;
    for (master, check) in masters.iter().zip(["acl", "acl", "connection"]) {
        let address = master.proxy.addr().to_string();
        let problems = findings.iter().filter(|f| f.server() == address && f.severity() == Problem);
        assert_eq!(problems.map(Finding::check).collect::<Vec<_>>(), [check], "{findings:#?}");
    }
}

/// It does not compile if `check` promises a longer lifetime than its fellow does.
const _: [fn(&Finding) -> &str; 2] = [Finding::server, Finding::check];
