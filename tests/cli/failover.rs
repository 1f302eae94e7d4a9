//! The command while its server restarts, or lacks a replica.

use crate::support::*;

#[test]
fn run_carries_a_command_through_a_restart_and_status_shows_the_pause() {
    let cli = CliWithServer::new();
    let job = cli.hold("job");
    let before = cli.json("status job");
    assert!(before["pause"].is_null());

    cli.server.restart_empty();

    eventually_blocking("the lock is put back", || cli.count("job", "holders") == 1);
    let status = cli.json("status job");
    assert_eq!(status["holders"][0]["token"], before["holders"][0]["token"]);
    assert_eq!(status["pause"]["cause"], "restart");
    assert!(status["pause"]["time_left_ms"].as_u64().unwrap() <= 31_000);
    for name in ["job", "other"] {
        let text = cli.call(&format!("status {name}")).stdout;
        assert!(text.contains("s more (restart)") && !text.contains("is free"), "{text}");
    }
    cli.call("run -n other -- true").assert_fails(69, "paused");
    let_go(&job);
}

#[test]
fn run_lets_a_command_finish_on_a_master_whose_replica_is_down() {
    let server = Server::start();
    let replica = server.start_replica();
    let cli = Cli(server.url());
    assert_eq!(cli.call("run job -- true").code, 0);
    replica.kill();

    // It outlasts the 3 s for which such a hold is valid at a time.
    let job = cli.start("job", &format!("sleep 4; {HOLD}"));
    job.expect_line("running");
    assert_eq!(server.query::<u32>(&["HGET", "redbaton:master", "replicas"]), 1);
    let_go(&job);
}

#[test]
fn protection_is_turned_off_by_any_usual_word() {
    let cli = CliWithServer::new();
    let run = |value| cli.call_in("REDBATON_FAILOVER_PROTECTION", value, "run job -- true");
    for (value, has_marker) in [("false", false), ("Off", false), ("0", false), ("on", true)] {
        assert_eq!(run(value).code, 0, "{value}");
        assert_eq!(cli.server.query::<bool>(&["EXISTS", "redbaton:master"]), has_marker, "{value}");
    }
    run("maybe").assert_fails(64, "REDBATON_FAILOVER_PROTECTION");
}

#[test]
fn a_short_wait_is_not_used_up_by_the_first_check_of_a_distant_master() {
    let cli = CliWithServer::new();
    let (distant, _proxy) = cli.at_distance(40);
    let outcome = distant.call("run -w 0.2 job -- true");
    assert_eq!(outcome.code, 0, "{outcome:?}");
}
