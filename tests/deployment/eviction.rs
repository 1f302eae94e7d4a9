//! A server that is also a cache.

use std::{env, time::Duration};

use futures::future::try_join_all;
use redbaton::{Client, ClientBuilder, ErrorKind, Lock, Outcome, Pipeline, Quorum};

use crate::{acl::documented_rule, helpers::*};

const LIMIT: &str = "500mb";
const BRIEF: Duration = Duration::from_millis(200);
/// A lease that a test sits out.
const LEASE: Duration = Duration::from_secs(3);
const NO_TTL: i64 = -1;

fn cache(policy: &str) -> Server {
    Server::builder().config(format!("maxmemory {LIMIT}\nmaxmemory-policy {policy}")).start()
}

fn set_policy(server: &Server, policy: &str) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
}

/// Leaves the server short of memory until it has evicted every key that has a TTL.
fn evict_all(server: &Server) {
    server.run(&["SET", "cached", "page", "EX", "3600"]);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    eventually_blocking("every key with a TTL is evicted", || {
        server.info("db0").is_none_or(|keys| keys.contains("expires=0,"))
    });
    server.run(&["CONFIG", "SET", "maxmemory", LIMIT]);
}

fn ttl(server: &Server, name: &str) -> i64 {
    server.query(&["PTTL", &key(name)])
}

/// A latch or a limiter remembers its requests for three response timeouts.
fn forgetful(server: &Server) -> ClientBuilder {
    Client::builder(server.url()).retention(BRIEF).response_timeout(Duration::from_secs(2))
}

/// Leaves a hold that nobody renews or releases.
async fn abandon(lock: impl Into<Lock>) {
    let guard = lock.into().lock().lease(LEASE).await.unwrap();
    let _ticket = guard.detach(BRIEF).await.unwrap();
}

async fn run_job(client: &Client) -> Outcome<(), ()> {
    client.once("job").remember(NEVER).run(async { Ok(()) }).await.unwrap()
}

async fn leave_lasting_records(client: &Client) {
    assert!(matches!(run_job(client).await, Outcome::Ran(())));
    assert!(client.count_down_latch("latch").try_set_count(2).await.unwrap());
    assert!(client.rate_limiter("rate", 1, NEVER).try_acquire().await.unwrap().is_admitted());
    client.semaphore("pool", 1).set_permits(7).await.unwrap();
}

async fn assert_lasting_records(client: &Client) {
    assert!(matches!(run_job(client).await, Outcome::Done));
    assert_eq!(client.count_down_latch("latch").count().await.unwrap(), Some(2));
    assert!(!client.rate_limiter("rate", 1, NEVER).try_acquire().await.unwrap().is_admitted());
    assert_eq!(client.semaphore("pool", 1).available().await.unwrap(), 7);
}

async fn assert_all_is_kept(server: &Server, url: &str, has_failover_protection: bool) {
    let builder = patient(url).lease(NEVER).waiter_timeout(NEVER);
    let builder = builder.failover_protection(has_failover_protection);
    let a = builder.clone().connect().await.unwrap();
    let b = builder.connect().await.unwrap();
    leave_lasting_records(&a).await;
    let _alone = a.mutex("alone").lock().await.unwrap();
    let renewed = a.mutex("renewed").lock().await.unwrap();
    renewed.extend(2 * NEVER).await.unwrap();
    let writer = a.mutex("writer").lock().await.unwrap();
    writer.execute::<()>(Pipeline::new().incr(a.tagged_key("writer", "n"), 1)).await.unwrap();
    let _reader = a.read_write_lock("read").read().await.unwrap();
    let _permit = a.semaphore("permit", 1).acquire().await.unwrap();
    let ticket = a.mutex("ticket").lock().await.unwrap().detach(NEVER).await.unwrap();
    let first = a.fair_lock("wanted").lock().await.unwrap();
    let waiter = queue_for(&b.fair_lock("wanted")).await;

    evict_all(server);

    for name in ["alone", "renewed", "writer", "read", "ticket"] {
        assert!(b.mutex(name).try_lock().await.unwrap().is_none(), "{name}");
    }
    assert!(b.semaphore("permit", 1).try_acquire().await.unwrap().is_none());
    assert_lasting_records(&b).await;
    b.resume(&ticket).await.unwrap().unlock().await.unwrap();
    assert_eq!(server.query::<u32>(&["LLEN", &(key("wanted") + ":queue")]), 1);
    first.unlock().await.unwrap();
    let second = granted(waiter).await;
    evict_all(server);
    assert!(a.fair_lock("wanted").try_lock().await.unwrap().is_none());

    second.unlock().await.unwrap();
    renewed.unlock().await.unwrap();
    for name in ["wanted", "renewed", "ticket"] {
        assert_ne!(ttl(server, name), NO_TTL, "{name} is idle");
    }
}

