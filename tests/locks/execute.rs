//! Commands that only the holder can run. `tests/contract` has the faults that every topology meets.

use std::{env, io};

use futures::future::try_join_all;
use redbaton::{ErrorKind, Guard, Owner, Pipeline};
use redis::{Value, pipe};

use crate::common::*;

fn command(words: &[&str]) -> Pipeline {
    pipe().cmd(words[0]).arg(&words[1..]).clone()
}

#[track_caller]
fn assert_server_says<T>(result: redbaton::Result<T>, phrase: &str) {
    assert_fails(result, ErrorKind::Server, &[phrase]);
}

async fn increment(guard: &Guard, key: &str) -> redbaton::Result<u64> {
    guard.execute(pipe().incr(key, 1)).await.map(|(count,)| count)
}

#[timed_test]
async fn replies_are_those_of_a_plain_pipeline_and_arguments_stay_data() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let odd: &[u8] = b"\xff\0\r\n') redis.call('FLUSHALL') --";
    let mut commands = pipe();
    commands.del(&[odd, b"list", b"n"]).ignore().set(odd, odd).get(odd).get("missing");
    commands.rpush("list", &["", "two"]).lrange("list", 0, -1).lrange("missing", 0, -1);
    commands.decr("n", 9_007_199_254_740_991_i64).cmd("mget").arg(&["missing", "n"]);

    for commands in [commands.clone(), commands.atomic().clone()] {
        let plain: Value = commands.query(&mut server.connection().unwrap()).unwrap();
        assert_eq!(guard.execute::<Value>(&commands).await.unwrap(), plain);
    }
    guard.execute::<()>(&pipe()).await.unwrap();

    guard.unlock().await.unwrap();
    let fields: Vec<String> = server.query(&["HKEYS", "redbaton:{x}"]);
    assert!(!fields.contains(&"executed".into()), "the replies outlive the hold");
}

#[timed_test]
async fn a_command_that_fails_leaves_the_others_done() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let mut commands = pipe();
    commands.set("text", "a").lpush("text", "b").incr("n", 1);

    assert_server_says(guard.execute::<()>(&commands).await, "WRONGTYPE");
    let (_, second, n): (Value, Value, u32) =
        guard.execute(commands.ignore_errors()).await.unwrap();
    assert!(matches!(second, Value::ServerError(_)) && n == 2);

    assert_server_says(guard.execute::<(u64,)>(pipe().incr("big", i64::MAX)).await, "2^53");
    assert_server_says(guard.execute::<(u64,)>(pipe().get("text")).await, "do not fit");
    assert_eq!(server.query::<i64>(&["GET", "big"]), i64::MAX);
    assert!(guard.is_held());
}

#[timed_test]
async fn a_server_that_is_full_runs_none_of_the_commands() {
    let (server, client) = solo(|url| patient(url).outage_limit(SHORT / 10)).await;
    let guard = client.mutex("x").lock().await.unwrap();
    increment(&guard, "n").await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_server_says(guard.execute::<()>(pipe().del("n").set("m", 1)).await, "OOM");
    assert_eq!(server.keys(), ["n", "redbaton:{x}"]);
}

