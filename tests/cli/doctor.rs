//! `doctor`. The checks themselves are tested through the library.

use crate::support::*;

#[test]
fn only_a_problem_fails_and_each_comes_with_advice() {
    let cli = CliWithServer::new();
    let findings = cli.json("doctor");
    assert_eq!(findings[3]["server"], cli.server.addr().to_string());
    assert_eq!([&findings[3]["check"], &findings[3]["severity"]], ["persistence", "warning"]);
    assert!(findings[3]["advice"].as_str().unwrap().contains("appendonly"));

    cli.server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    cli.server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    let outcome = cli.call("doctor");
    assert!(outcome.code == 0 && outcome.stdout.contains("warning  volatile-ttl"), "{outcome:?}");

    cli.server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let outcome = cli.call("doctor");
    assert_eq!(outcome.code, 1);
    assert!(outcome.stdout.contains("problem  allkeys-lru"), "{outcome:?}");
    assert!(outcome.stdout.contains("-> set maxmemory-policy to noeviction"), "{outcome:?}");
}

#[test]
fn a_variable_accepts_the_risk_of_eviction() {
    let server = Server::builder().config("maxmemory 100mb\nmaxmemory-policy allkeys-lru").start();
    let run =
        |value| Cli(server.url()).call_in("REDBATON_ALLOW_EVICTION", value, "run job -- true");
    assert!(run("no").stderr.contains("maxmemory-policy"));
    assert_eq!(run("Yes").code, 0);
    run("maybe").assert_fails(64, "REDBATON_ALLOW_EVICTION");
}

#[test]
fn a_server_that_takes_no_lock_fails() {
    let server = Server::builder().config("maxmemory 1").start();
    let outcome = Cli(server.url()).call("doctor");
    assert!(outcome.code == 1 && outcome.stdout.contains("OOM"), "{outcome:?}");
}

#[test]
fn a_node_that_is_down_does_not_hide_the_others() {
    let servers = [(); 3].map(|()| Server::start());
    servers[0].kill();
    let outcome = Cli(servers.each_ref().map(Server::url).join(",")).call("doctor");
    outcome.assert_fails(69, &servers[0].addr().to_string());
    assert!(servers[1..].iter().all(|server| outcome.stdout.contains(&server.addr().to_string())));
}

#[test]
fn clock_skew_is_found() {
    let clock = ServerClock::new();
    let server = clock.server().start();
    clock.step(-90_000, &[&server]);
    let outcome = Cli(server.url()).call("doctor");
    let row = outcome.stdout.lines().find(|row| row.starts_with("clock"));
    let row = row.unwrap_or_else(|| panic!("{outcome:?}"));
    let words: Vec<_> = row.split_whitespace().collect();
    assert_eq!([words[1], words[4]], ["warning", "behind"]);
    assert!((85.0..95.0).contains(&words[2].parse::<f64>().unwrap()), "{row}");
}

#[test]
fn a_quorum_that_cannot_vote_is_a_problem() {
    let servers = [(); 3].map(|()| Server::start());
    let cli = Cli(servers.each_ref().map(Server::url).join(","));
    let findings = cli.json("doctor");
    let verdict = findings.as_array().unwrap().last().unwrap();
    assert_eq!([&verdict["check"], &verdict["severity"]], ["quorum", "ok"]);
    assert_eq!(verdict["found"], "3 of 3 can vote");
    assert!(findings.as_array().unwrap().iter().all(|finding| finding["check"] != "failover"));
    assert!(!servers[0].query::<bool>(&["EXISTS", "redbaton:master"]));

    // The roster by which a new process learns of the restarts must outlast a slow test.
    let entries: String = servers[2].query(&["HGET", "redbaton:roster", "entries"]);
    let run_ids = entries.split(' ').next().unwrap();
    let lasting = format!("{run_ids} 9999999999999 seen;");
    servers[2].run(&["HSET", "redbaton:roster", "entries", &lasting]);
    servers[2].run(&["PERSIST", "redbaton:roster"]);
    servers[..2].iter().for_each(Server::restart_empty);
    let outcome = cli.call("doctor");
    assert_eq!(outcome.code, 1, "{outcome:?}");
    assert!(outcome.stdout.contains("problem  0 of 3 can vote; the next in "), "{outcome:?}");
}