#[tokio::test]
async fn a_full_cache_evicts_nothing_that_is_in_use() {
    for policy in ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"] {
        let server = cache(policy);
        assert_all_is_kept(&server, &server.url(), policy != "volatile-ttl").await;
    }
}

#[tokio::test]
async fn a_lock_in_another_format_keeps_its_ttl() {
    let server = cache("volatile-lru");
    let guard = connect(&server.url()).await.simple_lock("x").lock().await.unwrap();
    guard.extend(NEVER).await.unwrap();
    assert!(server.query::<i64>(&["PTTL", "x"]) > 0);
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_is_taken_to_evict() {
    let server = cache("volatile-lru");
    server.run(&["ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", "-info", "-config"]);
    assert_all_is_kept(&server, &format!("redis://app:pw@{}", server.addr()), true).await;
}

fn user_with_documented_rule(server: &Server) -> String {
    server.run_line(&documented_rule().replacen("user", "ACL SETUSER", 1));
    format!("redis://locks:secret@{}", server.addr())
}

#[tokio::test]
async fn the_documented_rule_is_enough_to_keep_and_to_sweep() {
    let server = cache("volatile-lru");
    let builder = patient(&user_with_documented_rule(&server)).retention(BRIEF);
    let client = builder.connect().await.unwrap();
    let _guard = client.mutex("held").lock().lease(NEVER).await.unwrap();
    abandon(client.mutex("lapsed")).await;
    eventually("the ticket is swept", async || server.keys() == [key("held")]).await;
    assert_eq!(ttl(&server, "held"), NO_TTL);
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn a_ttl_that_was_there_does_not_expire_under_a_holder() {
    let server = cache("volatile-lru");
    let client = patient(&server.url()).lease(NEVER).connect().await.unwrap();
    // The first is the usual way to take and to renew, and the second is the general one.
    for request in [client.mutex("x").lock(), client.mutex("x").lock().min_hold(BRIEF)] {
        client.mutex("x").lock().await.unwrap().unlock().await.unwrap();
        assert_ne!(ttl(&server, "x"), NO_TTL);
        let guard = request.await.unwrap();
        assert_eq!(ttl(&server, "x"), NO_TTL);

        // As a client does that knows nothing of eviction.
        server.run(&["PEXPIRE", &key("x"), "3610000"]);
        guard.extend(2 * NEVER).await.unwrap();
        assert_eq!(ttl(&server, "x"), NO_TTL);
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_user_without_persist_locks_under_a_ttl_and_is_warned() {
    let log = Log::capture();
    let server = cache("volatile-lru");
    let url = user_with_documented_rule(&server);
    server.run(&["ACL", "SETUSER", "locks", "-persist", "-pttl", "-scan"]);
    let client = connect(&url).await;
    client.mutex("x").lock().await.unwrap().unlock().await.unwrap();

    let guard = client.mutex("x").lock().lease(NEVER).await.unwrap();
    assert!(ttl(&server, "x") > NEVER.as_millis() as i64 / 2);
    guard.extend(4 * NEVER).await.unwrap();
    assert!(ttl(&server, "x") > 2 * NEVER.as_millis() as i64);
    let warning = ["WARN", "PERSIST", &server.addr().to_string()];
    eventually("it has warned", async || log.count(&warning) == 1).await;
}

#[tokio::test]
async fn a_server_that_evicts_nothing_keeps_every_ttl_and_is_not_swept() {
    let unlimited = |policy| Server::builder().config(format!("maxmemory-policy {policy}")).start();
    for server in [cache("noeviction"), unlimited("volatile-lru"), unlimited("allkeys-lru")] {
        let client = connect(&server.url()).await;
        leave_lasting_records(&client).await;
        let _guard = client.mutex("x").lock().await.unwrap();
        for key in server.keys() {
            assert!(server.query::<i64>(&["PTTL", &key]) > 0, "{key}");
        }
        let infos = server.calls("info");
        for _ in 0..200 {
            client.mutex("y").lock().await.unwrap().unlock().await.unwrap();
        }
        // The policy is read by the clock. A reading in each cycle would show.
        assert!(server.calls("info") - infos < 200);
        assert_eq!(["persist", "scan"].map(|command| server.calls(command)), [0, 0]);
        assert!(!server.query::<bool>(&["EXISTS", "redbaton:master:sweep"]));
    }
}

#[tokio::test]
async fn a_red_locks_votes_and_last_token_are_kept() {
    let servers = [(); 3].map(|()| cache("volatile-lru"));
    let quorum = |servers: &[Server]| {
        let nodes = servers.iter().map(|node| patient(&node.url()).retention(BRIEF).lease(NEVER));
        Quorum::builder()
            .max_lease(NEVER)
            .build(nodes.map(|it| it.connect_lazy().unwrap()))
            .unwrap()
    };
    let (a, b) = (quorum(&servers), quorum(&servers));
    let guard = a.red_lock("x").lock().await.unwrap();
    servers.iter().for_each(evict_all);
    assert!(b.red_lock("x").try_lock().await.unwrap().is_none());
    guard.unlock().await.unwrap();
    let is_swept = |server: &Server| !server.keys().contains(&key("x"));
    eventually("the votes are swept", async || servers.iter().all(is_swept)).await;

    // A token that is ahead of the node's clock is all that keeps the next from being lower.
    let server = &servers[..1];
    server[0].run(&["HSET", &key("y"), "format", "red/1", "token", "4102444800000000"]);
    quorum(server).red_lock("y").lock().await.unwrap().unlock().await.unwrap();
    assert_eq!(ttl(&server[0], "y"), NO_TTL);
}

#[tokio::test]
async fn where_no_key_is_safe_nothing_is_promised() {
    let server = cache("allkeys-lru");
    let client = connect(&server.url()).await;
    let quorum = Quorum::new([client.clone()]).unwrap();
    for outcome in [
        client.mutex("x").lock().await.map(drop),
        client.fair_lock("x").try_lock().await.map(drop),
        client.semaphore("x", 2).acquire().await.map(drop),
        client.simple_lock("x").lock().await.map(drop),
        client.once("x").begin().await.map(drop),
        client.count_down_latch("x").try_set_count(1).await.map(drop),
        client.rate_limiter("x", 1, NEVER).acquire().await.map(drop),
        quorum.red_lock("x").lock().await.map(drop),
    ] {
        let error =
            assert_fails(outcome, ErrorKind::Server, &["maxmemory-policy", "allow_eviction"]);
        assert!(!error.is_retryable());
    }
    assert!(client.mutex("x").status().await.unwrap().holders().is_empty());
    assert!(server.keys().iter().all(|key| key == "redbaton:roster"), "{:?}", server.keys());

    set_policy(&server, "volatile-lru");
    let _guard = client.mutex("x").lock().await.unwrap();
    assert_eq!(ttl(&server, "x"), NO_TTL);
}

#[tokio::test]
async fn the_risk_can_be_accepted_and_gives_up_nothing_elsewhere() {
    for (policy, has_ttl) in [("allkeys-lru", true), ("volatile-lru", false)] {
        let server = cache(policy);
        let client = patient(&server.url()).allow_eviction(true).connect().await.unwrap();
        leave_lasting_records(&client).await;
        let _guard = client.mutex("x").lock().await.unwrap();
        let _red = Quorum::new([client.clone()]).unwrap().red_lock("red").lock().await.unwrap();
        assert_eq!(["x", "red"].map(|name| ttl(&server, name) > 0), [has_ttl; 2], "{policy}");
    }
}

#[tokio::test]
async fn a_change_to_allkeys_refuses_new_locks_and_lets_holders_finish() {
    let log = Log::capture();
    let server = cache("noeviction");
    let client = connect(&server.url()).await;
    let guard = client.mutex("held").lock().lease(NEVER).await.unwrap();

    set_policy(&server, "allkeys-lfu");

    let warning = ["WARN", "maxmemory-policy", &server.addr().to_string()];
    eventually("it has noticed", async || log.count(&warning) > 0).await;
    assert_fails(client.mutex("new").lock().await, ErrorKind::Server, &["maxmemory-policy"]);
    guard.extend(2 * NEVER).await.unwrap();
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_change_to_allkeys_refuses_a_waiter_that_had_queued() {
    let log = Log::capture();
    let server = cache("noeviction");
    let holder = Client::builder(server.url()).allow_eviction(true).connect().await.unwrap();
    let guard = holder.mutex("held").lock().await.unwrap();
    let waiter = queue_for(&connect(&server.url()).await.fair_lock("held")).await;

    set_policy(&server, "allkeys-lfu");

    let warning = ["WARN", "maxmemory-policy", &server.addr().to_string()];
    eventually("the waiter has noticed", async || log.count(&warning) > 0).await;
    guard.unlock().await.unwrap();
    assert_fails(waiter.await.unwrap(), ErrorKind::Server, &["maxmemory-policy"]);
    await_free(holder.mutex("held")).await;
}

#[tokio::test]
async fn what_was_written_before_a_change_of_policy_follows_it() {
    let server = cache("noeviction");
    let builder = patient(&server.url()).retention(BRIEF).failover_protection(false);
    let gone = builder.clone().connect().await.unwrap();
    leave_lasting_records(&gone).await;
    gone.close().await.unwrap();
    let client = builder.connect().await.unwrap();
    let _guard = client.mutex("held").lock().fixed_lease(NEVER).await.unwrap();
    let lasting = [key("held"), key("job") + ":once", key("latch"), key("rate"), key("pool")];
    let ttls = || lasting.each_ref().map(|key| server.query::<i64>(&["PTTL", key]));

    set_policy(&server, "volatile-lru");
    eventually("none has a TTL", async || ttls() == [NO_TTL; 5]).await;
    evict_all(&server);
    assert!(connect(&server.url()).await.mutex("held").try_lock().await.unwrap().is_none());
    assert_lasting_records(&client).await;

    set_policy(&server, "noeviction");
    let has_sweep = || server.query::<bool>(&["EXISTS", "redbaton:master:sweep"]);
    eventually("the sweep has ended", async || !has_sweep()).await;
    assert!(ttls().iter().all(|ttl| *ttl > 600_000), "{:?}", ttls());
}

#[tokio::test]
async fn a_record_that_has_outlived_its_use_counts_for_nothing() {
    let server = cache("volatile-lru");
    // So that only the next use can find the records.
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    let client = forgetful(&server).connect().await.unwrap();
    abandon(client.semaphore("pool", 1)).await;
    abandon(client.mutex("lock")).await;
    let _ = client.rate_limiter("rate", 1, BRIEF).burst(1).try_acquire().await.unwrap();
    tokio::time::sleep(LEASE + 2 * BRIEF).await;

    let _permits = client.semaphore("pool", 3).try_acquire_many(3).await.unwrap().unwrap();
    let larger = client.rate_limiter("rate", 1, NEVER).burst(5);
    eventually("the limiter starts anew", async || larger.available().await.unwrap() == 5).await;
    client.mutex("lock").try_lock().await.unwrap().unwrap().unlock().await.unwrap();
    assert_ne!(ttl(&server, "lock"), NO_TTL);
}

#[tokio::test]
async fn the_sweep_takes_only_what_is_ours_and_has_ended() {
    let server = cache("volatile-lru");
    server.run(&["RPUSH", &(key("list") + ":queue"), "theirs"]);
    server.run(&["HSET", &key("hash"), "their", "data"]);
    server.run(&["SET", &key("text"), "theirs"]);
    let mut kept = server.keys();
    server.run(&["RPUSH", &(key("orphan") + ":queue"), "waiter:ab-1"]);
    let builder = forgetful(&server).waiter_timeout(NEVER);
    let client = builder.connect().await.unwrap();
    let _guard = client.fair_lock("held").lock().lease(NEVER).await.unwrap();
    let _waiter = queue_for(&client.fair_lock("held")).await;
    kept.extend([key("held"), key("held") + ":queue"]);
    client.count_down_latch("latch").ttl(BRIEF).try_set_count(1).await.unwrap();
    let _ = client.rate_limiter("rate", 1, BRIEF).try_acquire().await.unwrap();

    eventually("the rest has gone", async || server.keys().iter().all(|key| kept.contains(key)))
        .await;
    for key in kept {
        assert_eq!(server.query::<i64>(&["PTTL", &key]), NO_TTL, "{key}");
    }
}

/// Leaves records that have no TTL and are of no more use, and no client.
async fn leave_dead_records(url: &str, count: usize) {
    let client = patient(url).retention(BRIEF).connect().await.unwrap();
    let abandon =
        async |name: usize| client.mutex(name.to_string()).lock().await?.detach(LEASE).await;
    try_join_all((0..count).map(abandon)).await.unwrap();
    client.close().await.unwrap();
}

#[tokio::test]
async fn a_new_client_sweeps_a_server_that_refuses_its_every_lock() {
    let server = cache("volatile-lru");
    leave_dead_records(&server.url(), 3).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    let client = patient(&server.url()).retention(BRIEF).connect().await.unwrap();
    let waiter = tokio::spawn(client.mutex("new").lock().timeout(NEVER));

    eventually("they have gone", async || server.keys().is_empty()).await;
    server.run(&["CONFIG", "SET", "maxmemory", LIMIT]);
    granted(waiter).await.unlock().await.unwrap();
}

#[tokio::test]
async fn each_shard_behind_a_proxy_is_swept() {
    let proxy = Twemproxy::start_over([cache("volatile-lru"), cache("volatile-lru")]);
    leave_dead_records(&proxy.url(), 20).await;
    let records = || proxy.shards().iter().map(|shard| shard.keys().len());
    assert!(records().all(|count| count > 0));

    let client = patient(&proxy.url()).retention(BRIEF).connect().await.unwrap();
    client.mutex("other").status().await.unwrap();

    eventually("they have gone", async || records().sum::<usize>() == 0).await;
}

#[tokio::test]
async fn each_shard_behind_a_proxy_is_swept_after_a_change_of_policy() {
    let proxy = Twemproxy::start_over([cache("volatile-lru"), cache("volatile-lru")]);
    let shards = proxy.shards();
    let client = patient(&proxy.url()).retention(BRIEF).connect().await.unwrap();
    let detach =
        async |name: usize| client.mutex(name.to_string()).lock().await?.detach(NEVER).await;
    try_join_all((0..20).map(detach)).await.unwrap();
    let has_sweep = || shards.iter().any(|it| it.query(&["EXISTS", "redbaton:master:sweep"]));
    eventually("a sweep has begun", async || has_sweep()).await;

    for shard in shards {
        set_policy(shard, "noeviction");
    }

    eventually("the sweep has ended", async || !has_sweep()).await;
    for shard in shards {
        let ttls: Vec<i64> = shard.keys().iter().map(|key| shard.query(&["PTTL", key])).collect();
        assert!(!ttls.is_empty() && !ttls.contains(&NO_TTL), "{ttls:?}");
    }
}

#[tokio::test]
async fn each_shard_is_swept_behind_a_proxy_whose_shards_refuse_info() {
    let proxy = Twemproxy::start_over([cache("volatile-lru"), cache("volatile-lru")]);
    for shard in proxy.shards() {
        shard.run(&["ACL", "SETUSER", "default", "-info"]);
    }
    // They are dead from the start, which leaves the time for many passes.
    let settings = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
    let info = proxy.url().parse::<redis::ConnectionInfo>().unwrap().set_redis_settings(settings);
    let mut connection = redis::Client::open(info).unwrap().get_connection().unwrap();
    for name in 0..20 {
        let mut record = redis::cmd("HSET");
        record.arg(key(&name.to_string())).arg(&["format", "lock/1"]);
        record.exec(&mut connection).unwrap();
    }
    assert!(proxy.shards().iter().all(|shard| !shard.keys().is_empty()));

    let client = patient(&proxy.url()).retention(BRIEF).connect().await.unwrap();
    client.mutex("other").status().await.unwrap();

    let is_swept = |shard: &Server| shard.keys().is_empty();
    eventually("they have gone", async || proxy.shards().iter().all(is_swept)).await;
}

#[tokio::test]
async fn a_dead_record_gives_way_to_another_kind() {
    let server = cache("volatile-lru");
    // So that only the next use can find the records.
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    let client = forgetful(&server).connect().await.unwrap();
    let _guard = client.mutex("held").lock().lease(NEVER).await.unwrap();
    client.semaphore("pinned", 1).set_permits(2).await.unwrap();
    abandon(client.mutex("lock")).await;
    abandon(client.mutex("red")).await;
    abandon(client.semaphore("pool", 1)).await;
    let _ = client.rate_limiter("rate", 1, BRIEF).try_acquire().await.unwrap();

    let latch = client.count_down_latch("lock");
    eventually("it is a latch", async || latch.try_set_count(1).await.is_ok()).await;
    for name in ["pool", "rate"] {
        eventually("it is a lock", async || client.mutex(name).try_lock().await.is_ok()).await;
    }
    let red = Quorum::new([client.clone()]).unwrap().red_lock("red");
    eventually("it is a RedLock", async || red.try_lock().await.is_ok()).await;

    for name in ["held", "pinned"] {
        assert_fails(client.count_down_latch(name).count().await, ErrorKind::Conflict, &[name]);
        assert_eq!(ttl(&server, name), NO_TTL);
    }
}

#[tokio::test]
async fn a_dead_record_that_another_caller_has_replaced_is_no_conflict() {
    let server = cache("volatile-lru");
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    let proxy = Proxy::start(&server);
    let slow = patient(&proxy.url()).failover_protection(false).connect().await.unwrap();
    // So that the script is cached.
    slow.mutex("other").lock().await.unwrap().unlock().await.unwrap();
    server.run(&["HSET", &key("x"), "format", "semaphore/1", "permits", "1"]);

    let scripts = server.calls("evalsha");
    proxy.silence_replies_at("{x}");
    let (tried, _guard) = tokio::join!(slow.mutex("x").try_lock(), async {
        eventually("it has asked", async || server.calls("evalsha") > scripts).await;
        let guard = connect(&server.url()).await.mutex("x").lock().await.unwrap();
        proxy.heal();
        guard
    });

    assert!(tried.unwrap().is_none());
}

#[tokio::test]
async fn a_sweep_keeps_a_change_of_size_that_may_be_sent_again() {
    let server = cache("volatile-lru");
    let builder = patient(&server.url()).retention(BRIEF).response_timeout(NEVER);
    let client = builder.connect().await.unwrap();
    client.semaphore("x", 1).reset_permits().await.unwrap();

    assert_fails(client.count_down_latch("x").count().await, ErrorKind::Conflict, &["semaphore"]);

    assert_eq!(ttl(&server, "x"), NO_TTL);
}

#[tokio::test]
async fn a_caller_that_finds_a_job_done_protects_its_mark() {
    let server = cache("noeviction");
    server.run(&["ACL", "SETUSER", "default", "-scan"]);
    let earlier = connect(&server.url()).await;
    assert!(matches!(run_job(&earlier).await, Outcome::Ran(())));
    earlier.close().await.unwrap();
    set_policy(&server, "volatile-lru");

    let client = connect(&server.url()).await;
    assert!(matches!(run_job(&client).await, Outcome::Done));
    evict_all(&server);

    assert!(matches!(run_job(&client).await, Outcome::Done));
}

#[mark::slow]
async fn a_busy_client_sweeps_what_an_earlier_policy_left() {
    let server = cache("volatile-lru");
    leave_dead_records(&server.url(), 3).await;
    let has_sweep = || server.query::<bool>(&["EXISTS", "redbaton:master:sweep"]);
    let earlier = connect(&server.url()).await;
    earlier.mutex("other").status().await.unwrap();
    eventually("a sweep has begun", async || has_sweep()).await;
    earlier.close().await.unwrap();
    set_policy(&server, "noeviction");

    let client = patient(&server.url()).retention(BRIEF).connect().await.unwrap();
    let lock = client.mutex("other");

    eventually("it has swept", async || lock.status().await.is_ok() && !has_sweep()).await;
    assert!((0..3).all(|name| ttl(&server, &name.to_string()) != NO_TTL));
}

#[mark::slow]
async fn each_master_of_a_cluster_has_a_policy_and_a_sweep_of_its_own() {
    let cluster = Cluster::start_with(Server::builder().config(format!("maxmemory {LIMIT}")));
    let policies = ["volatile-lru", "volatile-ttl", "allkeys-lru"];
    let masters = cluster.masters();
    for (master, policy) in masters.iter().zip(policies) {
        set_policy(&master.server, policy);
    }
    let client = patient(&cluster.url()).retention(BRIEF).connect().await.unwrap();
    let mut guards = Vec::new();
    for (master, policy) in masters.iter().zip(policies) {
        let is_there =
            |name: &String| cluster.owner(&key(name)).server.port() == master.server.port();
        let mut names = (0..).map(|number| format!("name {number}")).filter(is_there);
        let held = names.next().unwrap();
        let outcome = client.mutex(&held).lock().lease(NEVER).await;
        if policy == "allkeys-lru" {
            assert_fails(outcome, ErrorKind::Server, &["maxmemory-policy"]);
            continue;
        }
        guards.push(outcome.unwrap());
        abandon(client.mutex(names.next().unwrap())).await;
        eventually("the ticket is swept", async || master.server.keys() == [key(&held)]).await;
        assert_eq!(ttl(&master.server, &held), NO_TTL);
    }
}

const NAMES: usize = 10_000;
/// How many keys the cache has: 100,000 unless set.
const OTHER_KEYS: &str = "REDBATON_TEST_OTHER_KEYS";
const VICTIMS_URL: &str = "REDBATON_TEST_VICTIMS_URL";

async fn hold_until_killed(url: &str) {
    let client = patient(url).retention(BRIEF).connect().await.unwrap();
    let lock = |name: usize| client.mutex(name.to_string()).lock().lease(NEVER).into_future();
    let guards = try_join_all((0..NAMES).map(lock)).await.unwrap();
    println!("holding {}", guards.len());
    std::future::pending().await
}

#[mark::slow]
async fn a_killed_process_is_swept_once_from_among_many_keys() {
    if let Ok(url) = env::var(VICTIMS_URL) {
        return hold_until_killed(&url).await;
    }
    let clock = ServerClock::new();
    let server = clock.server().config(format!("maxmemory {LIMIT}")).start();
    set_policy(&server, "volatile-lru");
    // The victim must not sweep, so that there is one pass to count.
    server.run(&["ACL", "SETUSER", "victim", "on", ">pw", "~*", "&*", "+@all", "-scan"]);
    let test = "eviction::a_killed_process_is_swept_once_from_among_many_keys";
    let url = format!("redis://victim:pw@{}", server.addr());
    let victim = Process::spawn(Process::test_command(test).env(VICTIMS_URL, url));
    assert_eq!(victim.expect_line("holding"), NAMES.to_string());
    victim.kill();
    let size = || server.query::<usize>(&["DBSIZE"]);
    assert_eq!(size(), NAMES + 2);
    assert!(server.info("db0").unwrap().contains("expires=0,"));
    let other_keys = env::var(OTHER_KEYS).map_or(100_000, |count| count.parse().unwrap());
    let fill = "for n = 1, ARGV[1] do redis.call('SET', 'cached:' .. n, '') end";
    server.run(&["EVAL", fill, "0", &other_keys.to_string()]);
    clock.step(2 * NEVER.as_millis() as i64, &[&server]);

    server.run(&["CONFIG", "RESETSTAT"]);
    let mut clients = Vec::new();
    for _ in 0..4 {
        let client = patient(&server.url()).retention(BRIEF).connect().await.unwrap();
        client.mutex("other").status().await.unwrap();
        clients.push(client);
    }
    // The marker and the sweep's record stay.
    eventually("only the cache is left", async || size() == other_keys + 2).await;

    let pages = (other_keys + NAMES) as u64 / 500;
    let scans = server.calls("scan");
    println!("{scans} scans: {:?}", server.info("cmdstat_scan"));
    assert!((pages / 2..2 * pages).contains(&scans), "{scans} scans for {pages} pages");
}