#[timed_test]
async fn bad_commands_are_refused_before_any_io() {
    let Proxied { server: _server, proxy, a, .. } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    proxy.refuse();
    let huge = "x".repeat(8 << 20);
    for (words, cause) in [
        (&["FLUSHALL"][..], "FLUSHALL"),
        (&["EVAL", "return 1", "0"], "EVAL"),
        (&["SORT", "list", "STORE", "redbaton:{x}"], "SORT"),
        (&["PUBLISH", "channel", "text"], "PUBLISH"),
        (&["SET key value"], "SET key value"),
        (&["GET"], "lacks a key"),
        (&["ZUNIONSTORE", "to", "3", "one"], "lacks a key"),
        (&["hset", "redbaton:{x}", "token", "0"], "belongs to redbaton"),
        (&["DEL", "mine", "redbaton:{other}:queue"], "belongs to redbaton"),
        (&["RENAME", "mine", "redbaton:roster"], "belongs to redbaton"),
        (&["MSET", "mine", "1", "redbaton:{x}", "2"], "belongs to redbaton"),
        (&["MSETEX", "2", "mine", "1", "redbaton:{x}", "2"], "belongs to redbaton"),
        (&["JSON.MGET", "mine", "redbaton:{x}", "$"], "belongs to redbaton"),
        (&["JSON.MSET", "mine", "$", "1", "redbaton:{x}", "$", "2"], "belongs to redbaton"),
        (&["SET", "mine", &huge], "8 MiB"),
        (&["DEL"; 5001], "5000"),
    ] {
        assert_invalid(guard.execute::<()>(&command(words)).await, cause);
    }
    proxy.heal();

    guard.execute::<()>(&command(&["DEL"; 5000])).await.unwrap();
    guard.execute::<()>(&command(&["SET", "redbaton:mine", "redbaton:{x}"])).await.unwrap();
}

#[timed_test]
async fn only_an_exclusive_hold_runs_commands() {
    let Pair { a, server, .. } = pair().await;
    let lock = a.read_write_lock("x");
    let writing = lock.write().await.unwrap();
    assert_eq!(increment(&writing, "n").await.unwrap(), 1);
    let leadership = a.election("e").campaign("").await.unwrap();
    assert_eq!(increment(&leadership, "n").await.unwrap(), 2);

    for reading in [writing.downgrade().await.unwrap(), lock.read().await.unwrap()] {
        assert_invalid(increment(&reading, "n").await, "exclusive");
    }
    assert_eq!(server.query::<u32>(&["GET", "n"]), 2);
}

async fn keys_must_have_the_locks_tag(url: &str) {
    let client = connect(url).await;
    for name in ["plain", "odd {name} 100%", "}"] {
        let guard = client.mutex(name).lock().await.unwrap();
        let (one, two) = (client.tagged_key(name, "one"), client.tagged_key(name, "{two}"));
        let mut commands = pipe();
        commands.incr(&one, 1).incr(&two, 2);

        let stray = commands.clone().incr("{other}:n", 1).clone();
        assert_invalid(guard.execute::<()>(&stray).await, "tagged_key");
        assert_eq!(guard.execute::<(u32, u32)>(&commands).await.unwrap(), (1, 2));
    }
}

on_topologies!(keys_must_have_the_locks_tag: Twemproxy; Cluster);

#[mark::slow]
fn on_a_migrating_slot_commands_run_whole_or_not_at_all() {
    let cluster = Cluster::start();
    run(async {
        let client = patient(&cluster.url()).outage_limit(SHORT / 10).connect().await.unwrap();
        let guard = client.mutex("x").lock().await.unwrap();
        let [list, other, count] = ["list", "other", "n"].map(|it| client.tagged_key("x", it));
        let setup = pipe().rpush(&list, "old").rpush(&other, "other").set(&count, 0).clone();
        guard.execute::<()>(&setup).await.unwrap();
        let replace = pipe().del(&list).rpush(&list, "new").clone();
        let migration = cluster.begin_migration(&list);

        for has_moved in [false, true] {
            if has_moved {
                migration.remaining_keys().iter().for_each(|key| migration.move_key(key));
            }
            for commands in [
                &replace,
                pipe().lpop(&list, None).rpoplpush(&other, &list),
                pipe().expire(&list, 0).rename(&other, &list),
            ] {
                assert_eq!(failure(guard.execute::<()>(commands).await), ErrorKind::Unavailable);
            }
            // These can remove no key that a later one needs, so they need not wait.
            let mut read = pipe();
            read.incr(&count, 1).ignore().expire(&count, 600).ignore().lrange(&list, 0, -1);
            assert_eq!(guard.execute::<([String; 1],)>(&read).await.unwrap().0, ["old"]);
        }

        migration.finish();
        guard.execute::<()>(&replace).await.unwrap();
        let read = pipe().lrange(&list, 0, -1).get(&count).clone();
        assert_eq!(guard.execute::<([String; 1], u32)>(&read).await.unwrap(), (["new".into()], 2));
    });
}

#[timed_test]
async fn replies_past_the_limit_are_refused_and_every_write_still_runs_once() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["SETRANGE", "large", &((1 << 20) - 1).to_string(), "x"]);
    let gets = |count| {
        let mut commands = pipe();
        for _ in 0..count {
            commands.get("large");
        }
        commands
    };
    assert_eq!(guard.execute::<Vec<Vec<u8>>>(&gets(16)).await.unwrap().len(), 16);
    server.run(&["CONFIG", "RESETSTAT"]);

    proxy.lose_reply_to("counter");
    assert_server_says(guard.execute::<()>(gets(1000).incr("counter", 1)).await, "16 MiB");
    assert_eq!(server.calls("get"), 17);
    assert_eq!(server.query::<u32>(&["GET", "counter"]), 1);
}

#[timed_test]
async fn a_collection_past_the_limit_is_not_read() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["ACL", "SETUSER", "default", "-multi"]);
    guard.execute::<()>(pipe().get("none")).await.unwrap();
    let fill = "for n = 1, 100001 do
        redis.call('RPUSH', 'list', n) redis.call('SADD', 'set', n)
        redis.call('HSET', 'hash', n, n) redis.call('ZADD', 'zset', n, n)
    end";
    server.run(&["EVAL", fill, "0"]);

    for words in [
        &["LRANGE", "list", "0", "-1"][..],
        &["lrange", "list", "-999999", "999999"],
        &["SMEMBERS", "set"],
        &["HGETALL", "hash"],
        &["ZRANGE", "zset", "0", "-1", "WITHSCORES"],
        &["ZRANGE", "zset", "0", "200000", "BYSCORE"],
    ] {
        let error = guard.execute::<()>(&command(words)).await.unwrap_err();
        assert!(error.to_string().contains("100000 values"), "{words:?}: {error}");
    }
    let calls = server.query::<String>(&["INFO", "commandstats"]);
    assert!(!["lrange", "smembers", "hgetall"].iter().any(|it| calls.contains(it)), "{calls}");

    for (words, length) in [
        (&["LRANGE", "list", "1", "-1"][..], 100_000),
        (&["LRANGE", "list", "-2", "999999"], 2),
        (&["ZRANGE", "zset", "0", "200000", "BYSCORE", "LIMIT", "0", "3"], 3),
    ] {
        let (items,): (Vec<u32>,) = guard.execute(&command(words)).await.unwrap();
        assert_eq!(items.len(), length);
    }
}

#[timed_test]
async fn reads_go_as_a_transaction_and_only_for_a_hold_that_stands() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["SETRANGE", "large", "17000000", "x"]);
    server.run(&["SCRIPT", "FLUSH"]);
    let mut reads = pipe();
    reads.strlen("large").llen("large").get("none").ignore().ignore_errors();
    for reads in [reads.clone(), reads.cmd("GET").arg(&["two", "keys"]).clone()] {
        let (length, wrong_type): (u32, Value) = match guard.execute(&reads).await.unwrap() {
            Value::Array(all) => redis::from_redis_value(Value::Array(all[..2].into())).unwrap(),
            other => panic!("{other:?}"),
        };
        assert!(length == 17_000_001 && matches!(wrong_type, Value::ServerError(_)));
    }
    let (large,): (Vec<u8>,) = guard.execute(pipe().get("large")).await.unwrap();
    assert_eq!(large.len(), 17_000_001);

    server.run(&["DEL", "redbaton:{x}"]);
    assert_eq!(failure(guard.execute::<()>(pipe().get("none")).await), ErrorKind::Lost);
}

#[timed_test]
async fn reads_after_the_last_write_pass_by_the_script_and_are_made_again_if_lost() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["SETRANGE", "large", "2000000", "x"]);
    let mut commands = pipe();
    commands.get("counter").incr("counter", 1).get("counter").get("large");

    for (count, multi) in [(1, "+multi"), (2, "-multi"), (3, "-multi")] {
        server.run(&["ACL", "SETUSER", "default", multi]);
        proxy.lose_reply_to("counter");
        let (before, added, after, large): (Option<u32>, u32, u32, Vec<u8>) =
            guard.execute(&commands).await.unwrap();
        assert_eq!([before.unwrap_or(0) + 1, added, after], [count; 3]);
        assert_eq!(large.len(), 2_000_001);
    }
    assert!(server.calls("exec") > 0);

    server.run(&["DEL", "redbaton:{x}"]);
    assert_eq!(failure(guard.execute::<()>(&commands).await), ErrorKind::Lost);
    assert_eq!(server.query::<u32>(&["GET", "counter"]), 3);
}

#[timed_test]
async fn a_first_call_that_finds_multi_refused_has_the_usual_result() {
    let Pair { a, b, server } = pair().await;
    server.run(&["ACL", "SETUSER", "default", "-multi"]);
    server.run(&["SETRANGE", "large", "2000000", "x"]);
    // So that the script is cached.
    increment(&a.mutex("other").lock().await.unwrap(), "other").await.unwrap();
    let commands = pipe().get("large").incr("n", 1).get("n").clone();

    let guard = a.mutex("x").lock().await.unwrap();
    let (large, added, after): (Vec<u8>, u32, u32) = guard.execute(&commands).await.unwrap();
    assert_eq!((large.len(), added, after), (2_000_001, 1, 1));

    let guard = b.mutex("y").lock().await.unwrap();
    await_inbox(&b, &a).await;
    server.run(&["DEL", "redbaton:{y}"]);
    assert_eq!(failure(guard.execute::<()>(&commands).await), ErrorKind::Lost);
    assert_eq!(server.query::<u32>(&["GET", "n"]), 1);
}

#[timed_test]
async fn a_read_that_the_transaction_refuses_leaves_the_writes_done_once() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let commands = pipe().incr("n", 1).cmd("GET").arg(&["two", "keys"]).clone();
    assert_eq!(failure(guard.execute::<()>(&commands).await), ErrorKind::Server);
    assert_eq!(server.query::<u32>(&["GET", "n"]), 1);
}

#[timed_test]
async fn an_ignored_reply_meets_no_limit_but_an_ignored_error_is_reported() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["SETRANGE", "large", "17000000", "x"]);
    let mut commands = pipe();
    commands.incr("big", i64::MAX).ignore().get_del("large").ignore().get("big");
    assert_eq!(guard.execute::<(i64,)>(&commands).await.unwrap(), (i64::MAX,));

    assert_server_says(guard.execute::<()>(pipe().incr("big", 1).ignore()).await, "overflow");
}

#[timed_test]
async fn replies_that_were_kept_are_those_that_were_lost() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let mut commands = pipe();
    commands.cmd("XADD").arg(&["stream", "1-1", "a\r\n", ""]).set("text", "a").ignore();
    commands.cmd("XRANGE").arg(&["stream", "-", "+"]).key_type("text").llen("text");
    commands.decr("counter", 1).get("none").lrange("none", 0, -1).ignore_errors();
    let first: Value = guard.execute(&commands).await.unwrap();
    server.run(&["DEL", "stream", "counter"]);

    proxy.lose_reply_to("counter");

    assert_eq!(guard.execute::<Value>(&commands).await.unwrap(), first);
    assert!(proxy.lost_replies() > 0);
}

#[timed_test]
async fn replies_of_every_shape_pass_twemproxy() {
    let twemproxy = Twemproxy::start();
    let client = connect(&twemproxy.url()).await;
    let guard = client.mutex("x").lock().await.unwrap();
    let [stream, large] = ["stream", "large"].map(|it| client.tagged_key("x", it));
    let value = "v".repeat(2 << 20);
    let mut writes = pipe();
    writes.cmd("XADD").arg(&[&stream, "1-1", "f", "v"]).set(&large, &value);
    guard.execute::<()>(&writes).await.unwrap();

    let mut reads = pipe();
    reads.cmd("XRANGE").arg(&[&stream, "-", "+"]).key_type(&large).llen(&large);
    reads.strlen(&large).get(client.tagged_key("x", "none")).get(&large).ignore_errors();
    let shard = twemproxy.shards().iter().find(|it| it.keys().contains(&large)).unwrap();
    let plain: Value = reads.query(&mut shard.connection().unwrap()).unwrap();
    assert!(guard.execute::<Value>(&reads).await.unwrap() == plain);
}

/// Those that block, run other commands, hide a key among options, or are not about data.
const NOT_TAKEN: &str = "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin xread \
    xreadgroup sort sort_ro georadius georadiusbymember migrate move restore-asking pfdebug";

#[timed_test]
async fn every_data_command_of_the_server_is_taken() {
    let Pair { a, server, .. } = pair().await;
    let guard = a.mutex("x").lock().await.unwrap();
    let mut names: Vec<String> = server.query(&["ACL", "CAT", "write"]);
    names.extend(server.query::<Vec<String>>(&["ACL", "CAT", "read"]));
    let keyless = "dbsize flushall flushdb function keys lolwut memory object randomkey scan \
        swapdb stralgo trimslots cluster clusterscan post host:";
    let is_left_out = |name: &str| {
        [NOT_TAKEN, keyless].iter().flat_map(|list| list.split(' ')).any(|it| it == name)
    };
    names.extend(["delex", "msetex", "delifeq", "json.set", "json.mget"].map(String::from));

    let mut refused = Vec::new();
    for name in names.iter().filter_map(|name| name.split('|').next()) {
        let outcome = guard.execute::<()>(&command(&[name, "1", "1", "1", "1"])).await;
        if outcome.is_err_and(|it| it.kind() == ErrorKind::InvalidInput) && !is_left_out(name) {
            refused.push(name);
        }
    }
    assert_eq!(refused, [""; 0]);
}

#[mark::slow]
fn commands_wait_for_replicas() {
    let sentinel = Sentinel::start();
    run(async {
        let master = &sentinel.master().server;
        let client = patient(&master.url()).replicas(1, SHORT).connect().await.unwrap();
        let guard = client.mutex("x").lock().await.unwrap();
        assert_eq!(increment(&guard, "n").await.unwrap(), 1);

        sentinel.replicas().iter().for_each(|replica| replica.server.kill());

        assert_eq!(failure(increment(&guard, "n").await), ErrorKind::NotReplicated);
        assert_eq!(master.query::<u32>(&["GET", "n"]), 2);
    });
}

#[timed_test]
async fn calls_at_once_and_beside_re_entries_each_run_once() {
    let Pair { a, server: _server, .. } = pair().await;
    let (lock, mut owner) = (a.reentrant_lock("x"), Owner::new());
    let guard = lock.lock(&mut owner).await.unwrap();
    let calls = try_join_all((0..200).map(|_| increment(&guard, "n")));
    let re_entries = async {
        for _ in 0..100 {
            drop(lock.lock(&mut owner).await.unwrap());
        }
    };

    let mut counts = tokio::join!(calls, re_entries).0.unwrap();

    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=200));
}

#[timed_test]
async fn a_local_hand_off_passes_on_the_right_to_run_commands() {
    let Proxied { server, proxy: _proxy, a, .. } = proxied().await;
    let lock = a.mutex("x");
    try_join_all((0..200).map(async |_| {
        let guard = lock.lock().await?;
        let (count,): (Option<u32>,) = guard.execute(pipe().get("n")).await?;
        guard.execute::<()>(pipe().set("n", count.unwrap_or(0) + 1)).await?;
        guard.unlock().await
    }))
    .await
    .unwrap();
    assert_eq!(server.query::<u32>(&["GET", "n"]), 200);
}

/// On a paused clock the run of local hand-offs is never over, so only the doubt can end it.
#[cfg(feature = "testing")]
#[tokio::test(start_paused = true)]
async fn a_guard_with_an_unanswered_call_is_not_handed_on_locally() {
    use futures::FutureExt;

    let client = redbaton::testing::Server::new().client_builder().connect().await.unwrap();
    let lock = client.mutex("x");
    let write = pipe().set("n", 1).clone();
    for is_answered in [true, false] {
        let first = lock.lock().await.unwrap();
        let granted = lock.status().await.unwrap().holders()[0].token();
        let mut next = lock.lock();
        assert!((&mut next).now_or_never().is_none());
        match is_answered {
            true => first.execute(&write).await.unwrap(),
            false => assert!(first.execute::<()>(&write).now_or_never().is_none()),
        }

        first.unlock().await.unwrap();

        let next = next.await.unwrap();
        let is_same_lease = lock.status().await.unwrap().holders()[0].token() == granted;
        assert_eq!(is_same_lease, is_answered);
        next.unlock().await.unwrap();
    }
}

#[timed_test]
async fn a_lost_reply_is_not_reported_as_a_write_that_did_not_happen() {
    let Proxied { server, proxy, a, b } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    increment(&guard, "n").await.unwrap();

    proxy.lose_replies();
    let (outcome, ()) = tokio::join!(increment(&guard, "n"), async {
        eventually("it has run", async || server.query::<u32>(&["GET", "n"]) == 2).await;
        b.mutex("x").force_unlock().await.unwrap();
        proxy.heal();
    });

    assert_eq!(failure(outcome), ErrorKind::Unavailable);
    assert_eq!(failure(increment(&guard, "n").await), ErrorKind::Lost);
}

#[timed_test]
async fn replies_too_large_to_keep_are_given_once_and_their_commands_not_repeated() {
    let Proxied { server, proxy, a, .. } = proxied().await;
    let guard = a.mutex("x").lock().await.unwrap();
    server.run(&["SETRANGE", "large", "2000000", "x"]);
    let commands = pipe().get("large").incr("counter", 1).ignore().clone();
    assert_eq!(guard.execute::<(Vec<u8>,)>(&commands).await.unwrap().0.len(), 2_000_001);

    proxy.lose_reply_to("counter");
    assert_server_says(guard.execute::<()>(&commands).await, "the commands ran");
    assert_eq!(server.query::<u32>(&["GET", "counter"]), 2);
}

/// Adds to the balance by a read and a write, and starts again if the hold is lost in between.
async fn deposit(url: &str, amount: u32, mut between: impl FnMut()) {
    let lock = connect(url).await.mutex("account");
    loop {
        let guard = lock.lock().lease(SHORT).await.unwrap();
        let (balance,): (u32,) = guard.execute(pipe().get("balance")).await.unwrap();
        between();
        match guard.execute(pipe().set("balance", balance + amount)).await {
            Ok(()) => return,
            Err(error) => println!("refused {:?}", error.kind()),
        }
    }
}

#[test]
fn a_holder_frozen_between_its_read_and_its_write_loses_no_update() {
    const URL: &str = "REDBATON_FROZEN_HOLDER";
    if let Ok(url) = env::var(URL) {
        return run(deposit(&url, 10, || {
            println!("has read");
            io::stdin().read_line(&mut String::new()).unwrap();
        }));
    }
    let server = Server::start();
    server.run(&["SET", "balance", "100"]);
    let test = "execute::a_holder_frozen_between_its_read_and_its_write_loses_no_update";
    let child = Process::spawn(Process::test_command(test).env(URL, server.url()));
    child.expect_line("has read");
    child.freeze();

    run(deposit(&server.url(), 5, || {}));
    child.thaw();
    child.send_line("\n");

    assert_eq!(child.expect_line("refused"), "Lost");
    assert!(child.wait().success());
    assert_eq!(server.query::<u32>(&["GET", "balance"]), 115);
}
